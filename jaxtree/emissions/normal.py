"""Normal and log-normal columns, with a closed-form M-step and conjugate draws."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, log_ndtr
from jaxtyping import Array, Bool, Float
from numpyro import distributions
from numpyro.distributions import Distribution, constraints

from jaxtree.emissions.family import Emission, Measurements
from jaxtree.errors import JaxtreeError
from jaxtree.parts.arrays import sum_rows
from jaxtree.parts.part import Arrays, Nodes, Shapes, Summary
from jaxtree.parts.tables import Log, namespace

_WIDTH = 3.0  # the prior's standard deviation for a location, over the data's
_SCATTER = 0.02  # the prior's sum of squares, over the data's variance
_FLOOR = 1e-4  # the least variance under maximum likelihood, over that sum of squares
_LOG_TAU = math.log(2 * math.pi)


@dataclass(frozen=True, eq=False, repr=False)
class Normal(Emission):
    """A number or a vector at each node. Some entries of a vector may be missing.

    The parameters are `loc`, and `variance` or the matrix `covariance`.

    Args:
        covariance: For vectors, "diagonal" or "full".
        censored, uncensored, size: As in `Emission`.
    """

    covariance: str = "diagonal"

    takes_vectors = takes_gaps = True

    def __post_init__(self) -> None:
        if self.covariance not in ("diagonal", "full"):
            raise JaxtreeError(f'covariance must be "diagonal" or "full", not {self.covariance!r}')

    @property
    def is_full(self) -> bool:
        return self.size is not None and self.covariance == "full"

    @property
    def parameters(self) -> dict[str, constraints.Constraint]:  # type: ignore[override]
        if self.size is None:
            return {"loc": constraints.real, "variance": constraints.positive}
        if self.is_full:
            return {"loc": constraints.real_vector, "covariance": constraints.positive_definite}
        positive = constraints.independent(constraints.positive, 1)
        return {"loc": constraints.real_vector, "variance": positive}

    @property
    def support(self) -> constraints.Constraint:
        return constraints.real

    def distribution(
        self, loc: Array, variance: Any = None, covariance: Any = None
    ) -> Distribution:
        if self.is_full:
            return distributions.MultivariateNormal(loc, covariance)
        normal = distributions.Normal(loc, jnp.sqrt(variance))
        return normal if self.size is None else normal.to_event(1)

    def priors(self, mean: np.ndarray, std: np.ndarray) -> dict[str, Distribution]:
        loc, scatter = distributions.Normal(mean, _WIDTH * std), _SCATTER * std**2
        if self.is_full:
            spread = distributions.InverseWishart(len(std) + 1.0, np.diag(scatter))
            return {"loc": loc, "covariance": spread}
        return {"loc": loc, "variance": _InverseGamma(1.0, scatter / 2)}

    def initial(self, rng: np.random.Generator, summary: Summary, shapes: Shapes) -> Arrays:
        mean, std = self.moments(summary)
        spread = {"covariance": np.diag(std**2)} if self.is_full else {"variance": std**2}
        return {"loc": mean, **spread}

    def log_potential(
        self, log: Log, values: Measurements, num_states: int
    ) -> Float[Array, "rows states"]:
        is_known, gap = _gaps(log["loc"], values)
        if self.is_full:
            has_gaps = (is_known.any(2) & ~is_known.all(2)).any()
            operands = log["covariance"], gap, is_known[:, 0]
            return jax.lax.cond(has_gaps, jax.checkpoint(_marginal), _joint, *operands)
        variance = log["variance"].reshape(1, num_states, -1)
        terms = -(gap**2 * (1 / variance) + (jnp.log(variance) + _LOG_TAU)) / 2
        if values.is_censored is not None:
            beyond = log_ndtr(-gap * jax.lax.rsqrt(variance))
            terms = jnp.where(values.is_censored[:, None, None], beyond, terms)
        return jnp.where(is_known, terms, 0).sum(2)

    def is_conjugate(self, summary: Summary) -> bool:
        # A vector is never censored, and under a diagonal covariance a missing entry drops out.
        is_diagonal_vector = self.size is not None and not self.is_full
        has_partial_values = summary[0] > 0
        return is_diagonal_vector or not has_partial_values

    def statistics(self, log: Log, values: Measurements, mass: Float[Array, "rows states"]) -> Log:
        # Sums are about the present location, so that no variance is a difference of large numbers.
        is_known, gap = _gaps(log["loc"], values)
        weight = jnp.where(is_known, mass[..., None], 0)
        count, first, second = sum_rows(weight, weight * gap, weight * gap**2)
        loc = jnp.stack([count, first], -1).reshape(*log["loc"].shape, 2)
        if self.is_full:
            second = jnp.einsum("rsi,rsj->sij", weight * gap, gap, precision="highest")
            pair = jnp.broadcast_arrays(count[..., None], second)
            return {"loc": loc, "covariance": jnp.stack(pair, -1)}
        return {"loc": loc, "variance": jnp.stack([count, second], -1).reshape(loc.shape)}

    def m_step(
        self, statistics: Arrays, current: Arrays, priors: Mapping[str, Any], is_flat: bool
    ) -> Arrays:
        """The best location for the present spread, then the best spread for that location."""
        given = _Conditionals(statistics, current, priors)
        if not is_flat:
            shift = given.location()[0]
            root = np.linalg.cholesky(given.scatter(shift) + given.prior_scatter)
            # The mode over a Cholesky factor with a log diagonal, which are the coordinates.
            freedom = given.count + given.prior_freedom + np.arange(root.shape[-1])[None]
            return given.result(shift, root / freedom @ root.swapaxes(-1, -2))
        is_used = given.count > 1e-8 * given.count.max()
        count = np.where(is_used, given.count, 1)
        shift = np.where(is_used, given.first / count, 0)
        unit = np.sqrt(_FLOOR * np.diagonal(given.prior_scatter, 0, -2, -1))[..., None]
        unit = unit * unit.swapaxes(-1, -2)
        sizes, axes = np.linalg.eigh(given.scatter(shift) / count / unit)
        floored = axes * np.maximum(sizes, 1)[..., None, :] @ axes.swapaxes(-1, -2) * unit
        return given.result(shift, np.where(is_used, floored, given.covariance))

    def conjugate_draw(
        self, rng: np.random.Generator, statistics: Arrays, current: Arrays, priors: Mapping
    ) -> Arrays:
        given = _Conditionals(statistics, current, priors)
        centre, spread = given.location()
        shift = centre + np.linalg.cholesky(spread) @ rng.normal(size=centre.shape)
        root = np.linalg.cholesky(given.scatter(shift) + given.prior_scatter)
        # Bartlett's decomposition of a Wishart matrix.
        size = root.shape[-1]
        diagonal = np.sqrt(rng.chisquare(given.count + given.prior_freedom - np.arange(size)))
        bartlett = np.tril(rng.normal(size=root.shape), -1) + diagonal * np.eye(size)
        factor = np.linalg.solve(bartlett, root.swapaxes(-1, -2))
        return given.result(shift, factor.swapaxes(-1, -2) @ factor)


class LogNormal(Normal):
    """A positive number whose logarithm is normal, with that normal's `loc` and `variance`.

    Args:
        covariance, censored, uncensored, size: As in `Normal`.
    """

    @property
    def support(self) -> constraints.Constraint:
        return constraints.positive

    def distribution(
        self, loc: Array, variance: Any = None, covariance: Any = None
    ) -> Distribution:
        if self.size is None:
            return distributions.LogNormal(loc, jnp.sqrt(variance))
        normal = super().distribution(loc, variance, covariance)
        return distributions.TransformedDistribution(
            normal, distributions.transforms.ExpTransform()
        )

    def encode(self, nodes: Nodes, num_states: int) -> tuple[Measurements, dict]:
        values, wrong = super().encode(nodes, num_states)
        with np.errstate(all="ignore"):
            return values._replace(x=namespace(values).log(values.x)), wrong

    def log_potential(
        self, log: Log, values: Measurements, num_states: int
    ) -> Float[Array, "rows states"]:
        stretch = jnp.where(values.is_known, values.x, 0).reshape(len(values.x), -1).sum(1)
        if values.is_censored is not None:
            stretch = jnp.where(values.is_censored, 0, stretch)
        return super().log_potential(log, values, num_states) - stretch[:, None]


class _InverseGamma(distributions.InverseGamma):
    """NumPyro's density squares the value, which for data in nanometres underflows float32."""

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        shape, scale, value = jnp.broadcast_arrays(self.concentration, self.rate, value)
        log_ratio = jnp.log(scale) - jnp.log(value)
        return shape * log_ratio - jnp.exp(log_ratio) - gammaln(shape) - jnp.log(value)


