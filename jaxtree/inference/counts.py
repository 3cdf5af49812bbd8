"""The expected counts of one block: the downward pass as the gradient of the upward pass.

A derivative by a log table is a posterior probability. Each tree's weight enters at its root and is
divided among the states on the way down. A shared sibling group adds up what its uses send it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxtree.inference.logspace import reciprocal, shares
from jaxtree.inference.potentials import Potentials
from jaxtree.inference.semirings import Product, sum_first
from jaxtree.inference.slots import gather, read, scatter_add, slots_at
from jaxtree.inference.sweep import Frame, StepIndex, Sweep, Tape
from jaxtree.packing.schedule import Block


class _Downward(NamedTuple):
    counts: Potentials
    from_parent: Float[Array, "slots states"]
    """The posterior of the parent's state, at the slot of each first child."""
    recent: Array
    """The gradient for the matrix within this stretch: one long sum would drift in float32."""
    posterior: Float[Array, "states lanes"]
    """That of the step just visited, yet to be recorded. Carrying it keeps XLA from fusing its sum
    with its transposition, which could not use vectors."""
    to_right: tuple[Array, Array]
    """A gradient and a factor: what the step just visited passes to the right siblings."""


def add_counts(
    sweep: Sweep,
    tape: Tape,
    weights: Float[Array, " trees"],
    counts: Potentials,
    tree_of_code: Int[Array, " codes"] | None,
) -> Potentials:
    """Add a block's counts. With `tree_of_code`, `counts.matrix` has a leading axis of trees.

    `counts.evidence` and `counts.edges` may hold several copies of their tables, end to end, which
    the steps use in turn and the caller sums.
    """
    semiring, lanes, states = sweep.semiring, sweep.lanes, sweep.states
    category, codes = sweep.potentials.category, len(sweep.potentials.evidence)
    operand = sweep.operand_at(jnp.int32(0))
    transposed, table = operand.swapaxes(1, 2), sweep.matrix.shape[-3:]

    def add_rows(copies: Array, slots: Block, turn: Array, values: Array) -> Array:
        return scatter_add(copies, slots.code + turn % (len(copies) // codes) * codes, values)

    def record(state: _Downward, slots: Block, turn: Array, posterior: Array) -> _Downward:
        evidence = add_rows(state.counts.evidence, slots, turn, posterior)
        return state._replace(
            counts=state.counts._replace(evidence=evidence),
            from_parent=scatter_add(state.from_parent, slots.children, posterior),
        )

    def record_last(state: _Downward, step: StepIndex) -> _Downward:
        return record(state, slots_at(sweep.block, step), step, state.posterior.T)

    def at_roots(slots: Block, joint: Array, common: Array, state: _Downward) -> _Downward:
        weight = jnp.where(slots.tree < 0, 0, gather(weights, jnp.maximum(slots.tree, 0)))
        posterior = weight[:, None] * shares(joint, axis=1)
        state = record(state, slots, jnp.asarray(slots.tree)[0] // lanes, posterior)
        root = state.counts.root + posterior.sum(0)
        return state._replace(counts=state.counts._replace(root=root))

    def keep(frame: Frame) -> tuple:
        factors = (frame.summed, frame.right) if sweep.is_factored else (frame.own, None)
        return *factors, frame.message, reciprocal(frame.product[:, sweep.siblings :])

    def through_matrix(
        state: _Downward, step: StepIndex, message: Array, gradient: Array
    ) -> tuple[_Downward, Array]:
        if category is None and tree_of_code is None:
            on_matrix, on_message = semiring.pull_back(operand, transposed, message, gradient)
            return state._replace(recent=state.recent + on_matrix), on_message
        terms, on_message = semiring.pull_back_each(sweep.operand_at(step), message, gradient)
        terms, code = jnp.moveaxis(terms.reshape(*table, lanes), 3, 0), read(sweep.block.code, step)
        index = tuple(gather(of, code) for of in (tree_of_code, category) if of is not None)
        if tree_of_code is None:
            return state._replace(recent=scatter_add(state.recent, index, terms)), on_message
        each = scatter_add(state.counts.matrix, index, terms)
        return state._replace(counts=state.counts._replace(matrix=each)), on_message

    def retreat(step: StepIndex, kept: tuple, state: _Downward) -> _Downward:
        factor, right, message, inverse = kept
        state = record_last(state, step + 1)
        gradient = on_product = sweep.unfused(
            step, lambda: _product_gradient(sweep, state, inverse, step)
        )
        if sweep.is_factored:
            gradient = semiring.chain_rule(gradient, right).reshape(1, -1, lanes)
        state, on_message = through_matrix(state, step, message, gradient)
        with_parent = semiring.chain_rule(on_message, message)
        if state.counts.edges is not None:
            flat = sweep.unfused(step, with_parent.ravel)
            rows = flat.reshape(-1, lanes).T.reshape(lanes, states, states)
            edges = add_rows(state.counts.edges, slots_at(sweep.block, step), step, rows)
            state = state._replace(counts=state.counts._replace(edges=edges))
        to_right = on_product if sweep.is_factored else on_message, factor
        return state._replace(to_right=to_right, posterior=sum_first(with_parent))

    def add_recent(state: _Downward) -> _Downward:
        if tree_of_code is not None:
            return state
        unfloored = semiring.from_log(sweep.potentials.matrix)
        recent = state.recent.sum(3) if category is None else state.recent
        matrix = state.counts.matrix + semiring.chain_rule(
            recent.reshape(unfloored.shape), unfloored
        )
        return state._replace(counts=state.counts._replace(matrix=matrix), recent=start.recent)

    groups, rows = operand.shape[:2]
    message, gradient = sweep.zeros(groups, states, lanes), sweep.zeros(groups, rows, lanes)
    product = sweep.zeros(sweep.parents, sweep.rows, lanes)
    own = message[:1] if counts.edges is None else message
    recent = sweep.matrix
    if category is None:
        recent = jax.eval_shape(semiring.pull_back, operand, transposed, message, gradient)[0]
    start = _Downward(
        counts,
        from_parent=sweep.zeros(sweep.steps * lanes, states),
        recent=sweep.zeros(*recent.shape),
        posterior=sweep.zeros(states, lanes),
        to_right=(product, product) if sweep.is_factored else (message, own),
    )
    state = sweep.downward(tape, keep, retreat, sweep.over_roots(tape, at_roots, start), add_recent)
    return record_last(state, jnp.int32(1)).counts


def _product_gradient(sweep: Sweep, state: _Downward, inverse: Product, step: StepIndex) -> Product:
    """The gradient for a step's product: from the left sibling, or else from the parent."""
    chain_rule, siblings = sweep.semiring.chain_rule, sweep.siblings
    from_left = jnp.where(read(sweep.block.has_right, step + 1), chain_rule(*state.to_right), 0)
    if siblings == 1:
        from_left = from_left.sum(1, keepdims=True)
    # Read after the scatter: reading first would make XLA copy the whole buffer.
    on_step = lax.dynamic_slice_in_dim(state.from_parent, step * sweep.lanes, sweep.lanes)
    from_parent = on_step.T.reshape(sweep.parents, -1, sweep.lanes)
    if sweep.parents == 1:
        parts = chain_rule(from_left, inverse[:, :1]), chain_rule(from_parent, inverse)
        return jnp.concatenate(parts, axis=1)
    # Padding with the first child's row is faster than concatenating.
    is_sibling_row = jnp.arange(sweep.rows)[None, :, None] < siblings
    padded = jnp.pad(from_left, ((0, 0), (0, 1), (0, 0)))
    return chain_rule(jnp.where(is_sibling_row, padded, from_parent), inverse)
