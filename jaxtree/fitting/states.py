"""Merging, splitting and dropping states, written once for all parameters from their axes.

In a mixture of models without states, the components stand for the states. A problem has room for
so many states, of which the first are in use. The others are next to impossible to enter, so the
number in use changes with no compiling.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.special import xlogy

from jaxtree.errors import JaxtreeError
from jaxtree.fitting.climbing import as_tables
from jaxtree.fitting.m_step import as_point
from jaxtree.fitting.problem import MAX_FITTED_ENTRIES, Point, Problem
from jaxtree.models.data import Rows
from jaxtree.models.family import Family, own
from jaxtree.models.markov import OTMM, PSTMM, PTMM
from jaxtree.parts.axes import STATE_AXES
from jaxtree.parts.tables import Log, normalised
from jaxtree.parts.unconstrained import constrain, unconstrain

_UNUSED = 1e-8  # the chance of entering a state that is not in use; the underflow guard allows it
_TABLE_NOISE, _COORDINATE_NOISE = 2.0, 0.05
_EVEN_SHARE = 0.1  # of each row after a split, since EM is slow to bring back a vanished entry

Pairs = Float[np.ndarray, "states states"]


class States:
    """The moves on one problem's states. Its points hold expected counts in place of tables."""

    def __init__(self, problem: Problem) -> None:
        self.problem, spec = problem, problem.spec
        kinds = STATE_AXES if spec.has_states() else ("component",)
        self.room = problem.template.num_states if spec.has_states() else spec.components or 1
        self._places = {
            name: [place for place, axis in enumerate(axes.names) if axis in kinds]
            for name, axes in spec.axes.items()
        }
        self._first = "root" if spec.has_states() else "weights"

    def with_room(self, room: int) -> "States | None":
        """The same with room for so many states, unless their meanings or the limits forbid."""
        template, spec = self.problem.template, self.problem.spec
        if (
            template.has_start
            or (spec.components and spec.has_states())
            or not self.problem.extra.is_empty
            or any(part.tells_states_apart for part in spec.parts)
            or any(self._places[name] for name in template.frozen)
            or any(len(self._places[name]) > 1 for name in template.continuous)
        ):
            return None
        if spec.has_states():
            template = replace(template, num_states=room)
        else:
            template = replace(template, spec=replace(spec, components=room))
        try:
            if sum(map(math.prod, template.shapes.values())) > MAX_FITTED_ENTRIES:
                return None
            wider = States(self.problem.varied(template, self.problem.source))
        except JaxtreeError:  # too large, or a prior with an entry for each state
            return None
        return wider if wider._steps_treat_states_alike() else None

    def using(self, point: Point, used: int) -> Point:
        """With no way into the states past the first `used`."""
        closed = dict(point)
        for name in self.problem.support if used < self.room else ():
            if point[name].ndim - 1 in self._places[name]:
                closed[name] = mass = point[name].copy()
                mass[..., used:] = _UNUSED * mass[..., :used].sum(-1, keepdims=True)
        return closed

    def merged(self, point: Point, kept: int, dropped: int, used: int) -> Point:
        """With the counts of `dropped` added to an earlier state's. The last takes its place."""
        share = normalised(self._sizes(point)[[kept, dropped]])
        order = np.arange(self.room)
        order[[dropped, used - 1]] = used - 1, dropped
        merged = {}
        for name, values in point.items():
            values, weights = values.copy(), (1, 1) if name in self.problem.support else share
            for axis in self._places[name]:
                rows = np.moveaxis(values, axis, 0)
                rows[kept] = weights[0] * rows[kept] + weights[1] * rows[dropped]
                if name in self.problem.support:
                    rows[dropped] = _UNUSED * rows[:used].sum(0)
            merged[name] = values
        return self.using(self._taken(merged, order), used - 1)

    def split_from(
        self, fewer: "States", point: Point, used: int, rng: np.random.Generator
    ) -> Point:
        """A point of fewer states, with copies of some to make `used`, and with noise."""
        chances = normalised(fewer._unexplained(point) + _UNUSED)
        copied = rng.choice(fewer.room, used - fewer.room, replace=False, p=chances)
        origin = np.pad(np.append(np.arange(fewer.room), copied), (0, self.room - used))
        split = self.moved_from(fewer, point, origin)
        for name, values in sorted(split.items()):
            if name not in self.problem.support:
                split[name] = values + _COORDINATE_NOISE * rng.normal(size=values.shape)
                continue
            if values.ndim - 1 in self._places[name]:
                values = values / np.bincount(origin[:used])[origin]
            values = normalised(values) + _EVEN_SHARE / values.shape[-1]
            split[name] = values * rng.lognormal(0, _TABLE_NOISE, values.shape)
        return self.using(split, used)

    def moved_from(self, other: "States", point: Point, origin: Int[np.ndarray, " room"]) -> Point:
        """The point whose states are these of another problem's point."""
        if not (names := other.problem.priors):
            return self._taken(point, origin)
        # A prior, and so the coordinates, may depend on the number of states.
        values = constrain(other.problem.device_priors, {name: point[name] for name in names})[0]
        moved = self._taken(point | as_point(values), origin)
        values = unconstrain(self.problem.device_priors, {name: moved[name] for name in names})
        return moved | as_point(values)

    def ranked_pairs(self, point: Point, used: int) -> Int[np.ndarray, "pairs 2"]:
        """Pairs of states, by how little merging them would cost if the states were known."""
        gains = np.zeros((used, used))
        in_use = self._taken(point, np.arange(used))
        for name in self.problem.support:
            mass = in_use[name]
            for axis in self._places[name]:
                gains += _pooling_gains(mass, axis)
                if axis < mass.ndim - 1:
                    gains -= _pooling_gains(mass.sum(-1), axis)
        if self.problem.priors:
            gains -= self._continuous_costs(point)[:used, :used]
        pairs = np.transpose(np.triu_indices(used, 1))
        return pairs[np.argsort(-gains[*pairs.T], kind="stable")]

    def _continuous_costs(self, point: Point) -> Pairs:
        """From what each state's nodes would lose under the other's parameters.

        For two normals of one variance, which lose a and b, the pooled one loses ab / (a + b).
        """
        problem, source = self.problem, self.problem.in_memory()
        log = problem.log_at(as_tables(problem, point))
        mass = problem.family.count(log, source.data, source.padded_weights)[1].nodes
        cross = np.asarray(_cross_scores(problem.family, log, source.data.rows, mass), np.float64)
        lost = np.clip(np.diag(cross)[:, None] - cross, 1e-9, 1e30) * source.unit
        return lost * lost.T / (lost + lost.T)

    def _unexplained(self, point: Point) -> Float[np.ndarray, " states"]:
        """Roughly the nats that each state leaves unexplained, of what it shows and leads to."""
        nats = self._sizes(point) * (1 if self.problem.priors else 0.1)
        for name in self.problem.support:
            by_row = -xlogy(point[name], normalised(point[name])).sum(-1)
            for axis in set(self._places[name]) - {by_row.ndim}:
                nats += np.moveaxis(by_row, axis, 0).reshape(self.room, -1).sum(1)
        return nats

    def _sizes(self, point: Point) -> Float[np.ndarray, " states"]:
        """How often each state is entered."""
        entries = (point[k] for k in self.problem.support if point[k].ndim - 1 in self._places[k])
        return sum(mass.reshape(-1, self.room).sum(0) for mass in entries)  # type: ignore[return-value]

    def _taken(self, point: Point, order: np.ndarray) -> Point:
        taken = dict(point)
        for name in point:
            for axis in self._places[name]:
                taken[name] = taken[name].take(order, axis)
        return taken

    def _steps_treat_states_alike(self) -> bool:
        """Whether renumbering the tables' states renumbers the steps, as constants may not."""
        problem, rng = self.problem, np.random.default_rng(0)
        if not problem.spec.has_states() or problem.spec.cls in (PSTMM, PTMM, OTMM):
            return True
        log = {name: -rng.random(table.shape) for name, table in problem.template.tables.items()}
        order, steps = np.roll(np.arange(self.room), 1), jax.jit(problem.family.steps)
        try:
            before, after = (steps(each)[1] for each in (log, self._taken(log, order)))
        except Exception:  # the user's own code, which expects its own number of states
            return False
        for step, moved, axes in zip(before, after, ((-2, -1), (-3, -2, -1)), strict=True):
            if not np.allclose(np.roll(step, 1, axes), moved, atol=1e-4):
                return False
        return True


def _pooling_gains(mass: np.ndarray, axis: int) -> Pairs:
    """The rise in Σ n log n from adding each slice along an axis to each later one."""
    rows = np.moveaxis(mass, axis, 0).reshape(mass.shape[axis], -1) + 1e-30
    own_terms, gains = (rows * np.log(rows)).sum(1), np.zeros((len(rows), len(rows)))
    for first in range(len(rows) - 1):
        pooled = rows[first] + rows[first + 1 :]
        gains[first, first + 1 :] = (pooled * np.log(pooled)).sum(1)
    return gains - own_terms - own_terms[:, None]


@partial(jax.jit, static_argnums=0)
def _cross_scores(family: Family, log: Log, rows: Rows, mass: Array) -> Array:
    """The continuous parts' log-density of each state's nodes, under each state's parameters."""
    states, total = mass.shape[-1], jnp.zeros(())
    for part, values in zip(family.spec.parts, rows.values, strict=True):
        if not all(axes.is_table for axes in part.axes().values()):
            term: Any = part.log_potential(own(part, log), values, states)
            total += mass.T @ jnp.maximum(term, -1e20)
    return total
