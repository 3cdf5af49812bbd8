"""Potentials at random, and what they give when every assignment of states is listed."""

import itertools

import jax.numpy as jnp
import numpy as np

from jaxtree.inference.potentials import Potentials, stack

SIBLING_AXES = {"PSTMM": (True, True), "PTMM": (True, False), "OTMM": (False, True)}


def random_potentials(kind, states, codes, edges=False, categories=0, seed=0):
    rng, leading = np.random.default_rng(seed), (categories,) if categories else ()
    sibling = [states if depends else 1 for depends in SIBLING_AXES[kind]]

    def table(*shape):
        return jnp.asarray(-2 * rng.random((*shape, states)))

    return Potentials(
        table(),
        stack(table(*leading, states), table(*leading, *sibling)),
        table(codes),
        table(codes, states) if edges else None,
        jnp.asarray(rng.integers(categories, size=codes), jnp.int32) if categories else None,
    )


def joint(potentials, parents, first=0):
    """Each assignment to one tree, whose codes start at `first`, and its log-potential."""
    states = len(potentials.root)
    every = np.array(list(itertools.product(range(states), repeat=len(parents))))
    total, last_child = potentials.root[every[:, 0]], {}
    for node, parent in enumerate(parents):
        own, code = every[:, node], first + node
        total += potentials.evidence[code, own]
        if parent < 0:
            continue
        matrix, above = potentials.matrix, every[:, parent]
        if potentials.category is not None:
            matrix = matrix[potentials.category[code]]
        siblings = matrix.shape[1] - states // len(matrix)
        if parent in last_child:
            total += matrix[above % len(matrix), every[:, last_child[parent]] % siblings, own]
        else:
            total += matrix[:, siblings:].reshape(states, states)[above, own]
        if potentials.edges is not None:
            total += potentials.edges[code, above, own]
        last_child[parent] = node
    return every, total


def joints(potentials, trees):
    return [joint(potentials, t.parents, at) for t, at in zip(trees, trees.offsets, strict=False)]
