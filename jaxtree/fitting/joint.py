"""A fitting problem as a NumPyro model, for NUTS and SVI."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, PRNGKeyArray
from numpyro.distributions import Normal

from jaxtree.bayes.sites import latent_values, sample_log_table
from jaxtree.bayes.sticks import to_log_table
from jaxtree.fitting.density import Density, total_log_likelihood
from jaxtree.fitting.problem import Point, Problem
from jaxtree.models.family import Family
from jaxtree.parts.unconstrained import constrain

Sites = dict[str, Array]


def joint(family: Family, density: Density) -> None:
    """The NumPyro model of a problem. A continuous parameter's site holds its coordinates."""
    log = {
        k: sample_log_table(k, density.concentration[k], on) for k, on in density.support.items()
    }
    flat = {k: Normal(origin).to_event().mask(False) for k, origin in density.origin.items()}
    values, log_prior = constrain(density.priors, {k: numpyro.sample(k, flat[k]) for k in flat})
    total = total_log_likelihood(
        family, density.frozen | log | values, density.data, density.weights
    )
    numpyro.factor("trees", total + log_prior)


def first_key(seed: int, chain: int) -> PRNGKeyArray:
    # JAX would cut a seed to 32 bits.
    return jax.random.PRNGKey(np.random.default_rng([seed, chain]).integers(2**31))


def sites_at(problem: Problem, point: Point) -> Sites:
    """The latent sites that stand for a point."""
    tables = latent_values({name: point[name] for name in problem.support})
    return tables | {name: jnp.asarray(point[name]) for name in problem.priors}


def points_at(problem: Problem, sites: dict[str, Any], count: int) -> Point:
    """The log tables and the coordinates at `count` draws of the latent sites."""

    def log_table(name: str, support: np.ndarray) -> np.ndarray:
        logits = sites.get(f"{name}.logits", np.zeros((count, *support.shape[:-1], 0)))
        return np.array(to_log_table(jnp.asarray(logits), support))

    tables = {name: log_table(name, support) for name, support in problem.support.items()}
    return tables | {name: sites[name] for name in problem.priors}
