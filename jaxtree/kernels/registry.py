"""The kernels by name. Each prepares a forest once, for any decay."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from jaxtree.errors import JaxtreeError
from jaxtree.kernels.convolution.fragments import Fragments
from jaxtree.kernels.convolution.matching import all_children, any_children, gapped_children
from jaxtree.kernels.convolution.subtrees import subtree_features
from jaxtree.kernels.features import Features
from jaxtree.kernels.inputs import checked_positive
from jaxtree.kernels.subpaths.strings import Paths, left_child_right_sibling
from jaxtree.kernels.subpaths.suffix_tree import SuffixTree
from jaxtree.kernels.subpaths.vectors import VectorFeatures
from jaxtree.trees.forest import Forest

Parts = Features | VectorFeatures | Fragments


def _subpaths(
    trees: Forest,
    max_length: int | None = None,
    mismatches: int = 0,
    presence: bool = False,
    vectors: str | None = None,
) -> Features | VectorFeatures:
    paths = Paths(max_length, mismatches, presence)
    if vectors is None:
        return SuffixTree.of(trees, paths).features
    return VectorFeatures(trees, vectors, paths)


def _sibling_paths(trees: Forest, max_length: int | None = None, presence: bool = False) -> Parts:
    return _subpaths(left_child_right_sibling(trees), max_length, presence=presence)


def _partial_trees(trees: Forest, gap_decay: float = 1, terminal_factor: float = 1) -> Fragments:
    gap = checked_positive("gap_decay", gap_decay)
    terminal = checked_positive("terminal_factor", terminal_factor)
    return Fragments(trees, partial(gapped_children, gap=gap, terminal=terminal))


KERNELS: dict[str, Callable[..., Parts]] = {
    "subpath": _subpaths,
    "sibling_path": _sibling_paths,
    "subtree": subtree_features,
    "subset_tree": lambda trees, leaves=False: Fragments(trees, all_children, leaves),
    "ordered_tree": lambda trees: Fragments(trees, any_children),
    "partial_tree": _partial_trees,
}


def parts_of(kernel: str, trees: Forest, options: Mapping[str, Any]) -> Parts:
    if kernel not in KERNELS:
        raise JaxtreeError(f"there is no kernel {kernel!r}; choose from {', '.join(KERNELS)}")
    if foreign := options.keys() - inspect.signature(KERNELS[kernel]).parameters:
        raise JaxtreeError(f"the {kernel} kernel has no option {min(foreign)!r}")
    return KERNELS[kernel](trees, **options)
