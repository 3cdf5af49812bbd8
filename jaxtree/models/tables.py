"""The one description of a model's tables, which priors, fitters and files all read."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtree.errors import JaxtreeError
from jaxtree.inference.logspace import safe_log

STATE_AXES = ("state", "parent", "elder")
LABEL_AXES = ("label", "parent_label")
MAX_STATES = 512
MAX_TABLE_ENTRIES = 2**28

Tables = Any
"""A named tuple with an array for each table of a model class: that class's `Tables`."""


@dataclass(frozen=True)
class Axes:
    """The names of a table's axes, and the lengths of those that the class fixes."""

    names: tuple[str, ...]
    fixed: Mapping[str, int]

    @property
    def has_states(self) -> bool:
        return any(name in STATE_AXES for name in self.names)

    @property
    def has_labels(self) -> bool:
        return any(name in LABEL_AXES for name in self.names)

    def shape(self, table: str, num_states: int, num_labels: int) -> tuple[int, ...]:
        """The table's shape, refused if it is past the limits."""
        lengths = dict.fromkeys(STATE_AXES, num_states) | dict.fromkeys(LABEL_AXES, num_labels)
        shape = tuple((lengths | dict(self.fixed))[name] for name in self.names)
        if num_states > MAX_STATES or math.prod(shape) > MAX_TABLE_ENTRIES:
            raise JaxtreeError(
                f"{table} would have the shape {shape}, but the limits are {MAX_STATES} states and "
                f"{MAX_TABLE_ENTRIES:,} entries a table; use fewer states, or merge rare labels"
            )
        return shape


def table(axes: str, **lengths: int) -> Any:
    """Declare a table of a `Model` by the names of its axes. It sums to one over the last.

    `state`, `parent` and `elder` run over the states, and `label` and `parent_label` over the
    vocabulary. Any other axis needs a length: `table("parent choice", choice=2)`.
    """
    names = tuple(axes.split())
    unknown = set(names) - {*STATE_AXES, *LABEL_AXES, *lengths}
    if unknown or not names or len(set(names)) < len(names):
        raise JaxtreeError(
            f"table({axes!r}) needs distinct axes, each one of {STATE_AXES + LABEL_AXES} "
            "or given a length by keyword"
        )
    return Axes(names, lengths)


def as_table(name: str, values: Any) -> Array | np.ndarray:
    """A table as floats: a private copy, unless it is being traced."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values)):
        return jnp.asarray(values, float)
    try:
        return np.array(values, np.float64)
    except (TypeError, ValueError) as error:
        raise JaxtreeError(f"{name} is not an array of numbers: {error}") from error


def check_probabilities(name: str, values: np.ndarray) -> None:
    """Refuse a table whose rows are not distributions."""
    if (wrong := np.argwhere(~(values >= 0))).size:
        place = tuple(wrong[0].tolist())
        raise JaxtreeError(f"{name}{list(place)} is {values[place]}, which is not a probability")
    totals = values.sum(-1, keepdims=True)
    if (wrong := np.argwhere(abs(totals - 1) > 1e-4)).size:
        row = wrong[0].tolist()[:-1] or ""
        raise JaxtreeError(f"{name}{row} sums to {totals[tuple(wrong[0])]:.6g}, not to 1")


@jax.jit
def log_tables(tables: Tables) -> Tables:
    """The logarithm of each table, with a derivative of 0 at a zero."""

    def log(values: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        # XLA reads subnormal numbers as zero, but their bits still count the smallest steps.
        info = jnp.finfo(values.dtype)
        bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(values), f"int{info.bits}")
        steps = safe_log(jnp.maximum(bits, 0).astype(values.dtype))
        subnormal = steps + math.log(2) * (info.minexp - info.nmant)
        return jnp.where(values == 0, subnormal, safe_log(values))

    return jax.tree.map(log, tables)
