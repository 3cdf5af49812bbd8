"""A posterior density as arrays, for the fitters that run under `jit`."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtree.models.families import Family, PerTree
from jaxtree.models.tables import Tables
from jaxtree.packing.batch import Batch


class Density(NamedTuple):
    """The prior, the trees and their weights."""

    log: Tables
    """Log tables, of which only the frozen ones count."""
    support: dict[str, Array]
    concentration: dict[str, Array]
    batch: Batch
    weights: PerTree


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def total_log_likelihood(
    family: Family, log: Tables, batch: Batch, weights: PerTree
) -> Float[Array, ""]:
    """The weighted sum of the scores. Its value and gradient together cost one E-step."""
    return _weighted(family.score(log, batch), weights)


def _weighted(scores: PerTree, weights: PerTree) -> Float[Array, ""]:
    return (jnp.where(weights > 0, scores, 0) * weights).sum()


def _with_counts(
    family: Family, log: Tables, batch: Batch, weights: PerTree
) -> tuple[Array, Tables]:
    scores, counts = family.count(log, batch, weights)
    return _weighted(scores, weights), counts


total_log_likelihood.defvjp(
    _with_counts, lambda _, counts, slope: (jax.tree.map(lambda c: slope * c, counts), None, None)
)
