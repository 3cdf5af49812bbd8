"""Sibling groups, the unit of work of the recursion, and which of them are equal."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt64

from jaxtree.trees.topology import depths, fold_below, ranges

PerGroup = Int[np.ndarray, " groups"]

# Odd, so that they have inverses modulo 2**64.
_BASE, _MIXER = 0x9E3779B97F4A7C15, 0xD1342543DE82EF95


class SiblingGroups(NamedTuple):
    """The children of each node, and each root on its own, in the preorder of the eldest."""

    members: Int[np.ndarray, " nodes"]
    """The nodes, group after group, eldest first."""
    below: Int[np.ndarray, " nodes"]
    """For each entry of `members`, the group of its children, or -1 for a leaf."""
    start: PerGroup
    """Where each group begins in `members`."""
    length: PerGroup
    span: PerGroup
    """The number of nodes in the group and under it."""
    above: PerGroup
    """The group that holds the parent, or -1 for a root."""
    height: PerGroup
    """The number of groups on the longest way down, this one included."""

    @property
    def is_root(self) -> Bool[np.ndarray, " groups"]:
        return self.above < 0


def find_sibling_groups(parents: Int[np.ndarray, " nodes"]) -> SiblingGroups:
    """Group the nodes of a forest in preorder by their parent."""
    nodes = np.arange(len(parents))
    eldest_sibling = np.where(parents < 0, nodes, parents + 1)
    is_eldest = eldest_sibling == nodes
    eldest = np.flatnonzero(is_eldest)
    group = (np.cumsum(is_eldest) - 1)[eldest_sibling]
    members = np.sort(group << 32 | nodes) & 0xFFFFFFFF
    length = np.bincount(group)
    start = np.cumsum(length) - length
    parent = parents[eldest]
    below = np.full(len(parents) + 1, -1)
    below[parent] = np.arange(len(eldest))
    above = np.where(parent < 0, -1, group[parent])
    depth = depths(above)
    return SiblingGroups(
        members=members,
        below=below[members],
        start=start,
        length=length,
        span=fold_below(np.add, above, length),
        above=above,
        height=fold_below(np.maximum, above, depth) - depth + 1,
    )


def equal_groups(groups: SiblingGroups, labels: Int[np.ndarray, " nodes"]) -> PerGroup:
    """For each group, one group that stands for all those with the same subtrees under them.

    Hashes propose the classes and a comparison confirms them, so a collision can cost the sharing
    but cannot change a result.
    """
    hashes = _hashes(groups, labels)
    order = np.argsort(hashes)
    hashes = hashes[order]
    firsts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
    twin = np.empty_like(order)
    twin[order] = np.repeat(np.minimum.reduceat(order, firsts), np.diff(firsts, append=len(order)))
    return twin if _are_equal(groups, labels, twin) else np.arange(len(twin))


def _hashes(
    groups: SiblingGroups, labels: Int[np.ndarray, " nodes"]
) -> UInt64[np.ndarray, " groups"]:
    """A group is a range of the preorder, and the labels and degrees in that range define it."""
    degrees = np.empty(len(labels), np.int64)
    degrees[groups.members] = np.append(groups.length, 0)[groups.below]
    tokens = (degrees << 32 | labels + 2).view(np.uint64) * np.uint64(_MIXER)
    tokens ^= tokens >> np.uint64(29)

    def powers(base: int) -> UInt64[np.ndarray, " nodes"]:
        return np.cumprod(np.full(len(labels), base, np.uint64))

    prefix = np.append(np.uint64(0), np.cumsum(tokens * powers(_BASE)))
    first = groups.members[groups.start]
    hashes = (prefix[first + groups.span] - prefix[first]) * powers(pow(_BASE, -1, 2**64))[first]
    return hashes + groups.is_root


def _are_equal(groups: SiblingGroups, labels: Int[np.ndarray, " nodes"], twin: PerGroup) -> bool:
    """Equal members with equal classes under them make equal groups, by induction on height."""
    outline = groups.length * 2 + groups.is_root
    if not np.array_equal(outline, outline[twin]):
        return False
    contents = np.append(twin, -1)[groups.below] << 32 | labels[groups.members] + 1
    return np.array_equal(contents, contents[ranges(groups.start[twin], groups.length)])
