"""Gibbs sampling: given the states, each row's posterior is Dirichlet."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxtree.errors import JaxtreeError
from jaxtree.files import Location
from jaxtree.fitting.chains import Plan, run_chains
from jaxtree.fitting.draws import sampled_posterior
from jaxtree.parts.dirichlet import log_dirichlet
from jaxtree.fitting.hamiltonian import Tuning, nuts_step
from jaxtree.fitting.joint import first_key
from jaxtree.fitting.m_step import as_point, expected_density
from jaxtree.fitting.problem import Point, Problem
from jaxtree.fitting.template import Fittable, Frozen
from jaxtree.models.data import Data, Extra
from jaxtree.models.family import own, prefixed
from jaxtree.models.query import Query, Trees
from jaxtree.parts.priors import Prior
from jaxtree.parts.tables import log_of
from jaxtree.parts.unconstrained import unconstrain
from jaxtree.results.posterior import Posterior
from jaxtree.trees.topology import ranges

MAX_COPIED_NODES = 2**26
_MAX_TREE_DEPTH = 5

State = tuple[Point, Any]
"""The log tables and the coordinates; and the state of NUTS, if some part needs it."""


def fit_gibbs(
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
    num_samples: int = 500,
    num_chains: int = 2,
    num_warmup: int = 500,
    thinning: int = 1,
) -> Posterior:
    """Sample the posterior by drawing all the states of every tree at once, then the tables.

    The options are those of `fit_em`, but any `prior` above 0 will do, and `weights` must be whole
    numbers. Each chain starts from the model given, or else from a MAP fit of its own; it drops
    `num_warmup` sweeps, then keeps every `thinning`-th until it has `num_samples`. Parameters with
    no conjugate draw take a Hamiltonian Metropolis step, given the states.
    """
    extra = Extra(log_emissions, log_transitions)
    problem = Problem.of(
        model, trees, num_states, vocabulary, prior, weights, frozen, seed, extra, for_mode=False
    )
    plan, family = Plan(num_chains, num_warmup, num_samples, thinning), problem.family
    loop = problem.progress("fit_gibbs", progress, checkpoint, plan)
    family.check_conjugate(problem.template.tables)
    data, ones = jax.device_put(_copies(problem))
    stepped = [
        name for part in problem.stepped for name in prefixed(part, own(part, problem.priors))
    ]
    tuning = Tuning(num_warmup, 0.8, _MAX_TREE_DEPTH)
    move = partial(nuts_step, _potential, (family, problem.stepped), tuning, is_new_target=True)

    def sweep(chain: int, index: int, state: State) -> State:
        (point, inner), rng = state, np.random.default_rng([seed, chain, index, 1])
        bits: Any = rng.integers(2**32, size=2, dtype=np.uint32)
        key = jax.random.wrap_key_data(bits, impl="threefry2x32")
        log = problem.parameters({name: point[name] for name in problem.support}, point)[0]
        mass = family.draw_mass(log, data, ones, key)
        found, point = as_point(problem.statistics(log, data, mass, key)), dict(point)
        for name, on in problem.support.items():
            point[name] = log_dirichlet(rng, (problem.concentration[name] + found[name]) * on)
        for part in problem.conjugate:
            drawn = part.conjugate_draw(rng, *(own(part, d) for d in (found, log, problem.priors)))
            point |= as_point(unconstrain(problem.device_priors, prefixed(part, drawn)))
        if stepped:
            inner = move((log, data.rows, mass, problem.device_priors), None, inner.z, inner)
            point |= as_point(inner.z)
        return point, inner

    def begin(chain: int, start: Point) -> State:
        point = start | {name: log_of(start[name]) for name in problem.support}
        if not stepped:
            return point, None
        log, key = problem.log_at(start), first_key(seed, chain)
        given = log, data.rows, family.draw_mass(log, data, ones, key), problem.device_priors
        return point, move(given, key, {name: start[name] for name in stepped}, None)

    draws = run_chains(problem, plan, loop, begin, sweep, lambda state: state[0])
    return sampled_posterior(problem, draws, num_chains)


def _copies(problem: Problem) -> tuple[Data, Any]:
    """Each tree as many times as its weight says, and a weight of 1 for each."""
    trees, copies = problem.in_memory().trees, problem.source.weights
    if (copies % 1).any():
        raise JaxtreeError(
            "fit_gibbs draws states for each copy of a tree, so weights must be whole"
        )
    if problem.size > MAX_COPIED_NODES:
        raise JaxtreeError(
            f"the trees, with their weights, make {problem.size:,.0f} nodes, past fit_gibbs's "
            f"limit of {MAX_COPIED_NODES:,}; use fewer, or fit_vb or fit_nuts"
        )
    chosen = np.repeat(np.arange(len(copies)), copies.astype(int))
    nodes = ranges(trees.offsets[chosen], trees.sizes[chosen])
    extra = (None if each is None else np.asarray(each)[nodes] for each in problem.extra)
    # Nodes that look alike still share the rows of evidence, though not their states.
    shared = not problem.spec.has_only_labels
    query = Query(
        problem.template, trees[chosen], *extra, shared=shared, unshared=True, reused=True
    )
    return query.data, query.weights()


def _potential(static: tuple, given: tuple, point: Point) -> Any:
    return -expected_density(point, *static, *given)  # type: ignore[arg-type]
