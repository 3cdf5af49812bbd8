"""Dirichlet concentrations, from what the user gives or by default."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxtree.errors import JaxtreeError
from jaxtree.inference.tracing import is_traced
from jaxtree.models.tables import LABEL_AXES, Axes, as_table

Prior = Any
"""One concentration for every entry; or, by table name, a number or an array for each table."""

# Pseudo-counts for a whole row, at the mode. docs/models.md says how these were chosen.
_STATE_MASS, _LABEL_MASS = 0.5, 4.0
_BAYES_STATE, _BAYES_LABEL = 0.2, 2.0


def default_concentration(
    axes: Axes, length: int, label_counts: Float[np.ndarray, " labels"], for_mode: bool
) -> Float[np.ndarray, " length"]:
    """A light prior for each row of a table. Over labels it is spread by their frequencies."""
    frequencies = (label_counts + 0.5) / (label_counts + 0.5).sum()
    if axes.names[-1] in LABEL_AXES:
        return (
            1 + _LABEL_MASS * frequencies if for_mode else _BAYES_LABEL * (frequencies + 1 / length)
        )
    return np.full(length, 1 + _STATE_MASS / length if for_mode else _BAYES_STATE)


def by_table(prior: Prior, names: list[str], option: str = "prior") -> dict[str, Any]:
    """What the user gave for each table that an option covers."""
    if prior is None:
        return {}
    given = prior._asdict() if hasattr(prior, "_asdict") else prior
    if not isinstance(given, Mapping):
        if np.ndim(given):
            raise JaxtreeError(
                f"{option} must be one number, or a dict with an entry for each table"
            )
        return dict.fromkeys(names, given)
    if unknown := given.keys() - set(names):
        raise JaxtreeError(
            f"{option} names {min(unknown)!r}, but the tables are {', '.join(names)}"
        )
    return dict(given)


def checked_concentration(name: str, given: Any, shape: tuple[int, ...]) -> Any:
    """Broadcast a table's concentration, and refuse one that is not positive."""
    values = as_table(f"the prior for {name}", given)
    trailing = zip(values.shape[::-1], shape[::-1], strict=False)
    if values.ndim > len(shape) or any(own not in (1, length) for own, length in trailing):
        raise JaxtreeError(f"the prior for {name} has the shape {values.shape}, not {shape}")
    if not is_traced(values) and not (np.isfinite(values) & (values > 0)).all():
        raise JaxtreeError(f"the prior for {name} must be positive and finite, not {values.min()}")
    return values + np.zeros(shape, values.dtype)
