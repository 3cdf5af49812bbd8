"""Variational Bayes and Gibbs sampling: given the states, each row's posterior is Dirichlet."""

from collections.abc import Iterable

import jax
import numpy as np
from jax.typing import ArrayLike
from scipy.special import digamma, gammaln, log_softmax
from tqdm.auto import tqdm

from jaxtree.bayes.draws import from_chains, stack_of
from jaxtree.errors import JaxtreeError
from jaxtree.fitting.ascent import Run, ascend, best_run, progress_bar
from jaxtree.fitting.em import chain_start
from jaxtree.fitting.priors import Prior
from jaxtree.fitting.problem import Arrays, Frozen, Problem, check_count, log_of, normalised
from jaxtree.models.model import Model
from jaxtree.models.query import Query, Trees
from jaxtree.results.posterior import Posterior
from jaxtree.trees.batch import on_device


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
    check_count("num_samples", num_samples)
    priors = {name: problem.concentration[name] * on for name, on in problem.support.items()}
    prior_volume = sum(map(_log_volume, priors.values()))

    def update(masses: Arrays) -> tuple[float, Arrays]:
        log = {name: _expected_log(mass) for name, mass in masses.items()}
        bound, counts = problem.expect(log)
        for name, mass in masses.items():
            on = problem.support[name]
            bound += _log_volume(mass) + (priors[name] - mass)[on] @ log[name][on]
        return bound - prior_volume, {name: priors[name] + counts[name] for name in masses}

    def run(restart: int, bar: tqdm) -> Run:
        # From a random start, VB prunes states before they have found anything to explain.
        log = {name: log_of(table) for name, table in chain_start(problem, restart).items()}
        counts = problem.expect(log)[1]
        start = {name: priors[name] + counts[name] for name in priors}
        return ascend(update, start, max_iter, tol, True, bar, problem.size)

    best, _ = best_run("fit_vb", run, restarts, max_iter, tol, progress)
    rng = np.random.default_rng(seed)
    draws = {k: np.exp(_log_dirichlet(rng, mass, num_samples)) for k, mass in best.end.items()}
    return Posterior(
        problem.model({name: normalised(mass) for name, mass in best.end.items()}),
        stack_of(problem, draws),
        history=np.array(best.history),
        elbo=float(best.history[-1]),
        fitted_to=problem.forest,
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
    kept = check_count("num_samples", num_samples) * check_count("thinning", thinning)
    sweeps, family = check_count("num_warmup", num_warmup, 0) + kept, problem.template.family
    copies = problem.weights[: len(problem.forest)]
    if (copies % 1).any():
        raise JaxtreeError(
            "fit_gibbs draws states for each copy of a tree, so weights must be whole"
        )
    family.check_conjugate(problem.with_frozen({}))
    every = problem.forest[np.repeat(np.arange(len(copies)), copies.astype(int))]
    query = Query(problem.template, every, shared=False)
    batch, ones = on_device(query.batch), jax.device_put(query.weights())

    draws: list[Arrays] = []
    with progress_bar("fit_gibbs", progress, check_count("num_chains", num_chains) * sweeps) as bar:
        for chain in range(num_chains):
            rng = np.random.default_rng([seed, chain, 1])
            start = chain_start(problem, 0 if problem.has_start else chain)
            log = {name: log_of(table) for name, table in start.items()}
            for sweep, bits in enumerate(rng.integers(2**32, size=(sweeps, 2), dtype=np.uint32)):
                key = jax.random.wrap_key_data(bits, impl="threefry2x32")
                counts = family.draw_counts(problem.with_frozen(log), batch, ones, key)._asdict()
                for name, on in problem.support.items():
                    mass = (problem.concentration[name] + np.asarray(counts[name])) * on
                    log[name] = _log_dirichlet(rng, mass, 1)[0]
                if sweep >= num_warmup and (sweeps - 1 - sweep) % thinning == 0:
                    draws.append({name: np.exp(table) for name, table in log.items()})
                bar.update()
    return from_chains(problem, jax.tree.map(lambda *each: np.stack(each), *draws), num_chains)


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
