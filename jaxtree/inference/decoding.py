"""Choosing a value for every node from the roots down, on the unshared schedule."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxtree.inference.block import Block, Share, Slots, backwards, fold_blocks
from jaxtree.inference.logspace import finite_max
from jaxtree.inference.potentials import Potentials
from jaxtree.inference.semirings import Logs, MaxPlus, Message, Semiring
from jaxtree.inference.slots import gather, scatter
from jaxtree.inference.sweep import Step, Sweep, Tape
from jaxtree.inference.underflow import run
from jaxtree.packing.schedule import Schedule

PerNode = Int[Array, " nodes"]
Decoded = tuple[Float[Array, " trees"], PerNode]


def decode(
    potentials: Potentials,
    unshared: Schedule,
    parents: PerNode,
    uniforms: Float[Array, " nodes"] | None,
    codes: PerNode | None = None,
) -> Decoded:
    """The best scores and their states; or, given `uniforms`, the likelihoods and a draw.

    With `codes`, the potentials have a row for each code and not for each node, which is faster.
    """
    semiring = MaxPlus if uniforms is None else Logs
    arguments = potentials, unshared, parents, uniforms, codes
    return run(_decode_blocks, semiring, *arguments, allow_scaled=uniforms is not None, codes=codes)


def _decode_blocks(
    semiring: Semiring,
    potentials: Potentials,
    schedule: Schedule,
    share: Share,
    parents: PerNode,
    uniforms: Float[Array, " nodes"] | None,
    codes: PerNode | None,
) -> Decoded:
    sweep = Sweep(semiring, potentials, schedule, codes)

    def choose(states: PerNode, slots: Slots, logits: Float[Array, "states lanes"]) -> tuple:
        nodes = slots.nodes(len(states))
        chosen = _draw(logits, None if uniforms is None else gather(uniforms, nodes))
        return scatter(states, nodes, chosen), chosen

    def visit(block: Block, tape: Tape, result: Decoded) -> Decoded:
        def at_roots(slots: Slots, joint: Array, common: Array, result: Decoded) -> Decoded:
            scores = sweep.enter_scores(slots, joint, common, result[0])
            return scores, choose(result[1], slots, joint)[0]

        def below(step: Step, message: Message, carry: tuple) -> tuple:
            (states, above, left), slots = carry, step.slots
            if step.is_first:  # its siblings follow in the same lane
                above = gather(states, jnp.maximum(gather(parents, slots.code), 0))
            parent, row = sweep.potentials.row(above, jnp.int32(-1) if step.is_first else left)
            category = () if potentials.category is None else (sweep.categories(slots),)
            table = sweep.potentials.matrix
            index = jnp.ravel_multi_index((*category, parent, row), table.shape[:-1], mode="clip")
            steps = sweep.lanes_last(slots, partial(gather, table.reshape(-1, sweep.states), index))
            given_parent = partial(_for_parent, message, parent)
            logits = steps + semiring.to_log(sweep.unfused(slots, given_parent))
            states, left = choose(states, slots, logits)
            return states, above, left

        scores, states = sweep.over_roots(block, tape, at_roots, result)
        start = states, *[jnp.zeros(sweep.lanes, jnp.int32)] * 2
        return scores, sweep.downward(block, tape, lambda _, frame: frame.message, below, start)[0]

    start = sweep.zeros(len(schedule.root_code)), jnp.zeros_like(parents)
    scores, states = sweep.over_blocks(share, visit, start)
    return scores[schedule.root_of_tree], states.at[-1].set(0)


def _for_parent(message: Message, parent: Int[Array, " lanes"]) -> Float[Array, "states lanes"]:
    """Each lane's row of the message."""
    if len(message) == 1:
        return message[0]
    return jnp.take_along_axis(message, parent[None, None], 0, mode="promise_in_bounds")[0]


def _draw(logits: Float[Array, "states lanes"], uniforms: Float[Array, " lanes"] | None) -> Array:
    """The first best state; or the first whose running total reaches the uniform, which is never
    an impossible one."""
    if uniforms is None:
        reaches = logits >= logits.max(0, keepdims=True)
    else:
        weights = jnp.exp(logits - finite_max(logits, axis=0))
        totals = jnp.matmul(
            jnp.tri(len(weights), dtype=weights.dtype), weights, precision="highest"
        )
        totals = jnp.where(weights > 0, totals, 0)
        reaches = totals >= (1 - uniforms[None]) * totals.max(0, keepdims=True)
    state = lax.broadcasted_iota(jnp.int32, logits.shape, 0)
    return jnp.where(reaches, state, len(logits) - 1).min(0)


def hand_down(
    unshared: Schedule, parents: PerNode, choose: Callable[[Array, Array], Array]
) -> PerNode:
    """Give each node the value `choose(node, its parent's value)`, where a root's parent has -1."""

    def enter(slots: Slots, values: PerNode) -> PerNode:
        nodes = slots.nodes(len(values))
        above = jnp.where(parents[nodes] < 0, -1, values[parents[nodes]])
        return scatter(values, nodes, choose(nodes, above))

    def visit(block: Block, values: PerNode) -> PerNode:
        values = block.over_roots(enter, values)
        return backwards(
            *block.steps, lambda step, so_far: enter(block.slots(step), so_far), values
        )

    everything = jnp.stack([jnp.int32(0), jnp.asarray(unshared.num_blocks)])
    return fold_blocks(visit, unshared, everything, jnp.zeros_like(parents))
