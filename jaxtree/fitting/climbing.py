"""A step of expectation-maximisation, and a climb by such steps from one start."""

import numpy as np
from scipy.special import xlogy

from jaxtree.fitting.ascent import Run, Stopping, Update, ascend
from jaxtree.fitting.m_step import step_continuous
from jaxtree.fitting.problem import Expectation, Point, Problem
from jaxtree.fitting.progress import Progress
from jaxtree.inference.logspace import log_floor
from jaxtree.parts.tables import Log, float_type, log_of, normalised


def climb(
    problem: Problem,
    start: Point,
    shift: int,
    stopping: Stopping,
    accelerate: bool,
    progress: Progress,
    stage: str,
) -> Run:
    """EM from one start. It ends with a point."""
    run = ascend(problem, em_step(problem, shift), start, stopping, accelerate, progress, stage)
    if not np.isfinite(run.history[0]):
        problem.refuse_impossible(start)
    return run._replace(end=as_tables(problem, run.end))


def as_tables(problem: Problem, masses: Point) -> Point:
    """The point with its counts scaled to probabilities."""
    return masses | {name: normalised(masses[name]) for name in problem.support}


def em_step(problem: Problem, shift: int = -1) -> Update:
    """One step of EM, with the prior plus `shift` as pseudo-counts."""
    pseudo_counts = {k: (c + shift) * problem.support[k] for k, c in problem.concentration.items()}
    # The floor on transitions sends this little even to a state that cannot be reached.
    unused = 100 * np.exp(log_floor(float_type())) * problem.size

    def update(masses: Point) -> tuple[float, Point]:
        tables = {name: normalised(masses[name]) for name in pseudo_counts}
        log, objective = problem.parameters({k: log_of(t) for k, t in tables.items()}, masses)
        found = _expect(problem, log)
        objective += found.log_likelihood
        if not np.isfinite(objective):
            return objective, masses
        following = step_continuous(problem, masses, log, found, problem.stepped)
        for name, table in tables.items():
            objective += xlogy(pseudo_counts[name], table).sum()
            mass = found.statistics[name] + pseudo_counts[name]
            # A row that nothing uses has no best value, so it keeps the one it has.
            following[name] = np.where(mass.sum(-1, keepdims=True) > unused, mass, table * unused)
        return objective, following

    return update


def _expect(problem: Problem, log: Log) -> Expectation:
    """The E-step, spared the second pass that the underflow guard makes for vanishing transitions.

    Those are raised to the guard's floor. If next to nothing then takes them, that was harmless.
    """
    floor = log_floor(float_type()) + 1e-3
    steps = (name for name in problem.spec.step_tables if name in problem.support)
    low = {name: (log[name] < floor) & problem.support[name] for name in steps}
    if not any(is_low.any() for is_low in low.values()):
        return problem.expect(log)
    found = problem.expect(log | {k: np.where(is_low, floor, log[k]) for k, is_low in low.items()})
    counts, weights = found.statistics, problem.source.weights
    taken = sum(abs(counts[name][is_low]).sum() for name, is_low in low.items())
    if not taken < 8 * np.finfo(float_type()).eps * weights[weights > 0].min():
        return problem.expect(log)
    lowered = {name: counts[name] * np.exp(np.minimum(log[name] - floor, 0)) for name in low}
    return found._replace(statistics=counts | lowered)
