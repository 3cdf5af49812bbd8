"""The No-U-Turn sampler, by NumPyro, with the states summed out."""

from collections.abc import Iterable
from functools import partial

from jax.typing import ArrayLike
from jaxtyping import Array
from numpyro.infer.util import log_density

from jaxtree.errors import check_count, check_fraction
from jaxtree.files import Location
from jaxtree.fitting.chains import Plan, run_chains
from jaxtree.fitting.density import Density, density_of
from jaxtree.fitting.draws import sampled_posterior
from jaxtree.fitting.hamiltonian import Tuning, nuts_step
from jaxtree.fitting.joint import Sites, first_key, joint, points_at, sites_at
from jaxtree.fitting.problem import Problem
from jaxtree.fitting.template import Fittable, Frozen
from jaxtree.models.data import Extra
from jaxtree.models.family import Family
from jaxtree.models.query import Trees
from jaxtree.parts.priors import Prior
from jaxtree.results.posterior import Posterior


def fit_nuts(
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
    num_chains: int = 2,
    num_warmup: int = 300,
    target_accept_prob: float = 0.8,
    max_tree_depth: int = 10,
) -> Posterior:
    """Sample the posterior with the No-U-Turn sampler.

    The options are those of `fit_em`, but any `prior` above 0 will do; the last two go to NumPyro's
    `NUTS`. Each chain starts from the model given, or else from a MAP fit of its own.
    """
    extra = Extra(log_emissions, log_transitions)
    problem = Problem.of(
        model, trees, num_states, vocabulary, prior, weights, frozen, seed, extra, for_mode=False
    )
    plan = Plan(num_chains, num_warmup, num_samples)
    check_fraction("target_accept_prob", target_accept_prob)
    tuning = Tuning(num_warmup, target_accept_prob, check_count("max_tree_depth", max_tree_depth))
    loop = problem.progress("fit_nuts", progress, checkpoint, plan, tuple(tuning))
    move = partial(nuts_step, _potential, problem.family, tuning, density_of(problem))
    sites, diverging = run_chains(
        problem,
        plan,
        loop,
        begin=lambda chain, start: move(first_key(seed, chain), sites_at(problem, start), None),
        step=lambda chain, index, state: move(None, state.z, state),
        keep=lambda state: (state.z, state.diverging),
    )
    return sampled_posterior(
        problem, points_at(problem, sites, len(diverging)), num_chains, diverging
    )


def _potential(family: Family, density: Density, sites: Sites) -> Array:
    return -log_density(joint, (family, density), {}, sites)[0]
