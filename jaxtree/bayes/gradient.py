"""NUTS and stochastic variational inference, by NumPyro, with the states summed out."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
from jax.typing import ArrayLike
from jaxtyping import Array
from numpyro.infer import NUTS, SVI, Trace_ELBO, init_to_value
from numpyro.infer.autoguide import AutoNormal

from jaxtree.bayes.draws import from_chains, stack_of
from jaxtree.bayes.sites import latent_values, sample_log_table
from jaxtree.bayes.sticks import to_log_table
from jaxtree.errors import JaxtreeError
from jaxtree.fitting.ascent import progress_bar
from jaxtree.fitting.em import chain_start
from jaxtree.fitting.gradient import total_log_likelihood
from jaxtree.fitting.priors import Prior
from jaxtree.fitting.problem import Arrays, Frozen, Problem, check_count
from jaxtree.models.families import PerTree
from jaxtree.models.model import Model
from jaxtree.models.query import Trees
from jaxtree.results.posterior import Posterior
from jaxtree.trees.batch import Batch, minibatches


def fit_nuts(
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
    num_samples: int = 500,
    num_chains: int = 2,
    num_warmup: int = 300,
    target_accept_prob: float = 0.8,
    max_tree_depth: int = 10,
) -> Posterior:
    """Sample the posterior with the No-U-Turn sampler.

    The options are those of `fit_em`, but any `prior` above 0 will do; the last two go to NumPyro's
    `NUTS`. Each chain starts from the model given, or else from a MAP fit of its own.
    """
    problem = Problem(
        model, trees, num_states, vocabulary, prior, weights, frozen, seed, for_mode=False
    )
    length = check_count("num_warmup", num_warmup, 0) + check_count("num_samples", num_samples)
    joint = partial(_joint, problem, problem.batch, problem.weights)
    chains = range(check_count("num_chains", num_chains))
    starts = [
        latent_values(chain_start(problem, 0 if problem.has_start else chain)) for chain in chains
    ]
    kernel = NUTS(joint, target_accept_prob=target_accept_prob, max_tree_depth=max_tree_depth)
    # Stepping the kernel here, not through `MCMC`, compiles it once for all the chains.
    begin = jax.jit(lambda key, start: kernel.init(key, num_warmup, start, (), {}))
    step = jax.jit(lambda state: kernel.sample(state, (), {}))
    kept = []
    with progress_bar("fit_nuts", progress, num_chains * length) as bar:
        for key, start in zip(
            jax.random.split(jax.random.key(seed), num_chains), starts, strict=True
        ):
            state = begin(key, start)
            for index in range(length):
                state = jax.block_until_ready(step(state))
                kept += [(state.z, state.diverging)] if index >= num_warmup else []
                bar.update()
    sites, diverging = jax.tree.map(lambda *each: np.stack(each), *kept)
    return from_chains(problem, _tables(problem, sites, len(kept)), num_chains, diverging)


def fit_svi(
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
    rate = optax.cosine_decay_schedule(0.1, check_count("num_steps", num_steps), 0.01)
    keys, joint = jax.random.split(jax.random.key(seed), 3), partial(_joint, problem)
    everything = problem.batch, jnp.asarray(problem.weights)
    stack = None
    if batch_size is not None:
        size = check_count("batch_size", batch_size)
        stack = minibatches(problem.forest, size, problem.template.vocabulary, seed=seed)

    # With minibatches, a pass over all the trees is what the user wants to avoid.
    start = latent_values(chain_start(problem, 0, max_iter=200 if stack is None else 10))
    guide = AutoNormal(joint, init_loc_fn=init_to_value(values=start))
    svi = SVI(joint, guide, optimizer or optax.adam(rate), Trace_ELBO())

    @jax.jit
    def step(state: Any, index: Array, stack: Any, batch: Batch, weights: PerTree) -> tuple:
        if stack is not None:
            batch = stack[index]
            weights = weights[stack.trees[index]] * batch.tree_mask * len(stack)
        return svi.update(state, batch, weights)

    state, history, rng = svi.init(keys[0], *everything), [], np.random.default_rng(seed)
    count = 1 if stack is None else len(stack)
    order = np.concatenate([rng.permutation(count) for _ in range(num_steps // count + 1)])
    with progress_bar("fit_svi", progress, num_steps) as bar:
        for index in order[:num_steps]:
            state, loss = step(state, index, stack, *everything)
            history.append(-float(loss))
            if not np.isfinite(history[-1]):
                raise JaxtreeError("fit_svi diverged; give the optimizer a smaller learning rate")
            bar.update()

    fitted = svi.get_params(state)
    bound = Trace_ELBO(check_count("num_samples", num_samples), vectorize_particles=False)
    loss = jax.jit(lambda *data: bound.loss(keys[1], fitted, joint, guide, *data))(*everything)
    draws = _tables(
        problem, guide.sample_posterior(keys[2], fitted, sample_shape=(num_samples,)), num_samples
    )
    return Posterior(
        problem.model({name: table.mean(0) for name, table in draws.items()}),
        stack_of(problem, draws),
        history=np.array(history),
        elbo=-float(loss),
        fitted_to=problem.forest,
    )


def _joint(problem: Problem, batch: Batch, weights: PerTree) -> None:
    """The NumPyro model of a problem."""
    concentration: Any = problem.concentration
    log = {k: sample_log_table(k, concentration[k], on) for k, on in problem.support.items()}
    tables = jax.tree.map(jnp.asarray, problem.with_frozen(log))
    numpyro.factor("trees", total_log_likelihood(problem.template.family, tables, batch, weights))


def _tables(problem: Problem, sites: dict[str, Any], count: int) -> Arrays:
    def table(name: str, support: np.ndarray) -> np.ndarray:
        logits = sites.get(f"{name}.logits", np.zeros((count, *support.shape[:-1], 0)))
        return np.exp(np.asarray(to_log_table(jnp.asarray(logits), support), np.float64))

    return {name: table(name, support) for name, support in problem.support.items()}
