"""The shapes of fragment that are searched for, and where a shape lies in a forest."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from jaxtyping import Int

from jaxtree.formats.reading import parse
from jaxtree.packing.sibling_groups import find_sibling_groups
from jaxtree.trees.forest import Forest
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


def placements(shapes: Forest, trees: Forest) -> Iterator[Int[np.ndarray, "placements size"]]:
    """For each shape, every way to lay it on the trees: a node for each of its nodes."""
    groups, nodes = find_sibling_groups(trees.parents), np.arange(trees.num_nodes)
    position, below = np.empty_like(nodes), np.empty_like(nodes)
    position[groups.members], below[groups.members] = nodes, groups.below
    start, length = np.append(groups.start, 0)[below], np.append(groups.length, 0)[below]
    for shape in shapes:
        found = nodes[:, None]
        for node, parent in enumerate(shape.parents[1:], 1):
            siblings = np.flatnonzero(shape.parents == parent)
            if node == siblings[0]:
                above = found[:, parent]
                ways = np.maximum(length[above] - len(siblings) + 1, 0)
                found, new = np.repeat(found, ways, axis=0), ranges(start[above], ways)
            else:
                new = position[found[:, siblings[siblings < node][-1]]] + 1
            found = np.column_stack([found, groups.members[new]])
        yield found
