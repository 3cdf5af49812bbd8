"""Kernels that are inner products of counted features, each weighing powers of the decay."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from jaxtree.kernels.inputs import check_finite
from jaxtree.kernels.product import Gram, inner_products

PerTree = Float[np.ndarray, " trees"]


class Cosines(NamedTuple):
    """A normalised Gram matrix, and the logs of the norms of its rows' and its columns' trees."""

    values: Gram
    rows: PerTree
    columns: PerTree


def geometric_sums(
    decay: Any, shortest: Any, longest: Any, most_terms: int, xp: ModuleType = np
) -> tuple[Any, Any]:
    """`decay**shortest + ... + decay**longest`, as an exponent of the decay and a factor.

    Taking out the largest term keeps both finite, and a table avoids the closed form's 0/0 at 1.
    """
    ratio = xp.where(decay > 1, 1 / decay, decay)
    factors = xp.cumsum(ratio ** xp.arange(most_terms, dtype=ratio.dtype))
    return xp.where(decay > 1, longest, shortest), factors[longest - shortest]


def log_weights(
    decay: Any, shortest: Any, longest: Any, most_terms: int, xp: ModuleType = np
) -> Any:
    """The logs of `geometric_sums`."""
    exponents, factors = geometric_sums(decay, shortest, longest, most_terms, xp)
    return exponents.astype(factors.dtype) * xp.log(decay) + xp.log(factors)


@dataclass(frozen=True)
class Features:
    """How often each tree has each feature.

    A feature is a group of patterns that always occur together, one of each size from `shortest`
    to `longest` nodes.
    """

    counts: csr_array
    shortest: Int[np.ndarray, " features"]
    longest: Int[np.ndarray, " features"]

    @property
    def most_terms(self) -> int:
        return int((self.longest - self.shortest).max(initial=0)) + 1

    def log_weights(self, decay: float) -> Float[np.ndarray, " features"]:
        return log_weights(decay, self.shortest, self.longest, self.most_terms)

    def log_products(self, decay: float, rows: slice, columns: slice) -> PerTree:
        """The log of the kernel between each tree of `rows` and its counterpart in `columns`."""
        both = self.counts[rows] * self.counts[columns]
        return log_sums(np.log(both.data) + self.log_weights(decay)[both.indices], both.indptr)

    def log_norms(self, decay: float) -> PerTree:
        """The log of each tree's length in feature space."""
        terms = 2 * np.log(self.counts.data) + self.log_weights(decay)[self.counts.indices]
        return log_sums(terms, self.counts.indptr) / 2

    def vectors(self, decay: float, normalize: bool) -> csr_array:
        """One row a tree, whose inner products are the kernel."""
        log_norms = self.log_norms(decay) if normalize else np.zeros(self.counts.shape[0])
        return rescaled(self.counts, -log_norms, self.log_weights(decay) / 2)

    def gram(self, decay: float, normalize: bool, rows: slice, columns: slice) -> Gram:
        if normalize:
            vectors = self.vectors(decay, normalize)
            gram = inner_products(*_sides(vectors, rows, columns), symmetric=rows == columns)
            if rows == columns:
                np.fill_diagonal(gram, np.diff(vectors.indptr) > 0)
            return gram
        return self.raw_gram(decay, *_sides(self.counts, rows, columns), rows == columns)

    def raw_gram(self, decay: float, left: csr_array, right: csr_array, symmetric: bool) -> Gram:
        """The kernel between two sets of counts of these features."""
        # With the whole weight on one side, a decay of 1 or 0.5 involves no rounding.
        exponents, factors = geometric_sums(decay, self.shortest, self.longest, self.most_terms)
        with np.errstate(over="ignore"):
            weighted = left.data * (decay**exponents * factors)[left.indices]
        left = csr_array((weighted, left.indices, left.indptr), left.shape)
        gram = inner_products(left, right, symmetric=symmetric)
        check_finite(gram.diagonal() if symmetric else gram)
        return gram


def _sides(matrix: csr_array, rows: slice, columns: slice) -> tuple[csr_array, csr_array]:
    return (matrix, matrix) if rows == columns else (matrix[rows], matrix[columns])


def rescaled(matrix: csr_array, log_rows: np.ndarray, log_columns: np.ndarray) -> csr_array:
    """Scale rows and columns at once, by factors that might overflow separately."""
    logs = np.repeat(log_rows, np.diff(matrix.indptr)) + log_columns[matrix.indices]
    with np.errstate(over="ignore"):
        return csr_array((matrix.data * np.exp(logs), matrix.indices, matrix.indptr), matrix.shape)


def log_sums(logs: Float[np.ndarray, " terms"], offsets: Int[np.ndarray, " sums+1"]) -> np.ndarray:
    """`logsumexp` of each run `logs[offsets[i]:offsets[i + 1]]`; -inf for an empty one."""
    lengths = np.diff(offsets)
    starts, sums = offsets[:-1][lengths > 0], np.full(len(lengths), -np.inf)
    peaks = np.maximum(np.maximum.reduceat(logs, starts), np.finfo(float).min)
    shifted = np.exp(logs - np.repeat(peaks, lengths[lengths > 0]))
    with np.errstate(divide="ignore"):
        sums[lengths > 0] = peaks + np.log(np.add.reduceat(shifted, starts))
    return sums
