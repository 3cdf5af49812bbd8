"""A support vector machine on a tree kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.svm import SVC
from sklearn.utils.validation import check_is_fitted

from jaxtree import kernels
from jaxtree.errors import JaxtreeError, check_count
from jaxtree.kernels.product import slices
from jaxtree.sklearn.base import TreeEstimator, Trees, checked_examples
from jaxtree.trees.forest import Forest

PREDICTION_ENTRIES = 2**25
"""New trees are classified in blocks with at most so many kernel values."""


class KernelClassifier(ClassifierMixin, TreeEstimator):
    """scikit-learn's `SVC` on a normalised tree kernel.

    Args:
        kernel: "subpath", "subtree", "subset_tree" or "ordered_tree"; or a function from two
            forests to their Gram matrix, which is used as it is and takes none of the options.
        decay, max_length, mismatches, leaves: The kernel's options.
        C, class_weight: As in `SVC`.
        format: How to read `X` if it holds strings.

    Attributes:
        classes_: The classes, sorted.
        svc_: The fitted `SVC`.
        support_trees_: The training trees that it uses.

    >>> classifier = KernelClassifier(format="sexpr").fit(["(a (b))", "(a (c))"], ["B", "C"])
    >>> classifier.predict(["(z (a (c)))"]).tolist()
    ['C']
    """

    def __init__(
        self,
        kernel: str | Callable[[Forest, Forest], ArrayLike] = "subpath",
        *,
        decay: float = 0.5,
        C: float = 1.0,
        max_length: int | None = None,
        mismatches: int = 0,
        leaves: bool = False,
        class_weight: dict | str | None = None,
        format: str | None = None,
    ) -> None:
        self.kernel = kernel
        self.decay = decay
        self.C = C
        self.max_length = max_length
        self.mismatches = mismatches
        self.leaves = leaves
        self.class_weight = class_weight
        self.format = format

    def fit(self, X: Trees, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        trees, classes, weights = checked_examples(self._forest(X), y, sample_weight)
        options = self._options()
        if callable(self.kernel):
            if options:
                raise JaxtreeError(f"a kernel given as a function cannot take {min(options)}")
            kernel: Callable = self.kernel
            gram = self.kernel(trees, trees)
        else:
            options |= {"decay": self.decay, "normalize": True}
            kernel = partial(kernels.gram, kernel=self.kernel, **options)
            gram = kernels.gram(trees, kernel=self.kernel, **options)
        svc = SVC(kernel="precomputed", C=self.C, class_weight=self.class_weight)
        support = trees[svc.fit(np.asarray(gram), classes, weights).support_]
        self._index = kernels.SubpathIndex(support, **options) if self.kernel == "subpath" else None
        self._kernel, self.svc_, self.support_trees_ = kernel, svc, support
        self.classes_ = svc.classes_
        return self

    def predict(self, X: Trees) -> Shaped[np.ndarray, " trees"]:
        return self._apply("predict", X)

    def decision_function(self, X: Trees) -> Float[np.ndarray, "trees *classes"]:
        """As in `SVC`: with two classes, one value a tree, positive for `classes_[1]`."""
        return self._apply("decision_function", X)

    def top_subpaths(self, top: int = 10) -> dict[Any, list[tuple[str, float]]]:
        """For each class, the subpaths with the largest positive weights, and those weights.

        A weight is the coefficient of the subpath's `SubpathVectorizer` column in the class's
        decision functions, averaged over the classes that it is set against.
        """
        check_is_fitted(self)
        if self._index is None:
            raise JaxtreeError('only a classifier with kernel="subpath" has subpaths to list')
        check_count("top", top, least=1)
        # Row k of `dual_coef_` sets each support tree against the k-th of the other classes.
        alphas = np.abs(self.svc_.dual_coef_)
        own = np.repeat(np.arange(len(self.classes_)), self.svc_.n_support_)
        vectors, found = self._index.features(), {}
        for position, name in enumerate(self.classes_.tolist()):
            against = alphas[np.maximum(position - (own <= position), 0), np.arange(len(own))]
            weights = (
                np.where(own == position, alphas.sum(axis=0), -against) @ vectors / len(alphas)
            )
            best = np.argsort(-weights, kind="stable")[:top]
            best = best[weights[best] > 0]
            found[name] = list(
                zip(self._index.feature_names(best), weights[best].tolist(), strict=True)
            )
        return found

    def _options(self) -> dict[str, Any]:
        """The kernel's options that differ from their defaults."""
        defaults = {"decay": 0.5, "max_length": None, "mismatches": 0, "leaves": False}
        return {
            name: getattr(self, name) for name in defaults if getattr(self, name) != defaults[name]
        }

    def _apply(self, method: str, X: Trees) -> np.ndarray:
        check_is_fitted(self)
        trees, width = self._forest(X), self.svc_.shape_fit_[0]
        if not len(trees):
            raise JaxtreeError("X has no trees")
        results = []
        for rows in slices(len(trees), PREDICTION_ENTRIES // width):
            # SVC wants a column for every training tree, but reads only its support's.
            gram = np.zeros((rows.stop - rows.start, width))
            if self._index is None:
                gram[:, self.svc_.support_] = self._kernel(trees[rows], self.support_trees_)
            else:
                gram[:, self.svc_.support_] = self._index.gram(trees[rows])
            results.append(getattr(self.svc_, method)(gram))
        return np.concatenate(results)
