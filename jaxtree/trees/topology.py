"""Sums along the edges of trees given as parent arrays, in O(log depth) array operations."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from jaxtree.errors import JaxtreeError

PerNode = Int[np.ndarray, " nodes"]


def ancestor_jumps(parents: PerNode) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For distances 1, 2, 4, ...: the nodes that have an ancestor so far up, and that ancestor."""
    above = parents.astype(np.intp)
    nodes = np.flatnonzero(above >= 0)
    ancestors = above[nodes]
    for _ in range(len(parents).bit_length() + 1):
        if not len(nodes):
            return
        yield nodes, ancestors
        above[nodes] = ancestors = above[ancestors]
        alive = np.flatnonzero(ancestors >= 0)
        nodes, ancestors = nodes[alive], ancestors[alive]
    raise JaxtreeError(f"node {ancestors.min()} is its own ancestor: the parents form a cycle")


def highest_ancestors(parents: PerNode) -> PerNode:
    """Each node's root or, if its parents lead into a cycle, a node of that cycle."""
    above = np.where(parents < 0, np.arange(len(parents)), parents)
    for _ in range(len(parents).bit_length()):
        if np.array_equal(further := above[above], above):
            break
        above = further
    return above


def sum_above(parents: PerNode, values: PerNode) -> PerNode:
    """For each node, the sum of `values` over itself and its ancestors."""
    total = values.copy()
    for nodes, ancestors in ancestor_jumps(parents):
        total[nodes] += total[ancestors]
    return total


def fold_below(operation: np.ufunc, parents: PerNode, values: PerNode) -> PerNode:
    """For each node, `operation` (add or maximum, say) over itself and its descendants."""
    total = values.copy()
    for nodes, ancestors in ancestor_jumps(parents):
        operation.at(total, ancestors, total[nodes])
    return total


def depths(parents: PerNode) -> PerNode:
    """The number of edges between each node and its root."""
    return sum_above(parents, (parents >= 0).astype(np.intp))


def subtree_sizes(parents: PerNode) -> PerNode:
    """The number of nodes in each node's subtree, itself included."""
    return fold_below(np.add, parents, np.ones(len(parents), np.intp))


def preorder_positions(parents: PerNode) -> PerNode:
    """Where each node stands in preorder, when siblings and trees keep their index order."""
    order = np.argsort(parents, kind="stable")
    family, sizes = parents[order], subtree_sizes(parents)[order]
    before = np.cumsum(sizes) - sizes
    is_eldest = np.diff(family, prepend=-2) != 0
    after_parent = np.empty_like(before)
    after_parent[order] = before - np.maximum.accumulate(before * is_eldest) + (family >= 0)
    return sum_above(parents, after_parent)


def to_preorder(parents: PerNode) -> tuple[PerNode, PerNode]:
    """The parents once the nodes are in preorder, and the node that stands at each position."""
    positions = preorder_positions(parents)
    order = np.empty_like(positions)
    order[positions] = np.arange(len(parents))
    return np.append(positions, -1)[parents[order]].astype(np.int32), order


def by_depth(depths: PerNode) -> PerNode:
    """The nodes level by level, each level in index order."""
    # NumPy sorts integers of up to 16 bits by counting.
    return np.argsort(depths.astype(np.min_scalar_type(depths.max(initial=0))), kind="stable")


def parents_from_depths(depths: PerNode) -> PerNode:
    """The parents of nodes in preorder, from their depths. A root has the depth 0."""
    # An eldest child follows its parent in preorder, and precedes its siblings in its level.
    order = by_depth(depths)
    is_eldest = np.append(False, depths[1:] > depths[:-1])
    eldest = np.flatnonzero(is_eldest.take(order))
    heads = np.append(0, order.take(eldest)).astype(np.int32) - 1
    parents = np.empty(len(depths), np.int32)
    parents[order] = np.repeat(heads, np.diff(eldest, prepend=0, append=len(depths)))
    return parents


def ranges(starts: Int[np.ndarray, " runs"], lengths: Int[np.ndarray, " runs"]) -> np.ndarray:
    """`arange(start, start + length)` for each run, end to end."""
    ends = np.cumsum(lengths)
    return np.repeat(starts - ends + lengths, lengths) + np.arange(ends[-1] if len(ends) else 0)


def number_pairs(first: PerNode, second: PerNode) -> PerNode:
    """Number pairs of values from 0, equal pairs alike. `second` must not be negative."""
    return np.unique(first.astype(np.int64) << 32 | second, return_inverse=True)[1]
