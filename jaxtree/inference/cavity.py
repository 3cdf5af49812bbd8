"""Each node's state given all the evidence but its own, on the unshared schedule.

Dividing a posterior by the node's evidence would lose the states that the evidence rules out, so
this pass carries the messages from outside each subtree instead.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxtree.inference.arithmetic import Arithmetic, LogsInStep, Product, finite_max, log_sum
from jaxtree.inference.blocks import Share, fold_blocks
from jaxtree.inference.choice import run
from jaxtree.inference.potentials import Potentials
from jaxtree.inference.slots import gather, read, scatter, slots_at
from jaxtree.inference.sweep import Step, Sweep
from jaxtree.packing.schedule import Block, Schedule

PerState = Float[Array, "nodes states"]


def cavity(potentials: Potentials, unshared: Schedule, parents: Int[Array, " nodes"]) -> PerState:
    """Log-probabilities, up to a constant for each node."""
    return run(_cavity_blocks, LogsInStep, potentials, unshared, parents, allow_scaled=False)


def _cavity_blocks(
    arithmetic: Arithmetic,
    potentials: Potentials,
    schedule: Schedule,
    share: Share,
    parents: Int[Array, " nodes"],
) -> PerState:
    def visit(block: Block, result: tuple[PerState, PerState]) -> tuple[PerState, PerState]:
        sweep = Sweep(arithmetic, potentials, block)
        tape = sweep.up()

        def enter(slots: Block, outside: Array, result: tuple) -> tuple[PerState, PerState]:
            outside -= finite_max(outside, axis=1)
            below = gather(tape.chains.reshape(-1, sweep.states + 1), slots.children)[:, :-1]
            own = gather(potentials.evidence, slots.code)
            cavities, for_children = result
            return (
                scatter(cavities, slots.code, outside + below),
                scatter(for_children, slots.code, outside + own),
            )

        def at_roots(slots: Block, joint: Array, common: Array, result: tuple) -> tuple:
            return enter(slots, jnp.broadcast_to(potentials.root, joint.shape), result)

        def retreat(step: Step, kept: tuple[Array, Product], carry: tuple) -> tuple:
            (own, younger), (result, from_elder) = kept, carry
            slots, has_elder = slots_at(block, step), read(block.has_younger, step + 1)
            from_parent = sweep.unfused(step, lambda: result[1][parents[slots.code]].T.ravel())
            from_parent = from_parent.reshape(sweep.parents, -1, sweep.lanes)
            rows = jnp.where(
                has_elder,
                _pad(from_elder, 0, from_parent.shape[1]),
                _pad(from_parent, sweep.siblings, 0),
            )
            before = arithmetic.multiply(sweep.matrix.swapaxes(1, 2), rows)
            to_younger = before + own[None]
            if sweep.siblings == 1:
                to_younger = log_sum(to_younger, axis=1)[:, None]
            result = enter(slots, log_sum(before + younger, axis=0).T, result)
            return result, to_younger - finite_max(to_younger, axis=(0, 1))

        no_elder = sweep.zeros(sweep.parents, sweep.siblings, sweep.lanes)
        start = sweep.over_roots(tape, at_roots, result), no_elder
        return sweep.down(tape, lambda frame: (frame.own, frame.younger), retreat, start)[0]

    zeros = jnp.zeros_like(potentials.evidence)
    return fold_blocks(visit, schedule, share, (zeros, zeros))[0].at[-1].set(0)


def _pad(rows: Product, before: int, after: int) -> Product:
    return jnp.pad(rows, ((0, 0), (before, after), (0, 0)), constant_values=-jnp.inf)
