"""Gibbs sampling: given the states, each row's posterior is Dirichlet."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxtree.bayes.draws import from_chains, log_dirichlet
from jaxtree.errors import JaxtreeError
from jaxtree.files import Location
from jaxtree.fitting.chains import Chains, run_chains
from jaxtree.fitting.priors import Prior
from jaxtree.fitting.problem import Arrays, Frozen, Problem, log_of
from jaxtree.models.model import Model
from jaxtree.models.query import Query, Trees
from jaxtree.packing.batch import on_device
from jaxtree.results import Fitted
from jaxtree.results.posterior import Posterior

MAX_COPIED_NODES = 2**27


def fit_gibbs(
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
    if copies.max() > 1 and problem.size > MAX_COPIED_NODES:
        raise JaxtreeError(
            f"the weights make {problem.size:,.0f} nodes, past fit_gibbs's limit of "
            f"{MAX_COPIED_NODES:,}; scale them down, or use fit_vb or fit_nuts"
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
            k: log_dirichlet(rng, (problem.concentration[k] + np.asarray(counts[k])) * on, 1)[0]
            for k, on in problem.support.items()
        }

    def begin(_: int, start: Arrays) -> Arrays:
        return {name: log_of(table) for name, table in start.items()}

    loop = problem.progress("fit_gibbs", progress, checkpoint, plan)
    logs = run_chains(problem, plan, loop, begin, sweep, lambda log: log)
    return from_chains(problem, {name: np.exp(log) for name, log in logs.items()}, num_chains)
