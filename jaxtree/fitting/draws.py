"""From a Bayesian fitter's draws to its `Posterior`, with no more copies of them than needed."""

from typing import Any

import jax
import numpy as np

from jaxtree.bayes.alignment import constant_entries, treats_states_alike
from jaxtree.bayes.review import reviewed
from jaxtree.errors import JaxtreeError, check_count
from jaxtree.fitting.problem import Point, Problem
from jaxtree.models.model import Model
from jaxtree.parts.dirichlet import exponentiate, room_for_draws
from jaxtree.parts.part import Arrays
from jaxtree.parts.tables import float_type, from_table
from jaxtree.parts.unconstrained import constrain
from jaxtree.results.posterior import MAX_DRAWN_ENTRIES, Posterior
from jaxtree.trees.forest import Forest


def check_draws(problem: Problem, count: int) -> None:
    """Refuse, before any work, more draws than can be held."""
    entries = sum(int(np.prod(shape)) for shape in problem.template.shapes.values())
    if check_count("num_samples", count) * entries > MAX_DRAWN_ENTRIES:
        raise JaxtreeError(
            f"{count:,} draws of {entries:,} table entries pass the limit of "
            f"{MAX_DRAWN_ENTRIES:,} in all; lower num_samples, or use fewer states or labels"
        )


def continuous_values(problem: Problem, draws: Point) -> Arrays:
    """The continuous parameters at draws of their coordinates."""
    if not problem.priors:
        return {}
    coordinates = {name: draws[name] for name in problem.priors}
    values = jax.vmap(constrain, (None, 0))(problem.device_priors, coordinates)[0]
    return {name: np.array(each) for name, each in values.items()}


def variational_posterior(
    problem: Problem,
    mean: Model,
    draws: Point,
    history: np.ndarray,
    elbo: float,
    is_corrected: bool,
) -> Posterior:
    """From draws of log tables and coordinates, which are used up."""
    stack = jax.device_put(_stack(problem, draws))
    fields: dict[str, Any] = _training(problem) | {"is_too_narrow": not is_corrected}
    return Posterior(mean, stack, history=history, elbo=elbo, **fields)


def sampled_posterior(
    problem: Problem, draws: Point, num_chains: int, **statistics: np.ndarray
) -> Posterior:
    """From a sampler's draws of log tables and coordinates, which are used up."""
    stack, template = _stack(problem, draws), problem.template
    marks = {
        k: constant_entries(v) for k, v in stack.parameters.items() if k not in problem.support
    }
    marks |= {name: problem.concentration[name] * on for name, on in problem.support.items()}
    # A prior with a value for each state tells them apart.
    is_shared = all(
        len(prior.batch_shape) + len(prior.event_shape) < len(template.shapes[name])
        or not prior.batch_shape
        for name, prior in problem.priors.items()
    )
    is_alike = is_shared and problem.extra.is_empty and treats_states_alike(problem.spec, marks)
    return reviewed(stack, is_alike, num_chains=num_chains, **statistics, **_training(problem))


def _stack(problem: Problem, draws: Point) -> Model:
    """The draws as a model of NumPy arrays, with each frozen parameter repeated."""
    template, values = problem.template, continuous_values(problem, draws)
    count = len(next(iter(draws.values())))
    for name, on in problem.support.items():
        table = exponentiate(draws.pop(name).astype(float_type(), copy=False), on)
        values[name] = np.asarray(from_table(problem.spec.axes[name], table), table.dtype)
    for name in template.frozen:
        values[name] = room_for_draws((count, *template.given[name].shape), float_type())
        values[name][:] = template.given[name]
    return problem.spec.wrap(values, template.vocabulary)


def _training(problem: Problem) -> dict[str, Any]:
    source = problem.source
    if not isinstance(source.trees, Forest):
        return {}
    evidence = None if problem.extra.is_empty else problem.extra
    prior = {name: problem.concentration[name] * on for name, on in problem.support.items()}
    return {
        "fitted_to": source.trees,
        "weights": source.weights,
        "evidence": evidence,
        "prior": prior | problem.priors,
    }
