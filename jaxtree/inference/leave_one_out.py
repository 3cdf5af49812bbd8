"""Each node's state given all the evidence but its own, on the unshared schedule.

Dividing a posterior by the node's evidence would lose the states that the evidence rules out, so
this pass carries the messages from outside each subtree instead.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxtree.inference.block import Block, Share, Slots
from jaxtree.inference.logspace import finite_max, log_sum
from jaxtree.inference.potentials import Potentials
from jaxtree.inference.semirings import CommonScaleLogs, Product, Semiring
from jaxtree.inference.slots import gather, scatter
from jaxtree.inference.sweep import Step, Sweep, Tape
from jaxtree.inference.underflow import run
from jaxtree.packing.schedule import Schedule

PerState = Float[Array, "nodes states"]


def leave_one_out(
    potentials: Potentials, unshared: Schedule, parents: Int[Array, " nodes"]
) -> PerState:
    """Log-probabilities, up to a constant for each node. The node's edge potentials stay in."""
    return run(_blocks, CommonScaleLogs, potentials, unshared, parents, allow_scaled=False)


def _blocks(
    semiring: Semiring,
    potentials: Potentials,
    schedule: Schedule,
    share: Share,
    parents: Int[Array, " nodes"],
) -> PerState:
    sweep = Sweep(semiring, potentials, schedule)

    def visit(
        block: Block, tape: Tape, result: tuple[PerState, PerState]
    ) -> tuple[PerState, PerState]:

        def enter(slots: Slots, outside: Array, result: tuple) -> tuple[PerState, PerState]:
            outside = sweep.lanes_first(slots, lambda: outside - finite_max(outside, axis=0))
            below = gather(tape.to_parent, slots.children)[:, :-1]
            own, nodes = gather(potentials.evidence, slots.code), slots.nodes(len(parents))
            marginals, for_children = result
            return (
                scatter(marginals, nodes, outside + below),
                scatter(for_children, nodes, outside + own),
            )

        def at_roots(slots: Slots, joint: Array, common: Array, result: tuple) -> tuple:
            return enter(slots, jnp.broadcast_to(potentials.root[:, None], joint.shape), result)

        def retreat(step: Step, right: Product, carry: tuple) -> tuple:
            (result, rows), slots = carry, step.slots
            if step.is_first:
                rows = sweep.lanes_last(slots, lambda: result[1][parents[slots.code]])
                rows = rows.reshape(sweep.parents, -1, sweep.lanes)
            matrix = step.matrix.reshape(sweep.parents, -1, *step.matrix.shape[2:])
            before = semiring.multiply(matrix.swapaxes(1, 2), rows)
            if potentials.edges is not None:
                before += sweep.log_edges(slots)
            to_right = before + step.subtree[None]
            if sweep.siblings == 1:
                to_right = log_sum(to_right, axis=1)[:, None]
            result = enter(slots, log_sum(before + right, axis=0), result)
            return result, to_right + semiring.inverse_scale(to_right)

        start = sweep.over_roots(block, tape, at_roots, result), sweep.zero_product()
        return sweep.downward(block, tape, lambda _, frame: frame.right, retreat, start)[0]

    zeros = jnp.zeros_like(potentials.evidence)
    return sweep.over_blocks(share, visit, (zeros, zeros))[0].at[-1].set(0)
