"""The M-step for continuous parameters: in closed form, or by a few gradient steps."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxtree.fitting.data import Weights
from jaxtree.fitting.problem import Expectation, Point, Problem
from jaxtree.models.data import Data, Rows
from jaxtree.models.family import Family, Mass, own, prefixed
from jaxtree.parts.part import Part
from jaxtree.parts.tables import Log
from jaxtree.parts.unconstrained import Priors, constrain, unconstrain

_GRADIENT_STEPS = 10
_REACH = 60.0  # no coordinate needs to be larger, and its exponential is a float32

Vector = Float[np.ndarray, " coordinates"]


def step_continuous(
    problem: Problem, point: Point, log: Log, found: Expectation, stepped: tuple[Part, ...]
) -> Point:
    """Coordinates at which the expected complete log-posterior is higher than at `point`."""
    following = {name: point[name] for name in problem.priors}
    values: Log = {}
    for part in problem.conjugate:
        given = own(part, found.statistics), own(part, log), own(part, problem.priors)
        values |= prefixed(part, part.m_step(*given, problem.is_flat))
    if values:
        following |= as_point(unconstrain(problem.device_priors, values))
    if stepped:
        following |= _climb(ExpectedDensity(problem, log, found, stepped, point), problem.size)
    return following


def as_point(arrays: dict[str, Any]) -> Point:
    return {name: np.asarray(values, np.float64) for name, values in arrays.items()}


class ExpectedDensity:
    """EM's Q plus the log prior, as a function of some parts' coordinates in one vector."""

    def __init__(
        self, problem: Problem, log: Log, found: Expectation, parts: tuple[Part, ...], point: Point
    ) -> None:
        self._problem, self._log, self._found, self._parts = problem, log, found, parts
        self._like = {part.prefix + k: v for part in parts for k, v in own(part, point).items()}
        self._like = {name: at for name, at in self._like.items() if name in problem.priors}
        self.start = self._flat(self._like)

    def __call__(self, vector: Vector) -> tuple[float, Vector]:
        """The value and the gradient."""
        problem, point, source = self._problem, self.point(vector), self._problem.source
        share = 0.0 if problem.is_flat else 1 / source.unit / source.num_batches

        def summand(data: Data, weights: Weights) -> Any:
            evidence = self._log, data.rows, self._found.mass(data, weights)
            prior = problem.device_priors, share
            return _value_and_gradient(point, problem.family, self._parts, *evidence, *prior)

        value, gradient = source.sum(summand, (0.0, point), point)
        return float(value), self._flat(gradient)

    def point(self, vector: Vector) -> Point:
        """The coordinates by name, with any first axes that `vector` has."""
        ends, stack = np.cumsum([at.size for at in self._like.values()]), vector.shape[:-1]
        pieces = zip(self._like.items(), np.split(vector, ends, -1), strict=False)
        return {name: piece.reshape(*stack, *at.shape) for (name, at), piece in pieces}

    def _flat(self, point: Point) -> Vector:
        return np.concatenate([point[name] for name in self._like], axis=None)


def expected_density(
    point: dict[str, Array],
    family: Family,
    parts: tuple[Part, ...],
    log: Log,
    rows: Rows,
    mass: Mass,
    priors: Priors,
    prior_share: float = 1.0,
) -> Float[Array, ""]:
    """The log density of some parts' coordinates, given the states or their posterior."""
    values, log_prior = constrain(priors, point)
    return family.expected_log_potential(log | values, rows, mass, parts) + prior_share * log_prior


_value_and_gradient = partial(jax.jit, static_argnums=(1, 2))(jax.value_and_grad(expected_density))


def _climb(density: ExpectedDensity, size: float) -> Point:
    from scipy.optimize import minimize

    best: list[Any] = [-np.inf, density.start]

    def loss(vector: Vector) -> tuple[float, Vector]:
        value, gradient = density(vector)
        if not np.isfinite(value + gradient.sum()):
            return -best[0] / size + 1e3, np.zeros_like(vector)
        if value > best[0]:
            best[:] = value, vector.copy()
        return -value / size, -gradient / size

    if len(density.start):
        # With bounds, the first step is the gradient itself, which suits a mean over nodes.
        reach = np.maximum(abs(density.start), _REACH)
        options = {"maxiter": _GRADIENT_STEPS, "maxls": 6, "ftol": 2e-7, "gtol": 0}
        bounds = np.stack([-reach, reach], 1)
        minimize(loss, density.start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return density.point(best[1])
