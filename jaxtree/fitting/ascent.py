"""Iterating a map that never lowers its objective, faster, from several starts."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxtree.errors import ConvergenceWarning, JaxtreeError, check_count
from jaxtree.fitting.data import InMemory, Source
from jaxtree.fitting.problem import Point, Problem
from jaxtree.fitting.progress import Progress
from jaxtree.fitting.together import together
from jaxtree.parts.tables import float_type, log_of
from jaxtree.results.fit import CONVERGED, FELL, OUT_OF_STEPS, STALLED

Update = Callable[[Point], tuple[float, Point]]
"""From a point whose tables are positive masses, such as counts, to its objective and the next."""


class Visit(NamedTuple):
    masses: Point
    objective: float
    following: Point


class Run(NamedTuple):
    """Where one start has led. It has a `stop_reason` once it is over."""

    end: Any
    history: Float[np.ndarray, " steps"]
    stop_reason: str = ""


class Stopping(NamedTuple):
    """Stop after `max_iter` steps, or once the objective gains less than `tol` of itself."""

    max_iter: int
    tol: float
    unit: float
    """About the largest weight of a tree. An objective below that counts as zero."""

    def __repr__(self) -> str:
        return f"Stopping(max_iter={self.max_iter!r}, tol={self.tol!r})"

    def checked(self) -> "Stopping":
        check_count("max_iter", self.max_iter, 0)
        if self.tol is None or not self.tol >= 0:
            raise JaxtreeError(f"tol must be a number of at least 0, not {self.tol!r}")
        return self

    def is_small(self, gain: float, objective: float) -> bool:
        return gain < self.tol * max(abs(objective), self.unit)

    def reason(self, history: np.ndarray) -> str:
        return OUT_OF_STEPS if len(history) > self.max_iter else ""


def best_run(
    run: Callable[[int], Run], restarts: int, progress: Progress, source: Source | None = None
) -> tuple[Run, np.ndarray]:
    """The best of `run(restart)`, with a warning if it had not converged, and all the ends.

    They run together if the `source` that they share is in memory.
    """
    with progress:
        each = together if isinstance(source, InMemory) else map
        runs = each(run, range(check_count("restarts", restarts)))
        best = next(runs)
        ends = [best.history[-1]]
        for latest in runs:
            ends.append(latest.history[-1])
            best = latest if ends[-1] > best.history[-1] else best
    if best.stop_reason != CONVERGED:
        advice = {
            OUT_OF_STEPS: "raise max_iter, or fit again from the result",
            FELL: "each entry of a sibling step must be a sum of entries of the log tables",
            STALLED: "the learning rate is too large or too small; fit_em can finish the fit",
        }[best.stop_reason]
        outcome = f"{best.stop_reason} after {len(best.history) - 1} steps"
        message = f"{progress.name} did not converge: {outcome}; {advice}"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return best, np.array(ends)


def ascend(
    problem: Problem,
    update: Update,
    start: Point,
    stopping: Stopping,
    accelerate: bool,
    progress: Progress,
    stage: str,
) -> Run:
    """Climb in rounds, and end with masses.

    A round is one step; or with `accelerate`, two steps and then a leap along their curve, if that
    leads higher (SQUAREM, Varadhan and Roland 2008).
    """
    rounding = 50 * float(np.finfo(float_type()).eps)

    def at(masses: Point) -> Visit:
        return Visit(masses, *update(masses))

    def moved(run: Run, point: Visit) -> Run:
        if (loss := run.end.objective - point.objective) <= 0:
            history = np.append(run.history, point.objective)
            progress.bar.set_postfix(objective=f"{point.objective:.7g}", refresh=False)
            return Run(point, history, stopping.reason(history))
        is_noise = loss <= rounding * (abs(run.end.objective) + problem.size)
        return run._replace(stop_reason=CONVERGED if is_noise else FELL)

    def round_(_: int, state: tuple[Run, float, float]) -> tuple[Run, float, float] | None:
        first, settled, reach = state
        if first.stop_reason:
            return None
        first = run = moved(first, at(first.end.following))
        if accelerate and not run.stop_reason:
            run = moved(run, at(run.end.following))
        reached, is_whole = run.end.objective, run is not first or not accelerate
        if run.stop_reason != FELL and is_whole and stopping.is_small(reached - settled, reached):
            run = run._replace(stop_reason=CONVERGED)
        if accelerate and not run.stop_reason:
            leap, length = _leap(
                problem, first.end.masses, run.end.masses, run.end.following, reach
            )
            if (tried := at(leap)).objective >= reached:
                return moved(run, tried), reached, reach * (3 if length == reach else 1)
            reach = max(length / 3, 1.0)
        return run, reached, reach

    point = at(start)
    history = np.array([point.objective])
    run = Run(point, history, stopping.reason(history) if np.isfinite(point.objective) else FELL)
    run = progress.iterate(stage, (run, point.objective, 1.0), round_)[0]
    return run._replace(end=run.end.masses)


def _leap(
    problem: Problem, first: Point, second: Point, third: Point, reach: float
) -> tuple[Point, float]:
    """Extrapolate a table by its logarithms, which keeps masses positive and zeros zero."""
    slopes, bends = {}, {}
    weights: dict[str, Any] = {}
    for name, last in third.items():
        a, b, c, weights[name] = first[name], second[name], last, problem.size / max(last.size, 1)
        if name in problem.support:
            alive = (a > 0) & (b > 0) & (c > 0)
            a, b, c, weights[name] = *(log_of(np.where(alive, t, 1)) for t in (a, b, c)), last
        slopes[name], bends[name] = b - a, c - 2 * b + a

    def size(change: Point) -> float:
        return (
            sum(float((weights[name] * change[name] ** 2).sum()) for name in sorted(third)) ** 0.5
        )

    length, leap = min(max(size(slopes) / max(size(bends), 1e-300), 1), reach), {}
    for name, last in third.items():
        # Bounded, so that no leap buries an entry deeper than later steps can bring it back from.
        change = np.clip(2 * (length - 1) * slopes[name] + (length**2 - 1) * bends[name], -3, 3)
        leap[name] = last * np.exp(change) if name in problem.support else last + change
    return leap, length
