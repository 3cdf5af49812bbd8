"""A posterior density as arrays, for the fitters that run under `jit`."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtree.fitting.problem import Problem
from jaxtree.models.data import Data
from jaxtree.models.family import Family, PerTree
from jaxtree.parts.tables import Log
from jaxtree.parts.unconstrained import Priors


class Density(NamedTuple):
    """The prior, the trees and their weights."""

    frozen: Log
    support: dict[str, Array]
    concentration: dict[str, Array]
    priors: Priors
    origin: dict[str, Array]
    """Zeros, in the shape of each continuous parameter's coordinates."""
    data: Data
    weights: PerTree


def density_of(problem: Problem) -> Density:
    source = problem.in_memory()
    prior = problem.template.frozen_log, problem.support, problem.concentration, problem.priors
    return Density(
        *jax.device_put(
            (*prior, problem.origin(), source.data, source.padded_weights * source.unit)
        )
    )


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def total_log_likelihood(
    family: Family, log: Log, data: Data, weights: PerTree
) -> Float[Array, ""]:
    """The weighted sum of the scores. Its value and gradient together cost one E-step."""
    return _weighted(family.score(log, data), weights)


def _weighted(scores: PerTree, weights: PerTree) -> Float[Array, ""]:
    return (jnp.where(weights > 0, scores, 0) * weights).sum()


def _with_gradient(family: Family, log: Log, data: Data, weights: PerTree) -> tuple[Array, Log]:
    scores, mass = family.count(log, data, weights)
    return _weighted(scores, weights), family.gradient(log, data.rows, mass)


total_log_likelihood.defvjp(
    _with_gradient, lambda _, found, scale: (jax.tree.map(lambda g: scale * g, found), None, None)
)
