"""The subpath kernel of two trees whose shared paths are short, with no suffix array.

Paths grow upwards one node at a time, and a path that matches no other is dropped. That is the
paper's multikey sort, breadth first. An index pays only over many trees, or deep ones.
"""

import numpy as np
from jaxtyping import Float, Int

from jaxtree.kernels.subpaths.strings import Paths
from jaxtree.trees.forest import Forest
from jaxtree.trees.topology import depths
from jaxtree.trees.vocabulary import Vocabulary

LONGEST_MATCH, MOST_STEPS_A_NODE = 64, 20
"""Past either, the suffix array is the quicker, since it doubles the length of its paths."""


def shallow_pair(x: Forest, y: Forest, decay: float, normalize: bool, paths: Paths) -> float | None:
    """The kernel between two single trees, or None if it takes the suffix array."""
    limit = paths.max_length or x.num_nodes + y.num_nodes
    if (pairs := _matches(x, y, limit, within=normalize)) is None:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        sums = decay ** np.arange(1.0, len(pairs) + 1) @ pairs
        if normalize:
            sums[1:] += [_own_weight(tree, decay, limit) for tree in (x, y)]
        value = sums[0] / np.sqrt(sums[1:]).prod() if normalize else sums[0]
    return value if np.isfinite([value, *sums]).all() else None


def _matches(
    x: Forest, y: Forest, limit: int, within: bool
) -> Float[np.ndarray, "lengths 3"] | None:
    """For each length, the pairs of equal paths between the trees, and `within` each of them."""
    # Label 0 ends a path. So does the parent -1, which reads the 0 after the last node.
    vocabulary = Vocabulary(dict.fromkeys([*x.vocabulary, *y.vocabulary]))
    labels = [np.append(codes + 1, 0) for codes in (x.labels, y.codes_in(vocabulary))]
    parents = [np.append(tree.parents, -1) for tree in (x, y)]
    tops = [np.arange(tree.num_nodes) for tree in (x, y)]
    groups: list[Int[np.ndarray, " paths"]] = [np.zeros_like(each) for each in tops]
    num_groups, width = 1, len(vocabulary) + 1
    pairs: list[list] = []
    steps_left = MOST_STEPS_A_NODE * (x.num_nodes + y.num_nodes)
    while num_groups and len(pairs) < limit:
        steps_left -= sum(map(len, tops))
        if len(pairs) == LONGEST_MATCH or steps_left < 0:
            return None
        keys = [
            group * width + label.take(top)
            for group, label, top in zip(groups, labels, tops, strict=True)
        ]
        size, goes_on = num_groups * width, None
        if size > 4 * sum(map(len, keys)) + 1024:  # Too sparse to count directly.
            distinct, numbers = np.unique(np.concatenate(keys), return_inverse=True)
            keys, size, goes_on = (
                np.split(numbers, [len(keys[0])]),
                len(distinct),
                distinct % width > 0,
            )
        left, right = (np.bincount(each, minlength=size) for each in keys)
        for counts in left, right:
            counts[slice(None, None, width) if goes_on is None else ~goes_on] = 0
        own = [each @ each - each.sum() if within else 0 for each in (left, right)]
        pairs.append([left @ right, *own])
        kept = np.flatnonzero(left + right > 1 if within else np.logical_and(left, right))
        num_groups, numbers = len(kept), np.full(size, -1)
        numbers[kept] = np.arange(num_groups)
        for side, key in enumerate(keys):
            group = numbers.take(key)
            alive = np.flatnonzero(group >= 0)
            groups[side], tops[side] = group.take(alive), parents[side].take(tops[side].take(alive))
    return np.array(pairs, float)


def _own_weight(tree: Forest, decay: float, limit: int) -> float:
    """What a tree's paths weigh, each paired with itself."""
    is_known = tree.labels >= 0
    lengths = depths(np.where(is_known[tree.parents], tree.parents, -1))[is_known]
    counts = np.cumsum(np.bincount(lengths)[::-1])[::-1][:limit]
    return float(counts @ decay ** np.arange(1.0, len(counts) + 1))
