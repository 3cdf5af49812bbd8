"""Subpaths as sparse features."""

from typing import Any, Self

import numpy as np
from jaxtyping import Shaped
from scipy.sparse import csr_array
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from jaxtree.kernels import SubpathIndex
from jaxtree.sklearn.base import TreeEstimator, Trees
from jaxtree.sklearn.encoding import Encoding


class SubpathVectorizer(TransformerMixin, TreeEstimator):
    """Sparse rows whose inner products with the training rows are the subpath kernel.

    A linear model on them needs no Gram matrix.

    Args:
        decay, normalize, max_length, mismatches, presence: As in `kernels.subpath`.
        edge_labels, ends: As in `KernelClassifier`.
        format: How to read `X` if it holds strings.

    Attributes:
        index_: The `SubpathIndex` of the training trees.

    >>> vectorizer = SubpathVectorizer(format="sexpr").fit(["(a (b))", "(c (b))"])
    >>> vectorizer.get_feature_names_out().tolist()
    ['a', 'b', 'a > b', 'c > b', 'c']
    """

    # What a vectorizer pickled by 0.2.0 lacks.
    presence, ends, _encoding = False, False, Encoding()
    edge_labels: str | bool = False

    def __init__(
        self,
        *,
        decay: float = 0.5,
        normalize: bool = True,
        max_length: int | None = None,
        mismatches: int = 0,
        presence: bool = False,
        edge_labels: str | bool = True,
        ends: bool = False,
        format: str | None = None,
    ) -> None:
        self.decay = decay
        self.normalize = normalize
        self.max_length = max_length
        self.mismatches = mismatches
        self.presence = presence
        self.edge_labels = edge_labels
        self.ends = ends
        self.format = format

    def fit(self, X: Trees, y: Any = None) -> Self:
        trees = self._forest(X)
        encoding = Encoding.of(trees, self.edge_labels, self.ends)
        self.index_ = SubpathIndex(
            encoding(trees),
            decay=self.decay,
            normalize=self.normalize,
            max_length=self.max_length,
            mismatches=self.mismatches,
            presence=self.presence,
        )
        self._encoding = encoding
        return self

    def fit_transform(self, X: Trees, y: Any = None) -> csr_array:
        return self.fit(X).index_.features()

    def transform(self, X: Trees) -> csr_array:
        check_is_fitted(self)
        return self.index_.features(self._encoding(self._forest(X)))

    def get_feature_names_out(self, input_features: Any = None) -> Shaped[np.ndarray, " features"]:
        """Each column's subpath, from the top down."""
        check_is_fitted(self)
        return np.array(self.index_.feature_names(), object)
