"""Each node's state given all the evidence but its own, on the unshared schedule.

Dividing a posterior by the node's evidence would lose the states that the evidence rules out, so
this pass carries the messages from outside each subtree instead.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxtree.inference.blocks import Share, fold_blocks
from jaxtree.inference.logspace import finite_max, log_sum
from jaxtree.inference.potentials import Potentials
from jaxtree.inference.semirings import CommonScaleLogs, Product, Semiring
from jaxtree.inference.slots import gather, read, scatter, slots_at
from jaxtree.inference.sweep import StepIndex, Sweep
from jaxtree.inference.underflow import run
from jaxtree.packing.schedule import Block, Schedule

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
    def visit(block: Block, result: tuple[PerState, PerState]) -> tuple[PerState, PerState]:
        sweep = Sweep(semiring, potentials, block)
        tape = sweep.upward()

        def enter(slots: Block, outside: Array, result: tuple) -> tuple[PerState, PerState]:
            outside -= finite_max(outside, axis=1)
            below = gather(tape.to_parent.reshape(-1, sweep.states + 1), slots.children)[:, :-1]
            own = gather(potentials.evidence, slots.code)
            marginals, for_children = result
            return (
                scatter(marginals, slots.code, outside + below),
                scatter(for_children, slots.code, outside + own),
            )

        def at_roots(slots: Block, joint: Array, common: Array, result: tuple) -> tuple:
            return enter(slots, jnp.broadcast_to(potentials.root, joint.shape), result)

        def retreat(step: StepIndex, kept: tuple[Array, Product], carry: tuple) -> tuple:
            (subtree, right), (result, from_left) = kept, carry
            slots, has_left = slots_at(block, step), read(block.has_right, step + 1)
            from_parent = sweep.unfused(step, lambda: result[1][parents[slots.code]].T.ravel())
            from_parent = from_parent.reshape(sweep.parents, -1, sweep.lanes)
            rows = jnp.where(
                has_left,
                _pad(from_left, 0, from_parent.shape[1]),
                _pad(from_parent, sweep.siblings, 0),
            )
            before = semiring.multiply(sweep.matrix_at(step).swapaxes(1, 2), rows)
            if potentials.edges is not None:
                before += sweep.log_edges_at(step)
            to_right = before + subtree[None]
            if sweep.siblings == 1:
                to_right = log_sum(to_right, axis=1)[:, None]
            result = enter(slots, log_sum(before + right, axis=0).T, result)
            return result, to_right - finite_max(to_right, axis=(0, 1))

        no_left = sweep.zeros(sweep.parents, sweep.siblings, sweep.lanes)
        start = sweep.over_roots(tape, at_roots, result), no_left
        return sweep.downward(tape, lambda frame: (frame.subtree, frame.right), retreat, start)[0]

    zeros = jnp.zeros_like(potentials.evidence)
    return fold_blocks(visit, schedule, share, (zeros, zeros))[0].at[-1].set(0)


def _pad(rows: Product, before: int, after: int) -> Product:
    return jnp.pad(rows, ((0, 0), (before, after), (0, 0)), constant_values=-jnp.inf)
