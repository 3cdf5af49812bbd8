"""Durations, and other positive numbers."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammaincc, gammaln, log_ndtr
from jaxtyping import Array
from numpyro import distributions
from numpyro.distributions import Distribution, constraints

from jaxtree.emissions.family import Emission
from jaxtree.parts.part import Arrays, Shapes, Summary

_TAIL_TERMS = 10
_SHARP = 1e4


class Gamma(Emission):
    """A positive number at each node, with the parameters `mean` and `concentration` (the shape).

    Args:
        censored, uncensored: As in `Emission`.
    """

    # Unlike the shape and the rate, these two are uncorrelated in the posterior.
    parameters: ClassVar = {"mean": constraints.positive, "concentration": constraints.positive}
    support: ClassVar[Any] = constraints.positive

    def distribution(self, mean: Array, concentration: Array) -> Distribution:
        return distributions.Gamma(concentration, concentration / mean)

    def priors(self, mean: np.ndarray, std: np.ndarray) -> dict[str, Distribution]:
        mean = np.where(mean > 0, mean, 1)
        # The exponential tail keeps a state from closing in on equal values.
        typical = 30 * np.maximum((mean / std) ** 2, 1)
        return {
            "mean": distributions.LogNormal(np.log(mean), 2 + np.log1p(std / mean)),
            "concentration": distributions.Gamma(0.5, 0.5 / typical),
        }

    def initial(self, rng: np.random.Generator, summary: Summary, shapes: Shapes) -> Arrays:
        mean, std = self.moments(summary)
        mean = np.where(mean > 0, mean, 1)
        return {"mean": mean, "concentration": (mean / std) ** 2}

    def log_density(self, x: Array, mean: Array, concentration: Array) -> Array:  # type: ignore[override]
        shape, ratio = concentration[None], x / mean[None]
        return shape * (jnp.log(ratio) - (ratio - 1)) + log_peak(shape) - jnp.log(x)

    def log_survival(self, x: Array, mean: Array, concentration: Array) -> Array:  # type: ignore[override]
        shape, scaled = jnp.broadcast_arrays(concentration[None], x * (concentration / mean)[None])
        # In the tail the chance underflows, but Legendre's continued fraction converges fast.
        is_far = scaled > shape + 6 * jnp.sqrt(shape) + 12
        far = jnp.where(is_far, scaled, 2 * shape + 30)

        def add_term(fraction: Array, k: Array) -> tuple[Array, None]:
            return k * (k - shape) / (far + 2 * k + 1 - shape - fraction), None

        steps = jnp.arange(_TAIL_TERMS, 0, -1, dtype=far.dtype)
        fraction = lax.scan(add_term, jnp.zeros_like(far), steps)[0]
        tail = self.log_density(x, mean, concentration) + jnp.log(x / (far + 1 - shape - fraction))
        # For a huge shape, which a sampler may try, the series takes millions of terms. But the
        # cube root is then normal (Wilson and Hilferty).
        is_sharp = shape > _SHARP
        normal = log_ndtr((1 - 1 / (9 * shape) - jnp.cbrt(x / mean[None])) * 3 * jnp.sqrt(shape))
        exact = gammaincc(*(jnp.where(is_far | is_sharp, 1, each) for each in (shape, scaled)))
        return jnp.where(is_far, tail, jnp.where(is_sharp, normal, jnp.log(exact)))


def log_peak(shape: Array) -> Array:
    """`a log a - a - log Γ(a)`; for large a by Stirling's series, since the terms then cancel."""
    large = jnp.maximum(shape, 30)
    series = jnp.log(large / (2 * np.pi)) / 2 - 1 / (12 * large) + 1 / (360 * large**3)
    series += -1 / (1260 * large**5)
    return jnp.where(shape > 30, series, shape * (jnp.log(shape) - 1) - gammaln(shape))
