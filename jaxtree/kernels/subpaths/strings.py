"""The node-to-root strings of trees, whose prefixes are the subpaths."""

from dataclasses import dataclass, replace
from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxtree.errors import JaxtreeError, check_count
from jaxtree.kernels.subpaths import suffix_array
from jaxtree.trees.forest import Forest
from jaxtree.trees.topology import depths

PerNode = Int[np.ndarray, " nodes"]

WILDCARD = 1
"""The wildcard's label in the suffix array. Real labels follow it."""

WILDCARD_LENGTH = 8
"""The longest subpath that takes wildcards, unless `max_length` says otherwise."""

MAX_WILDCARD_PATTERNS = 2**12
MAX_SUFFIXES = 2**24


class Strings(NamedTuple):
    """The node-to-root strings of some trees, with wildcards.

    Attributes:
        parents: Where each string goes on.
        labels: Its first label, or 0 if that is missing.
        limits: How many of its labels count at most.
        last_wildcard: The position of its last wildcard, from 1, or 0 if it has none.
        tree: The tree that it is in.
    """

    parents: PerNode
    labels: PerNode
    limits: PerNode
    last_wildcard: PerNode
    tree: PerNode

    def padded(self) -> list[PerNode]:
        """The arguments that the suffix array takes."""
        size = suffix_array.padded_size(len(self.labels) + 1)
        arrays = np.zeros((3, size), np.int32)
        arrays[:, : len(self.labels)] = self.parents, self.labels, self.limits
        return list(arrays)


@dataclass(frozen=True)
class Paths:
    """Which subpaths count, and whether only their presence in a tree does."""

    max_length: int | None = None
    mismatches: int = 0
    presence: bool = False

    def __post_init__(self) -> None:
        check_count("mismatches", self.mismatches, least=0)
        if self.max_length is not None:
            check_count("max_length", self.max_length, least=1)

    def strings(self, trees: Forest, labels: PerNode) -> Strings:
        """Each node's string, and a copy of it for each way to place wildcards.

        A copy goes on to the parent's copy that has the remaining wildcards, so that all of them
        together are again the node-to-root strings of a forest.
        """
        _check_suffixes(trees.num_nodes)
        longest = int(trees.sizes.max(initial=1))
        if longest > suffix_array.SHORT:
            longest = int(depths(trees.parents).max()) + 1
        limit = min(self.max_length or longest, longest)
        limits, none = np.full_like(labels, limit), np.zeros_like(labels)
        plain = Strings(trees.parents, labels, limits, none, trees.tree_index)
        if not self.mismatches:
            return plain
        span = min(self.max_length or WILDCARD_LENGTH, limit)
        heights = depths(trees.parents) + 1
        patterns = self._patterns(min(span, int(heights.max(initial=0))))
        last = np.array([max(pattern, default=0) for pattern in patterns])
        _check_suffixes(int(np.searchsorted(np.sort(last), heights, "right").sum()))
        number = {pattern: position for position, pattern in enumerate(patterns)}
        rest = np.array([number[tuple(at - 1 for at in pattern if at > 1)] for pattern in patterns])
        is_wild = np.array([1 in pattern for pattern in patterns])

        pattern, node = np.nonzero(last[:, None] <= heights)
        above = trees.parents[node]
        keys = pattern * trees.num_nodes + node
        parents = np.searchsorted(keys, rest[pattern] * trees.num_nodes + above)
        return Strings(
            parents=np.where(above < 0, -1, parents),
            labels=np.where(is_wild[pattern] & (trees.labels[node] >= 0), WILDCARD, labels[node]),
            limits=np.where(pattern > 0, span, limit),
            last_wildcard=last[pattern],
            tree=plain.tree[node],
        )

    def _patterns(self, span: int) -> list[tuple[int, ...]]:
        """Each set of positions that the wildcards can take, the empty one first."""
        patterns: list[tuple[int, ...]] = []
        for count in range(min(self.mismatches, span) + 1):
            if len(patterns) + comb(span, count) > MAX_WILDCARD_PATTERNS:
                raise JaxtreeError(
                    f"there are more than {MAX_WILDCARD_PATTERNS:,} ways to place "
                    f"{self.mismatches} wildcards in {span} nodes; lower mismatches or max_length"
                )
            patterns += combinations(range(1, span + 1), count)
        return patterns


def left_child_right_sibling(trees: Forest) -> Forest:
    """Hang each later child from its left sibling. The nodes stay in preorder."""
    order, parents = np.argsort(trees.parents, kind="stable"), trees.parents.copy()
    is_later = (np.diff(parents[order]) == 0) & (parents[order[1:]] >= 0)
    parents[order[1:][is_later]] = order[:-1][is_later]
    return replace(trees, parents=parents)


def compact_labels(labels: PerNode) -> PerNode:
    """Number the labels that are present from `WILDCARD + 1`, and missing ones 0."""
    is_present = np.bincount(labels + 1, minlength=1) > 0
    is_present[0] = False
    return np.where(labels < 0, 0, np.cumsum(is_present)[labels + 1] + WILDCARD)


def _check_suffixes(count: int) -> None:
    if count > MAX_SUFFIXES - 2:
        raise JaxtreeError(
            f"{count:,} nodes, counting a copy for each way to place wildcards, are past the limit "
            f"of {MAX_SUFFIXES - 2:,} for one index; pass fewer trees or mismatches"
        )
