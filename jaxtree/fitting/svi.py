"""Stochastic variational inference, by NumPyro, with the states summed out."""

from collections.abc import Iterable
from dataclasses import replace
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

from jaxtree.errors import JaxtreeError, check_count
from jaxtree.files import Location
from jaxtree.fitting.density import Density, density_of
from jaxtree.fitting.draws import check_draws, continuous_values, variational_posterior
from jaxtree.fitting.em import chain_start
from jaxtree.fitting.joint import Sites, first_key, joint, points_at, sites_at
from jaxtree.fitting.optimizers import check_optimizer
from jaxtree.fitting.problem import Point, Problem
from jaxtree.fitting.response import Response
from jaxtree.fitting.template import Fittable, Frozen
from jaxtree.models.data import Data, Extra, nameless, read_rows
from jaxtree.models.family import Family
from jaxtree.models.query import Trees, without_labels
from jaxtree.packing.minibatches import Minibatches, minibatches
from jaxtree.parts.priors import Prior
from jaxtree.results.posterior import Posterior


def fit_svi(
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
    num_steps: int = 1500,
    batch_size: int | None = None,
    optimizer: optax.GradientTransformation | None = None,
    num_samples: int = 200,
) -> Posterior:
    """Approximate the posterior by independent normals on the rows' logits, with NumPyro's SVI.

    The options are those of `fit_em`, but any `prior` above 0 will do. With `batch_size`, each step
    sees one minibatch of so many trees. `optimizer` is any from optax; by default Adam with a
    falling rate. `.elbo` is estimated on all the trees from `num_samples` draws, and `.history`
    holds each step's noisy estimate. `.model` is the approximation's mean. The draws are spread
    about it as those of `fit_vb` are; if the model is too large for that, they are the normals',
    and intervals are refused.
    """
    extra = Extra(log_emissions, log_transitions)
    problem = Problem.of(
        model, trees, num_states, vocabulary, prior, weights, frozen, seed, extra, for_mode=False
    )
    check_count("num_steps", num_steps)
    check_draws(problem, num_samples)
    optimizer = check_optimizer(optimizer or _adam(num_steps), "fit_svi", False)
    rng, density, stack = np.random.default_rng(seed), density_of(problem), None
    if batch_size is not None:
        stack = _minibatches(problem, check_count("batch_size", batch_size), seed)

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
        start = sites_at(problem, chain_start(problem, 0, loop, 200 if stack is None else 10))
        step = partial(_svi_step, problem.family, optimizer, density, start)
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
    draws = points_at(problem, sites, num_samples)
    mean = {name: np.exp(draws[name]).mean(0, np.float64) for name in problem.support}
    mean |= {name: values.mean(0) for name, values in continuous_values(problem, draws).items()}
    model = problem.template.model(mean)
    if (response := _response(problem, draws)).is_affordable:
        draws = response.draw(rng, num_samples, progress).draws
    elbo = -float(np.mean(losses))
    return variational_posterior(problem, model, draws, history, elbo, response.is_affordable)


def _response(problem: Problem, draws: Point) -> Response:
    """About the mean of the guide's log tables and coordinates."""
    point = {name: each.mean(0, np.float64) for name, each in draws.items()}
    logs = {name: point[name] for name in problem.support}
    counts = problem.expect(problem.parameters(logs, point)[0]).statistics
    masses = {k: problem.concentration[k] * on + counts[k] for k, on in problem.support.items()}
    return Response(problem, logs, point, masses)


# The guide is built inside `jit` and the data are arguments, so that all fits of one size share the
# compiled code.
@partial(jax.jit, static_argnums=(0, 1))
def _svi_step(
    family: Family,
    optimizer: optax.GradientTransformation,
    density: Density,
    start: Sites,
    key: PRNGKeyArray,
    state: Any,
    stack: Minibatches | None,
    index: Int[Array, ""],
) -> tuple[Any, Array | None, Sites]:
    """The next state, and the loss and the guide's parameters at this one; or the first state."""

    def guide(density: Density) -> None:
        for site, at in start.items():
            spread = numpyro.param(
                f"{site}.spread", jnp.full_like(at, np.log(0.01 if site in density.priors else 0.1))
            )
            centre = numpyro.param(f"{site}.centre", at)
            numpyro.sample(site, Normal(centre, jnp.exp(spread)).to_event())

    if stack is not None:
        density = _on_minibatch(family, density, stack, index)
    svi = SVI(partial(joint, family), guide, optimizer, Trace_ELBO())
    first = svi.init(key, density)
    if state is None:
        return first, None, {}
    return *svi.update(state._replace(rng_key=key), density), svi.get_params(state)


def _minibatches(problem: Problem, size: int, seed: int) -> Minibatches:
    trees, spec = problem.in_memory().trees, problem.spec
    trees = replace(trees, node_columns={name: trees.node_columns[name] for name in spec.columns})
    trees = trees if spec.labels else without_labels(trees)
    return minibatches(trees, size, problem.template.vocabulary, seed=seed)


def _on_minibatch(
    family: Family, density: Density, stack: Minibatches, index: Int[Array, ""]
) -> Density:
    """The density with one minibatch in the place of all the trees."""
    batch, log = stack[index], density.frozen | density.support
    weights = jnp.where(batch.tree_mask, density.weights[stack.trees[index]] * len(stack), 0)

    def of_nodes(values: Array) -> Array:
        is_real = batch.node_mask.reshape(-1, *[1] * (values.ndim - 1))
        return jnp.where(is_real, values[stack.nodes[index]], 0)

    rows = read_rows(family.spec, batch, family.num_states(log))
    data = Data(nameless(batch), rows, jax.tree.map(of_nodes, density.data.extra))
    return density._replace(data=data, weights=weights)


@cache
def _adam(num_steps: int) -> optax.GradientTransformation:
    return optax.adam(optax.cosine_decay_schedule(0.1, num_steps, 0.01))
