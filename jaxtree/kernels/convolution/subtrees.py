"""Numbering equal subtrees exactly, by sorting: no hashing, and no loop over the depth."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from scipy.sparse import csr_array

from jaxtree.kernels.features import Features
from jaxtree.trees.forest import Forest
from jaxtree.trees.topology import fold_below, number_pairs, ranges, subtree_sizes

PerNode = Int[np.ndarray, " nodes"]
PerItem = Int[np.ndarray, " items"]


class SiblingGroups(NamedTuple):
    """The children of node `u` are `children[first[u] : first[u] + arity[u]]`, in order."""

    first: PerNode
    arity: PerNode
    children: Int[np.ndarray, " children"]

    @classmethod
    def of(cls, parents: PerNode) -> "SiblingGroups":
        arity = np.bincount(parents + 1, minlength=len(parents) + 1)
        children = np.argsort(parents, kind="stable")[arity[0] :]
        return cls(np.cumsum(arity[1:]) - arity[1:], arity[1:], children)

    def children_of(self, nodes: PerItem) -> Int[np.ndarray, " children"]:
        return self.children[ranges(self.first[nodes], self.arity[nodes])]


def number_productions(
    labels: PerNode,
    arity: PerNode,
    children: Int[np.ndarray, " children"],
    goes_on: Bool[np.ndarray, " nodes"],
) -> PerNode:
    """Number each node's list of its label and children, with the next node's if it `goes_on`."""
    stops = np.cumsum(arity + 1)
    heads = stops - arity - 1
    # Labels are odd, children even, and the end of a list is 0.
    items = np.insert(
        2 * children.astype(np.intp) + 4, heads - np.arange(len(heads)), 2 * labels + 3
    )
    items, following = np.append(items, 0), np.append(np.arange(len(items)) + 1, -1)
    following[stops[~goes_on] - 1] = -1
    while (following >= 0).any():
        items, following = number_pairs(items, items[following]), following[following]
    return np.unique(items[heads], return_inverse=True)[1]


def number_subtrees(parents: PerNode, labels: PerNode, *, ordered: bool) -> PerNode:
    """Number nodes from 0, alike exactly where their subtrees are equal.

    Round `k` takes the subtrees of `2**k` up to `2**(k + 1)` nodes. Such a node has at most one
    child in its own round, which is the round's next node in preorder, so its subtree is a list.
    """
    siblings, rounds = SiblingGroups.of(parents), np.frexp(subtree_sizes(parents))[1]
    numbers = np.full(len(parents), -1)
    for size_class in np.unique(rounds):
        nodes = np.flatnonzero(rounds == size_class)
        arity, children = siblings.arity[nodes], numbers[siblings.children_of(nodes)]
        if not ordered:
            children = children[np.argsort(np.repeat(nodes, arity) << 32 | children + 1)]
        goes_on = np.append(parents[nodes[1:]] == nodes[:-1], False)
        found = number_productions(labels[nodes].astype(np.intp), arity, children, goes_on)
        numbers[nodes] = numbers.max() + 1 + found
    return numbers


def count_subtrees(trees: Forest, numbers: PerNode, is_counted: np.ndarray) -> csr_array:
    """How often each tree has each subtree."""
    where = trees.tree_index[is_counted], numbers[is_counted]
    shape = len(trees), numbers.max(initial=-1) + 1
    return csr_array((np.ones(len(where[0])), where), shape=shape)


def subtree_features(trees: Forest) -> Features:
    numbers = number_subtrees(trees.parents, trees.labels, ordered=False)
    counts = count_subtrees(
        trees, numbers, fold_below(np.minimum, trees.parents, trees.labels) >= 0
    )
    sizes = np.empty(counts.shape[1], np.intp)
    sizes[numbers] = subtree_sizes(trees.parents)
    return Features(counts, sizes, sizes)
