"""D(u, v), the weight of the fragments that two subtrees share at their roots.

Equal subtrees are computed once, and only pairs in the same group, the only ones that can match.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from jaxtree.kernels.convolution.subtrees import SiblingGroups
from jaxtree.kernels.product import slices
from jaxtree.trees.topology import ranges

PerSubtree = Int[np.ndarray, " subtrees"]
PerPair = Int[np.ndarray, " pairs"]
Weights = Float[np.ndarray, " pairs"]

CHUNK = 2**16
"""How many numbers one NumPy call works on: enough to pay for the call, few enough to cache."""


class Semiring(NamedTuple):
    """Plain numbers are quicker; their logs cannot overflow."""

    add: np.ufunc
    multiply: np.ufunc
    zero: float
    one: float
    convert: Callable[[float], float]


REAL = Semiring(np.add, np.multiply, 0.0, 1.0, float)
LOG = Semiring(np.logaddexp, np.add, -np.inf, 0.0, np.log)


class Subtrees(NamedTuple):
    """The distinct subtrees of a forest, each made of others. Group -1 matches nothing.

    `leaves_go_on` tells whether a match between two leaves extends their parents' fragments.
    """

    siblings: SiblingGroups
    heights: PerSubtree
    groups: PerSubtree
    leaves_go_on: bool


class Table:
    """D between the subtrees `xs` and `ys`, filled from the leaves up.

    It is stored as a sparse matrix is: each of `xs` has a row over the `ys` of its group.
    """

    def __init__(self, subtrees: Subtrees, xs: np.ndarray, ys: np.ndarray, semiring: Semiring):
        self.siblings, self.heights, groups, leaves_go_on = subtrees
        self.semiring = semiring
        self.xs = xs[np.lexsort((-self.siblings.arity[xs], self.heights[xs]))]
        self.ys = ys[np.argsort(groups[ys], kind="stable")]
        starts = np.searchsorted(groups[self.ys], groups[self.xs])
        self.lengths = np.searchsorted(groups[self.ys], groups[self.xs], "right") - starts
        self.offsets = np.append(0, np.cumsum(self.lengths))
        self.columns = ranges(starts, self.lengths)

        # Entry 0 holds the zero that every pair outside the table reads.
        self.values = np.full(len(self.columns) + 1, semiring.zero)
        row, column = np.zeros_like(groups), np.zeros_like(groups)
        row[self.xs], column[self.ys] = self.offsets[:-1] + 1 - starts, np.arange(len(ys))
        children = self.siblings.children
        self.child_row, self.child_column = row[children], np.append(column[children], 0)
        # Two different markers keep the children that match nothing apart, even from themselves.
        is_inert = (groups < 0) | ((self.siblings.arity == 0) & (not leaves_go_on))
        self.child_row_group = np.where(is_inert, -2, groups)[children]
        self.child_column_group = np.append(groups[children], -1)

    def filled(self, recursion: "Recursion", decay: float) -> csr_array:
        """D as a matrix, with rows in the order of `self.xs` and columns in that of `self.ys`."""
        levels = np.flatnonzero(np.diff(self.heights[self.xs], prepend=-1))
        with np.errstate(over="ignore", invalid="ignore"):
            for first, stop in pairwise([*levels, len(self.xs)]):
                pairs = slice(self.offsets[first], self.offsets[stop])
                u = np.repeat(self.xs[first:stop], self.lengths[first:stop])
                v, values = self.ys[self.columns[pairs]], self.values[1:][pairs]
                for chunk in slices(len(u), 4 * CHUNK):
                    below = recursion(self, u[chunk], v[chunk])
                    values[chunk] = self.semiring.multiply(below, self.semiring.convert(decay))
        shape = len(self.xs), len(self.ys)
        return csr_array((self.values[1:], self.columns, self.offsets), shape)

    def reader(self, right: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Reads D between children, given as positions in `siblings.children`; -1 is no child.

        The left children may be fewer than the last axis of the right ones, and meet its start.
        """
        column, group = self.child_column[right], self.child_column_group[right]

        def read(left: np.ndarray) -> np.ndarray:
            entries = column[..., : len(left)] + self.child_row[left]
            entries *= group[..., : len(left)] == self.child_row_group[left]
            return self.values.take(entries)

        return read


Recursion = Callable[[Table, PerPair, PerPair], Weights]
"""D over the decay, for pairs whose children are done. Those with more left children come first."""


def all_children(table: Table, u: PerPair, v: PerPair) -> Weights:
    """Each child ends the fragment, or goes on with one that it shares with its counterpart."""
    (first, arity, _), semiring = table.siblings, table.semiring
    weights = np.full(len(u), semiring.one)
    if not arity[u[0]]:
        return weights
    for pairs in slices(len(u), CHUNK // arity[u[0]] + 1):
        counts = arity[u[pairs]]
        shared = table.reader(ranges(first[v[pairs]], counts))(ranges(first[u[pairs]], counts))
        choices = semiring.add(shared, semiring.one)
        weights[pairs] = semiring.multiply.reduceat(choices, np.cumsum(counts) - counts)
    return weights


def any_children(table: Table, u: PerPair, v: PerPair) -> Weights:
    """The sum over all ways to pair off some of the children, in order."""
    arity = table.siblings.arity
    weights = np.full(len(u), table.semiring.one)
    # Pairs whose right nodes have about as many children run side by side.
    bands = np.frexp(arity[v])[1]
    for band in np.flatnonzero(np.bincount(bands)[1:]) + 1:
        members = np.flatnonzero(bands == band)
        for block in slices(len(members), CHUNK >> int(band)):
            pairs = members[block]
            weights[pairs] = _align(table, u[pairs], v[pairs])
    return weights


def _align(table: Table, u: PerPair, v: PerPair) -> Weights:
    """S(i, j) = S(i - 1, j) + the sum over k <= j of S(i - 1, k - 1) D(u_i, v_k).

    This form of the recurrence has no subtraction, so it loses no digits and works in logs.
    """
    (first, arity, _), semiring = table.siblings, table.semiring
    places = np.arange(arity[v].max())[:, None]
    read = table.reader(np.where(places < arity[v], first[v] + places, -1))
    sums = np.full((len(places) + 1, len(u)), semiring.one)
    left, counts = first[u], arity[u]
    for i, active in enumerate(np.searchsorted(-counts, -np.arange(counts[0]))):
        terms = read(left[:active] + i)
        semiring.multiply(terms, sums[:-1, :active], out=terms)
        if active < 256:
            semiring.add.accumulate(terms, out=terms)
        else:  # `accumulate` walks down one column at a time, which is slow for many short ones.
            for above, row in pairwise(terms):
                semiring.add(above, row, out=row)
        semiring.add(sums[1:, :active], terms, out=sums[1:, :active])
    return sums[-1]
