"""The most probable model, by a search and expectation-maximisation."""

from collections.abc import Iterable

from jax.typing import ArrayLike

from jaxtree.errors import check_count
from jaxtree.files import Location
from jaxtree.fitting.anchoring import anchored
from jaxtree.fitting.ascent import Run, Stopping, best_run
from jaxtree.fitting.climbing import climb
from jaxtree.fitting.counting import can_count, fit_by_counting
from jaxtree.fitting.problem import Point, Problem
from jaxtree.fitting.progress import Progress
from jaxtree.fitting.search import first_point
from jaxtree.fitting.template import Fittable, Frozen
from jaxtree.models.data import Extra
from jaxtree.models.query import Trees
from jaxtree.parts.priors import Prior, is_flat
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
    search: bool = True,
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
        search: Look for a good start, by merging and splitting states. Without it, and in the
            paper's EM, each start is random. A model given is the start as it stands.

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
    search = loop.searches(search and (accelerate or not is_flat(prior)))
    if search and prior is None and max_iter:
        problem = anchored(problem)

    def run(restart: int) -> Run:
        start = first_point(problem, restart, -1, max_iter, loop, search)
        return climb(problem, start, -1, stopping, accelerate, loop, f"start {restart + 1}")

    best, ends = best_run(run, restarts, loop, problem.source)
    return Fit(problem.model(best.end), best.history, best.stop_reason, ends)


def chain_start(problem: Problem, index: int, progress: Progress, max_iter: int = 200) -> Point:
    """Where a Bayesian fitter begins: the user's model, or a rough mode from its own search.

    This is the mode of the logits, which exists for any prior.
    """
    start = first_point(problem, index, 0, max_iter, progress, progress.searches(True))
    if problem.template.has_start and index == 0:
        problem.refuse_impossible(start)
        return start
    stopping = Stopping(max_iter, 1e-4, problem.source.unit)
    return climb(problem, start, 0, stopping, True, progress, f"rough fit {index + 1}").end
