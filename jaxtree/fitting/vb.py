"""Variational Bayes: given the expected counts, each row's posterior is Dirichlet."""

from collections.abc import Iterable

import numpy as np
from jax.typing import ArrayLike
from scipy.special import digamma, gammaln

from jaxtree.files import Location
from jaxtree.fitting.ascent import Run, Stopping, ascend, best_run
from jaxtree.fitting.draws import check_draws, log_dirichlet, variational_posterior
from jaxtree.fitting.em import chain_start
from jaxtree.fitting.laplace import check_laplace, laplace_draws
from jaxtree.fitting.m_step import step_continuous
from jaxtree.fitting.problem import Point, Problem
from jaxtree.fitting.template import Fittable, Frozen
from jaxtree.models.data import Extra
from jaxtree.models.query import Trees
from jaxtree.parts.priors import Prior
from jaxtree.parts.tables import float_type, normalised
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
    approximation's mean, and it holds `num_samples` draws. Parameters other than tables are fitted
    to their mode and spread by Laplace's method, and `.elbo` is then an estimate, not a bound.
    """
    extra = Extra(log_emissions, log_transitions)
    problem = Problem.of(
        model, trees, num_states, vocabulary, prior, weights, frozen, seed, extra, for_mode=False
    )
    check_draws(problem, num_samples)
    check_laplace(problem)
    stopping = Stopping(max_iter, tol, problem.source.unit).checked()
    loop = problem.progress("fit_vb", progress, checkpoint, stopping)
    priors = {name: problem.concentration[name] * on for name, on in problem.support.items()}
    prior_volume = sum(map(_log_volume, priors.values()))

    def expected_logs(masses: Point) -> Point:
        return {name: _expected_log(masses[name]) for name in priors}

    def update(masses: Point) -> tuple[float, Point]:
        log, bound = problem.parameters(expected_logs(masses), masses)
        found = problem.expect(log)
        if not np.isfinite(bound := bound + found.log_likelihood):
            return bound, masses
        following = step_continuous(problem, masses, log, found, problem.stepped)
        for name, on in problem.support.items():
            mass, following[name] = masses[name], priors[name] + found.statistics[name]
            bound += _log_volume(mass) + (priors[name] - mass)[on] @ log[name][on]
        return bound - prior_volume, following

    def run(restart: int) -> Run:
        # From a random start, VB prunes states before they have found anything to explain.
        start = chain_start(problem, restart, loop)
        counts = problem.expect(problem.log_at(start)).statistics
        start |= {name: priors[name] + counts[name] for name in priors}
        return ascend(problem, update, start, stopping, True, loop, f"start {restart + 1}")

    best, rng = best_run(run, restarts, loop)[0], np.random.default_rng(seed)
    draws = {k: log_dirichlet(rng, best.end[k], num_samples, float_type()) for k in priors}
    spread, log_volume = laplace_draws(problem, expected_logs(best.end), best.end, rng, num_samples)
    mean = problem.model(best.end | {name: normalised(best.end[name]) for name in priors})
    elbo = float(best.history[-1]) + log_volume
    return variational_posterior(problem, mean, draws | spread, best.history, elbo)


def _expected_log(mass: np.ndarray) -> np.ndarray:
    return np.where(mass > 0, digamma(mass) - digamma(mass.sum(-1, keepdims=True)), -np.inf)


def _log_volume(mass: np.ndarray) -> float:
    """The log of the Dirichlet normalisers of all the rows, on their support."""
    return float(gammaln(mass[mass > 0]).sum() - gammaln(mass.sum(-1)).sum())
