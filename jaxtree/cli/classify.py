"""`jaxtree classify`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import jaxtree as jt
from jaxtree.cli.destinations import is_same_file
from jaxtree.cli.inputs import Source, cells, given, matching, reads_trees
from jaxtree.cli.kernel import KERNELS, kernel_options
from jaxtree.cli.output import (
    beside_input,
    draw,
    note,
    plot_option,
    table_option,
    warn,
    write_table,
)
from jaxtree.errors import JaxtreeError


@click.command()
@click.argument("train", type=click.Path())
@click.argument("test", type=click.Path(), required=False)
@click.option("--class-column", default="class", help="The column that holds the classes.")
@click.option(
    "--test-where",
    multiple=True,
    metavar="COLUMN=VALUE",
    help="Predict the trees with this cell. For them it replaces a --where on the same column.",
)
@click.option(
    "--method",
    type=click.Choice([*KERNELS, "markov"]),
    default="subpath",
    help="A support vector machine on this kernel, or one PSTMM a class.",
)
@click.option("--states", "num_states", type=int, help="markov: the number of states.")
@click.option("--decay", type=float, help="Kernels: a fragment's weight for each node.")
@click.option(
    "-C", "C", type=click.FloatRange(0, min_open=True), help="Kernels: the cost of an error."
)
@kernel_options
@click.option("--folds", type=click.IntRange(2), help="Without TEST: how many folds. By default 5.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0)
@click.option("--accuracy", is_flag=True, help="Give each class's accuracy, not each tree's class.")
@table_option
@plot_option("each class's ROC curve")
@reads_trees
def classify(
    train: str,
    test: str | None,
    class_column: str,
    test_where: tuple[str, ...],
    method: str,
    folds: int | None,
    seed: int,
    accuracy: bool,
    output: Path | None,
    plot: Path | None,
    source: Source,
    **options: Any,
) -> None:
    """Learn classes from TRAIN, and predict those of TEST.

    Without TEST, the trees that --test-where picks from TRAIN are predicted from the rest. With
    neither, each tree of TRAIN is predicted from the other folds.

    \b
    Examples:
      jaxtree classify train.klp test.klp -c grct -C 10
      jaxtree classify all.csv -f sexpr -c tree --where split=train --test-where split=test
      jaxtree classify glycans.tsv -f iupac -c glycan --class-column label --accuracy
    """
    import numpy as np

    has_test = bool(test or test_where)
    if has_test and folds:
        raise click.UsageError("--folds is for cross-validation, without TEST or --test-where")
    classifier = _classifier(method, seed, given(**options))
    known, trees = _train_and_test(source, train, test, test_where)
    classes = _classes(known, class_column, train)
    truth = _classes(trees, class_column, test or train) if accuracy or plot else None
    if has_test:
        _check_test_classes(classes, trees, class_column, is_scored=truth is not None)
    splits = (
        [(known, classes, slice(None))] if has_test else _folds(known, classes, folds or 5, seed)
    )
    names = np.unique(classes)
    predicted, scores = np.empty(len(trees), object), np.empty((len(trees), len(names)))
    for fold, (examples, answers, held_out) in enumerate(splits, 1):
        note(f"fit {fold} of {len(splits)}, to {len(examples):,} trees")
        predicted[held_out] = classifier.fit(examples, answers).predict(trees[held_out])
        if plot:
            scores[held_out] = _scores(classifier, trees[held_out])
    if truth is not None and plot:
        # With two classes, each one's curve is the other's mirrored.
        drawn = np.isin(names, truth) & ((len(names) > 2) | (names == names[-1]))
        curves = dict(zip(names[drawn], scores.T[drawn], strict=True))
        draw(jt.plot.roc(truth[:, None] == names[drawn], curves), plot)
    if accuracy:
        write_table(_accuracies(truth, predicted), output)
    else:
        write_table(beside_input(trees, {"predicted": predicted}), output)


def _train_and_test(
    source: Source, train: str, test: str | None, test_where: tuple[str, ...]
) -> tuple["jt.Forest", "jt.Forest"]:
    """The trees to learn from, and the trees to predict."""

    def column(condition: str) -> str:
        return condition.partition("=")[0].strip().casefold()

    replaced = set(map(column, test_where))
    for_test = (*(each for each in source.where if column(each) not in replaced), *test_where)
    if test and not is_same_file(Path(train), Path(test)):
        known, trees = source.read(train), replace(source, where=for_test).read(test)
    elif test_where:
        everything = replace(source, where=()).read(train)
        is_test = matching(everything, for_test, train)
        known = everything[matching(everything, source.where, train) & ~is_test]
        trees = everything[is_test]
        if not len(trees) or not len(known):
            cause = "leaves no tree to learn from" if len(trees) else "matches no tree"
            raise JaxtreeError(f"{train}: --test-where {cause}")
    else:
        known = trees = source.read(train)
    if test and for_test == source.where and trees == known:
        if source.where:
            raise click.UsageError(
                "--where picks the same trees from TRAIN and TEST, so the training trees would be "
                "the test; pick the test trees with --test-where COLUMN=VALUE"
            )
        warn("the test trees are the training trees; leave out TEST to cross-validate")
    return known, trees


def _check_test_classes(classes: Any, trees: "jt.Forest", column: str, *, is_scored: bool) -> None:
    """Report test classes that cannot be predicted, as when two files spell them differently."""
    try:
        truth = [name for name in cells(trees, column, "") if name]
    except JaxtreeError:  # trees to predict need no classes
        return
    learned = set(classes)
    if not (unseen := [name for name in truth if name not in learned]):
        return
    ours, theirs = (", ".join(map(repr, sorted(set(each))[:5])) for each in (learned, unseen))
    if len(unseen) < len(truth):
        warn(f"{len(unseen):,} test trees have a class that no training tree has, such as {theirs}")
        return
    message = f"the training and test classes are disjoint: {ours} against {theirs}"
    if is_scored:
        raise JaxtreeError(message)
    warn(message)


def _classifier(method: str, seed: int, options: dict[str, Any]) -> Any:
    from jaxtree.sklearn import KernelClassifier, MarkovClassifier

    if method == "markov":
        if options.keys() - {"num_states"}:
            raise click.UsageError("--method markov takes none of the kernels' options")
        return MarkovClassifier(seed=seed, **options)
    if "num_states" in options:
        raise click.UsageError("--states needs --method markov")
    return KernelClassifier(method, **options)


def _scores(classifier: Any, trees: "jt.Forest") -> Any:
    """For each tree and class, a number that is higher if the tree is of that class."""
    import numpy as np

    if hasattr(classifier, "decision_function"):
        values = classifier.decision_function(trees)
        return values if values.ndim == 2 else np.stack([-values, values], axis=1)
    # The odds against the best other class, since probabilities round to 1.
    logs = classifier.predict_log_proba(trees)
    second, best = np.sort(logs).T[-2:, :, None]
    return logs - np.where(logs == best, second, best)


def _classes(trees: "jt.Forest", column: str, path: str) -> Any:
    classes = cells(trees, column, path)
    if blank := [tree for tree, name in enumerate(classes) if not name]:
        raise JaxtreeError(f"{path}: {trees.describe(blank[0])} has no class in {column!r}")
    return classes


def _folds(trees: "jt.Forest", classes: Any, count: int, seed: int) -> list[tuple]:
    import numpy as np
    from sklearn.model_selection import StratifiedKFold

    names, sizes = np.unique(classes, return_counts=True)
    if sizes.min() < count:
        rarest = names[sizes.argmin()]
        raise JaxtreeError(f"class {rarest!r} has {sizes.min()} trees, too few for {count} folds")
    folds = StratifiedKFold(count, shuffle=True, random_state=seed).split(classes, classes)
    return [(trees[rest], classes[rest], held_out) for rest, held_out in folds]


def _accuracies(truth: Any, predicted: Any) -> dict[str, list]:
    correct = truth == predicted
    groups = [(name, correct[truth == name]) for name in sorted(set(truth))] + [("(all)", correct)]
    return {
        "class": [name for name, _ in groups],
        "trees": [len(group) for _, group in groups],
        "accuracy": [f"{group.mean():.4f}" for _, group in groups],
    }
