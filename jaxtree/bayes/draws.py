"""From draws of tables to a `Posterior`: the best draw, aligned states, and diagnostics."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from numpyro.diagnostics import split_gelman_rubin
from numpyro.infer import MCMC
from scipy.special import log_softmax

from jaxtree.errors import ConvergenceWarning, JaxtreeError, check_count
from jaxtree.fitting.problem import Arrays, Problem
from jaxtree.models.model import Model
from jaxtree.models.query import Trees
from jaxtree.models.tables import STATE_AXES
from jaxtree.results.alignment import align
from jaxtree.results.posterior import MAX_DRAWN_ENTRIES, Posterior
from jaxtree.trees.vocabulary import Vocabulary

_WORST_R_HAT = 1.1


def posterior_from(
    name: str,
    cls: type[Model],
    samples: MCMC | Mapping[str, Any],
    *,
    vocabulary: Iterable[str] | None,
    trees: Trees | None = None,
    align_states: bool | None = None,
) -> Posterior:
    """Wrap the draws that your own sampler or guide made of `sample_model(name, cls, ...)`.

    Args:
        samples: An `MCMC` that has run, or a dict of draws, which may be grouped by chain.
        trees: The training trees. They choose the best draw for `.model`, which is otherwise the
            last, and give ArviZ its log-likelihoods.
        align_states: Whether to number the states of all draws alike. By default they are, unless
            zeros or a fixed table tell them apart, or the emissions are not among the tables.
    """
    diverging = None
    if isinstance(samples, MCMC):
        diverging = samples.get_extra_fields().get("diverging")
        samples = samples.get_samples(group_by_chain=True)
    tables: dict[str, Any] = {"emission": None} if vocabulary is None else {}
    for table in cls.axes.keys() - tables.keys():
        if f"{name}.{table}" not in samples:
            raise JaxtreeError(
                f"the samples have no site {name}.{table}, only {', '.join(samples)}"
            )
        draws, rank = np.asarray(samples[f"{name}.{table}"]), len(cls.axes[table].names)
        num_chains = len(draws) if draws.ndim == rank + 2 else 1
        tables[table] = draws.reshape(-1, *draws.shape[-rank:])
    labels = Vocabulary(() if vocabulary is None else vocabulary)
    stacked = cls.from_tables(jax.device_put([tables[table] for table in cls.axes]), labels)
    posterior = Posterior(
        _draw(stacked, -1), stacked, num_chains, diverging=diverging, fitted_to=trees
    )
    if align_states is None:
        # An entry that is the same in every draw is a structural zero, or in a fixed table.
        drawn = {name: table for name, table in tables.items() if table is not None}
        marks = {k: np.where(np.ptp(table, 0) == 0, table[0], -1) for k, table in drawn.items()}
        align_states = vocabulary is not None and _treats_states_alike(cls, marks)
    return _reviewed(posterior, align_states)


def check_draws(problem: Problem, count: int) -> None:
    """Refuse, before any work, more draws than can be held."""
    entries = sum(table.size for table in problem.template.tables)
    if check_count("num_samples", count) * entries > MAX_DRAWN_ENTRIES:
        raise JaxtreeError(
            f"{count:,} draws of {entries:,} table entries pass the limit of "
            f"{MAX_DRAWN_ENTRIES:,} in all; lower num_samples, or use fewer states or labels"
        )


def log_dirichlet(rng: np.random.Generator, mass: np.ndarray, count: int) -> np.ndarray:
    """The logs of `count` draws of each row."""
    # Gamma(a) is Gamma(a + 1) times U^(1/a), whose log does not underflow however small a is.
    shape = (count, *mass.shape)
    with np.errstate(divide="ignore"):
        gammas = (
            np.log(rng.standard_gamma(mass + 1, shape)) - rng.standard_exponential(shape) / mass
        )
    return log_softmax(gammas, -1)


def stack_of(problem: Problem, draws: Arrays) -> Model:
    """The draws of the fitted tables as a model, with each frozen table repeated."""
    count = len(next(iter(draws.values())))
    # A sparse prior's draws underflow, and a zero would make some trees impossible.
    least = np.finfo(jax.numpy.result_type(float)).tiny
    draws = {name: np.maximum(draws[name], least * on) for name, on in problem.support.items()}
    tables = [
        draws[name] if name in draws else np.broadcast_to(table, (count, *table.shape))
        for name, table in problem.template.tables._asdict().items()
    ]
    return problem.template.from_tables(jax.device_put(tables), problem.template.vocabulary)


def from_chains(
    problem: Problem, draws: Arrays, num_chains: int, diverging: np.ndarray | None = None
) -> Posterior:
    """The posterior of one of our samplers."""
    stacked = stack_of(problem, draws)
    posterior = Posterior(
        _draw(stacked, -1),
        stacked,
        num_chains,
        diverging=diverging,
        fitted_to=problem.require_memory(),
        weights=problem.weights,
    )
    marks = {name: np.asarray(table) for name, table in problem.template.tables._asdict().items()}
    marks |= {name: problem.concentration[name] * on for name, on in problem.support.items()}
    return _reviewed(posterior, _treats_states_alike(type(stacked), marks))


def _draw(draws: Model, index: int) -> Model:
    return jax.tree.map(lambda table: np.asarray(table)[index], draws).replace()


def _reviewed(posterior: Posterior, align_states: bool) -> Posterior:
    def warn(message: str) -> None:
        warnings.warn(message, ConvergenceWarning, stacklevel=5)

    if posterior.diverging is not None and (count := int(np.sum(posterior.diverging))):
        warn(f"{count} of {posterior.num_draws} draws diverged; raise target_accept_prob")
    if (scores := posterior.log_likelihood) is not None:
        weights = np.ones(scores.shape[1]) if posterior.weights is None else posterior.weights
        totals = np.where(weights > 0, scores, 0) @ weights
        posterior = replace(posterior, model=_draw(posterior.draws, int(totals.argmax())))
        chains = totals.reshape(posterior.num_chains, -1)
        if (
            chains.shape[1] >= 4
            and np.ptp(chains)
            and (r_hat := split_gelman_rubin(chains)) > _WORST_R_HAT
        ):
            warn(
                f"the log-likelihood has an R-hat of {r_hat:.2f}: the chains have not mixed, or "
                "sit in different modes; run them longer, or start them all from one fit"
            )
    return (
        replace(posterior, draws=align(posterior.draws, posterior.model))
        if align_states
        else posterior
    )


def _treats_states_alike(cls: type[Model], by_table: Arrays) -> bool:
    """Whether no renumbering changes what marks the entries: a prior, zeros or fixed values."""
    for name, marks in by_table.items():
        for kind in (STATE_AXES, ("component",)):
            places = [i for i, axis in enumerate(cls.axes[name].names) if axis in kind]
            # Turning the first two, and turning all, generate every permutation.
            for turned in (2, marks.shape[places[0]]) if places else ():
                order = np.arange(marks.shape[places[0]])
                order[:turned], moved = np.roll(order[:turned], 1), marks
                for axis in places:
                    moved = moved.take(order, axis)
                if not np.array_equal(moved, marks):
                    return False
    return True
