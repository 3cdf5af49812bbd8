"""Variational Bayes: given the expected counts, each row's posterior is Dirichlet."""

from collections.abc import Iterable

import numpy as np
from jax.typing import ArrayLike
from scipy.special import digamma, gammaln

from jaxtree.bayes.draws import check_draws, log_dirichlet, stack_of
from jaxtree.files import Location
from jaxtree.fitting.ascent import Run, Stopping, ascend, best_run
from jaxtree.fitting.em import chain_start
from jaxtree.fitting.priors import Prior
from jaxtree.fitting.problem import Arrays, Frozen, Problem, log_of, normalised
from jaxtree.models.model import Model
from jaxtree.models.query import Trees
from jaxtree.results import Fitted
from jaxtree.results.posterior import Posterior
from jaxtree.trees.forest import Forest


def fit_vb(
    model: Fitted | type[Model],
    trees: Trees,
    *,
    num_states: int | None = None,
    vocabulary: Iterable[str] | None = None,
    prior: Prior = None,
    weights: ArrayLike | None = None,
    frozen: Frozen = None,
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
    approximation's mean, and it holds `num_samples` draws.
    """
    problem = Problem(
        model, trees, num_states, vocabulary, prior, weights, frozen, seed, for_mode=False
    )
    check_draws(problem, num_samples)
    priors = {name: problem.concentration[name] * on for name, on in problem.support.items()}
    prior_volume = sum(map(_log_volume, priors.values()))

    def update(masses: Arrays) -> tuple[float, Arrays]:
        log = {name: _expected_log(masses[name]) for name in priors}
        bound, counts = problem.expect(log)
        for name, on in problem.support.items():
            mass = masses[name]
            bound += _log_volume(mass) + (priors[name] - mass)[on] @ log[name][on]
        return bound - prior_volume, {name: priors[name] + counts[name] for name in masses}

    stopping = Stopping(max_iter, tol)
    loop = problem.progress("fit_vb", progress, checkpoint, stopping)

    def run(restart: int) -> Run:
        # From a random start, VB prunes states before they have found anything to explain.
        log = {name: log_of(table) for name, table in chain_start(problem, restart, loop).items()}
        counts = problem.expect(log)[1]
        start = {name: priors[name] + counts[name] for name in priors}
        return ascend(update, start, stopping, True, problem.size, loop, f"start {restart + 1}")

    best, _ = best_run(run, restarts, stopping, loop)
    rng = np.random.default_rng(seed)
    draws = {k: np.exp(log_dirichlet(rng, best.end[k], num_samples)) for k in priors}
    in_memory = isinstance(problem.trees, Forest)
    return Posterior(
        problem.model({name: normalised(mass) for name, mass in best.end.items()}),
        stack_of(problem, draws),
        history=best.history,
        elbo=float(best.history[-1]),
        fitted_to=problem.trees if in_memory else None,
        weights=problem.weights if in_memory else None,
    )


def _expected_log(mass: np.ndarray) -> np.ndarray:
    return np.where(mass > 0, digamma(mass) - digamma(mass.sum(-1, keepdims=True)), -np.inf)


def _log_volume(mass: np.ndarray) -> float:
    """The log of the Dirichlet normalisers of all the rows, on their support."""
    return float(gammaln(mass[mass > 0]).sum() - gammaln(mass.sum(-1)).sum())
