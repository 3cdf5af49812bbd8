"""The estimators' kernel: a mean of normalised tree kernels, each in an outer form."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxtree.errors import JaxtreeError
from jaxtree.kernels.features import Cosines
from jaxtree.kernels.index import SubpathIndex
from jaxtree.kernels.inputs import checked_decay, gram_sides
from jaxtree.kernels.product import Gram, slices
from jaxtree.kernels.registry import Parts, parts_of
from jaxtree.kernels.subpaths.strings import left_child_right_sibling
from jaxtree.sklearn.encoding import Encoding
from jaxtree.trees.forest import Forest

Term = dict[str, Any]
"""The arguments of `kernels.gram` for one kernel: its name, its options, and perhaps its decay."""

OUTER_FORMS = ("linear", "tanimoto", "gaussian")

CACHED_ENTRIES = 2**15
"""An outer form is applied to about so many entries at a time, which stay in the cache."""


@dataclass(frozen=True)
class MeanKernel:
    """The fields are those of `KernelClassifier`. `decay` serves the terms that have none."""

    encoding: Encoding
    terms: list[Term]
    decay: float
    outer: str
    gamma: float

    def gram(self, trees: Forest) -> Gram:
        encoded = self.encoding(trees)
        return self.mean(
            cosines(self.parts(term, encoded), self.decay_of(term)) for term in self.terms
        )

    def diagonal(self, trees: Forest) -> Float[np.ndarray, " trees"]:
        return np.ones(len(trees))

    def against(self, basis: Forest) -> Callable[[Forest], Gram]:
        """A function from new trees to their kernel with `basis`, which is indexed only once."""
        encoded = self.encoding(basis)
        by_term = [self._against(term, encoded) for term in self.terms]

        def gram(trees: Forest) -> Gram:
            new = self.encoding(trees)
            return self.mean(each(new) for each in by_term)

        return gram

    def mean(self, terms: Iterable[Cosines]) -> Gram:
        total = None
        for term in terms:
            total = np.zeros_like(term.values) if total is None else total
            for rows in slices(len(total), CACHED_ENTRIES // total.shape[1] + 1):
                total[rows] += self._outer(term, rows) / len(self.terms)
            del term  # Frees this Gram matrix before the next one is made.
        assert total is not None
        return total

    def decay_of(self, term: Term) -> float:
        return checked_decay(term.get("decay", self.decay))

    @staticmethod
    def parts(term: Term, encoded: Forest) -> Parts:
        return parts_of(term["kernel"], encoded, options_of(term))

    def _outer(self, term: Cosines, rows: slice) -> Gram:
        values = term.values[rows]
        if self.outer == "gaussian":
            return np.exp(self.gamma * (values - 1))
        if self.outer == "tanimoto":
            # k(x, y) / (k(x, x) + k(y, y) - k(x, y)), divided through by both norms.
            x, y = (np.maximum(logs, -1e9) for logs in (term.rows[rows], term.columns))
            with np.errstate(over="ignore", divide="ignore"):
                ratios = np.exp(np.subtract.outer(x, y, dtype=values.dtype))
                return values / (ratios + 1 / ratios - values)
        return values

    def _against(self, term: Term, basis: Forest) -> Callable[[Forest], Cosines]:
        decay, options = self.decay_of(term), options_of(term)
        if term["kernel"] == "sibling_path":
            index = SubpathIndex(left_child_right_sibling(basis), decay=decay, **options)
            return lambda new: index.cosines(left_child_right_sibling(new))
        if term["kernel"] == "subpath" and "vectors" not in term:
            return SubpathIndex(basis, decay=decay, **options).cosines

        def side_by_side(new: Forest) -> Cosines:
            both, rows, columns = gram_sides(new, basis, term.get("vectors"))
            return cosines(self.parts(term, both), decay, rows, columns)

        return side_by_side


@dataclass(frozen=True)
class GivenKernel:
    """A user's function from two forests to their Gram matrix, with `MeanKernel`'s methods."""

    function: Callable[[Forest, Forest], ArrayLike]

    def gram(self, trees: Forest, others: Forest | None = None) -> Gram:
        others = trees if others is None else others
        gram = np.array(self.function(trees, others))
        if gram.shape != (len(trees), len(others)) or not np.isfinite(gram).all():
            raise JaxtreeError(
                f"the kernel function must give {len(trees):,} by {len(others):,} finite numbers"
            )
        return gram if gram.dtype == np.float32 else gram.astype(float, copy=False)

    def diagonal(self, trees: Forest) -> Float[np.ndarray, " trees"]:
        return np.hstack([self.gram(trees[rows]).diagonal() for rows in slices(len(trees), 256)])

    def against(self, basis: Forest) -> Callable[[Forest], Gram]:
        return partial(self.gram, others=basis)


Kernel = MeanKernel | GivenKernel


def options_of(term: Term) -> dict[str, Any]:
    return {name: value for name, value in term.items() if name not in ("kernel", "decay")}


def cosines(
    parts: Parts, decay: float, rows: slice | None = None, columns: slice | None = None
) -> Cosines:
    log_norms = parts.log_norms(decay)
    rows, columns = (side or slice(0, len(log_norms)) for side in (rows, columns))
    return Cosines(parts.gram(decay, True, rows, columns), log_norms[rows], log_norms[columns])
