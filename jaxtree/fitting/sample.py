"""A sample of a fit's trees, small enough to search on."""

import math
from dataclasses import replace

import numpy as np

from jaxtree.fitting.data import InMemory
from jaxtree.fitting.problem import Problem
from jaxtree.packing.schedule import round_up
from jaxtree.trees.forest import Forest, concatenate

_LEAST_NODES, _MOST_NODES = 38_000, 680_000
_ONE_IN = 30  # between those bounds


def on_a_sample(problem: Problem, rng: np.random.Generator) -> Problem:
    """The problem on a sample in memory; or on all the trees, if they are few.

    Heavy trees are likelier to be drawn (priority sampling: Duffield, Lund and Thorup 2007).
    """
    trees, weights = problem.source.trees, problem.source.weights
    room = round_up(min(max(trees.num_nodes // _ONE_IN, _LEAST_NODES), _MOST_NODES)) - 1
    if trees.num_nodes <= 2 * room:  # too little to save
        if isinstance(trees, Forest):
            return problem
        room = trees.num_nodes
    priority = weights / (1 - rng.random(len(weights)))
    share = 1 if trees.num_nodes == room else 0.95 * room / trees.num_nodes
    bar = np.sort(np.append(priority, 0))[-1 - math.ceil(share * len(weights))]
    is_drawn, pieces, start = priority > bar, [], 0
    for forest in [trees] if isinstance(trees, Forest) else trees:
        pieces.append(forest[is_drawn[start : (start := start + len(forest))]])
    sample = _trimmed(concatenate(pieces), room)
    drawn = np.maximum(weights[is_drawn], bar)
    drawn *= len(drawn) / np.count_nonzero(weights) if bar else 1
    source = InMemory(problem.template, sample, drawn, problem.extra)
    return problem.varied(problem.template, source)


def _trimmed(trees: Forest, room: int) -> Forest:
    """Large trees cut to fit the room. The first nodes of a tree, in preorder, make a tree."""
    if trees.num_nodes <= room:
        return trees
    sizes = np.sort(trees.sizes)
    later = np.arange(len(sizes), 0, -1)
    most = max(((room - (sizes.cumsum() - sizes)) // later).max(), 1)
    is_kept = np.arange(trees.num_nodes) - trees.offsets[trees.tree_index] < most
    parents = np.where(trees.parents < 0, -1, is_kept.cumsum()[trees.parents] - 1)
    return replace(
        trees,
        parents=parents[is_kept].astype(np.int32),
        labels=trees.labels[is_kept],
        input_index=trees.input_index[is_kept],
        node_columns={name: values[is_kept] for name, values in trees.node_columns.items()},
    )
