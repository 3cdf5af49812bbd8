"""Subpaths as sparse features."""

from typing import Any, Self

import numpy as np
from jaxtyping import Shaped
from scipy.sparse import csr_array
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from jaxtree.kernels import SubpathIndex
from jaxtree.sklearn.base import TreeEstimator, Trees


class SubpathVectorizer(TransformerMixin, TreeEstimator):
    """Sparse rows whose inner products with the training rows are the subpath kernel.

    A linear model on them needs no Gram matrix. The options are those of `kernels.subpath`.

    Attributes:
        index_: The `SubpathIndex` of the training trees.

    >>> vectorizer = SubpathVectorizer(format="sexpr").fit(["(a (b))", "(c (b))"])
    >>> vectorizer.get_feature_names_out().tolist()
    ['a', 'b', 'a > b', 'c > b', 'c']
    """

    def __init__(
        self,
        *,
        decay: float = 0.5,
        normalize: bool = True,
        max_length: int | None = None,
        mismatches: int = 0,
        format: str | None = None,
    ) -> None:
        self.decay = decay
        self.normalize = normalize
        self.max_length = max_length
        self.mismatches = mismatches
        self.format = format

    def fit(self, X: Trees, y: Any = None) -> Self:
        self.index_ = SubpathIndex(
            self._forest(X),
            decay=self.decay,
            normalize=self.normalize,
            max_length=self.max_length,
            mismatches=self.mismatches,
        )
        return self

    def fit_transform(self, X: Trees, y: Any = None) -> csr_array:
        return self.fit(X).index_.features()

    def transform(self, X: Trees) -> csr_array:
        check_is_fitted(self)
        return self.index_.features(self._forest(X))

    def get_feature_names_out(self, input_features: Any = None) -> Shaped[np.ndarray, " features"]:
        """Each column's subpath, from the top down."""
        check_is_fitted(self)
        return np.array(self.index_.feature_names(), object)
