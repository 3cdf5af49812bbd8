"""Gibbs sampling: given the states, each row's posterior is Dirichlet."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from jaxtree.files import Location
from jaxtree.fitting.augmentation import Augmentation
from jaxtree.fitting.chains import plan_chains, run_chains
from jaxtree.fitting.draws import sampled_posterior
from jaxtree.fitting.hamiltonian import Tuning, nuts_step
from jaxtree.fitting.joint import first_key
from jaxtree.fitting.m_step import as_point, expected_density
from jaxtree.fitting.problem import Point, Problem
from jaxtree.fitting.template import Fittable, Frozen
from jaxtree.models.data import Extra
from jaxtree.models.family import own, prefixed
from jaxtree.models.query import Trees
from jaxtree.parts.priors import Prior
from jaxtree.parts.tables import log_of
from jaxtree.parts.unconstrained import unconstrain
from jaxtree.results.posterior import Posterior

_MAX_TREE_DEPTH = 5

State = tuple[Point, Any]
"""The log tables and the coordinates; and the state of NUTS, if some part needs it."""


def fit_gibbs(
    model: Fittable,
    trees: Trees,
    *,
    num_states: int | None = None,
    vocabulary: Iterable[str] | None = None,
    prior: Prior = None,
    weights: ArrayLike | None = None,
    frozen: Frozen = None,
    log_emissions: ArrayLike | None = None,
    log_transitions: ArrayLike | None = None,
    seed: int = 0,
    progress: bool | None = None,
    checkpoint: Location | None = None,
    num_samples: int = 500,
    num_chains: int | None = None,
    num_warmup: int = 500,
    thinning: int = 1,
) -> Posterior:
    """Sample the posterior by drawing all the states of every tree at once, then the tables.

    The options are those of `fit_em`, but any `prior` above 0 will do, and `weights` must be whole
    numbers. There are four chains by default. Each starts from the model given, or else from a
    search of its own; it drops `num_warmup` sweeps, then keeps every `thinning`-th until it has
    `num_samples`. Parameters with no conjugate draw take a Hamiltonian step, given the states.
    """
    extra = Extra(log_emissions, log_transitions)
    problem = Problem.of(
        model, trees, num_states, vocabulary, prior, weights, frozen, seed, extra, for_mode=False
    )
    lengths = num_chains, num_warmup, num_samples, thinning
    plan, loop = plan_chains(problem, "fit_gibbs", progress, checkpoint, lengths)
    draw = Augmentation(problem, plan.num_chains * plan.length)
    stepped = [
        name for part in problem.stepped for name in prefixed(part, own(part, problem.priors))
    ]
    tuning = Tuning(num_warmup, 0.8, _MAX_TREE_DEPTH)
    move = partial(
        nuts_step, _potential, (problem.family, problem.stepped), tuning, is_new_target=True
    )

    def sweep(chain: int, index: int, state: State) -> State:
        (point, inner), rng = state, np.random.default_rng([seed, chain, index, 1])
        log = problem.parameters({name: point[name] for name in problem.support}, point)[0]
        mass, found = draw.hidden(rng, log)
        point = point | draw.tables(rng, found)
        for part in problem.conjugate:
            drawn = part.conjugate_draw(rng, *(own(part, d) for d in (found, log, problem.priors)))
            point |= as_point(unconstrain(problem.device_priors, prefixed(part, drawn)))
        if stepped:
            inner = move((log, draw.data.rows, mass, problem.device_priors), None, inner.z, inner)
            point |= as_point(inner.z)
        return point, inner

    def begin(chain: int, start: Point) -> State:
        point = start | {name: log_of(start[name]) for name in problem.support}
        if not stepped:
            return point, None
        log, key = problem.log_at(start), first_key(seed, chain)
        mass = draw.hidden(np.random.default_rng([seed, chain]), log)[0]
        given = log, draw.data.rows, mass, problem.device_priors
        return point, move(given, key, {name: start[name] for name in stepped}, None)

    draws = run_chains(
        problem, plan, loop, begin, sweep, lambda state: state[0], draw.uses_all_cores
    )
    return sampled_posterior(problem, draws, plan.num_chains)


def _potential(static: tuple, given: tuple, point: Point) -> Any:
    return -expected_density(point, *static, *given)  # type: ignore[arg-type]
