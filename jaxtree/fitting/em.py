"""Expectation-maximisation."""

from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from scipy.special import xlogy
from tqdm.auto import tqdm

from jaxtree.fitting.ascent import Run, ascend, best_run
from jaxtree.fitting.priors import Prior
from jaxtree.fitting.problem import Arrays, Frozen, Problem, log_of, normalised
from jaxtree.inference.arithmetic import Scaled
from jaxtree.models.model import Model
from jaxtree.models.query import Trees
from jaxtree.results.fit import Fit


def fit_em(
    model: Model | type[Model],
    trees: Trees,
    *,
    num_states: int | None = None,
    vocabulary: Iterable[str] | None = None,
    prior: Prior = None,
    weights: ArrayLike | None = None,
    frozen: Frozen = None,
    seed: int = 0,
    progress: bool | None = None,
    restarts: int = 1,
    max_iter: int = 2000,
    tol: float = 1e-6,
    accelerate: bool = True,
) -> Fit:
    """Find the most probable tables by EM. No step lowers the objective.

    Args:
        model: A model class, or a model to start from. Its zeros stay zero.
        trees: The training trees.
        num_states: The number of hidden states, for a class that has them.
        vocabulary: By default a batch's own; or the labels in the forest, with a catch-all for
            unseen ones unless `prior=1`.
        prior: The Dirichlet concentration on every row: one number, or a dict from table names to
            numbers or arrays. 1 gives maximum likelihood; the default smooths lightly.
        weights: A weight for each tree. A weight of 2 counts as two copies.
        frozen: The names of tables to keep as `model` has them, or a dict of tables.
        seed: Chooses the random starts. One seed gives one result.
        progress: Whether to show a progress bar; by default only on a terminal.
        restarts: How many starts to try, keeping the best. A model given is the first.
        max_iter: The most steps for each start. Reaching it gives a `ConvergenceWarning`.
        tol: Stop once a round of steps gains less than this fraction of the objective.
        accelerate: Extrapolate between steps. `prior=1, accelerate=False` is the paper's EM.
    """
    problem = Problem(
        model, trees, num_states, vocabulary, prior, weights, frozen, seed, for_mode=True
    )

    def run(restart: int, bar: tqdm) -> Run:
        return _climb(problem, problem.start(restart), -1, max_iter, tol, accelerate, bar)

    best, ends = best_run("fit_em", run, restarts, max_iter, tol, progress)
    return Fit(problem.model(best.end), np.array(best.history), best.stop_reason, ends)


def chain_start(problem: Problem, index: int, max_iter: int = 200) -> Arrays:
    """Where a Bayesian fitter begins: the user's model, or a rough mode from a random start.

    This is the mode of the logits, which exists for any prior.
    """
    start = problem.start(index)
    if problem.has_start and index == 0:
        problem.refuse_impossible({name: log_of(table) for name, table in start.items()})
        return start
    return _climb(problem, start, 0, max_iter, 1e-4, True, tqdm(disable=True)).end


def _climb(
    problem: Problem,
    start: Arrays,
    shift: int,
    max_iter: int,
    tol: float,
    accelerate: bool,
    bar: tqdm,
) -> Run:
    """EM from one start, with the prior plus `shift` as pseudo-counts. It ends with tables."""
    pseudo_counts = {k: (c + shift) * problem.support[k] for k, c in problem.concentration.items()}
    # The floor on transitions sends this little even to a state that cannot be reached.
    unused = 100 * np.exp(Scaled.log_floor(jnp.result_type(float))) * problem.size

    def update(masses: Arrays) -> tuple[float, Arrays]:
        tables = {name: normalised(mass) for name, mass in masses.items()}
        objective, counts = problem.expect({name: log_of(table) for name, table in tables.items()})
        for name, table in tables.items():
            objective += xlogy(pseudo_counts[name], table).sum()
            mass = counts[name] + pseudo_counts[name]
            # A row that nothing uses has no best value, so it keeps the one it has.
            counts[name] = np.where(mass.sum(-1, keepdims=True) > unused, mass, table * unused)
        return objective, counts

    run = ascend(update, start, max_iter, tol, accelerate, bar, problem.size)
    if not np.isfinite(run.history[0]):
        problem.refuse_impossible({name: log_of(table) for name, table in start.items()})
    return run._replace(end={name: normalised(mass) for name, mass in run.end.items()})
