"""The posterior mode by gradient ascent with optax."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Float
from scipy.special import softmax
from tqdm.auto import tqdm

from jaxtree.errors import JaxtreeError
from jaxtree.fitting.ascent import Run, best_run
from jaxtree.fitting.priors import Prior
from jaxtree.fitting.problem import Frozen, Problem, log_of
from jaxtree.models.families import Family, PerTree
from jaxtree.models.model import Model
from jaxtree.models.query import Trees
from jaxtree.models.tables import Tables
from jaxtree.results.fit import CONVERGED, OUT_OF_STEPS, Fit
from jaxtree.trees.batch import Batch

_PATIENCE = 50  # steps; unlike EM, an optimiser may go down before it goes up
_RPROP = optax.rprop(0.1, max_step_size=1.0)


def fit_map(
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
    max_iter: int = 5000,
    tol: float = 1e-6,
    optimizer: optax.GradientTransformation | None = None,
) -> Fit:
    """Find the mode on the simplex that `fit_em` finds, by gradient steps on softmax logits.

    The options are those of `fit_em`. `optimizer` is any from optax, by default Rprop. The result
    is the best point visited, and `history` ends there. The fit has converged when 50 steps have
    improved on it by less than `tol` of the objective.
    """
    problem = Problem(
        model, trees, num_states, vocabulary, prior, weights, frozen, seed, for_mode=True
    )
    optimizer = optimizer or _RPROP
    pseudo_counts = {name: c - 1 for name, c in problem.concentration.items()}

    def run(restart: int, bar: tqdm) -> Run:
        start = {name: log_of(table) for name, table in problem.start(restart).items()}
        problem.refuse_impossible(start)
        fixed = problem.with_frozen(start), problem.support, pseudo_counts, problem.weights
        data = *jax.device_put(fixed), problem.batch
        best = logits = jax.device_put(
            {k: np.where(on, start[k], 0) for k, on in problem.support.items()}
        )
        state, history, peaks, reason = optimizer.init(logits), [], [-np.inf], OUT_OF_STEPS
        for _ in range(max_iter + 1):
            value, following, state = _step(problem.template.family, optimizer, logits, state, data)
            history.append(float(value))
            if np.isnan(history[-1]):
                raise JaxtreeError("fit_map diverged; give the optimizer a smaller learning rate")
            best = logits if history[-1] > peaks[-1] else best
            logits = following
            peaks.append(max(peaks[-1], history[-1]))
            bar.update()
            if len(history) > _PATIENCE and peaks[-1] - peaks[-_PATIENCE] < tol * max(
                -peaks[-1], 1
            ):
                reason = CONVERGED
                break
        end = {k: softmax(np.where(on, best[k], -np.inf), -1) for k, on in problem.support.items()}
        return Run(end, history[: np.argmax(history) + 1], reason)

    best, ends = best_run("fit_map", run, restarts, max_iter, tol, progress)
    return Fit(problem.model(best.end), np.array(best.history), best.stop_reason, ends)


@partial(jax.jit, static_argnums=(0, 1))
def _step(
    family: Family, optimizer: Any, logits: dict[str, Array], state: Any, data: tuple
) -> tuple:
    tables, support, pseudo_counts, weights, batch = data

    def loss(logits: dict[str, Array]) -> Array:
        log = {k: jax.nn.log_softmax(jnp.where(support[k], x, -jnp.inf)) for k, x in logits.items()}
        # The density on the simplex itself: no Jacobian for the logits.
        log_prior = sum(jnp.vdot(pseudo_counts[k], jnp.where(support[k], log[k], 0)) for k in log)
        return -total_log_likelihood(family, tables._replace(**log), batch, weights) - log_prior

    value, slope = jax.value_and_grad(loss)(logits)
    update = optax.with_extra_args_support(optimizer).update
    changes, state = update(slope, state, logits, value=value, grad=slope, value_fn=loss)
    return -value, optax.apply_updates(logits, changes), state


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def total_log_likelihood(
    family: Family, log: Tables, batch: Batch, weights: PerTree
) -> Float[Array, ""]:
    """The weighted sum of the scores. Its value and gradient together cost one E-step."""
    return _weighted(family.score(log, batch), weights)


def _weighted(scores: PerTree, weights: PerTree) -> Float[Array, ""]:
    return (jnp.where(weights > 0, scores, 0) * weights).sum()


def _with_counts(
    family: Family, log: Tables, batch: Batch, weights: PerTree
) -> tuple[Array, Tables]:
    scores, counts = family.count(log, batch, weights)
    return _weighted(scores, weights), counts


total_log_likelihood.defvjp(
    _with_counts, lambda _, counts, slope: (jax.tree.map(lambda c: slope * c, counts), None, None)
)
