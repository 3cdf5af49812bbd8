"""The draws of a variational fit, with the spread that its independence assumption leaves out.

Such a fit treats the expected counts as known, though they move with the parameters. Linear
response (Giordano, Broderick and Jordan 2015) measures that feedback: if V is the fit's covariance
of the log tables, and C the derivative of the counts by them, the posterior's is (V⁻¹ - C)⁻¹. Here
the excess over V goes into the counts of each draw, whose rows are then Dirichlet as before.
Continuous parameters join the same matrix, which for them alone is Laplace's method.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import block_diag, solve_triangular
from scipy.special import polygamma

from jaxtree.errors import JaxtreeError
from jaxtree.fitting.m_step import ExpectedDensity, Vector
from jaxtree.fitting.problem import Point, Problem
from jaxtree.fitting.progress import progress_bar
from jaxtree.parts.dirichlet import log_dirichlet, room_for_draws
from jaxtree.parts.tables import Log, float_type

MAX_COORDINATES = 4096
MAX_RESPONSES = 2048
MAX_RESPONSES_TIMES_NODES = 2**28

_LEAST_COUNT = 0.05  # an entry that is used less than this keeps its prior
_LOG_STEP, _COORDINATE_STEP = 2e-2, 2e-3  # both are free of units
_LEAST_PRECISION = 0.1  # for a coordinate that the data leave flat

Matrix = Float[np.ndarray, "n n"]


class Spread(NamedTuple):
    draws: Point
    """Log tables and coordinates."""
    log_volume: float
    """Of the space that the coordinates fill."""


def check_coordinates(problem: Problem) -> None:
    if (size := _num_coordinates(problem)) > MAX_COORDINATES:
        raise JaxtreeError(
            f"fit_vb can spread {MAX_COORDINATES:,} parameters that are not tables, and this "
            f"model has {size:,}; use fit_svi"
        )


class Response:
    """About the expected `log_tables`, the coordinates in `point`, and the rows' `masses`.

    Attributes:
        is_affordable: Whether the correction is made. It takes two E-steps for each entry in use.
    """

    def __init__(self, problem: Problem, log_tables: Log, point: Point, masses: Point) -> None:
        self._problem, self._log, self._point, self._masses = problem, log_tables, point, masses
        # A value that is known only in part hides its entry, even where there are no states.
        hides = not problem.family.hides_nothing or problem.spec.observations
        self._used = {
            name: np.flatnonzero(
                (masses[name] - problem.concentration[name] > _LEAST_COUNT)
                & (on.sum(-1, keepdims=True) > 1)
            )
            for name, on in problem.support.items()
            if hides
        }
        entries = sum(map(len, self._used.values()))
        coordinates, nodes = _num_coordinates(problem), problem.source.trees.num_nodes
        is_small = entries <= MAX_RESPONSES and entries * nodes <= MAX_RESPONSES_TIMES_NODES
        self.is_affordable = is_small and coordinates <= MAX_COORDINATES
        self._used = self._used if self.is_affordable else {}

    def draw(self, rng: np.random.Generator, count: int, progress: bool | None) -> Spread:
        """If the correction is not affordable, only the continuous parameters respond."""
        problem, entries = self._problem, sum(map(len, self._used.values()))
        centre = self._expected(self._log, self._point)[1] if problem.priors else None
        hessian = self._hessian(centre, entries, progress)
        shifts = self._shifts(hessian, entries, rng, count)
        draws = {} if centre is None else centre.point(centre.start + shifts[:, entries:])
        by_table = self._by_table(shifts)
        for name, mass in self._masses.items():
            draws[name] = room_for_draws((count, *mass.shape), float_type())
            used, mass = self._used.get(name, np.zeros(0, int)), mass.copy()
            moved = mass.flat[used] + by_table.get(name, np.zeros((count, 0)))
            for place, own in enumerate(np.maximum(moved, problem.concentration[name].flat[used])):
                mass.flat[used] = own
                draws[name][place] = log_dirichlet(rng, mass)
        precisions = np.maximum(np.linalg.eigvalsh(-hessian[entries:, entries:]), _LEAST_PRECISION)
        return Spread(draws, float(np.log(2 * np.pi / precisions).sum() / 2))

    def _hessian(
        self, centre: ExpectedDensity | None, entries: int, progress: bool | None
    ) -> Matrix:
        """Of the log-likelihood and the coordinates' prior, by the log tables and coordinates."""

        def gradient(step: Vector) -> Vector:
            log, point = dict(self._log), self._point
            for name, change in self._by_table(step).items():
                log[name] = log[name].copy()
                log[name].flat[self._used[name]] += change
            if centre is None:
                return self._expected(log, point)[0]
            # After an E-step at this very point, Q has the gradient of the likelihood itself.
            counts, density = self._expected(log, centre.point(centre.start + step[entries:]))
            return np.append(counts, density(density.start)[1])

        size = entries + _num_coordinates(self._problem)
        lengths, hessian = np.full(size, _COORDINATE_STEP), np.zeros((size, size))
        lengths[:entries] = _LOG_STEP
        with progress_bar("linear response", progress, size) as bar:
            for place, step in enumerate(np.diag(lengths)):
                hessian[place] = (gradient(step) - gradient(-step)) / (2 * lengths[place])
                bar.update()
        return (hessian + hessian.T) / 2

    def _shifts(
        self, hessian: Matrix, entries: int, rng: np.random.Generator, count: int
    ) -> Float[np.ndarray, "count n"]:
        """Draws of the change in each count, and in each coordinate."""
        if not len(hessian):
            return np.zeros((count, 0))
        # In these units the fit's own covariance of the log tables is the identity.
        roots = [np.linalg.cholesky(self._covariance(name)) for name in self._used]
        unit = block_diag(*roots, np.eye(len(hessian) - entries))
        own = np.diag(np.arange(len(hessian)) < entries)
        precisions, axes = np.linalg.eigh(own - unit.T @ hessian @ unit)
        # No direction is looser than the prior leaves it.
        least = np.full(len(hessian), _LEAST_PRECISION)
        least[:entries] = 1 / polygamma(1, self._in_use(self._problem.concentration))
        precisions = np.maximum(precisions, least @ (unit @ axes) ** 2)
        excess, axes = np.linalg.eigh(axes / precisions @ axes.T - own)
        noise = rng.normal(size=(len(hessian), count))
        return solve_triangular(unit.T, axes * np.sqrt(excess.clip(0)) @ noise).T

    def _covariance(self, name: str) -> Matrix:
        """Of the logs of a table's entries in use, under its Dirichlet rows."""
        mass, used = self._masses[name], self._used[name]
        row = used // mass.shape[-1]
        shared = (row[:, None] == row) * polygamma(1, mass.sum(-1).ravel()[row])
        # The margin keeps rounding from making a row of huge counts singular.
        return np.diag(polygamma(1, mass.flat[used]) * (1 + 1e-9)) - shared

    def _expected(self, log_tables: Log, point: Point) -> tuple[Vector, ExpectedDensity]:
        """An E-step: the counts of the entries in use, and Q if there are coordinates."""
        problem = self._problem
        log = problem.parameters(log_tables, point)[0]
        found, parts = problem.expect(log), problem.conjugate + problem.stepped
        density = parts and ExpectedDensity(problem, log, found, parts, point)
        return self._in_use(found.statistics), density  # type: ignore[return-value]

    def _in_use(self, tables: Point) -> Vector:
        return np.concatenate([[], *(tables[k].flat[used] for k, used in self._used.items())])

    def _by_table(self, values: np.ndarray) -> Point:
        ends = np.cumsum([len(used) for used in self._used.values()], dtype=int)
        return dict(zip(self._used, np.split(values, ends, -1), strict=False))


def _num_coordinates(problem: Problem) -> int:
    return sum(map(np.size, problem.origin().values()))
