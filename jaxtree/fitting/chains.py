"""Running a sampler's chains, on all the cores."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtree.errors import JaxtreeError, check_count
from jaxtree.files import Location
from jaxtree.fitting.draws import check_draws
from jaxtree.fitting.em import chain_start
from jaxtree.fitting.problem import Point, Problem
from jaxtree.fitting.progress import Progress, State
from jaxtree.fitting.together import together
from jaxtree.parts.dirichlet import room_for_draws


class Plan(NamedTuple):
    num_chains: int
    num_warmup: int
    num_samples: int
    thinning: int = 1

    def __repr__(self) -> str:
        # Checkpoints are recognised by this text.
        return f"Chains({', '.join(f'{name}={n!r}' for name, n in self._asdict().items())})"

    @property
    def length(self) -> int:
        return self.num_warmup + self.num_samples * self.thinning


def plan_chains(
    problem: Problem,
    name: str,
    progress: bool | None,
    checkpoint: Location | None,
    lengths: tuple[Any, ...],
    *options: Any,
) -> tuple[Plan, Progress]:
    """`lengths` are the fields of the plan, of which the number of chains may be None."""
    plan = Plan(4 if lengths[0] is None else lengths[0], *lengths[1:])
    for field, number in plan._asdict().items():
        check_count(field, number, 0 if field == "num_warmup" else 1)
    try:
        loop = problem.progress(name, progress, checkpoint, plan, *options)
    except JaxtreeError:
        if lengths[0] is not None or checkpoint is None:
            raise
        plan = plan._replace(num_chains=2)  # the default when 0.2.0 wrote a checkpoint
        loop = problem.progress(name, progress, checkpoint, plan, *options)
    return plan, loop


def run_chains(
    problem: Problem,
    plan: Plan,
    progress: Progress,
    begin: Callable[[int, Point], State],
    step: Callable[[int, int, State], State],
    keep: Callable[[State], Any],
    in_turn: bool = False,
) -> Any:
    """Stack `keep(state)` over the draws of all the chains.

    A chain starts at `begin(chain, point)`, and moves by `step(chain, index, state)`. Chains run
    `in_turn` if one step already uses all the cores.
    """

    def room_for(draw: Any) -> np.ndarray:
        shape = plan.num_chains, plan.num_samples, *draw.shape
        return room_for_draws(shape, jax.dtypes.canonicalize_dtype(draw.dtype))

    def run(chain: int) -> None:
        def advance(index: int, carry: tuple[State, Any]) -> tuple[State, Any]:
            state, rooms = jax.block_until_ready(step(chain, index, carry[0])), carry[1]
            if index >= plan.num_warmup:
                place = (index - plan.num_warmup) // plan.thinning
                jax.tree.map(lambda rows, row: rows.__setitem__(place, row), rooms, keep(state))
            return state, rooms

        stage, room = f"chain {chain + 1}", jax.tree.map(lambda rows: rows[chain], draws)
        progress.complete(stage, (states[chain], room))  # with the energies of NUTS
        filled = progress.iterate(stage, (states[chain], room), advance, plan.length)[1]
        jax.tree.map(np.copyto, room, filled)  # a resumed chain has filled arrays of its own

    with progress:
        check_draws(problem, plan.num_chains * plan.num_samples)
        chains = range(plan.num_chains)
        each: Callable = map if in_turn else together
        searches = [0] if problem.template.has_start else chains
        starts = list(each(lambda index: chain_start(problem, index, progress), searches))
        states = [begin(chain, starts[chain % len(starts)]) for chain in chains]
        draws = jax.tree.map(room_for, keep(states[0]))
        list(each(run, chains))
    return jax.tree.map(lambda rows: rows.reshape(-1, *rows.shape[2:]), draws)
