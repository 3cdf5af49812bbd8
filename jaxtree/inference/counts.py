"""The expected counts of one block: the downward pass as the gradient of the upward pass.

A derivative by a log table is a posterior probability. Each tree's weight enters at its root and is
divided among the states on the way down. A shared sibling group adds up what its uses send it.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxtree.inference.block import Block, Slots
from jaxtree.inference.logspace import reciprocal, shares
from jaxtree.inference.potentials import Potentials
from jaxtree.inference.semirings import Message, Product, sum_first
from jaxtree.inference.slots import gather, read_lanes, scatter_add, select
from jaxtree.inference.sweep import Frame, Step, Sweep, Tape

PerRoot = Float[Array, " roots"]


class _Downward(NamedTuple):
    counts: Potentials
    from_parent: Float[Array, "slots states"]
    """The posterior of the parent's state, at the slot of each first child."""
    posterior: Float[Array, "states lanes"]
    """That of the step just visited, yet to be recorded. Carrying it keeps XLA from fusing its sum
    with its transposition, which could not use vectors."""
    to_right: tuple[Array, Array, Array]
    """A gradient and two factors: what the step just visited passes to the right siblings."""
    recent: list[Array]
    """The gradient for each table in the last few steps: one long sum would drift in float32."""


def add_counts(
    sweep: Sweep,
    block: Block,
    tape: Tape,
    weights: PerRoot,
    scores: PerRoot,
    counts: Potentials,
    tree_of_code: Int[Array, " codes"] | None,
) -> tuple[PerRoot, Potentials]:
    """Add a block's scores and counts. With `tree_of_code`, `counts.matrix` is by tree.

    `counts.evidence` and `counts.edges` may hold several copies of their tables, end to end, which
    the steps use in turn and the caller sums.
    """
    semiring, lanes, codes = sweep.semiring, sweep.lanes, len(sweep.potentials.evidence)
    is_by_lane = sweep.potentials.category is not None or tree_of_code is not None

    def as_operand(table: Array) -> Array:
        return table.reshape(1, -1, sweep.states) if sweep.is_factored else table

    def add_rows(copies: Array, slots: Slots, rows: Array) -> Array:
        turn = lax.rem(slots.number, jnp.int32(len(copies) // codes))
        return scatter_add(copies, slots.code + turn * codes, rows)

    def record(state: _Downward, slots: Slots, posterior: Array) -> _Downward:
        rows = posterior.T
        evidence = add_rows(state.counts.evidence, slots, rows)
        return state._replace(
            counts=state.counts._replace(evidence=evidence),
            from_parent=scatter_add(state.from_parent, slots.children, rows),
        )

    def at_roots(slots: Slots, joint: Array, common: Array, carry: tuple) -> tuple:
        weight = select(slots.is_real, read_lanes(weights, slots.start, lanes), 0)
        posterior = weight[None] * shares(joint, axis=0)
        state = record(carry[1], slots, posterior)
        counts = state.counts._replace(root=state.counts.root + posterior.sum(1))
        state = state._replace(counts=counts)
        return sweep.enter_scores(slots, joint, common, carry[0]), state

    def through_matrix(
        step: Step, message: Message, gradient: Product, recent: Array
    ) -> tuple[Array, Message]:
        if not is_by_lane:
            operands = step.matrix, transposed[step.is_first], message, gradient
            on_matrix, on_message = semiring.pull_back(*operands)
            return recent + on_matrix, on_message
        terms, on_message = semiring.pull_back_each(step.matrix, message, gradient)
        index: Any = sweep.categories(step.slots)
        if tree_of_code is not None:
            tree = gather(tree_of_code, step.slots.code)
            index = tree if index is None else tree * len(sweep.tables[0]) + index
        rows = sweep.lanes_first(step.slots, lambda: terms).reshape(lanes, -1)
        return scatter_add(recent, index, rows), on_message

    def keep(is_first: bool, frame: Frame) -> Frame:
        unused: Any = {} if sweep.is_factored else {"right": None, "summed": None}
        return frame._replace(**unused | ({} if is_first else {"product": None}))

    def product_gradient(step: Step, frame: Frame, state: _Downward) -> Product:
        """From the parent, or else from the left sibling."""
        if step.is_first:
            mass = read_lanes(state.from_parent, step.slots.start, lanes)
            mass = select(step.slots.is_real, mass.T.reshape(frame.product.shape), 0)
            return semiring.chain_rule(mass, reciprocal(frame.product))
        gradient, factor, inverse = state.to_right
        gradient = semiring.chain_rule(gradient, factor)
        if sweep.siblings == 1:
            gradient = sum_first(gradient.swapaxes(0, 1))[:, None]
        return select(step.slots.is_real, semiring.chain_rule(gradient, inverse), 0)

    def retreat(step: Step, frame: Frame, state: _Downward) -> _Downward:
        # Record before reading `from_parent`: the other way round, XLA would copy all of it.
        slots, state = (
            step.slots,
            record(state, block.slots(step.slots.number + 1), state.posterior),
        )
        recent, counts = list(state.recent), state.counts
        gradient = on_product = sweep.unfused(slots, lambda: product_gradient(step, frame, state))
        if sweep.is_factored:
            with_right = partial(semiring.chain_rule, on_product, frame.right)
            gradient = sweep.unfused(slots, lambda: with_right().reshape(1, -1, lanes))
        recent[step.is_first], on_message = through_matrix(
            step, frame.message, gradient, recent[step.is_first]
        )
        with_parent = semiring.chain_rule(on_message, frame.message)
        if counts.edges is not None:
            rows = sweep.lanes_first(slots, partial(semiring.chain_rule, on_message, frame.message))
            counts = counts._replace(edges=add_rows(counts.edges, slots, rows))
        to_right = (on_message, step.own)
        if sweep.is_factored:
            to_right = on_product, frame.summed
        return state._replace(
            counts=counts,
            posterior=sum_first(with_parent),
            to_right=(*to_right, frame.inverse),
            recent=recent,
        )

    def add_recent(state: _Downward) -> _Downward:
        parts = []
        for recent, log_table in zip(state.recent, sweep.log_tables, strict=True):
            total = recent if is_by_lane else recent.sum(3)
            total = total.reshape(*counts.matrix.shape[:-2], *log_table.shape[-2:])
            parts.append(semiring.chain_rule(total, semiring.from_log(log_table)))
        matrix = state.counts.matrix + jnp.concatenate(parts, axis=-2)
        return state._replace(counts=state.counts._replace(matrix=matrix), recent=nothing)

    def empty_gradient(table: Array) -> Array:
        if is_by_lane:
            return sweep.zeros(math.prod(counts.matrix.shape[:-3]), math.prod(table.shape[-3:]))
        groups, rows, states = (matrix := as_operand(table)).shape
        operands = (
            matrix,
            matrix.swapaxes(1, 2),
            *(sweep.zeros(groups, n, lanes) for n in (states, rows)),
        )
        return sweep.zeros(*jax.eval_shape(semiring.pull_back, *operands)[0].shape)

    transposed = [as_operand(table).swapaxes(-1, -2) for table in sweep.tables]
    nothing = list(map(empty_gradient, sweep.tables))
    message = sweep.zeros(sweep.parents, 1 if sweep.is_factored else sweep.states, lanes)
    own = message if sweep.is_factored or counts.edges is not None else message[:1]
    state = _Downward(
        counts,
        from_parent=sweep.zeros(sweep.room, sweep.states),
        posterior=sweep.zeros(sweep.states, lanes),
        to_right=(message, own, message[:, :1]),
        recent=nothing,
    )
    scores, state = sweep.over_roots(block, tape, at_roots, (scores, state))
    if tree_of_code is None:
        state = sweep.downward(block, tape, keep, retreat, state, add_recent)
    else:  # these counts are large, and each is the sum for only one tree
        state = add_recent(sweep.downward(block, tape, keep, retreat, state))
    return scores, record(state, block.slots(block.steps[0]), state.posterior).counts
