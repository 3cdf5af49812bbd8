"""The one order of a glycan's sugars, whichever notation it came in."""

from collections.abc import Sequence
from functools import lru_cache
from math import inf
from typing import Any

import numpy as np

from jaxtree.formats.parsing.spans import Coded
from jaxtree.trees.topology import PerNode, ranges


@lru_cache(maxsize=1024)
def carbons(bond: str) -> tuple[float, ...]:
    """The parent's carbons that a bond may be at, with `?` after every number."""
    choices = bond.partition("-")[2].split("/") if bond else []
    return tuple(sorted(inf if carbon == "?" else int(carbon) for carbon in choices))


def sorted_preorder(parents: PerNode, names: Coded, bonds: Coded, written: PerNode) -> PerNode:
    """The node that stands at each position of preorder, once siblings are in order.

    Siblings go by the parent's carbon, then by shape (smaller first), names, bonds, and last by
    `written`. The nodes must be in some preorder already.
    """
    nodes = np.arange(len(parents))
    sizes = _subtree_ends(parents) - nodes
    # A later child, or an eldest one whose subtree ends before its parent's. Roots have -1.
    siblings = np.flatnonzero((sizes.take(parents) - sizes != 1) & (parents >= 0))
    if not len(siblings):
        return nodes
    carbon = _ranks([carbons(bond) for bond in bonds.names]).take(bonds.codes.take(siblings))
    family, size = parents.take(siblings), sizes.take(siblings)
    keys = _packed(_packed(family, carbon), size)
    by_key = np.argsort(keys, kind="stable")
    siblings, family, size, keys = (a.take(by_key) for a in (siblings, family, size, keys))

    before = np.cumsum(size) - size
    before -= np.maximum.accumulate(before * (np.diff(family, prepend=-1) != 0))
    # A subtree moves as a whole, so a running sum adds up the moves of a node's ancestors.
    moves = family + 1 + before - siblings
    steps = np.zeros(len(nodes) + 1, np.intp)
    steps[siblings] = moves
    np.subtract.at(steps, siblings + size, moves)
    positions = nodes + np.cumsum(steps[:-1])
    order = np.empty_like(nodes)
    order[positions] = nodes

    is_same = np.diff(keys, prepend=-1, append=-1) == 0
    tied = np.flatnonzero(is_same[:-1] | is_same[1:])
    if len(tied):
        contents = [sizes, *(_ranks(values).take(codes) for codes, values in (names, bonds))]
        ties = np.cumsum(~is_same[tied])
        _break_ties(order, positions.take(siblings[tied]), size[tied], ties, contents, written)
    return order


def _subtree_ends(parents: PerNode) -> PerNode:
    """Where each subtree of a preorder ends: after the youngest child's youngest child's..."""
    nodes = np.arange(len(parents))
    last = np.append(nodes, 0)
    np.maximum.at(last, parents, nodes)
    last = last[:-1]
    while not np.array_equal(further := last.take(last), last):
        last = further
    return last + 1


def _break_ties(
    order: PerNode,
    starts: np.ndarray,
    sizes: np.ndarray,
    ties: np.ndarray,
    contents: list[PerNode],
    written: PerNode,
) -> None:
    """Sort, within `order`, the subtrees of each tie by their contents. They are of one size."""
    # A tie inside a tied subtree is under half its size, so it is settled in an earlier round.
    rounds = np.frexp(sizes)[1]
    for current in np.unique(rounds).tolist():
        chosen = np.flatnonzero(rounds == current)
        start, size = starts[chosen], sizes[chosen]
        columns = np.minimum(np.arange(size.max()), size[:, None] - 1)
        nodes = order.take(start[:, None] + columns)
        parts = [ties[chosen, None], *(each.take(nodes) for each in contents)]
        parts.append(written.take(nodes[:, :1]))
        # Big-endian numbers compare as their bytes do, so each row sorts as one string.
        rows = np.concatenate(parts, axis=1, dtype=">u4", casting="unsafe")
        best = np.argsort(rows.view(f"S{rows.shape[1] * 4}")[:, 0], kind="stable")
        order[ranges(start, size)] = order.take(ranges(start[best], size))


def _ranks(values: Sequence[Any]) -> np.ndarray:
    """Each value's place among the distinct ones."""
    places = {value: place for place, value in enumerate(sorted(set(values)))}
    return np.array([places[value] for value in values], np.intp)


def _packed(major: np.ndarray, minor: np.ndarray) -> np.ndarray:
    """One number for each pair, in the order of the pairs."""
    width = int(minor.max()) + 1
    if int(major.max()) * width >= 2**62:
        major = np.unique(major, return_inverse=True)[1]
    return major.astype(np.int64) * width + minor
