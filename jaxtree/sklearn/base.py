"""What the estimators share: they take trees where others take a table."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Shaped
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.class_weight import compute_sample_weight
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


def checked_classes(y: ArrayLike) -> Shaped[np.ndarray, " trees"]:
    classes = column_or_1d(y, warn=True)
    check_classification_targets(classes)
    return classes


def checked_examples(
    trees: Forest, y: np.ndarray, sample_weight: ArrayLike | None
) -> tuple[Forest, Shaped[np.ndarray, "trees *outputs"], Float[np.ndarray, " trees"]]:
    """The trees, targets and weights to train on. A tree of weight 0 is as good as absent."""
    if len(y) != len(trees):
        raise JaxtreeError(f"X has {len(trees):,} trees but y has {len(y):,} values")
    weights = np.ones(len(trees)) if sample_weight is None else np.asarray(sample_weight, float)
    if weights.shape != trees.shape or not np.all(np.isfinite(weights) & (weights >= 0)):
        raise JaxtreeError(f"sample_weight must be {len(trees):,} finite numbers, none negative")
    if not (kept := weights > 0).any():
        raise JaxtreeError("X has no trees to learn from")
    return (trees, y, weights) if kept.all() else (trees[kept], y[kept], weights[kept])


def class_weights(
    class_weight: dict | str | None, classes: np.ndarray
) -> Float[np.ndarray, " trees"]:
    weights = compute_sample_weight(class_weight, classes)
    if not np.all(np.isfinite(weights) & (weights > 0)):
        raise JaxtreeError("class_weight must give each class a finite weight above 0")
    return weights


def numbered(
    classes: np.ndarray,
) -> tuple[Shaped[np.ndarray, " classes"], Int[np.ndarray, " trees"]]:
    """The classes, sorted, and the position of each tree's."""
    names, codes = np.unique(classes, return_inverse=True)
    if len(names) < 2:
        raise JaxtreeError("y must hold at least two different classes")
    return names, codes
