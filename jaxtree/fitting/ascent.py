"""Iterating a map that never lowers its objective, faster, from several starts."""

import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from tqdm.auto import tqdm

from jaxtree.errors import ConvergenceWarning, JaxtreeError
from jaxtree.fitting.problem import Arrays, check_count, log_of
from jaxtree.results.fit import CONVERGED, FELL, OUT_OF_STEPS

Update = Callable[[Arrays], tuple[float, Arrays]]
"""From positive masses, such as pseudo-counts, to their objective and the next masses."""


class Point(NamedTuple):
    masses: Arrays
    objective: float
    following: Arrays


class Run(NamedTuple):
    """Where one start led."""

    end: Arrays
    history: list[float]
    stop_reason: str


def progress_bar(name: str, progress: bool | None, total: int | None = None) -> tqdm:
    """A bar on standard error: always, never, or by default only on a terminal."""
    return tqdm(
        desc=name, total=total, disable=None if progress is None else not progress, leave=False
    )


def best_run(
    name: str,
    run: Callable[[int, tqdm], Run],
    restarts: int,
    max_iter: int,
    tol: float,
    progress: bool | None,
) -> tuple[Run, np.ndarray]:
    """The best of `run(restart, bar)`, with a warning if it had not converged, and all the ends."""
    check_count("max_iter", max_iter, 0)
    if not tol >= 0:
        raise JaxtreeError(f"tol must not be negative, and is {tol}")
    ends, best = [], None
    with progress_bar(name, progress) as bar:
        for restart in range(check_count("restarts", restarts)):
            latest = run(restart, bar)
            ends.append(latest.history[-1])
            best = latest if best is None or ends[-1] > best.history[-1] else best
    assert best is not None
    if best.stop_reason != CONVERGED:
        advice = {
            OUT_OF_STEPS: "raise max_iter, or fit again from the result",
            FELL: "each entry of a sibling step must be a sum of entries of the log tables",
        }[best.stop_reason]
        message = f"{name} did not converge: {best.stop_reason} after {len(best.history) - 1} steps"
        warnings.warn(f"{message}; {advice}", ConvergenceWarning, stacklevel=3)
    return best, np.array(ends)


def ascend(
    update: Update,
    start: Arrays,
    max_iter: int,
    tol: float,
    accelerate: bool,
    bar: tqdm,
    size: float,
) -> Run:
    """Step until a round gains less than `tol` of the objective. `size` is the data's, in nodes."""
    current = Point(start, *update(start))
    history, settled = [current.objective], current.objective
    points = _accelerated(update, current) if accelerate else _plain(update, current)
    while len(history) <= max_iter and np.isfinite(current.objective):
        point, ends_round = next(points)
        if not point.objective >= current.objective:
            rounding = 50 * jnp.finfo(jnp.result_type(float)).eps * (abs(current.objective) + size)
            is_noise = point.objective >= current.objective - float(rounding)
            return Run(current.masses, history, CONVERGED if is_noise else FELL)
        current = point
        history.append(current.objective)
        bar.set_postfix(objective=f"{current.objective:.7g}", refresh=False)
        bar.update()
        if ends_round:
            if current.objective - settled < tol * max(abs(current.objective), 1):
                return Run(current.masses, history, CONVERGED)
            settled = current.objective
    return Run(current.masses, history, OUT_OF_STEPS)


def _step(update: Update, point: Point) -> Point:
    return Point(point.following, *update(point.following))


def _plain(update: Update, point: Point) -> Iterator[tuple[Point, bool]]:
    while True:
        point = _step(update, point)
        yield point, True


def _accelerated(update: Update, point: Point) -> Iterator[tuple[Point, bool]]:
    """SQUAREM (Varadhan and Roland 2008): after two steps, try a leap along their curve."""
    reach = 1.0
    while True:
        first = _step(update, point)
        yield first, False
        point = _step(update, first)
        yield point, True
        leap, length = _leap(first.masses, point.masses, point.following, reach)
        tried = Point(leap, *update(leap))
        if tried.objective >= point.objective:
            point, reach = tried, reach * (3 if length == reach else 1)
            yield point, False
        else:
            reach = max(length / 3, 1)


def _leap(first: Arrays, second: Arrays, third: Arrays, reach: float) -> tuple[Arrays, float]:
    """Extrapolate the logarithms, which keeps masses positive and zeros zero."""
    slopes, bends = {}, {}
    for name, mass in third.items():
        alive = (first[name] > 0) & (second[name] > 0) & (mass > 0)
        a, b, c = (log_of(np.where(alive, each[name], 1)) for each in (first, second, third))
        slopes[name], bends[name] = b - a, c - 2 * b + a

    def size(change: Arrays) -> float:
        return sum(float((third[name] * change[name] ** 2).sum()) for name in third) ** 0.5

    length = min(max(size(slopes) / max(size(bends), 1e-300), 1), reach)
    # Bounded, so that no leap buries an entry deeper than later steps can bring it back from.
    changes = {k: 2 * (length - 1) * slopes[k] + (length**2 - 1) * bends[k] for k in third}
    return {k: third[k] * np.exp(np.clip(changes[k], -3, 3)) for k in third}, length
