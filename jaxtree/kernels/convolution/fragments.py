"""The subset, ordered and partial tree kernels, which sum D(u, v) over all pairs of nodes."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from scipy.sparse import csr_array

from jaxtree.errors import JaxtreeError
from jaxtree.kernels.convolution.matching import (
    LOG,
    REAL,
    Recursion,
    Semiring,
    Subtrees,
    Table,
    all_children,
)
from jaxtree.kernels.convolution.subtrees import (
    SiblingGroups,
    count_subtrees,
    number_productions,
    number_subtrees,
)
from jaxtree.kernels.features import PerTree, log_sums, rescaled
from jaxtree.kernels.inputs import check_finite
from jaxtree.kernels.product import Gram, empty_gram
from jaxtree.packing.machine import CORES
from jaxtree.trees.forest import Forest
from jaxtree.trees.topology import depths, fold_below, number_pairs

Trees = Int[np.ndarray, " chosen"]

TILE_PAIRS = 2**22
"""Trees are taken in tiles of at most so many pairs of subtrees, if they can be."""

MAX_PAIRS = 2**27
"""The most pairs of subtrees that two trees may have in matching groups."""

LARGEST_REAL = 1e200


class Shared(NamedTuple):
    """A forest as counts of its distinct subtrees that can match, and each tree's own subtree."""

    subtrees: Subtrees
    counts: csr_array
    roots: Int[np.ndarray, " trees"]

    def within(self, trees: Trees) -> Int[np.ndarray, " subtrees"]:
        return np.flatnonzero(np.bincount(self.counts[trees].indices))

    def num_pairs(self, xs: np.ndarray, ys: np.ndarray) -> int:
        groups = self.subtrees.groups
        return np.bincount(groups[ys], minlength=groups[xs].max(initial=0) + 1)[groups[xs]].sum()


