"""Stochastic variational inference, by NumPyro, with the states summed out."""

from collections.abc import Iterable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Int, PRNGKeyArray
from numpyro.distributions import Normal
from numpyro.infer import SVI, Trace_ELBO

from jaxtree.bayes.draws import check_draws, stack_of
from jaxtree.bayes.sites import latent_values
from jaxtree.errors import JaxtreeError, check_count
from jaxtree.files import Location
from jaxtree.fitting.density import Density
from jaxtree.fitting.em import chain_start
from jaxtree.fitting.joint import Sites, first_key, joint, tables_at
from jaxtree.fitting.priors import Prior
from jaxtree.fitting.problem import Frozen, Problem
from jaxtree.models.families import Family
from jaxtree.models.model import Model
from jaxtree.models.query import Trees
from jaxtree.packing.minibatches import Minibatches, minibatches
from jaxtree.results import Fitted
from jaxtree.results.posterior import Posterior


def fit_svi(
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
    num_steps: int = 1500,
    batch_size: int | None = None,
    optimizer: optax.GradientTransformation | None = None,
    num_samples: int = 200,
) -> Posterior:
    """Approximate the posterior by independent normals on the rows' logits, with NumPyro's SVI.

    The options are those of `fit_em`, but any `prior` above 0 will do. With `batch_size`, each step
    sees one minibatch of so many trees. `optimizer` is any from optax; by default Adam with a
    falling rate. `.elbo` is estimated on all the trees from `num_samples` draws, and `.history`
    holds each step's noisy estimate. `.model` is the mean of the draws.
    """
    problem = Problem(
        model, trees, num_states, vocabulary, prior, weights, frozen, seed, for_mode=False
    )
    check_count("num_steps", num_steps)
    check_draws(problem, num_samples)
    rng, data, stack = np.random.default_rng(seed), problem.density(), None
    if batch_size is not None:
        size = check_count("batch_size", batch_size)
        stack = minibatches(problem.require_memory(), size, problem.template.vocabulary, seed=seed)

    count = 1 if stack is None else len(stack)
    order = np.concatenate([rng.permutation(count) for _ in range(num_steps // count + 1)])

    def advance(index: int, carry: tuple[Any, np.ndarray]) -> tuple[Any, np.ndarray]:
        state, history = carry
        state, loss, _ = step(state.rng_key, state, stack, order[index])
        history[index] = -float(loss)
        if not np.isfinite(history[index]):
            raise JaxtreeError("fit_svi diverged; give the optimizer a smaller learning rate")
        return state, history

    with problem.progress("fit_svi", progress, checkpoint, num_steps, batch_size) as loop:
        # With minibatches, a pass over all the trees is what the user wants to avoid.
        start = latent_values(chain_start(problem, 0, loop, 200 if stack is None else 10))
        family, optimizer = problem.template.family, optimizer or _adam(num_steps)
        step = partial(_svi_step, family, optimizer, data, start)
        first = step(first_key(seed, 0), None, None, 0)[0], np.zeros(num_steps)
        state, history = loop.iterate("steps", first, advance, num_steps)

    losses, key = np.empty(num_samples), state.rng_key
    for sample in range(num_samples):
        following, loss, fitted = step(key, state, None, order[0])
        losses[sample], key = loss, following.rng_key
    sites = {}
    for site, at in start.items():
        centre, spread = fitted[f"{site}.centre"], np.exp(fitted[f"{site}.spread"])
        sites[site] = rng.normal(centre, spread, (num_samples, *at.shape))
    draws = tables_at(problem, sites, num_samples)
    return Posterior(
        problem.model({name: table.mean(0) for name, table in draws.items()}),
        stack_of(problem, draws),
        history=history,
        elbo=-float(np.mean(losses)),
        fitted_to=problem.require_memory(),
        weights=problem.weights,
    )


# The guide is built inside `jit` and the data are arguments, so that all fits of one size share the
# compiled code.
@partial(jax.jit, static_argnums=(0, 1))
def _svi_step(
    family: Family,
    optimizer: optax.GradientTransformation,
    data: Density,
    start: Sites,
    key: PRNGKeyArray,
    state: Any,
    stack: Minibatches | None,
    index: Int[Array, ""],
) -> tuple[Any, Array | None, Sites]:
    """The next state, and the loss and the guide's parameters at this one; or the first state."""

    def guide(data: Density) -> None:
        for site, at in start.items():
            spread = numpyro.param(f"{site}.spread", jnp.full_like(at, np.log(0.1)))
            centre = numpyro.param(f"{site}.centre", at)
            numpyro.sample(site, Normal(centre, jnp.exp(spread)).to_event())

    if stack is not None:
        batch = stack[index]
        weights = data.weights[stack.trees[index]] * batch.tree_mask * len(stack)
        data = data._replace(batch=batch, weights=weights)
    svi = SVI(partial(joint, family), guide, optimizer, Trace_ELBO())
    first = svi.init(key, data)
    if state is None:
        return first, None, {}
    return *svi.update(state._replace(rng_key=key), data), svi.get_params(state)


@cache
def _adam(num_steps: int) -> optax.GradientTransformation:
    return optax.adam(optax.cosine_decay_schedule(0.1, num_steps, 0.01))
