"""D(u, v), the weight of the fragments that two subtrees share at their roots.

Equal subtrees are computed once, and only pairs in the same group, the only ones that can match.
"""

from collections.abc import Callable, Iterator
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
Rows = Float[np.ndarray, "children pairs"]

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
    weights = np.full(len(u), table.semiring.one)
    for pairs in _bands(table.siblings.arity[v]):
        weights[pairs] = _align(table, u[pairs], v[pairs])
    return weights


def gapped_children(table: Table, u: PerPair, v: PerPair, gap: float, terminal: float) -> Weights:
    """As `any_children`, but an end weighs `gap**2` and each child skipped within weighs `gap`."""
    arity, semiring = table.siblings.arity, table.semiring
    end = semiring.multiply(semiring.convert(gap), semiring.convert(gap))
    weights = np.full(len(u), semiring.multiply(end, semiring.convert(terminal)))
    for pairs in _bands(np.where(arity[u] > 0, arity[v], 0)):
        weights[pairs] = semiring.add(end, _align_gapped(table, u[pairs], v[pairs], gap))
    return weights


def _bands(arity: PerPair) -> Iterator[PerPair]:
    """Blocks of pairs with about as many children, and at least one, to run side by side."""
    bands = np.frexp(arity)[1]
    for band in np.flatnonzero(np.bincount(bands)[1:]) + 1:
        members = np.flatnonzero(bands == band)
        for block in slices(len(members), CHUNK >> int(band)):
            yield members[block]


def _rows(table: Table, u: PerPair, v: PerPair) -> Iterator[Rows]:
    """For each i, D(u_i, v_j) by j and by pair, for the pairs in which u has an i-th child."""
    first, arity, _ = table.siblings
    places = np.arange(arity[v].max())[:, None]
    read = table.reader(np.where(places < arity[v], first[v] + places, -1))
    left, counts = first[u], arity[u]
    for i, active in enumerate(np.searchsorted(-counts, -np.arange(counts[0]))):
        yield read(left[:active] + i)


def _align(table: Table, u: PerPair, v: PerPair) -> Weights:
    """S(i, j) = S(i - 1, j) + the sum over k <= j of S(i - 1, k - 1) D(u_i, v_k).

    This form of the recurrence has no subtraction, so it loses no digits and works in logs.
    """
    semiring = table.semiring
    sums = np.full((table.siblings.arity[v].max() + 1, len(u)), semiring.one)
    for terms in _rows(table, u, v):
        active = sums[:, : terms.shape[1]]
        semiring.multiply(terms, active[:-1], out=terms)
        _accumulate(semiring, terms)
        semiring.add(active[1:], terms, out=active[1:])
    return sums[-1]


def _align_gapped(table: Table, u: PerPair, v: PerPair, gap: float) -> Weights:
    """The sum of E(i, j) = D(u_i, v_j) (1 + F(i - 1, j - 1)), the pairings that end at i and j.

    F(i, j) sums E(k, l) gap**(i - k + j - l) over k <= i and l <= j.
    """
    semiring = table.semiring
    earlier = np.full((table.siblings.arity[v].max() - 1, len(u)), semiring.zero)
    total = np.full(len(u), semiring.zero)
    for terms in _rows(table, u, v):
        active, own = earlier[:, : terms.shape[1]], total[: terms.shape[1]]
        semiring.multiply(terms[1:], semiring.add(active, semiring.one), out=terms[1:])
        semiring.add(own, semiring.add.reduce(terms), out=own)
        _accumulate(semiring, terms[:-1], gap)
        semiring.multiply(active, semiring.convert(gap), out=active)
        semiring.add(active, terms[:-1], out=active)
    return total


def _accumulate(semiring: Semiring, terms: Rows, gap: float = 1) -> None:
    """In place, from the top down, add to each row `gap` times the row above it."""
    add, multiply, weight = semiring.add, semiring.multiply, np.float64(semiring.convert(gap))
    if terms.shape[1] >= 256:
        # `accumulate` walks down one column at a time, which is slow for many short ones.
        for above, row in pairwise(terms):
            add(above if gap == 1 else multiply(above, weight), row, out=row)
    elif gap == 1:
        add.accumulate(terms, out=terms)
    elif semiring is LOG:
        slope = weight * np.arange(len(terms))[:, None]
        terms[...] = add.accumulate(terms - slope) + slope
    else:  # Dividing by powers of the gap could overflow here, so the reach doubles instead.
        for reach in 1 << np.arange((len(terms) - 1).bit_length()):
            terms[reach:] += terms[:-reach] * weight**reach
