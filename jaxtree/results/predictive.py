"""Prior and posterior predictive draws of the training trees, beside what was observed."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxtree.models.model import Model
from jaxtree.packing.columns import category_codes, numbers_in, pack_column
from jaxtree.parts.dirichlet import exponentiate, log_dirichlet
from jaxtree.parts.part import Arrays
from jaxtree.parts.tables import float_type, from_table
from jaxtree.trees.forest import Forest
from jaxtree.trees.vocabulary import MISSING

if TYPE_CHECKING:
    from jaxtree.results.posterior import Posterior

Prior = dict[str, Any]

MAX_PREDICTED = 2**24
"""The most nodes, or parameters, in the draws of one group."""


def predictive_groups(posterior: "Posterior", count: int, seed: int) -> dict[str, Arrays]:
    """ArviZ's groups for predictive checks, with about `count` draws in each."""
    trees, model, rng = _observed_trees(posterior), posterior.model, np.random.default_rng(seed)
    if trees is None or not count or not (seen := _values(model, trees)):
        return {}
    size = max(trees.num_nodes, sum(values.size for values in model.parameters.values()))
    count, chains = min(count, MAX_PREDICTED // size), posterior.num_chains
    length = posterior.num_draws // chains
    within = np.linspace(0, length - 1, min(max(count // chains, chains), length)).astype(int)
    is_known = {k: ~np.isnan(values.reshape(len(values), -1)).any(1) for k, values in seen.items()}

    def replicates(stack: Model, chosen: np.ndarray) -> Arrays:
        keys = map(jax.random.key, rng.integers(2**31, size=chosen.size))
        drawn = (stack[i].sample(key, trees) for i, key in zip(chosen.flat, keys, strict=True))
        each = [_values(model, forest) for forest in drawn]
        found = {k: np.stack([values[k][rows] for values in each]) for k, rows in is_known.items()}
        return {k: _whole(v).reshape(*chosen.shape, *v.shape[1:]) for k, v in found.items()}

    groups = {"observed_data": {k: _whole(seen[k][rows]) for k, rows in is_known.items()}}
    groups["posterior_predictive"] = replicates(
        posterior.draws, np.arange(chains)[:, None] * length + within
    )
    if count and (prior := _prior_draws(posterior, rng, count)) is not None:
        groups["prior"] = {name: values[None] for name, values in prior.parameters.items()}
        groups["prior_predictive"] = replicates(prior, np.arange(count)[None])
    return groups


def prior_arrays(posterior: "Posterior", rng: np.random.Generator, count: int = 100) -> Arrays:
    """The prior with draws in the place of each distribution; nothing, if one cannot be drawn."""
    found = dict(posterior.prior or {})
    for name, prior in found.items():
        if hasattr(prior, "sample"):
            shape, key = posterior.model.parameters[name].shape, jax.random.key(rng.integers(2**31))
            try:
                whole = prior.expand(shape[: len(shape) - prior.event_dim])
                found[name] = np.asarray(whole.sample(key, (count,)))
            except NotImplementedError:  # an improper prior
                return {}
    return found


def _prior_draws(posterior: "Posterior", rng: np.random.Generator, count: int) -> Model | None:
    if not (prior := prior_arrays(posterior, rng, count)):
        return None
    values = {}
    for name, fitted in posterior.model.parameters.items():
        axes = posterior.spec.axes[name]
        if name in prior and axes.is_table:
            log = log_dirichlet(rng, np.broadcast_to(prior[name], (count, *prior[name].shape)))
            table = exponentiate(log.astype(float_type()), prior[name] > 0)
            values[name] = from_table(axes, table)
        else:  # draws already, or frozen
            values[name] = np.resize(prior.get(name, fitted), (count, *fitted.shape))
    return posterior.spec.wrap(values, posterior.vocabulary)


def _observed_trees(posterior: "Posterior") -> Forest | None:
    """With whole weights as copies; or None, if there is no way to draw such trees."""
    trees, weights = posterior.trees, posterior.weights
    if trees is None or any(getattr(part, "draw", 1) is None for part in posterior.spec.parts):
        return None
    copies = np.ones(len(trees)) if weights is None else weights
    copies = copies > 0 if (copies % 1).any() else copies
    if copies @ trees.sizes * posterior.num_chains**2 > MAX_PREDICTED:
        return None
    return trees[np.repeat(np.arange(len(trees)), copies.astype(int))]


def _values(model: Model, trees: Forest) -> Arrays:
    """What the model observes of each node as numbers: codes for categories, and NaN if unknown."""
    found: Arrays = {}
    if model.spec.labels:
        codes = trees.codes_in(model.vocabulary)
        found["labels"] = np.where(codes < 0, np.nan, codes)
    for part in model.spec.observations:
        name = part.column + "_column" * (part.column in {*model.spec.axes, "labels", "trees"})
        column = pack_column(trees.node_columns[part.column], trees.num_nodes)
        if names := getattr(part, "categories", None) or getattr(part, "states", None):
            codes = np.asarray(category_codes(column, tuple(names)))
            is_single = (codes[:, 0] >= 0) & (codes[:, 1:] == MISSING).all(1)
            column = np.where(is_single, codes[:, 0], np.nan)
        found[name] = numbers_in(name, column)[:, 0]
    return found


def _whole(values: np.ndarray) -> np.ndarray:
    """As integers if they all are, for which ArviZ draws histograms."""
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.int32)
    return whole if np.array_equal(whole, values) else values
