"""Choosing a value for every node from the roots down, on the unshared schedule."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxtree.inference.blocks import Share, fold_blocks
from jaxtree.inference.logspace import finite_max
from jaxtree.inference.potentials import Potentials
from jaxtree.inference.semirings import Logs, MaxPlus, Message, Semiring
from jaxtree.inference.slots import gather, read, scatter
from jaxtree.inference.sweep import StepIndex, Sweep
from jaxtree.inference.underflow import run
from jaxtree.packing.schedule import Block, Schedule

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
    def choose(states: PerNode, nodes: Array, logits: Float[Array, "lanes states"]) -> PerNode:
        chosen = logits.argmax(1) if uniforms is None else _draw(logits, gather(uniforms, nodes))
        return scatter(states, nodes, chosen.astype(jnp.int32))

    def visit(block: Block, result: Decoded) -> Decoded:
        def at_roots(slots: Block, joint: Array, common: Array, states: PerNode) -> PerNode:
            return choose(states, jnp.asarray(slots.code), joint)

        def below(step: StepIndex, message: Message, states: PerNode) -> PerNode:
            nodes = read(block.code, step)
            elder = jnp.where(elders[nodes] < 0, -1, states[elders[nodes]])
            parent, row = sweep.potentials.row(states[parents[nodes]], elder)
            category = () if potentials.category is None else (potentials.category[nodes],)
            rest = semiring.to_log(message[parent % len(message), :, jnp.arange(sweep.lanes)])
            return choose(states, nodes, sweep.potentials.matrix[*category, parent, row] + rest)

        sweep = Sweep(semiring, potentials, block)
        tape = sweep.upward()
        states = sweep.over_roots(tape, at_roots, result[1])
        states = sweep.downward(tape, lambda frame: frame.message, below, states)
        return sweep.enter_scores(tape, result[0]), states

    start = jnp.zeros_like(schedule.twin, potentials.matrix.dtype), jnp.zeros_like(parents)
    scores, states = fold_blocks(visit, schedule, share, start)
    return scores, states.at[-1].set(0)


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

    def visit(block: Block, values: PerNode) -> PerNode:
        def body(done: StepIndex, values: PerNode) -> PerNode:
            nodes = read(block.code, block.end_step - 1 - done)
            above = jnp.where(parents[nodes] < 0, -1, values[parents[nodes]])
            return scatter(values, nodes, choose(nodes, above))

        return lax.fori_loop(jnp.int32(0), block.end_step, body, values)

    everything = jnp.stack([jnp.int32(0), jnp.asarray(unshared.num_blocks)])
    return fold_blocks(visit, unshared, everything, jnp.zeros_like(parents))
