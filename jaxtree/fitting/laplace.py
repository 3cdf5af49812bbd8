"""A normal approximation to the posterior of the continuous parameters, about their mode."""

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.fitting.m_step import ExpectedDensity, Vector
from jaxtree.fitting.problem import Point, Problem
from jaxtree.parts.tables import Log

MAX_COORDINATES = 4096
_STEP = 2e-3  # coordinates are free of units, so one step suits them all
_LEAST_PRECISION = 0.1  # for a direction that the data leave flat


def check_laplace(problem: Problem) -> None:
    if (size := sum(map(np.size, problem.origin().values()))) > MAX_COORDINATES:
        raise JaxtreeError(
            f"fit_vb can spread {MAX_COORDINATES:,} parameters that are not tables, and this "
            f"model has {size:,}; use fit_svi"
        )


def laplace_draws(
    problem: Problem, log_tables: Log, mode: Point, rng: np.random.Generator, count: int
) -> tuple[Point, float]:
    """Draws of the coordinates, and the log of the volume that they fill."""
    if not problem.priors:
        return {}, 0.0

    def density_at(point: Point) -> ExpectedDensity:
        log = problem.parameters(log_tables, point)[0]
        parts = problem.conjugate + problem.stepped
        return ExpectedDensity(problem, log, problem.expect(log), parts, point)

    def gradient(vector: Vector) -> Vector:
        # After an E-step at this very point, Q has the gradient of the likelihood itself.
        return density_at(centre.point(vector))(vector)[1]

    centre = density_at(mode)
    start = centre.start
    steps = _STEP * np.eye(len(start))
    curvature = np.reshape([gradient(start - h) - gradient(start + h) for h in steps], steps.shape)
    precisions, axes = np.linalg.eigh((curvature + curvature.T) / (4 * _STEP))
    scales = np.maximum(precisions, _LEAST_PRECISION) ** -0.5
    draws = start + rng.normal(size=(count, len(start))) * scales @ axes.T
    return centre.point(draws), float(np.log(scales * np.sqrt(2 * np.pi)).sum())
