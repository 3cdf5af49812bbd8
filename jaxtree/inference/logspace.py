"""Sums of probabilities held as logarithms, with finite derivatives where a probability is 0."""

import math

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float


def safe_log(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The logarithm, with a derivative of 0 rather than NaN at 0."""
    return jnp.where(x == 0, -jnp.inf, jnp.log(jnp.where(x == 0, 1, x)))


def finite_max(x: Float[Array, "*shape"], axis: int | tuple[int, ...]) -> Array:
    """A constant that can be subtracted from `x`: its maximum, or 0 where that is -inf."""
    top = jax.lax.stop_gradient(x).max(axis, keepdims=True)
    return jnp.where(top == -jnp.inf, 0, top)


def log_sum(x: Float[Array, "*shape"], axis: int) -> Array:
    """`logsumexp`, with a derivative of 0 where every term is impossible."""
    top = finite_max(x, axis)
    return safe_log(jnp.exp(x - top).sum(axis)) + top.squeeze(axis)


def shares(x: Float[Array, "*shape"], axis: int) -> Float[Array, "*shape"]:
    """`softmax`, but 0 where every term is impossible."""
    terms = jnp.exp(x - finite_max(x, axis))
    return terms * reciprocal(terms.sum(axis, keepdims=True))


def reciprocal(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`1 / x`, but 0 at 0."""
    return jnp.where(x == 0, 0, 1 / jnp.where(x == 0, 1, x))


def log_floor(dtype: DTypeLike) -> float:
    """The log of the least transition at which no evidence can make an underflow matter.

    With every transition at least e, each product is at least e², and the terms that underflow are
    below the smallest normal number. This floor leaves their ratio under 1e-12.
    """
    return math.log(jnp.finfo(dtype).tiny) / 2 + 14
