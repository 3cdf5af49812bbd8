"""Undoing label switching: numbering the states of every draw as one reference model does."""

from typing import Any

import jax
import numpy as np
from scipy.optimize import linear_sum_assignment

from jaxtree.models.mixture import Mixture
from jaxtree.models.model import Model
from jaxtree.models.tables import STATE_AXES, Axes

Arrays = dict[str, np.ndarray]


def align(draws: Model, reference: Model) -> Model:
    """Permute the states, and a mixture's components, of each draw to resemble `reference`.

    Renumbering changes no draw's scores. It is only right where the prior treats states alike.
    """
    target, stacked = _arrays(reference), _arrays(draws)
    aligned = []
    for index in range(len(next(iter(stacked.values())))):
        draw = {name: table[index] for name, table in stacked.items()}
        if isinstance(reference, Mixture):
            aligned.append(_align_mixture(draw, target, reference.component.axes))
        else:
            aligned.append(_align_states(draw, target, reference.axes))
    tables = {name: np.stack([draw[name] for draw in aligned]) for name in stacked}
    return draws.from_tables(jax.device_put(list(map(tables.get, draws.axes))), draws.vocabulary)


def _arrays(model: Model) -> Arrays:
    return {
        k: np.asarray(table) for k, table in model.tables._asdict().items() if table is not None
    }


def _overlap(a: np.ndarray, b: np.ndarray, axis: int) -> np.ndarray:
    """The mean Bhattacharyya coefficient of the rows, between each two slices along an axis."""
    left, right = (np.sqrt(np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1)) for x in (a, b))
    return left @ right.T * a.shape[axis] / a[..., 0].size


def _align_states(draw: Arrays, target: Arrays, axes: dict[str, Axes]) -> Arrays:
    places = {k: [i for i, name in enumerate(axes[k].names) if name in STATE_AXES] for k in draw}
    if not any(places.values()):
        return draw
    # What a state emits does not depend on the numbering of the others; without that, use all.
    telling = ["emission"] if "emission" in draw else [name for name in draw if places[name]]
    overlap = sum(_overlap(target[name], draw[name], places[name][0]) for name in telling)
    order = linear_sum_assignment(overlap, maximize=True)[1]

    def renumbered(name: str) -> np.ndarray:
        table = draw[name]
        for axis in places[name]:
            table = table.take(order, axis)
        return table

    return {name: renumbered(name) for name in draw}


def _align_mixture(draw: Arrays, target: Arrays, axes: dict[str, Axes]) -> Arrays:
    def components(tables: Arrays) -> list[Arrays]:
        own = [name for name in tables if name in axes]
        return [{name: tables[name][k] for name in own} for k in range(len(tables["weights"]))]

    def likeness(a: Arrays, b: Arrays) -> Any:
        return sum(np.sqrt(a[name] * b[name]).sum(-1).mean() for name in a)

    goals = components(target)
    pairs = [[_align_states(own, goal, axes) for own in components(draw)] for goal in goals]
    overlap = [[likeness(own, goal) for own in row] for row, goal in zip(pairs, goals, strict=True)]
    order = linear_sum_assignment(overlap, maximize=True)[1]
    chosen = [row[k] for row, k in zip(pairs, order, strict=True)]
    tables = {name: np.stack([own[name] for own in chosen]) for name in chosen[0]}
    return {"weights": draw["weights"][order], **tables}