class _Conditionals:
    """Each parameter given the other and the states. A variance is a matrix of size 1."""

    def __init__(self, statistics: Arrays, current: Arrays, priors: Mapping[str, Any]) -> None:
        self._name = "covariance" if "covariance" in current else "variance"
        is_full, spread = self._name == "covariance", priors[self._name]

        def column(values: Any) -> np.ndarray:
            return np.asarray(values, np.float64).reshape(*np.shape(values), *[1] * (2 - is_full))

        def matrix(values: Any) -> np.ndarray:
            return np.asarray(values, np.float64) if is_full else column(values)

        self._shapes = {name: values.shape for name, values in current.items()}
        self._loc, self.covariance = column(current["loc"]), matrix(current[self._name])
        self.count = column(statistics["loc"][..., 0])[..., :1, :]
        self.first = column(statistics["loc"][..., 1])
        self._second = matrix(statistics[self._name][..., 1])
        self._centre, self._width = column(priors["loc"].loc), column(priors["loc"].scale)
        # An inverse gamma is an inverse Wishart of size 1, with twice its parameters.
        scatter = spread.scale_matrix if is_full else 2 * np.asarray(spread.rate)
        self.prior_scatter = matrix(scatter)
        self.prior_freedom = float(np.max(spread.concentration)) * (1 if is_full else 2)

    def location(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the covariance of the location's shift."""
        precision = np.linalg.inv(self.covariance)
        prior = np.eye(precision.shape[-1]) / self._width**2
        spread = np.linalg.inv(self.count * precision + prior)
        return spread @ (precision @ self.first + prior @ (self._centre - self._loc)), spread

    def scatter(self, shift: np.ndarray) -> np.ndarray:
        """The sum of squares about the shifted location."""
        cross = self.first * shift.swapaxes(-1, -2)
        square = self.count * shift * shift.swapaxes(-1, -2)
        return self._second - cross - cross.swapaxes(-1, -2) + square

    def result(self, shift: np.ndarray, covariance: np.ndarray) -> Arrays:
        values = {"loc": self._loc + shift, self._name: covariance}
        return {name: values[name].reshape(shape) for name, shape in self._shapes.items()}


def _gaps(
    loc: Array, values: Measurements
) -> tuple[Bool[Array, "rows 1 size"], Float[Array, "rows states size"]]:
    is_known, x = (each.reshape(len(each), 1, -1) for each in (values.is_known, values.x))
    return is_known, jnp.where(is_known, x - loc.reshape(1, len(loc), -1), 0)


def _joint(covariance: Array, gap: Array, is_known: Bool[Array, "rows size"]) -> Array:
    root = jnp.linalg.cholesky(covariance)
    white = jnp.einsum("sij,rsj->rsi", jnp.linalg.inv(root), gap, precision="highest")
    volume = 2 * jnp.log(jnp.diagonal(root, 0, 1, 2)) + _LOG_TAU
    return jnp.where(is_known[:, :1], -(white**2 + volume[None]).sum(2) / 2, 0)


def _marginal(covariance: Array, gap: Array, is_known: Bool[Array, "rows size"]) -> Array:
    """The density of each row's known entries. A missing one is made to add nothing."""

    def row(pair: tuple[Array, Array]) -> Array:
        gap, is_known = pair
        idle = jnp.eye(len(is_known), dtype=gap.dtype)[None] / (2 * math.pi)
        own = jnp.where((is_known[:, None] & is_known[None])[None], covariance, idle)
        return _joint(own, gap[None], jnp.ones((1, 1), bool))[0]

    return jax.lax.map(row, (gap, is_known), batch_size=1024)
