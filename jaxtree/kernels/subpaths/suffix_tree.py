"""From strings to counts of their prefixes, by way of the suffix array."""

from functools import cached_property

import jax
import numpy as np
from scipy.sparse import csr_array

from jaxtree.errors import JaxtreeError
from jaxtree.kernels.features import Features
from jaxtree.kernels.subpaths import suffix_array
from jaxtree.kernels.subpaths.strings import Paths, PerNode, Strings, compact_labels
from jaxtree.trees.forest import Forest

MAX_COUNTS = 2**28


class SuffixTree:
    """The LCP intervals of some trees, numbered in preorder. Each one is a feature."""

    def __init__(self, strings: Strings, num_trees: int, presence: bool) -> None:
        self.strings, self.num_trees, self.presence = strings, num_trees, presence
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
        return cls(paths.strings(trees, compact_labels(trees.labels)), len(trees), paths.presence)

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
        first, feature, counts = self.runs(keys)
        tree = keys[first] >> 32
        if kinds > 1:
            # A prefix that stops short of a copy's last wildcard belongs to another copy.
            keep = self.shortest[feature] >= tree % kinds
            tree, feature, counts = tree[keep] // kinds, feature[keep], counts[keep]
        where = tree.astype(np.int32), feature.astype(np.int32)
        matrix = csr_array((counts.astype(float), where), shape=(num_trees, len(self.end)))
        return matrix.sign() if self.presence else matrix

    def runs(self, keys: PerNode) -> tuple[PerNode, PerNode, PerNode]:
        """The runs of sorted keys, `group << 32 | locus`, in one group and below one feature.

        Returns:
            Where the run starts, the feature, and the run's length.
        """
        group, locus = keys >> 32, keys & 0xFFFFFFFF
        follows = group[1:] == group[:-1]
        previous, following = np.full_like(locus, -1), np.full_like(locus, len(self.end))
        previous[1:][follows], following[:-1][follows] = locus[:-1][follows], locus[1:][follows]

        first, feature = self._new_ancestors(locus, previous)
        counts = np.ones_like(first)
        many = np.flatnonzero(following[first] < self.end[feature])
        stops = np.searchsorted(keys, group[first[many]] << 32 | self.end[feature[many]])
        counts[many] = stops - first[many]
        return first, feature, counts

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
