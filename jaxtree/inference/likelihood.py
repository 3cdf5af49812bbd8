"""The log-likelihoods of a schedule's trees, their gradients, and how JAX differentiates both."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxtree.inference.block import Block, Share
from jaxtree.inference.counts import add_counts
from jaxtree.inference.derivatives import differentiable
from jaxtree.inference.potentials import Potentials
from jaxtree.inference.semirings import Logs, Semiring, sum_first
from jaxtree.inference.sweep import Sweep, Tape
from jaxtree.inference.underflow import PerTree, run, score_blocks
from jaxtree.packing.schedule import Schedule


def score(potentials: Potentials, schedule: Schedule) -> PerTree:
    """The log of each tree's sum over all states."""
    return _score(potentials._replace(category=None), (potentials.category, schedule))


def count(
    potentials: Potentials, schedule: Schedule, weights: PerTree
) -> tuple[PerTree, Potentials]:
    """The scores, and the gradient of their weighted sum, which is the expected counts."""
    return _count((potentials._replace(category=None), weights), (potentials.category, schedule))


def count_each_tree(
    potentials: Potentials, unshared: Schedule, weights: PerTree, tree_index: Int[Array, " nodes"]
) -> Potentials:
    """As `count`, with a leading axis of trees on the counts of `matrix`."""
    operands = potentials, unshared, weights, tree_index
    return run(_count_blocks, Logs, *operands, allow_scaled=False)[1]


def _count_blocks(
    semiring: Semiring,
    potentials: Potentials,
    schedule: Schedule,
    share: Share,
    weights: PerTree,
    tree_index: Int[Array, " nodes"] | None = None,
) -> tuple[PerTree, Potentials]:
    zeros = jnp.zeros_like(schedule.root_code, potentials.matrix.dtype)
    pooled = zeros.at[schedule.root_of_tree].add(weights.astype(zeros.dtype))

    sweep = Sweep(semiring, potentials, schedule)

    def visit(
        block: Block, tape: Tape, result: tuple[Array, Potentials]
    ) -> tuple[PerTree, Potentials]:
        return add_counts(sweep, block, tape, pooled, *result, tree_index)

    # Steps take turns among copies of the counts by code: one long sum would drift in float32.
    codes, states = potentials.evidence.shape
    copies = min(max(schedule.layout.block_slots // (8 * codes), 1), 512)
    each = () if tree_index is None else weights.shape
    shapes = [(states,), (*each, *potentials.untied().matrix.shape), (copies * codes, states)]
    if potentials.edges is not None:
        shapes.append((copies * codes, states, states))
    empty = Potentials(*(jnp.zeros(shape, zeros.dtype) for shape in shapes))
    scores, counts = sweep.over_blocks(share, visit, (zeros, empty))
    evidence, edges = jax.tree.map(
        lambda rows: sum_first(rows.reshape(copies, codes, *rows.shape[1:])),
        (counts.evidence, counts.edges),
    )
    matrix = potentials.tie(counts.matrix)
    return scores[schedule.root_of_tree], Potentials(counts.root, matrix, evidence, edges)


# A category has no derivative, so it goes with the schedule.
_Fixed = tuple[Array | None, Schedule]


def _scores(tables: Potentials, fixed: _Fixed) -> PerTree:
    return run(score_blocks, Logs, tables._replace(category=fixed[0]), fixed[1])


def _counts(inputs: tuple[Potentials, PerTree], fixed: _Fixed) -> tuple[PerTree, Potentials]:
    return run(_count_blocks, Logs, inputs[0]._replace(category=fixed[0]), fixed[1], inputs[1])


def _scores_backward(tables: Potentials, fixed: _Fixed, weights: PerTree) -> Potentials:
    # Going up again, block by block, keeps the memory to one block's tape.
    return _count((tables, weights), fixed)[1]


def _counts_backward(inputs: tuple, fixed: _Fixed, cotangents: tuple) -> tuple:
    # A Hessian is symmetric, so its transpose is the forward derivative, which stores nothing.
    return jax.jvp(lambda inputs: _count(inputs, fixed), (inputs,), (cotangents[::-1],))[1][::-1]


_score = differentiable(_scores, _scores_backward)
_count = differentiable(_counts, _counts_backward)
