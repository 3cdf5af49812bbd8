"""The underflow guard: the scaled semiring wherever it is provably exact, and else logarithms.

The scaled semiring raises tiny transitions to a floor. A tree's likelihood is a polynomial, with
no negative coefficient, in how far they are raised. So if a floor that is K times as high does not
double the likelihood, the first floor added at most 1/K of it, and moved no posterior by more.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Float

from jaxtree.inference.block import Block, Share
from jaxtree.inference.logspace import log_floor
from jaxtree.inference.potentials import Potentials
from jaxtree.inference.semirings import Scaled, Semiring
from jaxtree.inference.sweep import Sweep, Tape
from jaxtree.inference.tracing import is_traced
from jaxtree.inference.workers import Result, over_blocks
from jaxtree.packing.schedule import Schedule

PerTree = Float[Array, " trees"]


def score_blocks(
    semiring: Semiring, potentials: Potentials, schedule: Schedule, share: Share, codes: Any = None
) -> PerTree:
    """The task that scores trees."""

    sweep = Sweep(semiring, potentials, schedule, codes)

    def visit(block: Block, tape: Tape, scores: Array) -> Array:
        return sweep.over_roots(block, tape, sweep.enter_scores, scores)

    start = sweep.zeros(len(schedule.root_code))
    return sweep.over_blocks(share, visit, start, for_scores_only=True)[schedule.root_of_tree]


def run(
    task: Callable[..., Result],
    safe: Semiring,
    *operands: Any,
    allow_scaled: bool = True,
    codes: Any = None,
) -> Result:
    """`over_blocks`, in the scaled semiring if that is exact and else in the `safe` one.

    With `allow_scaled`, the first array of the task's result must be the trees' scores. If the task
    gives its `Sweep` `codes`, the check needs them too.
    """
    choose = _in_trace if is_traced(operands) else _choose
    return choose(task, safe, allow_scaled, codes, *operands)


def _choose(
    task: Callable,
    safe: Semiring,
    allow_scaled: bool,
    codes: Any,
    potentials: Potentials,
    schedule: Schedule,
    *arguments: Any,
) -> Any:
    def safely() -> Any:
        return over_blocks(task, safe, potentials, schedule, *arguments)

    if not allow_scaled:
        return safely()
    library: Any = jnp if is_traced(potentials.matrix) else np
    branch: Any = lax.cond if library is jnp else lambda go, yes, no: yes() if go else no()
    matrix = library.asarray(potentials.matrix)
    floor, tolerance = log_floor(matrix.dtype), 8 * float(jnp.finfo(matrix.dtype).eps)
    result = over_blocks(task, Scaled, potentials, schedule, *arguments)

    def floor_is_harmless() -> Any:
        raised = potentials._replace(matrix=library.maximum(matrix, floor - math.log(tolerance)))
        higher = library.asarray(over_blocks(score_blocks, Scaled, raised, schedule, codes))
        scores = library.asarray(jax.tree.leaves(result)[0])
        return (higher * (1 + tolerance * library.sign(higher)) <= scores + math.log(2)).all()

    is_exact = branch(matrix.min() >= floor, lambda: True, floor_is_harmless)
    return branch(is_exact & (matrix.max() <= 1), lambda: result, safely)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _in_trace(task: Callable, safe: Semiring, allow_scaled: bool, *operands: Any) -> Any:
    choose = partial(_choose, task, safe, allow_scaled)
    in_turn = custom_vmap(choose)

    # A plain `vmap` would run both semirings, and copy every buffer at every step.
    @in_turn.def_vmap
    def _(size: int, is_batched: list, *stacked: Any) -> tuple[Any, Any]:
        def one(rows: list) -> Any:
            def pick(batched: bool, row: Any, whole: Any) -> Any:
                return row if batched else whole

            return in_turn(*jax.tree.map(pick, is_batched, rows, [*stacked]))

        # In `jax.hessian` only the tangents are batched, which JAX's `sequential_vmap` cannot take.
        is_stack = any(jax.tree.leaves(is_batched))
        mapped = jax.tree.map(lambda batched, a: a if batched else None, is_batched, [*stacked])
        result = lax.map(one, mapped) if is_stack else choose(*stacked)
        return result, jax.tree.map(lambda _: is_stack, result)

    return in_turn(*operands)
