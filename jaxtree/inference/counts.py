"""The expected counts of one block: the reverse-mode derivative of the way up.

A derivative with respect to a log table is a posterior mass. Each tree's weight is poured in at its
root and divided on the way down, and a shared chain adds up what its uses send it.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxtree.inference.arithmetic import (
    Logs,
    Parts,
    Product,
    reciprocal,
    shares,
    sum_first,
)
from jaxtree.inference.potentials import Potentials
from jaxtree.inference.slots import gather, read, scatter_add, slots_at
from jaxtree.inference.sweep import Frame, Step, Sweep, Tape
from jaxtree.packing.schedule import Block


class _Flow(NamedTuple):
    counts: Potentials
    on_chains: Float[Array, "slots states"]
    """The mass that each chain has received, by the parent's state."""
    recent: Parts
    """The derivative for the matrix within this stretch: one long sum would drift in float32."""
    posterior: Float[Array, "states lanes"]
    """That of the step just visited, yet to be poured. Carrying it keeps XLA from fusing its sum
    with its transposition, which could not use vectors."""
    to_younger: tuple[Array, Array]
    """A derivative and a factor: what the step just visited passes to the younger siblings."""


def add_counts(
    sweep: Sweep,
    tape: Tape,
    weights: Float[Array, " trees"],
    counts: Potentials,
    tree_of_code: Int[Array, " codes"] | None,
) -> Potentials:
    """Add a block's counts. With `tree_of_code`, `counts.matrix` has a leading axis of trees.

    `counts.evidence` may hold several copies of the table, end to end, to be summed afterwards.
    """
    arithmetic, lanes, states = sweep.arithmetic, sweep.lanes, sweep.states
    codes = len(sweep.potentials.evidence)
    pull_back = partial(arithmetic.pull_back, sweep.operand, sweep.operand.swapaxes(1, 2))

    def pour(flow: _Flow, slots: Block, turn: Array, posterior: Array) -> _Flow:
        row = slots.code + turn % (len(counts.evidence) // codes) * codes
        evidence = scatter_add(flow.counts.evidence, row, posterior)
        on_chains = scatter_add(flow.on_chains, slots.children, posterior)
        return flow._replace(counts=flow.counts._replace(evidence=evidence), on_chains=on_chains)

    def pour_last(flow: _Flow, step: Step) -> _Flow:
        return pour(flow, slots_at(sweep.block, step), step, flow.posterior.T)

    def at_roots(slots: Block, joint: Array, common: Array, flow: _Flow) -> _Flow:
        weight = jnp.where(slots.tree < 0, 0, gather(weights, jnp.maximum(slots.tree, 0)))
        posterior = weight[:, None] * shares(joint, axis=1)
        flow = pour(flow, slots, jnp.asarray(slots.tree)[0] // lanes, posterior)
        return flow._replace(counts=flow.counts._replace(root=flow.counts.root + posterior.sum(0)))

    def keep(frame: Frame) -> tuple:
        factors = (frame.summed, frame.younger) if sweep.is_factored else (frame.own[None], None)
        return *factors, frame.message, reciprocal(frame.product[:, sweep.siblings :])

    def retreat(step: Step, kept: tuple, flow: _Flow) -> _Flow:
        (factor, younger, message, inverse), slots = kept, slots_at(sweep.block, step)
        flow = pour_last(flow, step + 1)
        slope = on_product = sweep.unfused(step, lambda: _slope(sweep, flow, inverse, step))
        if sweep.is_factored:
            slope = arithmetic.chain_rule(slope, younger).reshape(1, -1, lanes)
        on_matrix, on_message = pull_back(message, slope)
        if tree_of_code is None:
            flow = flow._replace(recent=flow.recent + on_matrix)
        else:
            terms = Logs.spread(sweep.operand, message, slope).reshape(*sweep.matrix.shape, lanes)
            terms = jnp.moveaxis(terms, 3, 0)
            each = scatter_add(flow.counts.matrix, gather(tree_of_code, slots.code), terms)
            flow = flow._replace(counts=flow.counts._replace(matrix=each))
        posterior = sum_first(arithmetic.chain_rule(on_message, message))
        to_younger = on_product if sweep.is_factored else on_message, factor
        return flow._replace(to_younger=to_younger, posterior=posterior)

    def settle(flow: _Flow) -> _Flow:
        if tree_of_code is not None:
            return flow
        unfloored = arithmetic.from_log(sweep.potentials.matrix)
        recent = flow.recent.sum(3).reshape(unfloored.shape)
        matrix = flow.counts.matrix + arithmetic.chain_rule(recent, unfloored)
        return flow._replace(counts=flow.counts._replace(matrix=matrix), recent=start.recent)

    groups, rows, _ = sweep.operand.shape
    message, slope = sweep.zeros(groups, states, lanes), sweep.zeros(groups, rows, lanes)
    product = sweep.zeros(sweep.parents, sweep.rows, lanes)
    start = _Flow(
        counts,
        on_chains=sweep.zeros(sweep.steps * lanes, states),
        recent=sweep.zeros(*jax.eval_shape(pull_back, message, slope)[0].shape),
        posterior=sweep.zeros(states, lanes),
        to_younger=(product, product) if sweep.is_factored else (message, message[:1]),
    )
    flow = sweep.down(tape, keep, retreat, sweep.over_roots(tape, at_roots, start), settle)
    return pour_last(flow, jnp.int32(1)).counts


def _slope(sweep: Sweep, flow: _Flow, inverse: Product, step: Step) -> Product:
    """The derivative for a step's product: through the elder sibling, or else the parent."""
    chain_rule, siblings = sweep.arithmetic.chain_rule, sweep.siblings
    from_elder = jnp.where(read(sweep.block.has_younger, step + 1), chain_rule(*flow.to_younger), 0)
    if sweep.is_factored:
        from_elder = from_elder.sum(1, keepdims=True)
    # Read after the scatter: reading first would make XLA copy the whole buffer.
    on_step = lax.dynamic_slice_in_dim(flow.on_chains, step * sweep.lanes, sweep.lanes)
    from_parent = on_step.T.reshape(sweep.parents, -1, sweep.lanes)
    if sweep.parents == 1:
        parts = chain_rule(from_elder, inverse[:, :1]), chain_rule(from_parent, inverse)
        return jnp.concatenate(parts, axis=1)
    # Padding with the eldest child's row is faster than concatenating.
    is_sibling_row = jnp.arange(sweep.rows)[None, :, None] < siblings
    padded = jnp.pad(from_elder, ((0, 0), (0, 1), (0, 0)))
    return chain_rule(jnp.where(is_sibling_row, padded, from_parent), inverse)
