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
from jaxtree.fitting.density import Density, total_log_likelihood
from jaxtree.fitting.em import em_step
from jaxtree.fitting.priors import Prior
from jaxtree.fitting.problem import Arrays, Frozen, Problem, log_of
from jaxtree.models.families import Family
from jaxtree.models.model import Model
from jaxtree.models.query import Trees
from jaxtree.results import Fitted
from jaxtree.results.fit import CONVERGED, STALLED, Fit

_PATIENCE = 50  # steps; unlike EM, an optimiser may go down before it goes up
_MODE_GAIN = 1e-4  # at a mode, a step of EM gains less than this fraction of the objective


def _rprop() -> optax.GradientTransformation:
    """optax 0.2.9 applies each Rprop step one update late, but its state holds the right one."""
    late = optax.scale_by_rprop(0.1, max_step_size=1.0)

    def update(slope: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        state = late.update(slope, state)[1]
        return jax.tree.map(jnp.negative, state.prev_updates), state

    return optax.GradientTransformation(late.init, update)


_RPROP = _rprop()


def fit_map(
    model: Fitted | type[Model],
    trees: Trees,
    *,
    num_states: int | None = None,
    vocabulary: Iterable[str] | None = None,
    prior: Prior = None,
    weights: ArrayLike | None = None,
    frozen: Frozen = None,
    seed: int = 0,
    progress: bool | None = None,
    checkpoint: Location | None = None,
    restarts: int = 1,
    max_iter: int = 5000,
    tol: float = 1e-6,
    optimizer: optax.GradientTransformation | None = None,
) -> Fit:
    """Find the mode on the simplex that `fit_em` finds, by gradient steps on softmax logits.

    The options are those of `fit_em`. `optimizer` is any from optax, by default Rprop. The result
    is the best point visited, and `history` ends there. The fit has converged when 50 steps have
    improved on it by less than `tol` of the objective, and a step of EM would gain little too.
    """
    problem = Problem(
        model, trees, num_states, vocabulary, prior, weights, frozen, seed, for_mode=True
    )
    if not isinstance(optimizer, optax.GradientTransformation | None):
        raise JaxtreeError(f"optimizer must be like optax.adam(0.1), not {optimizer!r}")
    optimizer, data, stopping = optimizer or _RPROP, problem.density(), Stopping(max_iter, tol)
    loop = problem.progress("fit_map", progress, checkpoint, stopping)

    def step(_: int, state: tuple[Run, Any, Any]) -> tuple[Run, Any, Any] | None:
        run, logits, inner = state
        if run.stop_reason:
            return None
        value, following, inner = _step(problem.template.family, optimizer, logits, inner, data)
        history = np.append(run.history, float(value))
        if np.isnan(history[-1]):
            raise JaxtreeError("fit_map diverged; give the optimizer a smaller learning rate")
        peak, earlier = history.max(), history[:-_PATIENCE].max(initial=-np.inf)
        reason = CONVERGED if stopping.is_small(peak - earlier, peak) else stopping.reason(history)
        is_best = history.argmax() == len(run.history)
        return Run(logits if is_best else run.end, history, reason), following, inner

    def run(restart: int) -> Run:
        problem.refuse_impossible(start := problem.start(restart))
        logits = jax.device_put({k: log_of(np.where(t > 0, t, 1)) for k, t in start.items()})
        state = Run(logits, np.empty(0)), logits, optimizer.init(logits)
        best, history, reason = loop.iterate(f"start {restart + 1}", state, step)[0]
        end = {k: softmax(np.where(on, best[k], -np.inf), -1) for k, on in problem.support.items()}
        if reason == CONVERGED and not _is_mode(problem, end, max(tol, _MODE_GAIN)):
            reason = STALLED
        return Run(end, history[: history.argmax() + 1], reason)

    best, ends = best_run(run, restarts, stopping, loop)
    return Fit(problem.model(best.end), best.history, best.stop_reason, ends)


def _is_mode(problem: Problem, tables: Arrays, tol: float) -> bool:
    step = em_step(problem)
    objective, following = step(tables)
    # A sibling step that does not suit EM may give negative counts, and so no verdict.
    with np.errstate(invalid="ignore"):
        gain = step(following)[0] - objective
    return bool(np.isnan(gain)) or Stopping(0, tol).is_small(gain, objective)


@partial(jax.jit, static_argnums=(0, 1))
def _step(
    family: Family, optimizer: Any, logits: dict[str, Array], state: Any, data: Density
) -> tuple:
    tables, support, concentration, batch, weights = data

    def loss(logits: dict[str, Array]) -> Array:
        log = {k: jax.nn.log_softmax(jnp.where(support[k], x, -jnp.inf)) for k, x in logits.items()}
        # The density on the simplex itself: no Jacobian for the logits.
        log_prior = sum(
            jnp.vdot(concentration[k] - 1, jnp.where(support[k], log[k], 0)) for k in log
        )
        return -total_log_likelihood(family, tables._replace(**log), batch, weights) - log_prior

    value, slope = jax.value_and_grad(loss)(logits)
    update = optax.with_extra_args_support(optimizer).update
    changes, state = update(slope, state, logits, value=value, grad=slope, value_fn=loss)
    return -value, optax.apply_updates(logits, changes), state
