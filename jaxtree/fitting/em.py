"""Expectation-maximisation."""

from collections.abc import Iterable

import numpy as np
from jax.typing import ArrayLike
from scipy.special import xlogy

from jaxtree.errors import check_count
from jaxtree.files import Location
from jaxtree.fitting.ascent import Run, Stopping, Update, ascend, best_run
from jaxtree.fitting.counting import can_count, fit_by_counting
from jaxtree.fitting.m_step import step_continuous
from jaxtree.fitting.problem import Point, Problem
from jaxtree.fitting.progress import Progress
from jaxtree.fitting.starts import start_point
from jaxtree.fitting.template import Fittable, Frozen
from jaxtree.inference.logspace import log_floor
from jaxtree.models.data import Extra
from jaxtree.models.query import Trees
from jaxtree.parts.priors import Prior
from jaxtree.parts.tables import float_type, log_of, normalised
from jaxtree.results.fit import Fit


def fit_em(
    model: Fittable,
    trees: Trees,
    *,
    num_states: int | None = None,
    vocabulary: Iterable[str] | None = None,
    prior: Prior = None,
    weights: ArrayLike | None = None,
    frozen: Frozen = None,
    log_emissions: ArrayLike | None = None,
    log_transitions: ArrayLike | None = None,
    seed: int = 0,
    progress: bool | None = None,
    checkpoint: Location | None = None,
    restarts: int = 1,
    max_iter: int = 2000,
    tol: float = 1e-6,
    accelerate: bool = True,
) -> Fit:
    """Find the most probable tables by EM. No step lowers the objective.

    Args:
        model: A model class, or what its `using` gives; or a model or a fit to start from, whose
            zeros stay zero.
        trees: The training trees: a `Forest`, a `Batch`, or `Shards` on disk.
        num_states: The number of hidden states, for a class that has them.
        vocabulary: By default a batch's own; or the labels in the forest, with a catch-all for
            unseen ones unless `prior=1`.
        prior: The Dirichlet concentration on every row: one number, or a dict from table names to
            numbers or arrays, and from other parameters to NumPyro distributions. 1 gives maximum
            likelihood; the default smooths lightly, on the data's scale.
        weights: A weight for each tree. A weight of 2 counts as two copies.
        frozen: The names of parameters or observed columns to keep as `model` has them, or a dict
            of parameters.
        log_emissions, log_transitions: Fixed evidence of your own, as in `Model.log_prob`.
        seed: Chooses the random starts. One seed gives one result.
        progress: Whether to show a progress bar; by default only on a terminal.
        checkpoint: A file in which to keep the fit's state. If the fit is stopped, the same call
            goes on from there and ends at the same model.
        restarts: How many starts to try, keeping the best. A model given is the first.
        max_iter: The most steps for each start. Reaching it gives a `ConvergenceWarning`.
        tol: Stop once a round of steps gains less than this fraction of the objective.
        accelerate: Extrapolate between steps. `prior=1, accelerate=False` is the paper's EM.

    Returns:
        The best model, and how the fit went.
    """
    extra = Extra(log_emissions, log_transitions)
    problem = Problem.of(
        model, trees, num_states, vocabulary, prior, weights, frozen, seed, extra, for_mode=True
    )
    stopping = Stopping(max_iter, tol, problem.source.unit).checked()
    if can_count(problem) and checkpoint is None:
        return fit_by_counting(problem, check_count("restarts", restarts))
    loop = problem.progress("fit_em", progress, checkpoint, stopping, accelerate)

    def run(restart: int) -> Run:
        start = start_point(problem, restart)
        return climb(problem, start, -1, stopping, accelerate, loop, f"start {restart + 1}")

    best, ends = best_run(run, restarts, loop)
    return Fit(problem.model(best.end), best.history, best.stop_reason, ends)


def chain_start(problem: Problem, index: int, progress: Progress, max_iter: int = 200) -> Point:
    """Where a Bayesian fitter begins: the user's model, or a rough mode from a random start.

    This is the mode of the logits, which exists for any prior.
    """
    start = start_point(problem, index)
    if problem.template.has_start and index == 0:
        problem.refuse_impossible(start)
        return start
    stopping = Stopping(max_iter, 1e-4, problem.source.unit)
    return climb(problem, start, 0, stopping, True, progress, f"rough fit {index + 1}").end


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
    return run._replace(end=run.end | {name: normalised(run.end[name]) for name in problem.support})


def em_step(problem: Problem, shift: int = -1) -> Update:
    """One step of EM, with the prior plus `shift` as pseudo-counts."""
    pseudo_counts = {k: (c + shift) * problem.support[k] for k, c in problem.concentration.items()}
    # The floor on transitions sends this little even to a state that cannot be reached.
    unused = 100 * np.exp(log_floor(float_type())) * problem.size

    def update(masses: Point) -> tuple[float, Point]:
        tables = {name: normalised(masses[name]) for name in pseudo_counts}
        log, objective = problem.parameters({k: log_of(t) for k, t in tables.items()}, masses)
        found = problem.expect(log)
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
