"""The one description of a parameter, which priors, fitters, files and pictures all read."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxtree.errors import JaxtreeError

STATE_AXES = ("state", "parent", "elder")
LABEL_AXES = ("label", "parent_label")
MAX_STATES = 512
MAX_TABLE_ENTRIES = 2**28

SIMPLEX = "simplex"
"""The support of a table, which sums to one over its last axis."""
PROBABILITY = "probability"
"""The support of a chance p. Inside the library it is the table `[1 - p, p]`."""


@dataclass(frozen=True)
class Axes:
    """A parameter's axes, and the values that it may take.

    Attributes:
        names: The name of each axis.
        fixed: The length of each axis that runs over neither states nor labels, or a function
            from the number of states to that length.
        support: `SIMPLEX` or `PROBABILITY` for a table, which has a Dirichlet prior. Any other
            parameter is called continuous, and has a NumPyro constraint here.
        ticks: The names of the positions along an axis, where they have any.
    """

    names: tuple[str, ...]
    fixed: Mapping[str, int | Callable[[int], int]] = field(default_factory=dict)
    support: Any = SIMPLEX
    ticks: Mapping[str, tuple] = field(default_factory=dict)

    @property
    def is_table(self) -> bool:
        return isinstance(self.support, str)

    @property
    def is_probability(self) -> bool:
        return self.support is PROBABILITY

    @property
    def has_labels(self) -> bool:
        return any(name in LABEL_AXES for name in self.names)

    @property
    def state_axes(self) -> list[int]:
        """The positions of the axes that run over the states."""
        return [place for place, name in enumerate(self.names) if name in STATE_AXES]

    def stacked(self, name: str, length: int, ticks: tuple = ()) -> "Axes":
        """These axes, after a new first one."""
        named = {name: ticks} if ticks else {}
        fixed = {name: length, **self.fixed}
        return Axes((name, *self.names), fixed, self.support, {**named, **self.ticks})

    def shape(self, name: str, num_states: int, num_labels: int) -> tuple[int, ...]:
        """The shape of the parameter `name`, refused if it is past the limits."""
        lengths = dict.fromkeys(STATE_AXES, num_states) | dict.fromkeys(LABEL_AXES, num_labels)
        lengths |= {axis: n(num_states) if callable(n) else n for axis, n in self.fixed.items()}
        shape = tuple(lengths[axis] for axis in self.names)
        if num_states > MAX_STATES or math.prod(shape) > MAX_TABLE_ENTRIES:
            raise JaxtreeError(
                f"{name} would have the shape {shape}, but the limits are {MAX_STATES} states and "
                f"{MAX_TABLE_ENTRIES:,} entries a table; use fewer states, or merge rare labels"
            )
        return shape

    def table_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape that a parameter of this `shape` has inside the library."""
        return (*shape, 2) if self.is_probability else shape

    def num_free(self, values: Any) -> int:
        """How many of a parameter's values are free, given its zeros."""
        values = np.asarray(values)
        if self.is_probability:
            return int(np.count_nonzero((values > 0) & (values < 1)))
        if self.is_table:
            return int(np.count_nonzero(values)) - values[..., 0].size
        if hasattr(self.support, "num_free"):
            return self.support.num_free(values)
        from numpyro.distributions import biject_to

        return math.prod(biject_to(self.support).inverse_shape(values.shape))

    def restored(self, rounded: np.ndarray, log_table: Any) -> np.ndarray:
        """A float32 parameter in float64, with what underflowed taken from its log table."""
        exact = np.exp(np.asarray(log_table, np.float64))
        if self.is_probability:
            rounded, exact = np.where(rounded == 1, 1 - exact[..., 0], rounded), exact[..., 1]
        return np.where(rounded < np.finfo(np.float32).tiny, exact, rounded)


def table(axes: str, **lengths: int) -> Any:
    """Declare a table of a `Model`. It sums to one over its last axis.

    Args:
        axes: The names of its axes. `state`, `parent` and `elder` run over the states, and `label`
            and `parent_label` over the vocabulary.
        **lengths: The length of any other axis: `table("parent choice", choice=2)`.

    Returns:
        The declaration, to assign to the table's name in the body of the class.
    """
    names = tuple(axes.split())
    unknown = set(names) - {*STATE_AXES, *LABEL_AXES, *lengths}
    if unknown or not names or len(set(names)) < len(names):
        raise JaxtreeError(
            f"table({axes!r}) needs distinct axes, each one of {STATE_AXES + LABEL_AXES} "
            "or given a length by keyword"
        )
    return Axes(names, lengths)
