"""Index trees once, and compare new ones with them."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from jaxtree.errors import JaxtreeError, check_count
from jaxtree.kernels.features import Cosines, PerTree, log_weights, rescaled
from jaxtree.kernels.inputs import (
    check_finite,
    check_gram_size,
    checked_decay,
    float_type,
)
from jaxtree.kernels.product import BLOCK_ENTRIES, inner_products, slices
from jaxtree.kernels.subpaths.strings import WILDCARD, Paths
from jaxtree.kernels.subpaths.suffix_tree import SuffixTree
from jaxtree.trees.forest import Forest, as_forest


class Neighbours(NamedTuple):
    """Positions among the indexed trees, nearest first, and the normalised kernel to each."""

    indices: Int[np.ndarray, "trees k"]
    similarities: Float[np.ndarray, "trees k"]


class SubpathIndex:
    """The suffix array of a set of trees. The options are those of `kernels.subpath`.

    New trees are looked up in it by bisection, so a query does not sort the indexed trees again.

    >>> import jaxtree as jt
    >>> index = SubpathIndex(jt.parse(["(a (b))", "(c (b))"], format="sexpr"))
    >>> index.gram(jt.parse(["(x (a (b)))"], format="sexpr")).tolist()
    [[3.0, 1.0]]
    """

    def __init__(
        self,
        trees: Forest,
        *,
        decay: float = 1.0,
        normalize: bool = False,
        max_length: int | None = None,
        mismatches: int = 0,
        presence: bool = False,
    ) -> None:
        self._trees, self._paths = as_forest(trees), Paths(max_length, mismatches, presence)
        self._decay, self._normalize = checked_decay(decay), normalize
        self._labels = trees.labels_present()
        self._codes = {label: code for code, label in enumerate(self._labels, WILDCARD + 1)}
        self._tree = SuffixTree(
            self._paths.strings(trees, self._encoded(trees)), len(trees), presence
        )

    def __len__(self) -> int:
        return len(self._trees)

    def __reduce__(self) -> tuple:
        # The trees are far smaller than their index, and give the same one again.
        options = {"decay": self._decay, "normalize": self._normalize, **vars(self._paths)}
        return partial(SubpathIndex, **options), (self._trees,)

    @property
    def num_features(self) -> int:
        """The number of columns of `features`: at most two for each indexed string."""
        return len(self._tree.end)

    def features(self, trees: Forest | None = None) -> csr_array:
        """A sparse row for each new tree, or for each indexed one.

        `features(trees) @ features().T` is the kernel. A new tree's row leaves out the subpaths
        that no indexed tree has, though they count in its norm.
        """
        vectors = self._vectors(trees, self._normalize)
        check_finite(vectors.data)
        return vectors.copy()

    def gram(self, trees: Forest | None = None) -> Float[Array, "trees indexed"]:
        """The kernel between each new tree, or each indexed one, and each indexed tree."""
        check_gram_size(len(self if trees is None else as_forest(trees)), len(self))
        known, everyone = self._tree.features, slice(0, len(self))
        if trees is None:
            gram = known.gram(self._decay, self._normalize, everyone, everyone)
        elif self._normalize:
            gram = self.cosines(trees).values
        else:
            gram = known.raw_gram(self._decay, self._counts(trees), known.counts, symmetric=False)
        return jax.device_put(gram)

    def cosines(self, trees: Forest) -> Cosines:
        """The normalised kernel to the indexed trees, with the norms that it was divided by."""
        log_norms = self._log_norms(trees)
        vectors = rescaled(self._counts(trees), -log_norms, self._log_weights / 2)
        return Cosines(inner_products(vectors, self._unit_vectors), log_norms, self._own_log_norms)

    def nearest(self, trees: Forest, k: int = 1) -> Neighbours:
        """The `k` indexed trees with the highest normalised kernel to each of `trees`."""
        if check_count("k", k, least=1) > len(self):
            raise JaxtreeError(f"k is {k:,}, but the index holds {len(self):,} trees")
        queries = self._vectors(as_forest(trees), normalize=True)
        found = Neighbours(np.empty((len(trees), k), int), np.empty((len(trees), k), float_type()))
        for rows in slices(len(trees), 16 * BLOCK_ENTRIES // len(self)):
            gram = inner_products(queries[rows], self._unit_vectors)
            best = np.argpartition(gram, -k)[:, -k:]
            values = np.take_along_axis(gram, best, axis=1)
            order = np.lexsort((best, -values))
            found.indices[rows] = np.take_along_axis(best, order, axis=1)
            found.similarities[rows] = np.take_along_axis(values, order, axis=1)
        return found

    def feature_names(self, columns: Sequence[int] | np.ndarray | None = None) -> list[str]:
        """The shortest subpath of each column, from the top down, as in `a > * > c`.

        A column also stands for the longer subpaths that, in the indexed trees, always end so.
        """
        tree, chosen = self._tree, slice(None) if columns is None else np.asarray(columns, int)
        names = np.array(["", "*", *self._labels], object)
        lengths, nodes = tree.shortest[chosen], np.asarray(tree.array.order)[tree.start[chosen]]
        paths = names[tree.strings.labels[nodes]]
        longer = np.arange(len(nodes))
        for length in range(1, lengths.max(initial=0)):
            longer = longer[lengths[longer] > length]
            nodes[longer] = tree.strings.parents[nodes[longer]]
            paths[longer] = names[tree.strings.labels[nodes[longer]]] + " > " + paths[longer]
        return paths.tolist()

    @cached_property
    def _log_weights(self) -> Float[np.ndarray, " features"]:
        return self._tree.features.log_weights(self._decay)

    @cached_property
    def _unit_vectors(self) -> csr_array:
        return self._tree.features.vectors(self._decay, normalize=True)

    @cached_property
    def _own_log_norms(self) -> PerTree:
        return self._tree.features.log_norms(self._decay)

    def _encoded(self, trees: Forest) -> Int[np.ndarray, " nodes"]:
        """Labels as the suffix array numbers them. One that it lacks ends any match, as 0 does."""
        present, position = np.unique(trees.labels, return_inverse=True)
        codes = [self._codes.get(trees.vocabulary[code], 0) if code >= 0 else 0 for code in present]
        return np.array(codes, np.int32)[position]

    def _vectors(self, trees: Forest | None, normalize: bool) -> csr_array:
        if trees is None:
            return self._tree.features.vectors(self._decay, normalize)
        log_norms = self._log_norms(as_forest(trees)) if normalize else np.zeros(len(trees))
        return rescaled(self._counts(as_forest(trees)), -log_norms, self._log_weights / 2)

    def _log_norms(self, trees: Forest) -> PerTree:
        return SuffixTree.of(trees, self._paths).features.log_norms(self._decay)

    def _counts(self, trees: Forest) -> csr_array:
        tree, decay = self._tree, self._decay
        strings = self._paths.strings(trees, self._encoded(trees))
        feature, length = tree.locate(strings)
        counts = tree.count(strings, np.append(tree.parent, -1)[feature], len(trees))

        # A match may stop partway through its last feature, and then counts as a share of it.
        found = np.flatnonzero(feature >= 0)
        found = found[tree.shortest[feature[found]] >= strings.last_wildcard[found]]
        last = feature[found]
        matched = log_weights(decay, tree.shortest[last], length[found], length.max(initial=0))
        shares = np.exp(matched - self._log_weights[last])
        owners = strings.tree[found]
        if tree.presence:  # Of a tree's matches in one feature, the longest covers the others.
            order = np.argsort(-shares)
            kept = order[np.unique((owners << 32 | last)[order], return_index=True)[1]]
            shares, owners, last = shares[kept], owners[kept], last[kept]
        ends = csr_array((shares, (owners.astype(np.int32), last.astype(np.int32))), counts.shape)
        return counts.maximum(ends) if tree.presence else counts + ends
