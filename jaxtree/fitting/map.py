"""The posterior mode by gradient ascent with optax."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike
from jaxtyping import Array
from scipy.special import softmax

from jaxtree.errors import JaxtreeError
from jaxtree.files import Location
from jaxtree.fitting.ascent import Run, Stopping, best_run
from jaxtree.fitting.climbing import em_step
from jaxtree.fitting.density import Density, density_of, total_log_likelihood
from jaxtree.fitting.m_step import as_point
from jaxtree.fitting.optimizers import RPROP, check_optimizer
from jaxtree.fitting.problem import Point, Problem
from jaxtree.fitting.search import first_point
from jaxtree.fitting.template import Fittable, Frozen
from jaxtree.models.data import Extra
from jaxtree.models.family import Family
from jaxtree.models.query import Trees
from jaxtree.parts.priors import Prior
from jaxtree.parts.tables import log_of
from jaxtree.parts.unconstrained import constrain
from jaxtree.results.fit import CONVERGED, STALLED, Fit

_PATIENCE = 50  # steps; unlike EM, an optimiser may go down before it goes up
_MODE_GAIN = 1e-4  # at a mode, a step of EM gains less than this fraction of the objective


def fit_map(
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
    max_iter: int = 5000,
    tol: float = 1e-6,
    optimizer: optax.GradientTransformation | None = None,
    search: bool = True,
) -> Fit:
    """Find the mode on the simplex that `fit_em` finds, by gradient steps on softmax logits.

    The options are those of `fit_em`. `optimizer` is any from optax, by default Rprop. The result
    is the best point visited, and `history` ends there. The fit has converged when 50 steps have
    improved on it by less than `tol` of the objective, and a step of EM would gain little too.
    """
    extra = Extra(log_emissions, log_transitions)
    problem = Problem.of(
        model, trees, num_states, vocabulary, prior, weights, frozen, seed, extra, for_mode=True
    )
    optimizer, unit = (
        check_optimizer(optimizer or RPROP, "fit_map", True),
        min(problem.source.unit, 1),
    )
    data, stopping = density_of(problem), Stopping(max_iter, tol, problem.source.unit).checked()
    step_at = partial(_step, problem.family, optimizer, problem.is_flat, data, unit)
    loop = problem.progress("fit_map", progress, checkpoint, stopping)
    search = loop.searches(search)

    def step(_: int, state: tuple[Run, Any, Any]) -> tuple[Run, Any, Any] | None:
        run, logits, inner = state
        if run.stop_reason:
            return None
        value, following, inner = step_at(logits, inner)
        history = np.append(run.history, float(value) * unit)
        if np.isnan(history[-1]):
            raise JaxtreeError("fit_map diverged; give the optimizer a smaller learning rate")
        peak, earlier = history.max(), history[:-_PATIENCE].max(initial=-np.inf)
        reason = CONVERGED if stopping.is_small(peak - earlier, peak) else stopping.reason(history)
        is_best = history.argmax() == len(run.history)
        return Run(logits if is_best else run.end, history, reason), following, inner

    def run(restart: int) -> Run:
        start = first_point(problem, restart, -1, max_iter, loop, search)
        problem.refuse_impossible(start)
        tables = {k: log_of(np.where(start[k] > 0, start[k], 1)) for k in problem.support}
        logits = jax.device_put(start | tables)
        state = Run(logits, np.empty(0)), logits, optimizer.init(logits)
        best, history, reason = loop.iterate(f"start {restart + 1}", state, step)[0]
        end = as_point(best)
        end |= {k: softmax(np.where(on, end[k], -np.inf), -1) for k, on in problem.support.items()}
        if reason == CONVERGED and not _is_mode(problem, end, max(tol, _MODE_GAIN)):
            reason = STALLED
        return Run(end, history[: history.argmax() + 1], reason)

    best, ends = best_run(run, restarts, loop, problem.source)
    return Fit(problem.model(best.end), best.history, best.stop_reason, ends)


def _is_mode(problem: Problem, point: Point, tol: float) -> bool:
    step = em_step(problem)
    objective, following = step(point)
    # A sibling step that does not suit EM may give negative counts, and so no verdict.
    with np.errstate(invalid="ignore"):
        gain = step(following)[0] - objective
    return bool(np.isnan(gain)) or Stopping(0, tol, problem.source.unit).is_small(gain, objective)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _step(
    family: Family,
    optimizer: Any,
    is_flat: bool,
    density: Density,
    unit: float,
    logits: dict[str, Array],
    state: Any,
) -> tuple:
    """The objective, in a `unit` that keeps tiny weights from vanishing; and the next logits."""
    support = density.support

    def loss(logits: dict[str, Array]) -> Array:
        log = {
            k: jax.nn.log_softmax(jnp.where(on, logits[k], -jnp.inf)) for k, on in support.items()
        }
        values, log_prior = constrain(density.priors, {k: logits[k] for k in density.priors})
        log_prior = 0 if is_flat else log_prior
        for name, on in support.items():
            # The density on the simplex itself: no Jacobian for the logits.
            log_prior += jnp.vdot(density.concentration[name] - 1, jnp.where(on, log[name], 0))
        parameters, weights = density.frozen | log | values, density.weights / unit
        return -total_log_likelihood(family, parameters, density.data, weights) - log_prior / unit

    value, gradient = jax.value_and_grad(loss)(logits)
    changes, state = optimizer.update(
        gradient, state, logits, value=value, grad=gradient, value_fn=loss
    )
    return -value, optax.apply_updates(logits, changes), state
