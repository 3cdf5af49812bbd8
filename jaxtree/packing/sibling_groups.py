"""Sibling groups, the unit of work of the recursion, and which of them are equal."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt64

from jaxtree.trees.topology import fold_below, ranges

PerGroup = Int[np.ndarray, " groups"]

# Odd, so that they have inverses modulo 2**64.
_BASE, _MIXER = 0x9E3779B97F4A7C15, 0xD1342543DE82EF95


class SiblingGroups(NamedTuple):
    """The children of each node, and each root on its own, in the preorder of the first."""

    members: Int[np.ndarray, " nodes"]
    """The nodes, group after group, from the left."""
    below: Int[np.ndarray, " nodes"]
    """For each entry of `members`, the group of its children, or -1 for a leaf."""
    start: PerGroup
    """Where each group begins in `members`."""
    length: PerGroup
    is_root: Bool[np.ndarray, " groups"]

    first: PerGroup
    """The first member."""

    def depth(self) -> PerGroup:
        """The number of groups above each. Every round doubles how far up a group has counted."""
        above, depth = self._above_or_self(), (~self.is_root).astype(np.int32)
        while (more := depth.take(above)).any():
            depth += more
            above = above.take(above)
        return depth

    def span(self) -> PerGroup:
        """The number of nodes in each group and under it."""
        return fold_below(np.add, np.where(self.is_root, -1, self._above_or_self()), self.length)

    def _above_or_self(self) -> PerGroup:
        begins, group = np.zeros((2, len(self.members)), np.int32)
        begins[self.start[1:]] = 1
        group[self.members] = np.cumsum(begins, out=begins)
        return group.take(self.first - ~self.is_root).astype(np.intp)


def find_sibling_groups(parents: Int[np.ndarray, " nodes"]) -> SiblingGroups:
    """Group the nodes of a forest in preorder by their parent, which is negative for a root."""
    members, place = _by_group(parents)
    start = np.flatnonzero(place == 0)
    first = members.take(start)
    is_root = parents.take(first) < 0
    # In preorder, a node's first child comes right after it.
    starting_at = np.full(len(parents) + 1, -1, np.int32)
    starting_at[first] = (np.arange(len(first), dtype=np.int32) + 1) * ~is_root - 1
    length = np.diff(start, append=len(members))
    return SiblingGroups(members, starting_at[1:].take(members), start, length, is_root, first)


def left_siblings(parents: Int[np.ndarray, " nodes"]) -> Int[np.ndarray, " nodes"]:
    """For a forest in preorder: each node's nearest sibling on the left, or -1."""
    members, place = _by_group(parents)
    left = np.empty(len(parents), np.int32)
    left[members[1:]] = members[:-1]
    left[members[place == 0]] = -1
    return left


def _by_group(parents: Int[np.ndarray, " nodes"]) -> tuple[np.ndarray, np.ndarray]:
    """The nodes, group after group; and how far each comes after the first of its group."""
    nodes = np.arange(len(parents), dtype=np.int32)
    distance = (nodes - 1 - parents) * (parents >= 0)
    bits = int(distance.max(initial=0)).bit_length()
    # Keys of 32 bits sort three times as fast.
    keys = (nodes - distance).astype(np.int32 if len(nodes) << bits < 2**31 else np.int64)
    keys <<= bits
    keys |= distance
    keys.sort()
    place = keys & (1 << bits) - 1
    return np.add(keys >> bits, place, dtype=np.intp), place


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
    first, span = groups.first, groups.span()
    hashes = (prefix[first + span] - prefix[first]) * powers(pow(_BASE, -1, 2**64))[first]
    return hashes + groups.is_root


def _are_equal(groups: SiblingGroups, labels: Int[np.ndarray, " nodes"], twin: PerGroup) -> bool:
    """Equal members with equal classes under them make equal groups, by induction on height."""
    outline = groups.length * 2 + groups.is_root
    if not np.array_equal(outline, outline[twin]):
        return False
    contents = np.append(twin, -1)[groups.below] << 32 | labels[groups.members] + 1
    return np.array_equal(contents, contents[ranges(groups.start[twin], groups.length)])
