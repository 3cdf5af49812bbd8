"""Exact inference on trees for your own log-potentials, with no model around them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxtree.errors import JaxtreeError
from jaxtree.inference.decoding import decode
from jaxtree.inference.likelihood import count, score
from jaxtree.inference.potentials import Potentials, stack
from jaxtree.inference.tracing import is_traced
from jaxtree.packing.batch import Batch, pack_arrays
from jaxtree.trees.forest import Forest

Shapes = Batch | Forest | ArrayLike


class TreePosterior(NamedTuple):
    """What `tree_smoother` gives.

    Attributes:
        log_likelihood: For each tree, the log of the sum of its potential over all states.
        node_marginals: The distribution of each node's state.
        edge_marginals: That of its parent's state and its own; 0 at a root.
    """

    log_likelihood: Float[Array, " trees"]
    node_marginals: Float[Array, "nodes states"]
    edge_marginals: Float[Array, "nodes parent states"]


def tree_smoother(
    trees: Shapes,
    log_root: ArrayLike,
    log_first_child: ArrayLike,
    log_sibling: ArrayLike | None,
    log_emissions: ArrayLike,
    log_transitions: ArrayLike | None = None,
) -> TreePosterior:
    """The upward-downward algorithm, which on a path is the forward-backward algorithm.

    The potentials need not be normalised, and may hold -inf. This works under `jit`, `vmap` and
    `grad`.

    Args:
        trees: Each node's parent, or -1 for a root, in any order; or a `Forest`; or a `Batch`,
            which alone can be an argument of a jitted function. Labels are ignored. With a batch,
            the arrays by node and the results have its padded lengths.
        log_root: `[state]`, for each root.
        log_first_child: `[parent state, state]`, for each first child.
        log_sibling: `[parent state, left sibling's state, state]`, for each later child. Either of
            the first two axes may have length 1, which is faster. With None, every child takes
            `log_first_child`.
        log_emissions: `[nodes, state]`.
        log_transitions: `[nodes, parent state, state]`, added for each node but a root.

    Returns:
        The log-likelihoods, and the marginals of nodes and edges.

    >>> step, seen = np.log([[0.9, 0.1], [0.2, 0.8]]), np.log([[1, 1], [0.9, 0.1], [0.6, 0.4]])
    >>> posterior = tree_smoother([-1, 0, 0], np.log([0.5, 0.5]), step, None, seen)
    >>> print(np.exp(posterior.log_likelihood[0]).round(3), posterior.node_marginals[0, 0].round(2))
    0.295 0.81
    """
    packed = _Packed(trees)
    given = packed.potentials(
        log_root, log_first_child, log_sibling, log_emissions, log_transitions
    )
    if given.edges is None:
        given = given._replace(edges=jnp.zeros((*given.evidence.shape, len(given.root))))
    scores, counts = count(given, packed.batch.unshared, packed.batch.tree_mask.astype(float))
    return TreePosterior(packed.per_tree(scores), *map(packed.per_node, counts[2:4]))


def tree_log_likelihood(
    trees: Shapes,
    log_root: ArrayLike,
    log_first_child: ArrayLike,
    log_sibling: ArrayLike | None,
    log_emissions: ArrayLike,
    log_transitions: ArrayLike | None = None,
) -> Float[Array, " trees"]:
    """The upward pass alone. The arguments are those of `tree_smoother`.

    Returns:
        Each tree's log-likelihood.
    """
    packed = _Packed(trees)
    given = packed.potentials(
        log_root, log_first_child, log_sibling, log_emissions, log_transitions
    )
    return packed.per_tree(score(given, packed.batch.unshared))


def tree_posterior_mode(
    trees: Shapes,
    log_root: ArrayLike,
    log_first_child: ArrayLike,
    log_sibling: ArrayLike | None,
    log_emissions: ArrayLike,
    log_transitions: ArrayLike | None = None,
) -> Int[Array, " nodes"]:
    """The Viterbi algorithm. The arguments are those of `tree_smoother`.

    Returns:
        The states that are jointly the most probable.
    """
    packed = _Packed(trees)
    given = packed.potentials(
        log_root, log_first_child, log_sibling, log_emissions, log_transitions
    )
    return packed.states(given, None)


def tree_posterior_sample(
    key: PRNGKeyArray,
    trees: Shapes,
    log_root: ArrayLike,
    log_first_child: ArrayLike,
    log_sibling: ArrayLike | None,
    log_emissions: ArrayLike,
    log_transitions: ArrayLike | None = None,
) -> Int[Array, " nodes"]:
    """An exact draw. After the random `key`, the arguments are those of `tree_smoother`.

    Returns:
        A state for each node, from their joint posterior.
    """
    packed = _Packed(trees)
    given = packed.potentials(
        log_root, log_first_child, log_sibling, log_emissions, log_transitions
    )
    return packed.states(given, jax.random.uniform(key, packed.batch.parents.shape))


class _Packed:
    """The caller's trees as a batch, and the way between their order of nodes and its."""

    def __init__(self, trees: Any) -> None:
        self._order: np.ndarray | None = None
        if isinstance(trees, Batch):
            self.batch = trees
            return
        if isinstance(trees, Forest):
            self._order = np.arange(trees.num_nodes)
        elif is_traced(trees):
            raise JaxtreeError(
                "the parents are traced; close over them, or pass a Batch from jaxtree.pack"
            )
        else:
            trees = Forest.from_arrays(trees, np.zeros(np.size(trees), int), [""])
            self._order = trees.input_index
        self.batch, self._num_trees = pack_arrays(trees, None, columns=(), shared=False), len(trees)

    def potentials(
        self, root: Any, first_child: Any, sibling: Any, emissions: Any, transitions: Any
    ) -> Potentials:
        states = np.size(root)
        root = _checked("log_root", root, (states,))
        first_child = _checked("log_first_child", first_child, (states, states))
        if sibling is None:
            sibling = first_child[:, None]
        shapes = [(states, states, states), (states, 1, states), (1, states, states)]
        matrix = stack(first_child, _checked("log_sibling", sibling, *shapes))
        evidence = self._by_node("log_emissions", emissions, states)
        if transitions is not None:
            transitions = self._by_node("log_transitions", transitions, states, states)
        return Potentials(root, matrix, evidence, transitions)

    def states(self, potentials: Potentials, uniforms: Array | None) -> Int[Array, " nodes"]:
        batch, fixed = self.batch, jax.lax.stop_gradient(potentials)
        return self.per_node(decode(fixed, batch.unshared, batch.parents, uniforms)[1])

    def per_tree(self, values: Array) -> Array:
        return values if self._order is None else values[: self._num_trees]

    def per_node(self, values: Any) -> Array:
        return values if self._order is None else values[np.argsort(self._order)]

    def _by_node(self, name: str, given: Any, *row: int) -> Array:
        mask = self.batch.node_mask
        values = _checked(name, given, (len(mask if self._order is None else self._order), *row))
        if self._order is None:
            return jnp.where(mask.reshape(-1, *[1] * len(row)), values, 0)
        return jnp.zeros((len(mask), *row)).at[: len(values)].set(values[self._order])


def _checked(name: str, given: Any, *shapes: tuple[int, ...]) -> Array:
    values = jnp.asarray(given, float)
    if values.shape not in shapes:
        needed = " or ".join(map(str, shapes))
        raise JaxtreeError(f"{name} has the shape {values.shape}, but needs {needed}")
    if not is_traced(values) and not (np.asarray(values) < np.inf).all():
        raise JaxtreeError(f"{name} holds NaN or inf; each entry must be finite or -inf")
    return values
