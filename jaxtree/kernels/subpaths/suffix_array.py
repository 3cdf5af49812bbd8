"""The suffix array of a forest and its LCP intervals, in jitted code of fixed shape.

A node's suffix is the string of labels from it up to its root, and a subpath is a prefix of a
suffix. Prefix doubling ranks the first 1, 2, 4, ... labels of every suffix, with one sort each
time. Suffixes that share a prefix end up side by side; such a run is an LCP interval, and stands
for all the subpaths that begin exactly those suffixes.

Labels here count from 1 and are less than the number of nodes. Label 0 ends a string, and so
serves for missing labels and for padding. The last node is always padding.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int

PerNode = Int[Array, " nodes"]
PerSlot = Int[Array, " slots"]

PACKED_BITS = 21
"""Two ranks and a node's index fit in one 64-bit key, if each has at most this many bits."""

SHORT = 512


class Suffixes(NamedTuple):
    """Row `k` holds the rank of each suffix's first `2**k` labels, and the node after them."""

    ranks: Int[Array, "levels nodes"]
    jumps: Int[Array, "levels nodes"]
    lengths: PerNode


class SuffixArray(NamedTuple):
    """Sorted suffixes. Boundary `b` lies just before position `b` of `order`.

    `minima[k, b]` is the shortest common prefix across the `2**k` boundaries from `b` on, so its
    first row is the LCP array.
    """

    suffixes: Suffixes
    doublings: Int[Array, ""]
    order: PerNode
    minima: Int[Array, "levels nodes+1"]


class Intervals(NamedTuple):
    """The subpaths of `shortest` to `longest` nodes that begin the suffixes `order[start:stop]`.

    There are two slots for each boundary, and a slot with `longest < shortest` is empty. `parent`
    is the slot of the next shorter subpaths, and `locus` that of each node's whole suffix; both
    are slot 0, which is always empty, where there is none.
    """

    start: PerSlot
    stop: PerSlot
    shortest: PerSlot
    longest: PerSlot
    parent: PerSlot
    locus: PerNode


def padded_size(nodes: int) -> int:
    """One of a few sizes above `nodes`, so that new trees rarely compile again."""
    bits = max(nodes.bit_length(), 8)
    if bits > 20:  # Here memory matters more than compiling.
        return (nodes | (1 << (bits - 3)) - 1) + 1
    return 1 << (bits + bits % 2 if bits < 14 else bits)


@partial(jax.jit, static_argnames="short")
def build(
    parents: PerNode, labels: PerNode, limits: PerNode, short: bool = False
) -> tuple[SuffixArray, Intervals]:
    """Index every node's suffix, cut to at most `limits` labels.

    A promise that the suffixes are `short`, at most `SHORT` labels, saves memory and time.
    """
    size = len(labels)

    def double(state: tuple) -> tuple:
        level, order, suffixes = state
        order, ranks = _sort_pairs(order, suffixes.ranks[level], suffixes.jumps[level])
        return level + 1, order, _doubled(suffixes, level, ranks)

    def unfinished(state: tuple) -> Array:
        level, _, suffixes = state
        return (level == 0) | jnp.any((suffixes.jumps[level] < size - 1) & (limits > 1 << level))

    nodes = jnp.arange(size, dtype=jnp.int32)
    start = jnp.int32(0), nodes, _first_labels(parents, labels, _levels(SHORT if short else size))
    doublings, order, suffixes = lax.while_loop(unfinished, double, start)
    suffixes = suffixes._replace(lengths=jnp.minimum(suffixes.lengths, limits))
    lcp = _common_prefix(suffixes, order[:-1], suffixes, order[1:], doublings)
    array = SuffixArray(suffixes, doublings, order, _range_minima(jnp.pad(lcp, 1), _levels(size)))
    return array, _intervals(array)


