"""Running a sampler's chains, one after another."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtree.bayes.draws import check_draws
from jaxtree.errors import check_count
from jaxtree.fitting.em import chain_start
from jaxtree.fitting.problem import Arrays, Problem
from jaxtree.fitting.progress import Progress, State


class Chains(NamedTuple):
    num_chains: int
    num_warmup: int
    num_samples: int
    thinning: int = 1


def run_chains(
    problem: Problem,
    plan: Chains,
    progress: Progress,
    begin: Callable[[int, Arrays], State],
    step: Callable[[int, int, State], State],
    keep: Callable[[State], Any],
) -> Any:
    """Stack `keep(state)` over the draws of all the chains.

    A chain starts at `begin(chain, tables)`, and moves by `step(chain, index, state)`.
    """

    def run(chain: int) -> Any:
        def advance(index: int, carry: tuple[State, Any]) -> tuple[State, Any]:
            state, draws = jax.block_until_ready(step(chain, index, carry[0])), carry[1]
            if index >= plan.num_warmup:
                place = (index - plan.num_warmup) // plan.thinning
                jax.tree.map(lambda rows, row: rows.__setitem__(place, row), draws, keep(state))
            return state, draws

        state = begin(chain, chain_start(problem, 0 if problem.has_start else chain, progress))
        room = jax.tree.map(lambda a: np.zeros((plan.num_samples, *a.shape), a.dtype), keep(state))
        length = plan.num_warmup + plan.num_samples * plan.thinning
        return progress.iterate(f"chain {chain + 1}", (state, room), advance, length)[1]

    with progress:
        for name, number in plan._asdict().items():
            check_count(name, number, 0 if name == "num_warmup" else 1)
        check_draws(problem, plan.num_chains * plan.num_samples)
        chains = list(map(run, range(plan.num_chains)))
    return jax.tree.map(lambda *each: np.concatenate(each), *chains)
