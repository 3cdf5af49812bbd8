"""The No-U-Turn sampler, by NumPyro, with the states summed out."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import jax
from jax.typing import ArrayLike
from jaxtyping import PRNGKeyArray
from numpyro.infer import NUTS
from numpyro.infer.util import log_density

from jaxtree.bayes.draws import from_chains
from jaxtree.bayes.sites import latent_values
from jaxtree.errors import check_count, check_fraction
from jaxtree.files import Location
from jaxtree.fitting.chains import Chains, run_chains
from jaxtree.fitting.density import Density
from jaxtree.fitting.joint import Sites, first_key, joint, tables_at
from jaxtree.fitting.priors import Prior
from jaxtree.fitting.problem import Frozen, Problem
from jaxtree.models.families import Family
from jaxtree.models.model import Model
from jaxtree.models.query import Trees
from jaxtree.results import Fitted
from jaxtree.results.posterior import Posterior


def fit_nuts(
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
    num_warmup: int = 300,
    target_accept_prob: float = 0.8,
    max_tree_depth: int = 10,
) -> Posterior:
    """Sample the posterior with the No-U-Turn sampler.

    The options are those of `fit_em`, but any `prior` above 0 will do; the last two go to NumPyro's
    `NUTS`. Each chain starts from the model given, or else from a MAP fit of its own.
    """
    problem = Problem(
        model, trees, num_states, vocabulary, prior, weights, frozen, seed, for_mode=False
    )
    plan = Chains(num_chains, num_warmup, num_samples)
    check_fraction("target_accept_prob", target_accept_prob)
    check_count("max_tree_depth", max_tree_depth)
    settings = num_warmup, target_accept_prob, max_tree_depth
    move = partial(_nuts_step, problem.template.family, settings, problem.density())
    sites, diverging = run_chains(
        problem,
        plan,
        problem.progress("fit_nuts", progress, checkpoint, plan, settings),
        begin=lambda chain, start: move(first_key(seed, chain), latent_values(start), None),
        step=lambda chain, index, state: move(state.rng_key, state.z, state),
        keep=lambda state: (state.z, state.diverging),
    )
    return from_chains(problem, tables_at(problem, sites, len(diverging)), num_chains, diverging)


# The kernel is built inside `jit` and the data are arguments, so that all chains and all fits of
# one size share the compiled code.
@partial(jax.jit, static_argnums=(0, 1))
def _nuts_step(
    family: Family, settings: tuple, data: Density, key: PRNGKeyArray, start: Sites, state: Any
) -> Any:
    """The next state; or without a `state`, the first."""
    num_warmup, accept, depth = settings
    kernel = NUTS(
        potential_fn=lambda sites: -log_density(joint, (family, data), {}, sites)[0],
        target_accept_prob=accept,
        max_tree_depth=depth,
    )
    first = kernel.init(key, num_warmup, start, (), {})
    return first if state is None else kernel.sample(state, (), {})
