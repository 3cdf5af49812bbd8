"""Variational Bayes: given the expected counts, each row's posterior is Dirichlet."""

from collections.abc import Iterable

import numpy as np
from jax.typing import ArrayLike

from jaxtree.files import Location
from jaxtree.fitting.ascent import Run, Stopping, ascend, best_run
from jaxtree.fitting.draws import check_draws, variational_posterior
from jaxtree.fitting.em import chain_start
from jaxtree.fitting.m_step import step_continuous
from jaxtree.fitting.problem import Point, Problem
from jaxtree.fitting.response import Response, check_coordinates
from jaxtree.fitting.template import Fittable, Frozen
from jaxtree.models.data import Extra
from jaxtree.models.query import Trees
from jaxtree.parts.dirichlet import expected_log, log_volume
from jaxtree.parts.priors import Prior
from jaxtree.parts.tables import normalised
from jaxtree.results.posterior import Posterior


def fit_vb(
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
    restarts: int = 1,
    max_iter: int = 2000,
    tol: float = 1e-6,
    num_samples: int = 200,
) -> Posterior:
    """Approximate the posterior by independent Dirichlet rows. No step lowers the bound.

    The options are those of `fit_em`, but any `prior` above 0 will do. The result's `.model` is the
    approximation's mean. Its `num_samples` draws are widened by linear response; where the model is
    too large for that, it refuses intervals. Parameters other than tables are fitted to their mode,
    and `.elbo` is then an estimate by Laplace's method, not a bound.
    """
    extra = Extra(log_emissions, log_transitions)
    problem = Problem.of(
        model, trees, num_states, vocabulary, prior, weights, frozen, seed, extra, for_mode=False
    )
    check_draws(problem, num_samples)
    check_coordinates(problem)
    stopping = Stopping(max_iter, tol, problem.source.unit).checked()
    loop = problem.progress("fit_vb", progress, checkpoint, stopping)
    priors = {name: problem.concentration[name] * on for name, on in problem.support.items()}
    prior_volume = sum(map(log_volume, priors.values()))

    def expected_logs(masses: Point) -> Point:
        return {name: expected_log(masses[name]) for name in priors}

    def update(masses: Point) -> tuple[float, Point]:
        log, bound = problem.parameters(expected_logs(masses), masses)
        found = problem.expect(log)
        if not np.isfinite(bound := bound + found.log_likelihood):
            return bound, masses
        following = step_continuous(problem, masses, log, found, problem.stepped)
        for name, on in problem.support.items():
            mass, following[name] = masses[name], priors[name] + found.statistics[name]
            bound += log_volume(mass) + (priors[name] - mass)[on] @ log[name][on]
        return bound - prior_volume, following

    def run(restart: int) -> Run:
        # From a random start, VB prunes states before they have found anything to explain.
        start = chain_start(problem, restart, loop)
        counts = problem.expect(problem.log_at(start)).statistics
        start |= {name: priors[name] + counts[name] for name in priors}
        return ascend(problem, update, start, stopping, True, loop, f"start {restart + 1}")

    best, rng = best_run(run, restarts, loop)[0], np.random.default_rng(seed)
    masses = {name: best.end[name] for name in priors}
    response = Response(problem, expected_logs(masses), best.end, masses)
    draws, volume = response.draw(rng, num_samples, progress)
    mean = problem.model(best.end | {name: normalised(masses[name]) for name in priors})
    elbo = float(best.history[-1]) + volume
    return variational_posterior(problem, mean, draws, best.history, elbo, response.is_affordable)
