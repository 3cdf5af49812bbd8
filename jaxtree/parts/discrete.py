"""Parts that look each node up in tables `[state, outcome]`: labels, shape and categories."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxtree.inference.logspace import log_sum, shares
from jaxtree.packing.schedule import round_up
from jaxtree.parts.arrays import add_up, look_up, quantile
from jaxtree.parts.axes import PROBABILITY, Axes
from jaxtree.parts.part import Nodes, Part
from jaxtree.parts.tables import Log, namespace
from jaxtree.trees.vocabulary import MISSING

Codes = Int[Array, "rows members"]
"""The outcomes that each row leaves possible, then -1. A row of -1 is missing."""


class DiscretePart(Part):
    """A part whose values are `Codes` for each of its tables.

    Codes of None stand for one row for a missing value, then one for each outcome in turn.
    """

    def log_potential(
        self, log: Log, values: dict[str, Codes | None], num_states: int
    ) -> Float[Array, "rows states"]:
        terms = [_members(log[name], codes) for name, codes in values.items()]
        first, *others = (each[0] if len(each) == 1 else log_sum(each, axis=0) for each in terms)
        return sum(others, first)

    def counts(
        self,
        log: Log,
        values: dict[str, Codes | None],
        mass: Float[Array, "rows states"],
        key: PRNGKeyArray | None = None,
        groups: tuple[Int[Array, " rows"], int] | None = None,
    ) -> Log:
        """How much of `mass` each entry of each table explains.

        With a `key`, a partly known value is drawn and not shared out. With `groups`, each row's
        group and their number, the tables get a first axis of groups.
        """

        def count(table: Array, codes: Codes | None) -> Array:
            length = table.shape[-1] + 1
            if codes is None:
                return mass[1:length].T
            parts = mass[None]
            if codes.shape[1] > 1:
                odds = shares(_members(table, codes), axis=0)
                parts = parts * odds if key is None else split_counts(key, mass, odds)
            group, number = groups or (0, 1)
            index = (codes.T + 1 + jnp.asarray(group * length).reshape(1, -1)).ravel()
            total = add_up(parts.reshape(len(index), -1), index, number * length)
            total = total.reshape(number, length, -1)[:, 1:].swapaxes(1, 2)
            return total if groups else total[0]

        return {name: count(log[name], codes) for name, codes in values.items()}


@dataclass(frozen=True, eq=False)
class Labels(DiscretePart):
    """The label that a node shows, from the table `emission`."""

    def axes(self) -> dict[str, Axes]:
        return {"emission": Axes(("state", "label"))}

    def encode(self, nodes: Nodes, num_states: int) -> tuple[dict[str, Codes], dict]:
        return {"emission": nodes.labels[:, None]}, {}


@dataclass(frozen=True, eq=False)
class Shape(DiscretePart):
    """Whether a node has children, and whether one other than a root has a younger sibling."""

    def axes(self) -> dict[str, Axes]:
        return dict.fromkeys(["has_children", "has_younger"], Axes(("state",), {}, PROBABILITY))

    def encode(self, nodes: Nodes, num_states: int) -> tuple[dict[str, Codes], dict]:
        def codes(counts: Array, outcome: Array) -> Codes:
            return namespace(counts).where(counts, outcome.astype(np.int32), MISSING)[:, None]

        return {
            "has_children": codes(nodes.is_real, nodes.has_children),
            "has_younger": codes(nodes.has_parent, nodes.has_younger),
        }, {}


def split_counts(
    key: PRNGKeyArray, counts: Float[Array, "*shape"], odds: Float[Array, "ways *shape"]
) -> Float[Array, "ways *shape"]:
    """Deal whole counts among alternatives at random."""
    drawn = jax.random.multinomial(key, counts, jnp.moveaxis(odds, 0, -1))
    return jnp.moveaxis(drawn, -1, 0).astype(counts.dtype)


@jax.jit
def draw_outcomes(
    key: PRNGKeyArray, log_table: Float[Array, "states outcomes"], states: Int[Array, " nodes"]
) -> Int[Array, " nodes"]:
    uniforms = jax.random.uniform(key, states.shape, log_table.dtype)
    return quantile(jnp.exp(log_table).cumsum(1), states, uniforms)


def _members(
    log_table: Float[Array, "states outcomes"], codes: Codes | None
) -> Float[Array, "members rows states"]:
    # Row 0 is the missing value. Rounding up lets vocabularies share compiled code.
    outcomes = log_table.shape[-1]
    rows = jnp.pad(log_table.T, ((1, round_up(outcomes + 1) - outcomes - 1), (0, 0)))
    if codes is None:
        return rows[None]
    terms = look_up(rows, codes.T.ravel() + 1).reshape(*codes.T.shape, -1)
    if codes.shape[1] == 1:
        return terms
    is_absent = (codes.T < 0).at[0].set(False)
    return jnp.where(is_absent[..., None], -jnp.inf, terms)
