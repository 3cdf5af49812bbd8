"""Similarity between trees. docs/kernels.md has the definitions, the limits and the timings."""

from jaxtree.kernels.functions import (
    diagonal,
    gram,
    gram_function,
    ordered_tree,
    paired,
    partial_tree,
    sibling_path,
    subpath,
    subset_tree,
    subtree,
)
from jaxtree.kernels.index import Neighbours, SubpathIndex
from jaxtree.kernels.scores import fisher, fisher_scores
from jaxtree.kernels.subpaths.array_pair import subpath_arrays
from jaxtree.kernels.traced import GramFunction

__all__ = [
    "GramFunction",
    "Neighbours",
    "SubpathIndex",
    "diagonal",
    "fisher",
    "fisher_scores",
    "gram",
    "gram_function",
    "ordered_tree",
    "paired",
    "partial_tree",
    "sibling_path",
    "subpath",
    "subpath_arrays",
    "subset_tree",
    "subtree",
]
