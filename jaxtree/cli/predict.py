"""`jaxtree classify`, `regress` and `predict`."""

from pathlib import Path
from typing import Any

import click

import jaxtree as jt
from jaxtree.cli.info import write_facts
from jaxtree.cli.inputs import Source, given, numbers, reads_trees
from jaxtree.cli.kernel import KERNELS, kernel_options
from jaxtree.cli.learning import Study, learns
from jaxtree.cli.output import draw, plot_option, table_option, write_pieces, write_table
from jaxtree.cli.predictions import (
    check_test_classes,
    classes_in,
    metrics_option,
    predictions_of,
    settings_of,
)
from jaxtree.cli.queries import suited_to
from jaxtree.errors import JaxtreeError

POSITIVE = click.FloatRange(0, min_open=True)


def estimator_options(command: Any) -> Any:
    """The kernel estimators' settings. They choose those that are left out."""
    command = kernel_options(command)
    for option in [
        click.option("--edge-column", "edge_labels", help="The node column that labels edges."),
        click.option("--vector-column", "vectors", help="Kernels: a node column of numbers."),
        click.option("--alpha", type=POSITIVE, help="Kernels: the ridge penalty."),
        click.option("--outer", type=click.Choice(["linear", "tanimoto", "gaussian"])),
        click.option("--decay", type=float, help="Kernels: a fragment's weight for each node."),
    ]:
        command = option(command)
    return command


@click.command()
@learns
@click.option("--class-column", default="class", help="The column that holds the classes.")
@click.option(
    "--method",
    type=click.Choice([*KERNELS, "markov"]),
    help="This kernel, or one PSTMM a class. By default, kernels are chosen.",
)
@click.option("--states", "num_states", type=int, help="markov: the number of states.")
@click.option("-C", "C", type=POSITIVE, help="Kernels: a support vector machine with this cost.")
@click.option(
    "--balanced", "class_weight", flag_value="balanced", help="Weigh the classes equally."
)
@estimator_options
@metrics_option
@click.option("--accuracy", is_flag=True, help="Give each class's accuracy, not each tree's class.")
@table_option
@plot_option("each class's ROC curve")
@reads_trees
def classify(
    study: Study,
    class_column: str,
    method: str | None,
    metrics: bool,
    accuracy: bool,
    output: Path | None,
    plot: Path | None,
    source: Source,
    **options: Any,
) -> None:
    """Learn classes from TRAIN, and predict those of TEST, with their probabilities.

    Without TEST, --split-column or --test-where picks the test trees from TRAIN. With none of
    these, each tree is predicted from the other folds. --metrics gives accuracy, F1, MCC and AUPRC.

    \b
    Examples:
      jaxtree classify train.klp test.klp -c grct
      jaxtree classify all.csv -f sexpr -c tree --split-column split --metrics
      jaxtree classify glycans.tsv -f iupac -c glycan --class-column label --save label.model
    """
    if metrics and accuracy:
        raise click.UsageError("give --metrics or --accuracy, not both")
    classifier = _classifier(method, study.seed, given(**options))
    known, trees = study.read(source)
    classes, is_scored = classes_in(known, class_column, study.train), metrics or accuracy or plot
    truth: Any = classes_in(trees, class_column, study.test or study.train) if is_scored else None
    if study.has_test:
        check_test_classes(classes, trees, class_column, is_scored=bool(is_scored))
    found = study.run(classifier, known, classes, trees, is_asked=bool(is_scored or output))
    if found is None:
        write_facts(settings_of(classifier))
        return
    if plot:
        drawn = found.judged(truth)
        curves = dict(zip(found.classes[drawn], found.scores.T[drawn], strict=True))
        draw(jt.plot.roc(truth[:, None] == found.classes[drawn], curves), plot)
    if accuracy:
        write_table(_accuracies(truth, found.predicted), output)
    else:
        write_table(found.metrics(truth) if metrics else found.table(trees), output)


@click.command()
@learns
@click.option("--target-column", default="target", help="The column that holds the numbers.")
@click.option("--kernel", type=click.Choice(KERNELS), help="By default, kernels are chosen.")
@estimator_options
@metrics_option
@table_option
@reads_trees
def regress(
    study: Study,
    target_column: str,
    metrics: bool,
    output: Path | None,
    source: Source,
    **options: Any,
) -> None:
    """Learn a number from TRAIN, and predict it for TEST, with a standard deviation.

    The test trees are picked as in `classify`. --metrics gives R2, RMSE and Spearman's correlation.

    \b
    Examples:
      jaxtree regress array.csv -f iupac -c glycan --target-column ConA --metrics
      jaxtree regress array.csv -f iupac -c glycan --target-column ConA --save cona.model
    """
    from jaxtree.sklearn import KernelRegressor

    regressor = KernelRegressor(seed=study.seed, **given(**options))
    known, trees = study.read(source)
    values = numbers(known, target_column, study.train)
    truth = numbers(trees, target_column, study.test or study.train) if metrics else None
    found = study.run(regressor, known, values, trees, is_asked=bool(metrics or output))
    if found is None:
        write_facts(settings_of(regressor))
    else:
        write_table(found.metrics(truth) if metrics else found.table(trees), output)


@click.command()
@click.argument("model", type=click.Path())
@click.argument("file", type=click.Path())
@metrics_option
@click.option(
    "--target-column",
    "--class-column",
    help="With --metrics: the column of true values. By default class, or target for a regressor.",
)
@table_option
@reads_trees
def predict(
    model: str,
    file: str,
    metrics: bool,
    target_column: str | None,
    output: Path | None,
    source: Source,
) -> None:
    """Apply a saved classifier or regressor to the trees of FILE.

    \b
    Examples:
      jaxtree predict label.model new.iupac
      jaxtree predict cona.model array.csv -f iupac -c glycan --target-column ConA --metrics
    """
    if not hasattr(estimator := jt.load(model), "predict"):
        raise JaxtreeError(
            f"{model} holds no classifier or regressor; `jaxtree score` takes a model"
        )
    learned = estimator.models_[0] if hasattr(estimator, "models_") else estimator.support_trees_
    pieces = suited_to(learned.vocabulary, source.pieces(file), source)
    if not metrics:
        write_pieces((predictions_of(estimator, each).table(each) for each in pieces), output)
        return
    trees = jt.concatenate(pieces)
    if hasattr(estimator, "classes_"):
        truth = classes_in(trees, column := target_column or "class", file)
        check_test_classes(estimator.classes_.astype(str).tolist(), trees, column, is_scored=True)
    else:
        truth = numbers(trees, target_column or "target", file)
    write_table(predictions_of(estimator, trees).metrics(truth), output)


def _classifier(method: str | None, seed: int, options: dict[str, Any]) -> Any:
    from jaxtree.sklearn import KernelClassifier, MarkovClassifier

    if method == "markov":
        if options.keys() - {"num_states", "class_weight"}:
            raise click.UsageError("--method markov takes none of the kernels' options")
        return MarkovClassifier(seed=seed, **options)
    if "num_states" in options:
        raise click.UsageError("--states needs --method markov")
    return KernelClassifier(method, seed=seed, **options)


def _accuracies(truth: Any, predicted: Any) -> dict[str, list]:
    correct = truth == predicted
    groups = [(name, correct[truth == name]) for name in sorted(set(truth))] + [("(all)", correct)]
    return {
        "class": [name for name, _ in groups],
        "trees": [len(group) for _, group in groups],
        "accuracy": [f"{group.mean():.4f}" for _, group in groups],
    }