@dataclass(frozen=True)
class Fragments:
    """The fragments of some trees.

    Attributes:
        recursion: How D of two nodes follows from that of their children.
        leaves: Whether, with whole productions, leaves with equal labels match as well.
    """

    trees: Forest
    recursion: Recursion
    leaves: bool = False
    _log_norms: dict[float, PerTree] = field(default_factory=dict)

    @property
    def whole_productions(self) -> bool:
        """Whether a fragment keeps all of a node's children or none."""
        return self.recursion is all_children

    def gram(self, decay: float, normalize: bool, rows: slice, columns: slice) -> Gram:
        shared = self._shared(self.trees.labels)
        log_norms = self.log_norms(decay) if normalize else np.zeros(len(self.trees))
        log_scales = np.where(np.isfinite(log_norms), log_norms, 0)
        # Equal trees, side by side, fall in the same tile and share all their work.
        xs, ys = (
            np.arange(len(self.trees))[side][np.argsort(shared.roots[side])]
            for side in (rows, columns)
        )
        gram, symmetric = empty_gram(len(xs), len(ys)), rows == columns

        def fill(tile: tuple[Trees, Trees]) -> None:
            x, y = tile
            block = self._block(shared, x, y, decay, log_scales, may_use_logs=normalize)
            if x is y:
                block = np.tril(block) + np.tril(block, -1).T
            with np.errstate(over="ignore"):
                gram[np.ix_(x - rows.start, y - columns.start)] = block
                if symmetric:
                    gram[np.ix_(y, x)] = block.T

        tiles = list(self._tiles(shared, xs, xs if symmetric else ys))
        # NumPy and SciPy release the interpreter's lock, so plain threads share the work.
        with ThreadPoolExecutor(min(CORES, 8)) as pool:
            list(pool.map(fill, tiles))
        if normalize and symmetric:
            np.fill_diagonal(gram, np.isfinite(log_norms))
        check_finite(gram)
        return gram

    def log_norms(self, decay: float) -> PerTree:
        if decay not in self._log_norms:
            everyone = slice(0, len(self.trees))
            self._log_norms[decay] = self.log_products(decay, everyone, everyone) / 2
        return self._log_norms[decay]

    def log_products(self, decay: float, rows: slice, columns: slice) -> PerTree:
        """The log of the kernel between each tree of `rows` and its counterpart in `columns`."""
        xs, ys = np.arange(len(self.trees))[rows], np.arange(len(self.trees))[columns]
        # With labels of its own, no pair of trees matches anything in another.
        pair = np.zeros(len(self.trees), np.intp)
        pair[xs] = pair[ys] = np.arange(len(xs))
        labels = self.trees.labels
        own_labels = number_pairs(pair[self.trees.tree_index], labels + 1)
        shared = self._shared(np.where(labels < 0, -1, own_labels))
        logs, pending = np.empty(len(xs)), [np.arange(len(xs))]
        while pending:
            chosen = pending.pop()
            x, y = xs[chosen], ys[chosen]
            if self._is_too_big(x, y, shared.num_pairs(shared.within(x), shared.within(y))):
                pending += np.array_split(chosen, 2)
                continue
            left, table, right = self._factors(shared, x, y, decay, LOG)
            terms = table.data + np.log(right.sum(axis=0))[table.indices]
            by_subtree = log_sums(terms, table.indptr)
            logs[chosen] = log_sums(np.log(left.data) + by_subtree[left.indices], left.indptr)
        return logs

    def _shared(self, labels: np.ndarray) -> Shared:
        parents, siblings = self.trees.parents, SiblingGroups.of(self.trees.parents)
        numbers = number_subtrees(parents, labels, ordered=True)
        nodes = np.empty(numbers.max(initial=-1) + 1, np.intp)
        nodes[numbers] = np.arange(len(numbers))
        arity, children = siblings.arity[nodes], siblings.children_of(nodes)
        groups = labels[nodes].astype(np.intp)
        if self.whole_productions:
            is_complete = groups >= 0
            is_complete[np.repeat(np.arange(len(nodes)), arity)[labels[children] < 0]] = False
            is_complete &= (arity > 0) | self.leaves
            productions = number_productions(groups, arity, labels[children], arity < 0)
            groups = np.where(is_complete, productions, -1)
        depth = depths(parents)
        heights = (fold_below(np.maximum, parents, depth) - depth)[nodes]
        made_of = SiblingGroups(np.cumsum(arity) - arity, arity, numbers[children])
        counts = count_subtrees(self.trees, numbers, groups[numbers] >= 0)
        subtrees = Subtrees(made_of, heights, groups, leaves_go_on=not self.whole_productions)
        return Shared(subtrees, counts, numbers[parents < 0])

    def _is_too_big(self, x: Trees, y: Trees, size: int) -> bool:
        """Whether to split a tile. Two trees cannot be split, and may be refused."""
        if max(len(x), len(y)) > 1:
            return size > TILE_PAIRS
        if size > MAX_PAIRS:
            raise JaxtreeError(
                f"trees of {self.trees.sizes[x[0]]:,} and {self.trees.sizes[y[0]]:,} nodes have "
                f"more than {MAX_PAIRS:,} pairs of subtrees to compare; kernels.subpath and "
                "kernels.subtree take trees of any size"
            )
        return False

    def _tiles(self, shared: Shared, xs: Trees, ys: Trees) -> Iterator[tuple[Trees, Trees]]:
        """Halve the matrix until its parts are small. If `xs is ys`, skip the upper triangle."""
        pending = [(xs, ys)] if len(xs) and len(ys) else []
        while pending:
            x, y = pending.pop()
            left, right = shared.within(x), shared.within(y)
            size = max(shared.num_pairs(left, right), len(x) * max(len(y), len(right)) // 2)
            if not self._is_too_big(x, y, size):
                yield x, y
            elif x is y:
                first, second = np.array_split(x, 2)
                pending += [(first, first), (second, first), (second, second)]
            elif len(x) >= len(y):
                pending += [(half, y) for half in np.array_split(x, 2)]
            else:
                pending += [(x, half) for half in np.array_split(y, 2)]

    def _factors(
        self, shared: Shared, x: Trees, y: Trees, decay: float, semiring: Semiring
    ) -> tuple[csr_array, csr_array, csr_array]:
        """Counts, D and counts: the kernel between `x` and `y` is `left @ table @ right.T`."""
        table = Table(shared.subtrees, shared.within(x), shared.within(y), semiring)
        return (
            shared.counts[x][:, table.xs],
            table.filled(self.recursion, decay),
            shared.counts[y][:, table.ys],
        )

    def _block(
        self, shared: Shared, x: Trees, y: Trees, decay: float, logs: PerTree, may_use_logs: bool
    ) -> Gram:
        """The kernel between `x` and `y`, with each tree divided by the `exp` of its `logs`."""
        left, table, right = self._factors(shared, x, y, decay, REAL)
        row_logs, column_logs = np.zeros(table.shape[0]), np.zeros(table.shape[1])
        if may_use_logs and not table.data.max(initial=0) < LARGEST_REAL:
            # D(u, v) is at most the product of the norms of any two trees that hold u and v.
            left, table, right = self._factors(shared, x, y, decay, LOG)
            row_logs, column_logs = _least(left, logs[x]), _least(right, logs[y])
            table.data -= np.repeat(row_logs, np.diff(table.indptr)) + column_logs[table.indices]
            np.exp(table.data, out=table.data)
        left, right = rescaled(left, -logs[x], row_logs), rescaled(right, -logs[y], column_logs)
        return (right @ (left @ table).toarray().T).T


def _least(counts: csr_array, values: PerTree) -> np.ndarray:
    """For each subtree, the least value among the trees that have it."""
    least = np.full(counts.shape[1], np.inf)
    np.minimum.at(least, counts.indices, np.repeat(values, np.diff(counts.indptr)))
    return least
