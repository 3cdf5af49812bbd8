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
    above: PerGroup
    """The group that holds the parent, or -1 for a root."""
    is_root: Bool[np.ndarray, " groups"]

    def depth(self) -> PerGroup:
        return depths(self.above)

    def height(self) -> PerGroup:
        """The number of groups on the longest way down from each."""
        depth = self.depth()
        return fold_below(np.maximum, self.above, depth) - depth


def find_sibling_groups(parents: Int[np.ndarray, " nodes"]) -> SiblingGroups:
    """Group the nodes of a forest in preorder by their parent, which is negative for a root."""
    nodes = np.arange(len(parents))
    first_sibling = np.where(parents < 0, nodes, parents + 1)
    first = np.flatnonzero(first_sibling == nodes)
    group_of_first = np.full(len(parents) + 1, -1)
    group_of_first[first] = np.arange(len(first))
    group = group_of_first[first_sibling]
    members = np.sort(group << 32 | nodes) & 0xFFFFFFFF
    length, is_root = np.bincount(group), parents[first] < 0
    group_of_first[first[is_root]] = -1
    return SiblingGroups(
        members=members,
        below=group_of_first[1:][members],
        start=np.cumsum(length) - length,
        length=length,
        above=np.where(is_root, -1, group[first - 1]),
        is_root=is_root,
    )


def left_siblings(parents: Int[np.ndarray, " nodes"]) -> Int[np.ndarray, " nodes"]:
    """For a forest in preorder: each node's nearest sibling on the left, or -1."""
    by_parent = np.sort(parents.astype(np.int64) << 32 | np.arange(len(parents))) & 0xFFFFFFFF
    left = np.empty(len(parents), np.int32)
    left[by_parent[1:]] = by_parent[:-1]
    left[(parents < 0) | (parents == np.arange(-1, len(parents) - 1))] = -1
    return left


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
    first, span = groups.members[groups.start], fold_below(np.add, groups.above, groups.length)
    hashes = (prefix[first + span] - prefix[first]) * powers(pow(_BASE, -1, 2**64))[first]
    return hashes + groups.is_root


def _are_equal(groups: SiblingGroups, labels: Int[np.ndarray, " nodes"], twin: PerGroup) -> bool:
    """Equal members with equal classes under them make equal groups, by induction on height."""
    outline = groups.length * 2 + groups.is_root
    if not np.array_equal(outline, outline[twin]):
        return False
    contents = np.append(twin, -1)[groups.below] << 32 | labels[groups.members] + 1
    return np.array_equal(contents, contents[ranges(groups.start[twin], groups.length)])
