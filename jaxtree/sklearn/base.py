"""What the estimators share: they take trees where others take a table."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from jaxtree.errors import JaxtreeError
from jaxtree.formats.reading import parse
from jaxtree.trees.forest import Forest, concatenate

Trees = Forest | Iterable[str] | Iterable[Forest]


class TreeEstimator(BaseEstimator):
    """An estimator whose `X` is a `Forest`, or one string a tree in the given `format`."""

    format: str | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.string = False, True
        return tags

    def _forest(self, X: Any) -> Forest:
        if isinstance(X, Forest):
            return X
        if isinstance(X, str) or not isinstance(X, Iterable) or getattr(X, "ndim", 1) != 1:
            raise JaxtreeError("X must be a Forest, or a flat sequence with one string a tree")
        items = list(X)
        if all(isinstance(item, Forest) for item in items):
            trees = concatenate(items)
        elif self.format is None:
            raise JaxtreeError("X is not a Forest: to pass strings, give the estimator a format")
        else:
            trees = parse(items, format=self.format)
        if len(trees) != len(items):
            raise JaxtreeError(f"the {len(items):,} items of X hold {len(trees):,} trees")
        return trees


def checked_examples(
    trees: Forest, y: ArrayLike, sample_weight: ArrayLike | None
) -> tuple[Forest, Shaped[np.ndarray, " trees"], Float[np.ndarray, " trees"]]:
    """The trees, classes and weights to train on. A tree of weight 0 is as good as absent."""
    classes = column_or_1d(y, warn=True)
    if len(classes) != len(trees):
        raise JaxtreeError(f"X has {len(trees):,} trees but y has {len(classes):,} classes")
    check_classification_targets(classes)
    weights = np.ones(len(trees)) if sample_weight is None else np.asarray(sample_weight, float)
    if weights.shape != trees.shape or not np.all(np.isfinite(weights) & (weights >= 0)):
        raise JaxtreeError(f"sample_weight must be {len(trees):,} finite numbers, none negative")
    kept = weights > 0
    if len(np.unique(classes[kept])) < 2:
        raise JaxtreeError("y must hold at least two different classes")
    return trees[kept], classes[kept], weights[kept]
