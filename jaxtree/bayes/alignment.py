"""Undoing label switching: numbering the states of every draw as one reference model does."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from jaxtree.models.spec import Spec
from jaxtree.parts.axes import STATE_AXES, Axes
from jaxtree.parts.part import Arrays
from jaxtree.parts.tables import as_table


def align(spec: Spec, draws: Arrays, reference: Arrays) -> None:
    """Permute, in place, the states and the components of each draw to resemble `reference`.

    Renumbering changes no draw's scores. It is only right where the prior treats states alike.
    """
    for index in range(len(next(iter(draws.values())))):
        draw = {name: values[index] for name, values in draws.items()}
        aligned = (_align_mixture if spec.components else _align_states)(spec, draw, reference)
        for name, values in aligned.items():
            draws[name][index] = values


def constant_entries(draws: np.ndarray) -> np.ndarray:
    """The entries that are the same in every draw, being zeros or fixed; and -1 for the others."""
    return np.where(np.ptp(draws, 0) == 0, draws[0], -1)


def treats_states_alike(spec: Spec, marks: Arrays) -> bool:
    """Whether no renumbering changes the parts, or what marks the entries: a prior or zeros."""
    if any(part.tells_states_apart for part in spec.parts):
        return False
    for name, values in marks.items():
        for kind in (STATE_AXES, ("component",)):
            places = [i for i, axis in enumerate(spec.axes[name].names) if axis in kind]
            # Turning the first two, and turning all, generate every permutation.
            for turned in (2, values.shape[places[0]]) if places else ():
                order = np.arange(values.shape[places[0]])
                order[:turned] = np.roll(order[:turned], 1)
                if not np.array_equal(take_along(values, order, places), values):
                    return False
    return True


def take_along(values: np.ndarray, order: np.ndarray, axes: list[int]) -> np.ndarray:
    for axis in axes:
        values = values.take(order, axis)
    return values


def _likeness(axes: Axes, a: np.ndarray, b: np.ndarray, axis: int) -> np.ndarray:
    """Between each slice of `a` and each of `b` along an axis: 1 if equal, and 0 if far apart."""
    a, b = (np.moveaxis(as_table(axes, x), axis, 0) for x in (a, b))
    left, right = a.reshape(len(a), -1), b.reshape(len(b), -1)
    if axes.is_table:  # the mean Bhattacharyya coefficient of the rows
        return np.sqrt(left) @ np.sqrt(right).T * len(a) / a[..., 0].size
    if (left > 0).all() and (right > 0).all():
        left, right = np.log(left), np.log(right)
    spread = np.concatenate([left, right]).var(0) + 1e-30
    return 1 - ((left[:, None] - right[None]) ** 2 / spread).mean(2) / 8


def _align_states(spec: Spec, draw: Arrays, target: Arrays) -> Arrays:
    axes = spec.component.axes
    places = {name: axes[name].state_axes for name in draw}
    # What a state shows does not depend on the numbering of the others; without that, use all.
    shown = [name for name in draw if len(places[name]) == 1 and name != "root"]
    if not (telling := shown or [name for name in draw if places[name]]):
        return draw
    likeness = sum(_likeness(axes[k], target[k], draw[k], places[k][0]) for k in telling)
    order = linear_sum_assignment(likeness, maximize=True)[1]
    return {name: take_along(values, order, places[name]) for name, values in draw.items()}


def _align_mixture(spec: Spec, draw: Arrays, target: Arrays) -> Arrays:
    axes = spec.component.axes

    def components(stacked: Arrays) -> list[Arrays]:
        return [{name: stacked[name][k] for name in axes} for k in range(len(stacked["weights"]))]

    def likeness(goal: int, own: list[Arrays]) -> Any:
        stacked = {name: np.stack([each[name] for each in own]) for name in axes}
        return sum(_likeness(axes[k], target[k], stacked[k], 0)[goal] for k in axes)

    pairs = [
        [_align_states(spec, own, goal) for own in components(draw)] for goal in components(target)
    ]
    order = linear_sum_assignment([likeness(*each) for each in enumerate(pairs)], maximize=True)[1]
    chosen = [row[k] for row, k in zip(pairs, order, strict=True)]
    aligned = {name: np.stack([own[name] for own in chosen]) for name in axes}
    return {"weights": draw["weights"][order], **aligned}
