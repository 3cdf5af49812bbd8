"""The shapes of fragment that are searched for, and where a shape lies in a forest."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from jaxtyping import Int

from jaxtree.formats.reading import parse
from jaxtree.packing.sibling_groups import find_sibling_groups
from jaxtree.trees.forest import Forest, concatenate
from jaxtree.trees.topology import ranges

# `x` is a labelled node and `*` a wildcard. A node's children are adjacent siblings.
_RUNS = ["(* x x)", "(* x x x)", "(* x x x x)"]
_FAMILIES = ["(x x x)", "(x x x x)", "(x x x x x)"]
_LINEAGES = ["(x (x x))", "(x (x x x))", "(x (x x x x))", "(x (x (x x x)))"]
_NEPHEWS = ["(* x (x x))", "(* (x x) x)", "(* x (x x x))"]
_GAPS = ["(* x * x)", "(x x * x)", "(x (* x))", "(* x (* x))", "(* (* x) x)", "(* x (* x x))"]


@cache
def shapes() -> Forest:
    """The shapes, with a missing label for a wildcard."""
    return parse(_RUNS + _FAMILIES + _LINEAGES + _NEPHEWS + _GAPS, "sexpr").map_labels({"*": None})


@cache
def motif_shapes() -> Forest:
    """`shapes`, the other paths of up to six nodes, and a lone wildcard."""
    paths = ["(x)", "(*)", "(x x)", *("(x " * size + ")" * size for size in (4, 5, 6))]
    return concatenate([parse(paths, "sexpr").map_labels({"*": None}), shapes()])


def placements(
    shapes: Forest, trees: Forest, adjacent: bool = True
) -> Iterator[Int[np.ndarray, "placements size"]]:
    """For each shape, every way to lay it on the trees: a node for each of its nodes.

    Unless `adjacent`, other children may come between the shape's siblings.
    """
    groups, nodes = find_sibling_groups(trees.parents), np.arange(trees.num_nodes)
    position, below = np.empty_like(nodes), np.empty_like(nodes)
    position[groups.members], below[groups.members] = nodes, groups.below
    start, length = np.append(groups.start, 0)[below], np.append(groups.length, 0)[below]
    for shape in shapes:
        found = nodes[:, None]
        for node, parent in enumerate(shape.parents[1:], 1):
            siblings = np.flatnonzero(shape.parents == parent)
            above, to_come = found[:, parent], np.count_nonzero(siblings > node)
            first, stop = start[above], start[above] + length[above] - to_come
            if node != siblings[0]:
                first = position[found[:, siblings[siblings < node][-1]]] + 1
                stop = first + 1 if adjacent else stop
            ways = np.maximum(stop - first, 0)
            found, new = np.repeat(found, ways, axis=0), ranges(first, ways)
            found = np.column_stack([found, groups.members[new]])
        yield found


def number_rows(rows: Int[np.ndarray, "rows columns"]) -> Int[np.ndarray, " rows"]:
    """Number the distinct rows from 0. No value may be negative."""
    keys = np.zeros(len(rows), np.int64)
    for column in rows.T:
        # Sorting is the cost, so columns share a key for as long as they fit in it.
        if keys.max(initial=0) >= 2**31:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * (int(column.max(initial=0)) + 1) + column
    return np.unique(keys, return_inverse=True)[1]
