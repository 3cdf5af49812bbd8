"""Counts."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammainc
from jaxtyping import Array, Float
from numpyro import distributions
from numpyro.distributions import Distribution, constraints

from jaxtree.emissions.family import Emission, Measurements
from jaxtree.emissions.gamma import log_peak
from jaxtree.parts.arrays import sum_rows
from jaxtree.parts.part import Arrays, Summary
from jaxtree.parts.tables import Log

_SHAPE = 0.2  # the prior is worth this many events
_TAIL_TERMS = 60


class Poisson(Emission):
    """A count at each node, or a vector of independent counts, with the parameter `rate`.

    A cell may be a set of the counts that it might be.

    Args:
        censored, uncensored, size: As in `Emission`.
    """

    support: ClassVar[Any] = constraints.nonnegative_integer
    takes_vectors = True

    @property
    def parameters(self) -> dict[str, constraints.Constraint]:  # type: ignore[override]
        vector = constraints.independent(constraints.positive, 1)
        return {"rate": constraints.positive if self.size is None else vector}

    def distribution(self, rate: Array) -> Distribution:
        poisson = distributions.Poisson(rate)
        return poisson if self.size is None else poisson.to_event(1)

    def priors(self, mean: np.ndarray, std: np.ndarray) -> dict[str, Distribution]:
        return {"rate": distributions.Gamma(_SHAPE, _SHAPE / np.where(mean > 0, mean, 1))}

    def log_density(self, x: Array, rate: Array) -> Array:  # type: ignore[override]
        # Written about the peak, since for large counts x log(rate), rate and log(x!) cancel.
        count = jnp.maximum(x, 1)
        ratio = rate[None] / count
        terms = count * (jnp.log(ratio) - (ratio - 1)) + (log_peak(count) - jnp.log(count))
        terms = jnp.where(x > 0, terms, -rate[None])
        return terms if self.size is None else terms.sum(2)

    def log_survival(self, x: Array, rate: Array) -> Array:  # type: ignore[override]
        # Far above the rate the chance underflows, but its terms fall fast enough to be summed.
        direct = gammainc(x + 1, rate[None])
        is_far = direct < 1e-30
        small = jnp.where(is_far, rate[None], 0)

        def add_term(series: Array, step: Array) -> tuple[Array, None]:
            return 1 + series * small / (x + 1 + step), None

        steps = jnp.arange(_TAIL_TERMS, 0, -1, dtype=small.dtype)
        series = lax.scan(add_term, jnp.ones_like(small), steps)[0]
        tail = self.log_density(x + 1, rate) + jnp.log(series)
        return jnp.where(is_far, tail, jnp.log(jnp.where(is_far, 1, direct)))

    def is_conjugate(self, summary: Summary) -> bool:
        return not summary[0]

    def statistics(self, log: Log, values: Measurements, mass: Float[Array, "rows states"]) -> Log:
        is_known, x = (
            each[:, :1].reshape(len(mass), 1, -1) for each in (values.is_known, values.x)
        )
        weight = jnp.where(is_known, mass[..., None], 0)
        sums = jnp.stack(sum_rows(weight, weight * x), -1)
        return {"rate": sums.reshape(*log["rate"].shape, 2)}

    def m_step(
        self, statistics: Arrays, current: Arrays, priors: Mapping[str, Any], is_flat: bool
    ) -> Arrays:
        if not is_flat:
            return {"rate": np.divide(*_posterior(statistics, priors))}
        count, total = np.moveaxis(statistics["rate"], -1, 0)
        is_used = count > 1e-8 * count.max()
        rate = np.maximum(total / np.where(is_used, count, 1), 1e-30)
        return {"rate": np.where(is_used, rate, current["rate"])}

    def conjugate_draw(
        self, rng: np.random.Generator, statistics: Arrays, current: Arrays, priors: Mapping
    ) -> Arrays:
        shape, rate = _posterior(statistics, priors)
        return {"rate": np.maximum(rng.gamma(shape, 1 / rate), 1e-30)}


def _posterior(statistics: Arrays, priors: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The shape and the rate of the Gamma posterior."""
    count, total = np.moveaxis(statistics["rate"], -1, 0)
    return total + np.asarray(priors["rate"].concentration), count + np.asarray(priors["rate"].rate)
