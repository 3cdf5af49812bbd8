"""A fitting problem as a NumPyro model, for NUTS and SVI."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, PRNGKeyArray

from jaxtree.bayes.sites import sample_log_table
from jaxtree.bayes.sticks import to_log_table
from jaxtree.fitting.density import Density, total_log_likelihood
from jaxtree.fitting.problem import Arrays, Problem
from jaxtree.models.families import Family

Sites = dict[str, Array]


def joint(family: Family, data: Density) -> None:
    """The NumPyro model of a problem."""
    log = {k: sample_log_table(k, data.concentration[k], on) for k, on in data.support.items()}
    total = total_log_likelihood(family, data.log._replace(**log), data.batch, data.weights)
    numpyro.factor("trees", total)


def first_key(seed: int, chain: int) -> PRNGKeyArray:
    # JAX would cut a seed to 32 bits. Plain integers, unlike a typed key, can go into a checkpoint.
    return jax.random.PRNGKey(np.random.default_rng([seed, chain]).integers(2**31))


def tables_at(problem: Problem, sites: dict[str, Any], count: int) -> Arrays:
    """The tables at `count` draws of the latent sites."""

    def table(name: str, support: np.ndarray) -> np.ndarray:
        logits = sites.get(f"{name}.logits", np.zeros((count, *support.shape[:-1], 0)))
        return np.exp(np.asarray(to_log_table(jnp.asarray(logits), support), np.float64))

    return {name: table(name, support) for name, support in problem.support.items()}
