"""Dirichlet rows as unconstrained variables, by breaking a stick in log space.

Each entry takes a Beta share of what the entries before it left. The shares' logits are
independent under a Dirichlet, which suits diagonal mass matrices and mean-field guides, and in
log space nothing has to be clipped, however sparse the prior. A sparse prior spreads a logit over
hundreds of units, up to a steep wall that the data sets, so the tails are drawn in by an `arcsinh`:
one step size then suits both.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betaln
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from numpyro.distributions import Distribution, constraints

Support = Bool[Array | np.ndarray, "*rows entries"]
Logits = Float[Array, "*rows entries-1"]

_LINEAR = 3.0  # a logit is left nearly as it is up to this size


class StickLogits(Distribution):
    """The logits of a table whose rows are Dirichlet on their support. All zero is uniform.

    The logit of an entry that is fixed, at zero or at all that is left, is an idle standard normal.
    """

    support = constraints.real
    pytree_data_fields = ("taken", "left", "is_free")

    def __init__(self, concentration: Float[Array, "*rows entries"], support: Support) -> None:
        self.taken, self.left, self.is_free = _betas(concentration, support)
        super().__init__(batch_shape=self.taken.shape)

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Logits:
        return _sample(key, self.taken, self.left, self.is_free, sample_shape + self.batch_shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return _log_prob(value, self.taken, self.left, self.is_free)


# NumPyro runs a model outside `jit` to set it up, which would compile each operation on its own.
@jax.jit
def _betas(concentration: Array, support: Support) -> tuple[Logits, Logits, Array]:
    mass, is_free = jnp.where(support, concentration, 0), _is_free(support)
    later = jax.lax.cumsum(mass, mass.ndim - 1, reverse=True)[..., 1:]
    return jnp.where(is_free, mass[..., :-1], 1), jnp.where(is_free, later, 1), is_free


@partial(jax.jit, static_argnums=4)
def _sample(key: PRNGKeyArray, taken: Logits, left: Logits, is_free: Array, shape: tuple) -> Logits:
    keys = jax.random.split(key)
    masses = jnp.stack([jnp.broadcast_to(mass, shape) for mass in (taken, left)])
    logits = _drawn_in(jnp.subtract(*jax.random.loggamma(keys[0], masses)))
    return jnp.where(is_free, logits, jax.random.normal(keys[1], shape))


@jax.jit
def _log_prob(value: Logits, taken: Logits, left: Logits, is_free: Array) -> Logits:
    share, rest = _log_shares(value)
    beta = taken * share + left * rest - betaln(taken, left)
    stretch = jnp.logaddexp(value / _LINEAR, -value / _LINEAR) - np.log(2)
    return jnp.where(is_free, beta + stretch, jax.scipy.stats.norm.logpdf(value))


@jax.jit
def to_log_table(logits: Logits, support: Support) -> Float[Array, "*rows entries"]:
    """The log of the table that these logits stand for."""
    is_free, ends = _is_free(support), [(0, 0)] * (logits.ndim - 1)
    taken, left = (jnp.where(is_free, share, 0) for share in _log_shares(logits))
    log = jnp.pad(taken, [*ends, (0, 1)]) + jnp.pad(left.cumsum(-1), [*ends, (1, 0)])
    return jnp.where(support, log, -jnp.inf)


def to_logits(table: Float[np.ndarray, "*rows entries"]) -> Logits:
    """The inverse of `to_log_table`, with a zero taken as a very small number."""
    log = np.log(np.maximum(np.asarray(table, np.float64), 1e-12))
    return jnp.asarray(logits_of_log(log, np.ones(log.shape, bool), 0))


def logits_of_log(log: Float[np.ndarray, "*rows entries"], support: np.ndarray, idle: Any) -> Any:
    """The exact inverse of `to_log_table`, in NumPy. An idle logit is taken from `idle`."""
    later = np.flip(np.logaddexp.accumulate(np.flip(log, -1), -1), -1)[..., 1:]
    with np.errstate(invalid="ignore"):
        centred = log[..., :-1] - later + np.log(np.arange(later.shape[-1], 0, -1))
    is_free = support[..., :-1] & (later > -np.inf)
    return np.where(is_free, _LINEAR * np.arcsinh(centred / _LINEAR), idle)


def _is_free(support: Support) -> Bool[Array, "*rows entries-1"]:
    entries = jnp.broadcast_to(jnp.arange(support.shape[-1]), support.shape)
    last = jnp.where(support, entries, 0).max(-1, keepdims=True)
    return ((entries < last) & support)[..., :-1]


def _offset(logits: Logits) -> Array:
    return jax.lax.broadcast_to_rank(jnp.log(jnp.arange(logits.shape[-1], 0, -1)), logits.ndim)


@jax.jit
def _drawn_in(log_odds: Logits) -> Logits:
    return _LINEAR * jnp.arcsinh((log_odds + _offset(log_odds)) / _LINEAR)


def _log_shares(logits: Logits) -> tuple[Logits, Logits]:
    centred = _LINEAR * jnp.sinh(logits / _LINEAR) - _offset(logits)
    return jax.nn.log_sigmoid(centred), jax.nn.log_sigmoid(-centred)
