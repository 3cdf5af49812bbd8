"""Choosing a value for every node from the roots down, on the unshared schedule."""

from collections.abc import Callable

import jax.numpy as jnp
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
    elders: PerNode,
    uniforms: Float[Array, " nodes"] | None,
) -> Decoded:
    """The best scores and their states; or, given `uniforms`, the likelihoods and a draw."""
    semiring = MaxPlus if uniforms is None else Logs
    arguments = potentials, unshared, parents, elders, uniforms
    return run(_decode_blocks, semiring, *arguments, allow_scaled=uniforms is not None)


def _decode_blocks(
    semiring: Semiring,
    potentials: Potentials,
    schedule: Schedule,
    share: Share,
    parents: PerNode,
    elders: PerNode,
    uniforms: Float[Array, " nodes"] | None,
) -> Decoded:
    def choose(states: PerNode, slots: Slots, logits: Float[Array, "lanes states"]) -> PerNode:
        nodes = slots.nodes(len(states))
        chosen = logits.argmax(1) if uniforms is None else _draw(logits, gather(uniforms, nodes))
        return scatter(states, nodes, chosen.astype(jnp.int32))

    sweep = Sweep(semiring, potentials, schedule)

    def visit(block: Block, tape: Tape, result: Decoded) -> Decoded:
        def at_roots(slots: Slots, joint: Array, common: Array, result: Decoded) -> Decoded:
            scores = sweep.enter_scores(slots, joint, common, result[0])
            return scores, choose(result[1], slots, joint.T)

        def below(step: Step, message: Message, states: PerNode) -> PerNode:
            nodes = step.slots.code
            elder = jnp.int32(-1) if step.is_first else states[elders[nodes]]
            parent, row = sweep.potentials.row(states[parents[nodes]], elder)
            category = () if potentials.category is None else (sweep.categories(step.slots),)
            rest = semiring.to_log(message[parent % len(message), :, jnp.arange(sweep.lanes)])
            return choose(
                states, step.slots, sweep.potentials.matrix[*category, parent, row] + rest
            )

        scores, states = sweep.over_roots(block, tape, at_roots, result)
        return scores, sweep.downward(block, tape, lambda _, frame: frame.message, below, states)

    start = jnp.zeros_like(schedule.root_code, potentials.matrix.dtype), jnp.zeros_like(parents)
    scores, states = sweep.over_blocks(share, visit, start)
    return scores[schedule.root_of_tree], states.at[-1].set(0)


def _draw(logits: Float[Array, "lanes states"], uniforms: Float[Array, " lanes"]) -> Array:
    """The first state whose running total reaches the uniform; never an impossible one."""
    weights = jnp.exp(logits - finite_max(logits, axis=1))
    ones = jnp.tri(weights.shape[1], dtype=weights.dtype).T
    totals = jnp.where(weights > 0, jnp.matmul(weights, ones, precision="highest"), 0)
    return (totals >= (1 - uniforms[:, None]) * totals.max(1, keepdims=True)).argmax(1)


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
