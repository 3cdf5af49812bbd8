"""Variational Bayes and Gibbs sampling: given the states, each row's posterior is Dirichlet."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike
from scipy.special import digamma, gammaln, log_softmax

from jaxtree.archive import Location
from jaxtree.bayes.chains import Chains, run_chains
from jaxtree.bayes.draws import check_draws, from_chains, stack_of
from jaxtree.errors import JaxtreeError
from jaxtree.fitting.ascent import Run, Stopping, ascend, best_run
from jaxtree.fitting.em import chain_start
from jaxtree.fitting.priors import Prior
from jaxtree.fitting.problem import Arrays, Frozen, Problem, log_of, normalised
from jaxtree.models.model import Model
from jaxtree.models.query import Query, Trees
from jaxtree.results.posterior import Posterior
from jaxtree.trees.batch import on_device
from jaxtree.trees.forest import Forest


def fit_vb(
    model: Model | type[Model],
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
    draws = {k: np.exp(_log_dirichlet(rng, best.end[k], num_samples)) for k in priors}
    return Posterior(
        problem.model({name: normalised(mass) for name, mass in best.end.items()}),
        stack_of(problem, draws),
        history=best.history,
        elbo=float(best.history[-1]),
        fitted_to=problem.trees if isinstance(problem.trees, Forest) else None,
    )


def fit_gibbs(
    model: Model | type[Model],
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
    num_samples: int = 500,
    num_chains: int = 2,
    num_warmup: int = 500,
    thinning: int = 1,
) -> Posterior:
    """Sample the posterior by drawing all the states of every tree at once, then the tables.

    The options are those of `fit_em`, but any `prior` above 0 will do, and `weights` must be whole
    numbers. Each chain starts from the model given, or else from a MAP fit of its own; it drops
    `num_warmup` sweeps, then keeps every `thinning`-th until it has `num_samples`.
    """
    problem = Problem(
        model, trees, num_states, vocabulary, prior, weights, frozen, seed, for_mode=False
    )
    plan = Chains(num_chains, num_warmup, num_samples, thinning)
    family, copies = problem.template.family, problem.weights
    if (copies % 1).any():
        raise JaxtreeError(
            "fit_gibbs draws states for each copy of a tree, so weights must be whole"
        )
    family.check_conjugate(problem.with_frozen({}))
    every = problem.require_memory()[np.repeat(np.arange(len(copies)), copies.astype(int))]
    query = Query(problem.template, every, shared=False)
    batch, ones = on_device(query.batch), jax.device_put(query.weights())

    def sweep(chain: int, index: int, log: Arrays) -> Arrays:
        rng = np.random.default_rng([seed, chain, index, 1])
        bits: Any = rng.integers(2**32, size=2, dtype=np.uint32)
        key = jax.random.wrap_key_data(bits, impl="threefry2x32")
        counts = family.draw_counts(problem.with_frozen(log), batch, ones, key)._asdict()
        return {
            k: _log_dirichlet(rng, (problem.concentration[k] + np.asarray(counts[k])) * on, 1)[0]
            for k, on in problem.support.items()
        }

    def begin(_: int, start: Arrays) -> Arrays:
        return {name: log_of(table) for name, table in start.items()}

    loop = problem.progress("fit_gibbs", progress, checkpoint, plan)
    logs = run_chains(problem, plan, loop, begin, sweep, lambda log: log)
    return from_chains(problem, {name: np.exp(log) for name, log in logs.items()}, num_chains)


def _expected_log(mass: np.ndarray) -> np.ndarray:
    return np.where(mass > 0, digamma(mass) - digamma(mass.sum(-1, keepdims=True)), -np.inf)


def _log_volume(mass: np.ndarray) -> float:
    """The log of the Dirichlet normalisers of all the rows, on their support."""
    return float(gammaln(mass[mass > 0]).sum() - gammaln(mass.sum(-1)).sum())


def _log_dirichlet(rng: np.random.Generator, mass: np.ndarray, count: int) -> np.ndarray:
    # Gamma(a) is Gamma(a + 1) times U^(1/a), whose log does not underflow however small a is.
    shape = (count, *mass.shape)
    with np.errstate(divide="ignore"):
        gammas = (
            np.log(rng.standard_gamma(mass + 1, shape)) - rng.standard_exponential(shape) / mass
        )
    return log_softmax(gammas, -1)
