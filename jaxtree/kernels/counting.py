"""From trees to counts of their subpaths, by way of the suffix array."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import comb
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int
from scipy.sparse import csr_array

from jaxtree.errors import JaxtreeError, check_count
from jaxtree.kernels import suffix_array
from jaxtree.kernels.features import Features
from jaxtree.trees.forest import Forest
from jaxtree.trees.topology import depths

PerNode = Int[np.ndarray, " nodes"]

WILDCARD = 1
"""The wildcard's label in the suffix array. Real labels follow it."""

WILDCARD_LENGTH = 8
"""The longest subpath that takes wildcards, unless `max_length` says otherwise."""

MAX_WILDCARD_PATTERNS = 2**12
MAX_SUFFIXES = 2**24
MAX_COUNTS = 2**28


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
    """Which subpaths count."""

    max_length: int | None = None
    mismatches: int = 0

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


def compact_labels(labels: PerNode) -> PerNode:
    """Number the labels that are present from `WILDCARD + 1`, and missing ones 0."""
    is_present = np.bincount(labels + 1, minlength=1) > 0
    is_present[0] = False
    return np.where(labels < 0, 0, np.cumsum(is_present)[labels + 1] + WILDCARD)


class SuffixTree:
    """The LCP intervals of some trees, numbered in preorder. Each one is a feature."""

    def __init__(self, strings: Strings, num_trees: int) -> None:
        self.strings, self.num_trees = strings, num_trees
        short = bool(strings.limits.max(initial=0) <= suffix_array.SHORT)
        with jax.ensure_compile_time_eval():
            self.array, intervals = suffix_array.build(*strings.padded(), short=short)
        start, stop, shortest, longest, parent, locus = map(np.asarray, intervals)
        slots = np.flatnonzero(longest >= shortest)
        slots = slots[np.argsort(start[slots].astype(np.int64) << 32 | shortest[slots])]
        self.feature_of = np.full(len(start), -1)
        self.feature_of[slots] = np.arange(len(slots))
        self.start, self.shortest, self.longest = start[slots], shortest[slots], longest[slots]
        self.parent = self.feature_of[parent[slots]]
        # Feature `f` and those that extend it are `range(f, end[f])`.
        self.end = np.cumsum(np.bincount(self.start, minlength=len(locus)))[stop[slots] - 1]
        self.locus = self.feature_of[locus[: len(strings.labels)]]

    @classmethod
    def of(cls, trees: Forest, paths: Paths) -> "SuffixTree":
        return cls(paths.strings(trees, compact_labels(trees.labels)), len(trees))

    @cached_property
    def features(self) -> Features:
        counts = self.count(self.strings, self.locus, self.num_trees)
        return Features(counts, self.shortest, self.longest)

    def locate(self, strings: Strings) -> tuple[PerNode, PerNode]:
        """The feature and the length of the longest match of each new string; -1 and 0 if none."""
        with jax.ensure_compile_time_eval():
            found = suffix_array.locate(self.array, *strings.padded())
        slot, length = (np.asarray(array)[: len(strings.labels)] for array in found)
        return self.feature_of[slot], length

    def count(self, strings: Strings, locus: PerNode, num_trees: int) -> csr_array:
        """For each tree and feature, how many of the tree's strings end at or below the feature.

        The work is in proportion to the counts that are not zero, however deep the trees are.
        """
        kinds = int(strings.last_wildcard.max(initial=0)) + 1
        group = strings.tree * kinds + strings.last_wildcard
        keys = np.sort((group << 32 | locus)[locus >= 0])
        group, locus = keys >> 32, keys & 0xFFFFFFFF
        follows = group[1:] == group[:-1]
        previous, following = np.full_like(locus, -1), np.full_like(locus, len(self.end))
        previous[1:][follows], following[:-1][follows] = locus[:-1][follows], locus[1:][follows]

        first, feature = self._new_ancestors(locus, previous)
        counts = np.ones(len(first))
        many = np.flatnonzero(following[first] < self.end[feature])
        stops = np.searchsorted(keys, group[first[many]] << 32 | self.end[feature[many]])
        counts[many] = stops - first[many]
        tree = group[first]
        if kinds > 1:
            # A prefix that stops short of a copy's last wildcard belongs to another copy.
            keep = self.shortest[feature] >= tree % kinds
            tree, feature, counts = tree[keep] // kinds, feature[keep], counts[keep]
        where = tree.astype(np.int32), feature.astype(np.int32)
        return csr_array((counts, where), shape=(num_trees, len(self.end)))

    def _new_ancestors(self, locus: np.ndarray, previous: np.ndarray) -> tuple[PerNode, PerNode]:
        """Each string, paired with every feature above it that the one before it lacks."""
        string = np.flatnonzero(locus > previous)
        feature, jumps = locus[string], np.append(self.parent, -1)
        strings, features = [string], [feature]
        while len(string):
            above = jumps[feature]
            is_new = np.flatnonzero(above > previous[string])
            string, feature, above = string[is_new], feature[is_new], above[is_new]
            strings.append(string)
            features.append(above)
            if sum(map(len, strings)) > MAX_COUNTS:
                raise JaxtreeError(
                    f"these trees have more than {MAX_COUNTS:,} counts of subpaths; "
                    "set max_length, or pass fewer trees at a time"
                )
            string, feature, jumps = np.tile(string, 2), np.append(feature, above), jumps[jumps]
        return np.concatenate(strings), np.concatenate(features)


def _check_suffixes(count: int) -> None:
    if count > MAX_SUFFIXES - 2:
        raise JaxtreeError(
            f"{count:,} nodes, counting a copy for each way to place wildcards, are past the limit "
            f"of {MAX_SUFFIXES - 2:,} for one index; pass fewer trees or mismatches"
        )
