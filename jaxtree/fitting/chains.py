"""Running a sampler's chains, one after another."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtree.errors import check_count
from jaxtree.fitting.draws import check_draws
from jaxtree.fitting.em import chain_start
from jaxtree.fitting.problem import Point, Problem
from jaxtree.fitting.progress import Progress, State
from jaxtree.parts.dirichlet import room_for_draws


class Plan(NamedTuple):
    num_chains: int
    num_warmup: int
    num_samples: int
    thinning: int = 1

    def __repr__(self) -> str:
        # Checkpoints are recognised by this text.
        return f"Chains({', '.join(f'{name}={n!r}' for name, n in self._asdict().items())})"


def run_chains(
    problem: Problem,
    plan: Plan,
    progress: Progress,
    begin: Callable[[int, Point], State],
    step: Callable[[int, int, State], State],
    keep: Callable[[State], Any],
) -> Any:
    """Stack `keep(state)` over the draws of all the chains.

    A chain starts at `begin(chain, point)`, and moves by `step(chain, index, state)`.
    """

    def advance(chain: int, index: int, carry: tuple[State, Any]) -> tuple[State, Any]:
        state, draws = jax.block_until_ready(step(chain, index, carry[0])), carry[1]
        if index >= plan.num_warmup:
            place = (index - plan.num_warmup) // plan.thinning
            jax.tree.map(lambda rows, row: rows.__setitem__(place, row), draws, keep(state))
        return state, draws

    def room_for(draw: Any) -> np.ndarray:
        shape = plan.num_chains, plan.num_samples, *draw.shape
        return room_for_draws(shape, jax.dtypes.canonicalize_dtype(draw.dtype))

    with progress:
        for name, number in plan._asdict().items():
            check_count(name, number, 0 if name == "num_warmup" else 1)
        check_draws(problem, plan.num_chains * plan.num_samples)
        length, draws = plan.num_warmup + plan.num_samples * plan.thinning, None
        for chain in range(plan.num_chains):
            start = chain_start(problem, 0 if problem.template.has_start else chain, progress)
            state = begin(chain, start)
            draws = jax.tree.map(room_for, keep(state)) if draws is None else draws
            room = jax.tree.map(lambda rows, chain=chain: rows[chain], draws)
            move = lambda index, carry, chain=chain: advance(chain, index, carry)  # noqa: E731
            filled = progress.iterate(f"chain {chain + 1}", (state, room), move, length)[1]
            jax.tree.map(np.copyto, room, filled)  # a resumed chain has filled arrays of its own
    return jax.tree.map(lambda rows: rows.reshape(-1, *rows.shape[2:]), draws)
