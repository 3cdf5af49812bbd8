"""The subpath kernel that compares the bottom nodes of two paths by their vectors.

A feature is a string of labels, as in the plain kernel. In place of a count, a tree has the sum of
the vectors of the nodes that hang from that string. Those nodes are a run of the suffix array, so
the sum is a difference of two running totals.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from jaxtyping import Float, Int

from jaxtree.errors import JaxtreeError
from jaxtree.kernels.features import PerTree, log_sums, log_weights
from jaxtree.kernels.inputs import check_finite, node_vectors
from jaxtree.kernels.product import (
    BLOCK_ENTRIES,
    LONGEST_FLOAT32_SUM,
    Gram,
    empty_gram,
    mirror,
    slices,
)
from jaxtree.kernels.subpaths.strings import Paths
from jaxtree.kernels.subpaths.suffix_tree import SuffixTree
from jaxtree.trees.forest import Forest
from jaxtree.trees.topology import ranges

PerEntry = Int[np.ndarray, " entries"]
Sums = Float[np.ndarray, "entries d"]

LEAST_BLAS_WORK = 2**15
"""A feature with fewer multiplications than this is not worth a BLAS call of its own."""


class VectorFeatures:
    """An entry for each feature of each tree, in order of feature and then of tree."""

    def __init__(self, trees: Forest, column: str, paths: Paths) -> None:
        if paths.mismatches or paths.presence:
            raise JaxtreeError(
                "the subpath kernel takes neither mismatches nor presence with vectors"
            )
        vectors = node_vectors(trees, column)
        nodes = np.flatnonzero(vectors.any(axis=1))
        tree, parents = trees.tree_index[nodes], trees.parents[nodes]
        # A running total would lose a tree of small vectors that follows one of large ones.
        sizes = np.full(len(trees), np.finfo(float).tiny)
        np.maximum.at(sizes, tree, np.abs(vectors).max(axis=1, initial=0)[nodes])
        vectors = vectors[nodes] / sizes[tree, None]

        above = SuffixTree.of(trees, Paths(paths.max_length and max(paths.max_length - 1, 1)))
        locus = np.where((parents < 0) | (paths.max_length == 1), -1, above.locus[parents])
        keys = tree << 32 | locus
        order = np.argsort(keys)[np.count_nonzero(locus < 0) :]
        first, feature, counts = above.runs(keys[order])

        # Feature 0 is the empty string, from which every node of a tree hangs.
        owners, starts = np.unique(tree, return_index=True)
        self.totals = np.vstack(
            [np.zeros(vectors.shape[1]), np.add.reduceat(vectors, starts), vectors[order]]
        )
        np.cumsum(self.totals, axis=0, out=self.totals)
        entries = np.hstack(
            [
                [0 * owners, owners, np.arange(len(owners)), np.ones_like(owners)],
                [feature + 1, tree[order][first], first + len(owners), counts],
            ]
        )
        self.feature, self.tree, self.first, self.count = entries[:, np.lexsort(entries[1::-1])]
        self.shortest, self.longest = np.append(0, above.shortest), np.append(0, above.longest)
        self.log_sizes = np.log(sizes)

    def log_norms(self, decay: float) -> PerTree:
        everyone = np.arange(len(self.tree))
        with np.errstate(divide="ignore"):
            logs = np.log(self._dots(everyone, everyone)) + 2 * self._log_scales(decay, None)
        order = np.argsort(self.tree, kind="stable")
        offsets = np.searchsorted(self.tree[order], np.arange(len(self.log_sizes) + 1))
        return log_sums(logs[order], offsets) / 2

    def paired(self, decay: float, normalize: bool) -> PerTree:
        """The kernel between each tree of the first half and its counterpart in the second."""
        half, keys = len(self.log_sizes) // 2, self.feature << 32 | self.tree
        _, left, right = np.intersect1d(keys + half, keys, assume_unique=True, return_indices=True)
        logs = self._log_scales(decay, self.log_norms(decay) if normalize else None)
        with np.errstate(over="ignore", invalid="ignore"):
            terms = self._dots(left, right) * np.exp(logs[left] + logs[right])
        return np.bincount(self.tree[left], terms, half)

    def gram(self, decay: float, normalize: bool, rows: slice, columns: slice) -> Gram:
        symmetric, log_norms = rows == columns, self.log_norms(decay)
        logs = self._log_scales(decay, log_norms if normalize else None)
        gram = empty_gram(rows.stop, columns.stop - columns.start)
        gram.fill(0)
        is_long = np.bincount(self.tree).max(initial=0) > LONGEST_FLOAT32_SUM
        total = gram.astype(float) if is_long or not normalize else gram
        with np.errstate(over="ignore", invalid="ignore"):
            for entries in self._shared(None if symmetric else rows.stop):
                sums = (self._sums(entries) * np.exp(logs[entries, None])).astype(total.dtype)
                _add_products(total, sums, self.feature[entries], self.tree[entries], columns.start)
            gram[...] = total
            if symmetric:
                mirror(gram)
                own = np.isfinite(log_norms) if normalize else np.exp(2 * log_norms)
                np.fill_diagonal(gram, own)
        check_finite(gram)
        return gram

    def _shared(self, split: int | None) -> Iterator[PerEntry]:
        """In blocks of whole features, those that two trees have, one on each side of `split`."""
        starts, sizes = _runs(self.feature)
        is_shared = sizes > 1
        if split is not None:
            is_shared &= (self.tree[starts] < split) & (self.tree[starts + sizes - 1] >= split)
        starts, sizes = starts[is_shared], sizes[is_shared]
        blocks, _ = _runs(np.cumsum(sizes) * (self.totals.shape[1] + 16) // BLOCK_ENTRIES)
        for first, stop in pairwise([*blocks, len(sizes)]):
            yield ranges(starts[first:stop], sizes[first:stop])

    def _sums(self, entries: PerEntry) -> Sums:
        first = self.first[entries]
        return self.totals[first + self.count[entries]] - self.totals[first]

    def _dots(self, left: PerEntry, right: PerEntry) -> Float[np.ndarray, " entries"]:
        dots = np.empty(len(left))
        for part in slices(len(left), BLOCK_ENTRIES // 16 // self.totals.shape[1]):
            sums = self._sums(left[part])
            dots[part] = np.vecdot(sums, sums if left is right else self._sums(right[part]))
        return dots

    def _log_scales(self, decay: float, log_norms: PerTree | None) -> Float[np.ndarray, " entries"]:
        """What turns an entry's sum into its part of the tree's feature vector."""
        most_terms = (self.longest - self.shortest).max() + 1
        by_feature = log_weights(decay, self.shortest + 1, self.longest + 1, most_terms) / 2
        by_tree = self.log_sizes
        if log_norms is not None:
            by_tree = np.where(np.isfinite(log_norms), by_tree - log_norms, -np.inf)
        return by_feature[self.feature] + by_tree[self.tree]


def _runs(values: PerEntry) -> tuple[PerEntry, PerEntry]:
    """The start and length of each run of equal values."""
    starts = np.flatnonzero(np.diff(values, prepend=-1))
    return starts, np.diff(starts, append=len(values))


def _add_products(gram: Gram, sums: Sums, feature: PerEntry, tree: PerEntry, split: int) -> None:
    """Add the products within each feature. Trees from `split` on are the columns.

    If `split` is 0, every tree is a row too, and only the lower triangle is filled.
    """
    starts, sizes = _runs(feature)
    heights = np.add.reduceat(tree < split, starts) if split else sizes
    lefts = starts + heights if split else starts
    widths = starts + sizes - lefts
    is_large = heights * widths * (sums.shape[1] + 16) > LEAST_BLAS_WORK
    for top, height, left, width in np.stack([starts, heights, lefts, widths], 1)[is_large]:
        for part in slices(height, 256):
            rows = slice(top + part.start, top + part.stop)
            columns = slice(left, left + width if split else rows.stop)
            cells = tree[rows, None] * gram.shape[1] + (tree[columns] - split)
            np.add.at(gram.reshape(-1), cells.ravel(), (sums[rows] @ sums[columns].T).ravel())

    heights = np.where(is_large, 0, heights)
    own, lefts = ranges(starts, heights), np.repeat(lefts, heights)
    widths = np.repeat(widths, heights) if split else own - lefts
    own, other = np.repeat(own, widths), ranges(lefts, widths)
    cells = tree[own] * gram.shape[1] + (tree[other] - split)
    np.add.at(gram.reshape(-1), cells, np.vecdot(sums[own], sums[other]))
