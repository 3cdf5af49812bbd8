"""An estimator's predictions, and the tables that give or judge them."""

from typing import Any, NamedTuple

import click

import jaxtree as jt
from jaxtree.cli.inputs import cells
from jaxtree.cli.output import beside_input, warn
from jaxtree.errors import JaxtreeError

metrics_option = click.option(
    "--metrics", is_flag=True, help="Judge the predictions, in place of listing them."
)


class Predictions(NamedTuple):
    """Arrays with a row for each tree.

    Attributes:
        predicted: The class or the number.
        details: The log-probability of each of `classes`, or the standard deviation.
        classes: None for a regressor.
    """

    predicted: Any
    details: Any
    classes: Any

    @classmethod
    def joined(cls, parts: list["Predictions"], positions: list[Any]) -> "Predictions":
        import numpy as np

        order = np.argsort(np.concatenate(positions))
        predicted, details, classes = zip(*parts, strict=True)
        return cls(np.concatenate(predicted)[order], np.concatenate(details)[order], classes[0])

    @property
    def scores(self) -> Any:
        """Each class's log-odds against the best other, which rank where probabilities round."""
        import numpy as np

        second, best = np.sort(self.details).T[-2:, :, None]
        return self.details - np.where(self.details == best, second, best)

    def table(self, trees: "jt.Forest") -> dict[str, Any]:
        """The id and the prediction, the input's columns, and then the details."""
        import numpy as np

        if self.classes is None:
            details = _columns("std", self.details)
        else:
            names = [f"p({name})" for name in self.classes]
            details = dict(zip(names, np.exp(self.details).T.astype(np.float32), strict=True))
            if len(names) == 2 and self.predicted.ndim == 1:
                details = {"score": self.scores[:, 1].astype(np.float32), **details}
        first = _columns("predicted", self.predicted)
        columns = beside_input(trees, first | details)
        return {name: columns[name] for name in sorted(columns, key=details.__contains__)}

    def metrics(self, truth: Any) -> dict[str, list]:
        if self.predicted.ndim > 1:
            raise JaxtreeError("--metrics needs an estimator with one target")
        values = self._of_numbers(truth) if self.classes is None else self._of_classes(truth)
        texts = [str(len(truth)), *(f"{value:.4f}" for value in values.values())]
        return {"metric": ["trees", *values], "value": texts}

    def _of_numbers(self, truth: Any) -> dict[str, float]:
        from scipy.stats import spearmanr
        from sklearn import metrics

        return {
            "R2": metrics.r2_score(truth, self.predicted),
            "RMSE": metrics.root_mean_squared_error(truth, self.predicted),
            "Spearman": spearmanr(truth, self.predicted).statistic,
        }

    def _of_classes(self, truth: Any) -> dict[str, float]:
        import numpy as np
        from sklearn import metrics

        predicted, is_of = self.predicted.astype(str), truth[:, None] == self.classes.astype(str)
        truth, judged = truth.astype(str), self.judged(truth)
        scores = self.scores if len(self.classes) == 2 else self.details
        areas = [metrics.average_precision_score(is_of[:, c], scores[:, c]) for c in judged]
        return {
            "accuracy": np.mean(truth == predicted),
            "F1": metrics.f1_score(truth, predicted, average="macro"),
            "MCC": metrics.matthews_corrcoef(truth, predicted),
            "AUPRC": np.mean(areas) if areas else np.nan,
        }

    def judged(self, truth: Any) -> list[int]:
        """The classes that have a curve. Of two, the first's is the second's mirrored."""
        names, present = self.classes.astype(str).tolist(), set(truth)
        return [c for c, name in enumerate(names) if name in present and (c or len(names) > 2)]


def predictions_of(estimator: Any, trees: "jt.Forest") -> Predictions:
    import numpy as np

    if not hasattr(estimator, "classes_"):
        predicted, spreads = estimator.predict(trees, return_std=True)
        return Predictions(predicted, spreads, None)
    logs, classes = estimator.predict_log_proba(trees), estimator.classes_
    if getattr(estimator, "multi_label_", False):
        return Predictions(1 * (logs > np.log(0.5)), logs, classes)
    return Predictions(classes[logs.argmax(axis=1)], logs, classes)


def settings_of(estimator: Any) -> dict[str, Any]:
    """What an estimator is, and the settings that it was given or chose."""
    settings = dict(getattr(estimator, "best_params_", None) or estimator.get_params())
    if terms := settings.get("kernel"):
        options = [[f"{key}={term[key]}" for key in term if key != "kernel"] for term in terms]
        named = zip(terms, options, strict=True)
        settings["kernel"] = " + ".join(" ".join([term["kernel"], *own]) for term, own in named)
    used = {name: value for name, value in settings.items() if value is not None}
    return {"estimator": type(estimator).__name__, **used}


def classes_in(trees: "jt.Forest", column: str, path: str) -> Any:
    classes = cells(trees, column, path)
    if blank := [tree for tree, name in enumerate(classes) if not name]:
        raise JaxtreeError(f"{path}: {trees.describe(blank[0])} has no class in {column!r}")
    return classes


def check_test_classes(classes: Any, trees: "jt.Forest", column: str, *, is_scored: bool) -> None:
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


def _columns(name: str, values: Any) -> dict[str, Any]:
    if values.ndim == 1:
        return {name: values}
    return {f"{name}_{position}": column for position, column in enumerate(values.T)}
