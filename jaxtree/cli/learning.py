"""What `classify` and `regress` share: their options, and which trees are learned and predicted."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import reduce, wraps
from pathlib import Path
from typing import Any

import click

import jaxtree as jt
from jaxtree.cli.destinations import MODEL_FILE, is_same_file
from jaxtree.cli.inputs import Source, matching
from jaxtree.cli.output import note, warn
from jaxtree.cli.predictions import Predictions, predictions_of, settings_of
from jaxtree.errors import JaxtreeError

_OPTIONS = [
    click.argument("train", type=click.Path()),
    click.argument("test", type=click.Path(), required=False),
    click.option(
        "--split-column", help="Learn where this column says train, and predict where it says test."
    ),
    click.option(
        "--test-where",
        multiple=True,
        metavar="COLUMN=VALUE",
        help="Predict the trees with this cell. For them it replaces a --where on the same column.",
    ),
    click.option(
        "--folds", type=click.IntRange(2), help="With no test trees: how many folds. By default 5."
    ),
    click.option(
        "--save", type=MODEL_FILE, help="Keep the fit to all the training trees in this file."
    ),
    click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0),
]


@dataclass(frozen=True)
class Study:
    """Which trees to learn from, which to predict, and where to keep the fit."""

    train: str
    test: str | None
    split_column: str | None
    test_where: tuple[str, ...]
    folds: int | None
    save: Path | None
    seed: int

    @property
    def has_test(self) -> bool:
        return bool(self.test or self.test_where or self.split_column)

    def read(self, source: Source) -> tuple["jt.Forest", "jt.Forest"]:
        """The trees to learn from, and the trees to predict."""
        if self.has_test and self.folds:
            raise click.UsageError("--folds is for cross-validation, with no test trees")
        test_where = self.test_where
        if self.split_column:
            source = replace(source, where=(*source.where, f"{self.split_column}=train"))
            test_where = test_where or (f"{self.split_column}=test",)
        return _train_and_test(source, self.train, self.test, test_where)

    def run(
        self, estimator: Any, known: "jt.Forest", targets: Any, trees: "jt.Forest", is_asked: bool
    ) -> Predictions | None:
        """Fit, save and predict. To save alone, unless more `is_asked`, predicts nothing."""
        if self.has_test or self.save:
            _fit(estimator, known, targets)
        if self.save:
            jt.save(estimator, self.save)
        if self.has_test:
            return predictions_of(estimator, trees)
        if self.save and not (is_asked or self.folds):
            return None
        splits = _folds(targets, self.folds or 5, self.seed)
        parts = [
            predictions_of(_fit(estimator, known[rest], targets[rest]), known[held_out])
            for rest, held_out in splits
        ]
        return Predictions.joined(parts, [held_out for _, held_out in splits])


def learns(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of a `Study`, gathered into its `study` argument."""

    @wraps(command)
    def gathered(**arguments: Any) -> None:
        study = Study(**{field.name: arguments.pop(field.name) for field in fields(Study)})
        command(study=study, **arguments)

    return reduce(lambda function, option: option(function), _OPTIONS[::-1], gathered)


def _fit(estimator: Any, trees: "jt.Forest", targets: Any) -> Any:
    note(f"fitting {len(trees):,} trees")
    settings = settings_of(estimator.fit(trees, targets))
    note(", ".join(f"{name} {value}" for name, value in settings.items()))
    return estimator


def _folds(targets: Any, count: int, seed: int) -> list[tuple]:
    import numpy as np
    from sklearn.model_selection import KFold, StratifiedKFold

    if targets.dtype.kind == "f":
        if len(targets) < count:
            raise JaxtreeError(f"{len(targets)} trees are too few for {count} folds")
        return list(KFold(count, shuffle=True, random_state=seed).split(targets))
    names, sizes = np.unique(targets, return_counts=True)
    if sizes.min() < count:
        rarest = names[sizes.argmin()]
        raise JaxtreeError(f"class {rarest!r} has {sizes.min()} trees, too few for {count} folds")
    return list(StratifiedKFold(count, shuffle=True, random_state=seed).split(targets, targets))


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
            raise JaxtreeError(f"{train}: --test-where {' '.join(test_where)} {cause}")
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
