"""The M-step for continuous parameters: in closed form, or by a few gradient steps."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxtree.fitting.data import Weights
from jaxtree.fitting.problem import Expectation, Point, Problem
from jaxtree.models.data import Data, Rows
from jaxtree.models.family import Family, Mass, own, prefixed
from jaxtree.parts.part import Part
from jaxtree.parts.tables import Log
from jaxtree.parts.unconstrained import Priors, constrain, unconstrain

_GRADIENT_STEPS = 10
_LARGEST_BLOCK = 16  # past this, measuring the curvature costs more than it saves
_NUDGE = 2e-3  # coordinates are free of units, so one difference suits them all
_LONGEST_STEP = 2.0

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
    for part in stepped:
        density = ExpectedDensity(problem, log, found, (part,), point)
        following |= _climb(density, _independent_blocks(problem, density), problem.size)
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


def _independent_blocks(
    problem: Problem, density: ExpectedDensity
) -> Int[np.ndarray, "blocks size"]:
    """Places in the vector, grouped so that Q is a sum over the groups: by state, if it can be."""
    places, count = density.point(np.arange(len(density.start))), problem.spec.components or 1
    if all(len(problem.spec.axes[name].state_axes) == 1 for name in places):
        count *= problem.template.num_states
    return np.concatenate([each.reshape(count, -1) for each in places.values()], axis=1)


def _whitening(
    density: ExpectedDensity, blocks: Int[np.ndarray, "blocks size"], gradient: Vector, size: float
) -> Callable[[Vector], Vector]:
    """The inverse square root of the curvature, so that a unit gradient step is Newton's.

    One state may be thousands of times as sharp as another, which L-BFGS is slow to find out.
    """
    if blocks.shape[1] > _LARGEST_BLOCK:
        return lambda vector: vector / np.sqrt(size)

    def column(places: Int[np.ndarray, " blocks"]) -> np.ndarray:
        nudged = density.start.copy()
        nudged[places] += _NUDGE
        return (gradient - density(nudged)[1])[blocks] / _NUDGE

    curvature = np.nan_to_num(np.stack(list(map(column, blocks.T)), -1), posinf=0, neginf=0)
    sizes, axes = np.linalg.eigh((curvature + curvature.swapaxes(1, 2)) / 2)
    along = abs(np.einsum("bij,bi->bj", axes, gradient[blocks]))
    sizes = np.maximum(abs(sizes), along / _LONGEST_STEP + 1e-9 * size)
    root = axes / np.sqrt(sizes)[:, None] @ axes.swapaxes(1, 2)

    def whiten(vector: Vector) -> Vector:
        result = np.empty_like(vector)
        result[blocks] = np.einsum("bij,bj->bi", root, vector[blocks])
        return result

    return whiten


def _climb(density: ExpectedDensity, blocks: Int[np.ndarray, "blocks size"], size: float) -> Point:
    """A few steps of L-BFGS, which end at the best point visited."""
    from scipy.optimize import minimize

    if not len(start := density.start):
        return density.point(start)
    at_start = first, gradient = density(start)
    whiten, best = _whitening(density, blocks, gradient, size), [(first, start)]

    def loss(step: Vector) -> tuple[float, Vector]:
        vector = start + whiten(step)
        value, gradient = density(vector) if step.any() else at_start
        if not np.isfinite(value + gradient.sum()):
            return size, np.zeros_like(step)
        best.append((value, vector))
        return first - value, -whiten(gradient)

    # The next E-step moves the target, so it is enough to make most of the gain.
    enough = 0.1 * abs(whiten(gradient)).max()
    options = {"maxiter": _GRADIENT_STEPS, "maxls": 4, "ftol": 0, "gtol": enough}
    # Without bounds, SciPy scales its first step to length 1, which would undo the whitening.
    bounds = [(-1e12, 1e12)] * len(start)
    minimize(
        loss, np.zeros_like(start), jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return density.point(max(best, key=lambda visit: visit[0])[1])
