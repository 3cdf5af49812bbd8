"""The No-U-Turn sampler, by NumPyro, with the states summed out."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array
from numpyro.infer.util import log_density

from jaxtree.bayes.sticks import logits_of_log, to_log_table
from jaxtree.errors import JaxtreeError, check_count, check_fraction
from jaxtree.files import Location
from jaxtree.fitting.augmentation import SPARSE, Augmentation, sparse_rows
from jaxtree.fitting.chains import Plan, plan_chains, run_chains
from jaxtree.fitting.density import Density, density_of
from jaxtree.fitting.draws import sampled_posterior
from jaxtree.fitting.hamiltonian import Tuning, nuts_step
from jaxtree.fitting.joint import Sites, first_key, joint, points_at, sites_at
from jaxtree.fitting.problem import Point, Problem
from jaxtree.fitting.template import Fittable, Frozen
from jaxtree.models.data import Extra
from jaxtree.models.family import Family
from jaxtree.models.query import Trees
from jaxtree.parts.dirichlet import log_dirichlet
from jaxtree.parts.priors import Prior
from jaxtree.parts.tables import float_type
from jaxtree.results.posterior import Posterior


def fit_nuts(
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
    num_chains: int | None = None,
    num_warmup: int = 300,
    target_accept_prob: float = 0.8,
    max_tree_depth: int = 10,
) -> Posterior:
    """Sample the posterior with the No-U-Turn sampler.

    The options are those of `fit_em`, but any `prior` above 0 will do; the last two go to NumPyro's
    `NUTS`. There are four chains by default. Each starts from the model given, or else from a
    search of its own. Under a sparse prior, a tempered Gibbs sweep comes before each trajectory.
    """
    extra = Extra(log_emissions, log_transitions)
    problem = Problem.of(
        model, trees, num_states, vocabulary, prior, weights, frozen, seed, extra, for_mode=False
    )
    check_fraction("target_accept_prob", target_accept_prob)
    tuning = Tuning(num_warmup, target_accept_prob, check_count("max_tree_depth", max_tree_depth))
    lengths = num_chains, num_warmup, num_samples
    plan, loop = plan_chains(problem, "fit_nuts", progress, checkpoint, lengths, tuple(tuning))
    static = _potential, problem.family, tuning
    move = partial(nuts_step, *static, density_of(problem), adapts_mass=bool(problem.priors))
    sweeps = _sweeps_if_sparse(problem, plan)

    def begin(chain: int, start: Point) -> Any:
        sites = sites_at(problem, start)
        return move(
            first_key(seed, chain), sites, None, variances=_variances(problem, start, sites)
        )

    def step(chain: int, index: int, state: Any) -> Any:
        if sweeps is None:
            return move(None, state.z, state)
        sites = _after_sweep(problem, sweeps, np.random.default_rng([seed, chain, index]), state.z)
        return move(None, sites, state, is_new_target=True)

    sites, diverging, energy = run_chains(
        problem, plan, loop, begin, step, lambda state: (state.z, state.diverging, state.energy)
    )
    energy[energy == 0] = np.nan  # a checkpoint of 0.2.0 has none
    draws = points_at(problem, sites, len(diverging))
    return sampled_posterior(problem, draws, plan.num_chains, diverging=diverging, energy=energy)


def _variances(problem: Problem, start: Point, sites: Sites) -> np.ndarray:
    """Of each site, if the expected counts were known: NUTS would take long to learn as much."""
    counts, rng = problem.expect(problem.log_at(start)).statistics, np.random.default_rng(0)
    found = {name: np.ones(at.shape) for name, at in sites.items()}
    for name, on in problem.support.items():
        mass = np.broadcast_to(problem.concentration[name] * on + counts[name], (100, *on.shape))
        found[f"{name}.logits"] = logits_of_log(log_dirichlet(rng, mass), on, np.nan).var(0)
    return np.nan_to_num(np.concatenate([found[k] for k in sorted(sites)], axis=None), nan=1)


def _sweeps_if_sparse(problem: Problem, plan: Plan) -> Augmentation | None:
    try:
        return (
            Augmentation(problem, plan.num_chains * plan.length) if sparse_rows(problem) else None
        )
    except JaxtreeError as error:
        raise JaxtreeError(
            f"under a prior below {SPARSE}, NUTS misses modes unless Gibbs sweeps help it, but "
            f"{error}; or raise the prior for {min(sparse_rows(problem))}"
        ) from error


def _after_sweep(
    problem: Problem, sweeps: Augmentation, rng: np.random.Generator, sites: Sites
) -> dict[str, Any]:
    free = {name: on for name, on in problem.support.items() if f"{name}.logits" in sites}
    log: Any = {name: np.zeros(on.shape) for name, on in problem.support.items()}
    log |= {name: to_log_table(sites[f"{name}.logits"], on) for name, on in free.items()}
    log = sweeps.tables(rng, sweeps.hidden(rng, problem.parameters(log, sites)[0])[1])  # type: ignore[arg-type]
    return sites | {
        f"{k}.logits": logits_of_log(log[k], on, sites[f"{k}.logits"]).astype(float_type())
        for k, on in free.items()
    }


def _potential(family: Family, density: Density, sites: Sites) -> Array:
    return -log_density(joint, (family, density), {}, sites)[0]