@jax.jit
def locate(
    array: SuffixArray, parents: PerNode, labels: PerNode, limits: PerNode
) -> tuple[PerNode, PerNode]:
    """For nodes of other trees: the slot and length of the longest subpath that `array` holds."""
    known, order, size = array.suffixes, array.order, len(array.order)

    def double(level: Array, state: tuple) -> tuple:
        # A string that the array holds takes twice its rank; any other, the odd number before
        # where it would stand. Comparing pairs of those places the strings of twice the length.
        _, new = state
        first, second = new.ranks[level], new.ranks[level][new.jumps[level]]

        def pair_at(position: Array) -> tuple[Array, Array]:
            node = order[jnp.minimum(position, size - 1)]
            return 2 * known.ranks[level, node], 2 * known.ranks[level, known.jumps[level, node]]

        def bisect(step: Array, position: Array) -> Array:
            further = position + (1 << (_levels(size) - 1 - step))
            head, tail = pair_at(further - 1)
            is_before = (head < first) | ((head == first) & (tail < second))
            return jnp.where(is_before & (further <= size), further, position)

        position = lax.fori_loop(jnp.int32(0), _levels(size), bisect, jnp.zeros_like(first))
        head, tail = pair_at(position)
        is_absent = ((head != first) | (tail != second)).astype(jnp.int32)
        return position, _doubled(new, level, 2 * position - is_absent)

    start = jnp.zeros_like(labels), _first_labels(parents, 2 * labels, len(known.ranks))
    position, new = lax.fori_loop(jnp.int32(0), array.doublings, double, start)
    new = Suffixes(jnp.where(new.ranks % 2, -1, new.ranks // 2), new.jumps, new.lengths)
    neighbours = jnp.clip(jnp.stack([position - 1, position]), 0, size - 1)
    nodes = jnp.broadcast_to(jnp.arange(len(labels), dtype=jnp.int32), neighbours.shape)
    shared = _common_prefix(new, nodes, known, order[neighbours], array.doublings)
    nearest = jnp.where(shared[0] > shared[1], neighbours[0], neighbours[1])
    length = jnp.minimum(shared.max(axis=0), limits)
    return jnp.where(length > 0, _slot(array, *_widen(array, nearest, length)), 0), length


def _levels(size: int) -> int:
    return (size - 1).bit_length() + 1


def _first_labels(parents: PerNode, labels: PerNode, levels: int) -> Suffixes:
    goes_on = (labels > 0) & (parents >= 0) & (labels[parents] > 0)
    jumps = jnp.where(goes_on, parents, len(labels) - 1)
    table = jnp.zeros((levels, len(labels)), jnp.int32)
    return Suffixes(table.at[0].set(labels), table.at[0].set(jumps), jnp.sign(labels))


def _doubled(suffixes: Suffixes, level: Array, ranks: PerNode) -> Suffixes:
    jumps = suffixes.jumps[level]
    return Suffixes(
        suffixes.ranks.at[level + 1].set(ranks),
        suffixes.jumps.at[level + 1].set(jumps[jumps]),
        suffixes.lengths + suffixes.lengths[jumps],
    )


def _sort_pairs(nodes: PerNode, ranks: PerNode, jumps: PerNode) -> tuple[PerNode, PerNode]:
    """Sort nodes by their own rank, then the rank above; equals share their first position.

    Starting from the order that the last sort left makes this one several times quicker.
    """
    head, tail = ranks[nodes], ranks[jumps[nodes]]
    if len(ranks) <= 1 << PACKED_BITS:
        # XLA sorts one array several times faster than it sorts by keys.
        with jax.enable_x64(True):
            head, tail, nodes = (part.astype(jnp.int64) for part in (head, tail, nodes))
            keys = lax.sort((head << PACKED_BITS | tail) << PACKED_BITS | nodes)
            order = (keys & ((1 << PACKED_BITS) - 1)).astype(jnp.int32)
            is_first = keys >> PACKED_BITS != jnp.roll(keys, 1) >> PACKED_BITS
    else:
        head, tail, order = lax.sort((head, tail, nodes), num_keys=2)
        is_first = (head != jnp.roll(head, 1)) | (tail != jnp.roll(tail, 1))
    firsts = lax.cummax(jnp.where(is_first, jnp.arange(len(ranks), dtype=jnp.int32), 0))
    return order, jnp.empty_like(ranks).at[order].set(firsts)


def _common_prefix(x: Suffixes, u: Array, y: Suffixes, v: Array, doublings: Array) -> Array:
    """How many labels begin both the suffix of `u` in `x` and that of `v` in `y`."""

    def advance(step: Array, state: tuple) -> tuple:
        u, v, length = state
        level = doublings - step
        same = x.ranks[level, u] == y.ranks[level, v]
        u, v = jnp.where(same, x.jumps[level, u], u), jnp.where(same, y.jumps[level, v], v)
        return u, v, jnp.where(same, length + (1 << level), length)

    *_, length = lax.fori_loop(jnp.int32(0), doublings + 1, advance, (u, v, jnp.zeros_like(u)))
    return jnp.minimum(length, jnp.minimum(x.lengths[u], y.lengths[v]))


def _range_minima(lcp: Int[Array, " boundaries"], levels: int) -> Int[Array, "levels boundaries"]:
    def double(row: Array, level: Array) -> tuple[Array, Array]:
        return jnp.minimum(row, jnp.roll(row, -(1 << level))), row

    return lax.scan(double, lcp, jnp.arange(levels, dtype=jnp.int32))[1]


def _widen(array: SuffixArray, position: Array, length: Array) -> tuple[Array, Array]:
    """The run of suffixes around `position` that share its first `length` labels."""
    minima = array.minima

    def stretch(step: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        start, stop = bounds
        level = len(minima) - 1 - step
        width = 1 << level
        goes_left = minima[level, jnp.maximum(start - width + 1, 0)] >= length
        goes_right = minima[level, stop] >= length
        return jnp.where(goes_left, start - width, start), jnp.where(goes_right, stop + width, stop)

    length = jnp.maximum(length, 1)
    return lax.fori_loop(jnp.int32(0), len(minima), stretch, (position, position + 1))


def _slot(array: SuffixArray, start: Array, stop: Array) -> Array:
    """An interval is filed beside whichever of its two boundaries lies inside its parent."""
    lcp = array.minima[0]
    return jnp.where(lcp[stop] >= lcp[start], 2 * stop, 2 * start + 1)


def _intervals(array: SuffixArray) -> Intervals:
    lcp, order = array.minima[0], array.order
    positions = jnp.arange(len(order), dtype=jnp.int32)
    # Every interval either holds one suffix, or is the widest run across some boundary.
    start, stop = _widen(array, positions, lcp[:-1])
    across = jnp.where(lcp[:-1] > 0, _slot(array, start, stop), 0)
    alone = _slot(array, positions, positions + 1)

    def filed(for_runs: Array, for_singles: Array) -> PerSlot:
        slots = jnp.zeros(2 * len(lcp), jnp.int32)
        return slots.at[across].set(for_runs).at[alone].set(for_singles)

    shortest, longest = jnp.repeat(lcp, 2) + 1, filed(lcp[:-1], array.suffixes.lengths[order])
    parent = jnp.repeat(jnp.pad(across, (0, 1)), 2)
    locus = jnp.where(longest[alone] >= shortest[alone], alone, parent[alone])
    start, stop = filed(start, positions), filed(stop, positions + 1)
    return Intervals(start, stop, shortest, longest, parent, locus.at[order].set(locus))
