"""Columns that hold one of several values, or a set of the values that a node might have."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from numpyro import distributions

from jaxtree.errors import JaxtreeError
from jaxtree.packing.columns import Category, Column, Text, category_codes
from jaxtree.parts.axes import PROBABILITY, Axes
from jaxtree.parts.discrete import Codes, DiscretePart, draw_outcomes
from jaxtree.parts.observation import Observation, categories_in, checked_categories
from jaxtree.parts.part import Arrays, Nodes, Shapes, Summary
from jaxtree.parts.priors import frequency_concentration
from jaxtree.parts.tables import Log, float_type, namespace
from jaxtree.trees.vocabulary import MISSING, UNKNOWN, UNSEEN


@dataclass(frozen=True, eq=False, repr=False)
class Categorical(DiscretePart, Observation):
    """One of several categories, with the parameter `probs[state, category]`.

    A cell may be a set, which says that the value is one of its members.

    Args:
        categories: The possible values, as text or numbers. By default they are those in the
            training trees, sorted, and then a catch-all for unseen ones unless `prior=1`.
    """

    categories: Sequence[Category] | None = None

    def __post_init__(self) -> None:
        vars(self)["categories"] = checked_categories("categories", self.categories)

    def __repr__(self) -> str:
        return (
            f"Categorical({len(self.categories)} categories)"
            if self.categories
            else "Categorical()"
        )

    def bind(self, data: Iterable[Column], allow_unseen: bool) -> Self:
        if self.categories is not None:
            return self
        found = tuple(name for name in categories_in(data) if name != UNKNOWN)
        return self.replace(categories=(*found, UNKNOWN) if allow_unseen or not found else found)

    def axes(self) -> dict[str, Axes]:
        if self.categories is None:
            raise JaxtreeError(
                f"the categories of {self.column!r} are not known; list them, or give the trees"
            )
        length, ticks = {"category": len(self.categories)}, {"category": tuple(self.categories)}
        return {"probs": Axes(("state", "category"), length, ticks=ticks)}

    def distribution(self, probs: Float[Array, "states categories"]) -> distributions.Distribution:
        return distributions.Categorical(probs)

    def encode(self, nodes: Nodes, num_states: int) -> tuple[dict[str, Codes], dict]:
        codes, wrong = _read(self.column, nodes, tuple(self.categories or ()))
        return {"probs": codes}, wrong

    def summarise(self, values: dict[str, Codes], weights: np.ndarray) -> Summary:
        codes = np.asarray(values["probs"])
        share = weights / np.maximum((codes >= 0).sum(1), 1)
        length = len(self.categories or ()) + 1
        return np.bincount(codes.ravel() + 1, share.repeat(codes.shape[1]), length)[1:]

    def default_priors(
        self, summary: Summary | None, shapes: Shapes, start: Arrays, for_mode: bool
    ) -> dict[str, Any]:
        counts = np.zeros(len(self.categories or ())) if summary is None else summary
        return {"probs": frequency_concentration(counts, for_mode)}

    def sample(
        self, key: PRNGKeyArray, log: Log, states: Int[Array, " nodes"], num_states: int
    ) -> Arrays:
        return {self.column: _as_column(self.categories)[draw_outcomes(key, log["probs"], states)]}


class Bernoulli(Categorical):
    """0 or 1, or False or True. The parameter `probs[state]` is the chance of 1."""

    def __init__(self) -> None:
        super().__init__((0, 1))

    def __repr__(self) -> str:
        return "Bernoulli()"

    def axes(self) -> dict[str, Axes]:
        return {"probs": Axes(("state",), {}, PROBABILITY)}

    def distribution(self, probs: Float[Array, " states"]) -> distributions.Distribution:
        return distributions.Bernoulli(probs)

    def default_priors(
        self, summary: Summary | None, shapes: Shapes, start: Arrays, for_mode: bool
    ) -> dict[str, Any]:
        return {}


@dataclass(frozen=True, eq=False, repr=False)
class KnownState(Observation):
    """The node's state itself, where it is known; or a set of the states that it might be in.

    Args:
        states: The names of the states, in order. By default a column of numbers counts the states
            from 0, and a column of text names them in sorted order.
    """

    states: Sequence[Category] | None = None

    gives_states = tells_states_apart = True

    def __post_init__(self) -> None:
        vars(self)["states"] = checked_categories("states", self.states)

    def bind(self, data: Iterable[Column], allow_unseen: bool) -> Self:
        found = categories_in(data) if self.states is None else ()
        has_names = any(isinstance(name, str) and not name.isdecimal() for name in found)
        return self.replace(states=found) if has_names else self

    def encode(self, nodes: Nodes, num_states: int) -> tuple[Bool[Array, "rows states"], dict]:
        names = tuple(self.states or range(num_states))
        if len(names) > num_states:
            raise JaxtreeError(
                f"the column {self.column!r} names {len(names)} states, but there are {num_states}"
            )
        codes, wrong = _read(self.column, nodes, names)
        is_named = (codes[:, :, None] == np.arange(num_states, dtype=np.int32)[None, None]).any(1)
        return is_named | (codes[:, :1] < 0), wrong

    def log_potential(
        self, log: Log, values: Array, num_states: int
    ) -> Float[Array, "rows states"]:
        return namespace(values).where(values, 0, -np.inf).astype(float_type())

    def summarise(self, values: Array, weights: np.ndarray) -> Summary:
        """The weight of the nodes that are certain to be in each state."""
        allowed = np.asarray(values)
        return (weights * (allowed.sum(1) == 1)) @ allowed

    def sample(
        self, key: PRNGKeyArray, log: Log, states: Int[Array, " nodes"], num_states: int
    ) -> Arrays:
        unnamed = [None] * (num_states - len(self.states)) if self.states else []
        return {self.column: _as_column([*(self.states or range(num_states)), *unnamed])[states]}


def _read(name: str, nodes: Nodes, categories: tuple[Category, ...]) -> tuple[Codes, dict]:
    column = nodes.columns[name]
    if not isinstance(column, Text) and column.ndim > 1:
        raise JaxtreeError(f"the column {name!r} holds vectors, but categories are needed")
    codes = category_codes(column, categories)
    xp, is_unseen = namespace(codes), codes == UNSEEN
    if categories[-1] == UNKNOWN:
        # The catch-all counts once, however many members of a set are unseen.
        is_unseen |= codes == len(categories) - 1
        catch_all = xp.where(is_unseen.cumsum(1) == 1, len(categories) - 1, MISSING)
        return xp.where(is_unseen, catch_all, codes).astype(np.int32), {}
    listed = ", ".join(map(repr, categories[:8])) + (", ..." if len(categories) > 8 else "")
    return xp.maximum(codes, MISSING), {(name, f"one of {listed}"): is_unseen.any(1)}


def _as_column(names: Any) -> np.ndarray:
    return np.array(names, object if any(isinstance(name, str | None) for name in names) else None)
