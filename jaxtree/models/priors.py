"""A whole model's prior: what the user gave, and defaults that follow the training trees."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxtree.errors import JaxtreeError
from jaxtree.models.data import Data
from jaxtree.models.family import own, prefixed
from jaxtree.models.query import Reader
from jaxtree.models.spec import Spec
from jaxtree.parts.axes import LABEL_AXES
from jaxtree.parts.part import Arrays, Part, Shapes, Summary
from jaxtree.parts.priors import (
    Prior,
    checked_concentration,
    checked_distribution,
    even_concentration,
    frequency_concentration,
    given_priors,
)


class Summaries(NamedTuple):
    """What default priors and starts need to know of the training trees."""

    labels: Float[np.ndarray, " labels+1"]
    """The weighted number of nodes with a missing label, and with each of the others."""
    parts: tuple[Summary, ...]


def summarise(model: Reader, data: Data, weights: Float[np.ndarray, " trees"]) -> Summaries:
    """One batch's share of the summaries."""
    labels = np.asarray(data.batch.labels) + 1 if model.spec.labels else data.batch.labels * 0
    counts = np.bincount(labels, _node_weights(data, weights), len(model.vocabulary) + 1)
    if data.rows.base is None:
        return Summaries(counts, (np.zeros(0),) * len(model.spec.parts))
    by_row, parts = row_weights(data, weights), zip(model.spec.parts, data.rows.values, strict=True)
    return Summaries(counts, tuple(part.summarise(values, by_row) for part, values in parts))


def row_weights(data: Data, weights: Float[np.ndarray, " trees"]) -> Float[np.ndarray, " rows"]:
    """The weighted number of nodes that each row stands for."""
    of_node, (_, codes, base) = _node_weights(data, weights), data.rows
    return of_node if codes is None else np.bincount(np.asarray(codes) + 1, of_node, len(base))  # type: ignore[arg-type]


def part_shapes(part: Part, model: Reader) -> Shapes:
    shapes = model.spec.shapes(model.num_states, len(model.vocabulary))
    components = (model.spec.components,) if model.spec.components else ()
    return own(part, shapes) | {"states": (*components, model.num_states)}


def resolve_priors(
    model: Reader,
    prior: Prior,
    names: list[str],
    summaries: Summaries | None,
    start: Arrays,
    for_mode: bool,
) -> dict[str, Any]:
    """For each of `names`, a concentration that broadcasts to its table, or a distribution."""
    spec: Spec = model.spec
    shapes = spec.shapes(model.num_states, len(model.vocabulary))
    given = given_priors(prior, spec.declared | spec.axes)
    defaults: dict[str, Any] = {}
    for place, part in enumerate(spec.parts):
        summary = None if summaries is None else summaries.parts[place]
        facts = part_shapes(part, model), own(part, start)
        defaults |= prefixed(part, part.default_priors(summary, *facts, for_mode))
        for name, distribution in own(part, given).items():
            if hasattr(distribution, "log_prob"):
                given[part.prefix + name] = part.prior_from(name, distribution, *facts)

    def resolved(name: str) -> Any:
        axes, chosen = spec.axes[name], given.get(name, defaults.get(name))
        if not axes.is_table:
            if chosen is None:
                raise JaxtreeError(
                    f"{name} has no default prior; give one in prior={{{name!r}: ...}}"
                )
            return checked_distribution(name, chosen, shapes[name])
        shape = axes.table_shape(shapes[name])
        if chosen is None and axes.names[-1] in LABEL_AXES:
            counts = np.zeros(shape[-1]) if summaries is None else summaries.labels[1:]
            chosen = frequency_concentration(counts, for_mode)
        elif chosen is None:
            chosen = even_concentration(shape[-1], for_mode)
        return checked_concentration(name, chosen, shape)

    return {name: resolved(name) for name in names}


def has_default_priors(part: Part, prior: Prior) -> bool:
    return not (isinstance(prior, Mapping) and own(part, dict(prior)))


def _node_weights(data: Data, weights: Float[np.ndarray, " trees"]) -> Float[np.ndarray, " nodes"]:
    return weights[np.asarray(data.batch.tree_index)] * np.asarray(data.batch.node_mask)
