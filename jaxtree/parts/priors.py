"""Priors, from what the user gives or by default."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxtree.errors import JaxtreeError
from jaxtree.inference.tracing import is_traced
from jaxtree.parts.axes import Axes
from jaxtree.parts.tables import as_floats

Prior = Any
"""One Dirichlet concentration for every entry of every table. Or a dict by parameter name, with a
number or an array for a table, and a NumPyro distribution for a continuous parameter."""

# Pseudo-counts for a whole row, at the mode. docs/models.md says how these were chosen.
_STATE_MASS, _LABEL_MASS = 0.5, 4.0
_BAYES_STATE, _BAYES_LABEL = 0.2, 2.0


def even_concentration(length: int, for_mode: bool) -> Float[np.ndarray, " length"]:
    """The default for a row over states, or over other outcomes that are alike."""
    return np.full(length, 1 + _STATE_MASS / length if for_mode else _BAYES_STATE)


def frequency_concentration(
    counts: Float[np.ndarray, " length"], for_mode: bool
) -> Float[np.ndarray, " length"]:
    """The default for a row over labels or categories, spread by how often each was seen."""
    frequencies = (counts + 0.5) / (counts + 0.5).sum()
    if for_mode:
        return 1 + _LABEL_MASS * frequencies
    return _BAYES_LABEL * (frequencies + 1 / len(counts))


def is_flat(prior: Prior) -> bool:
    """Whether this is `prior=1`, which asks for maximum likelihood."""
    return not isinstance(prior, Mapping | tuple | None) and np.array_equal(prior, 1)


def by_name(given: Any, names: Iterable[str], option: str) -> dict[str, Any]:
    """An option that is a dict, or a named tuple, with entries for some of the parameters."""
    entries = given._asdict() if hasattr(given, "_asdict") else given or {}
    if not isinstance(entries, Mapping):
        raise JaxtreeError(f"{option} must be a dict with an entry for each table")
    entries = {name: value for name, value in entries.items() if value is not None}
    if unknown := entries.keys() - set(names):
        raise JaxtreeError(
            f"{option} names {min(unknown)!r}, but the parameters are {', '.join(names)}"
        )
    return entries


def given_priors(prior: Prior, axes: Mapping[str, Axes]) -> dict[str, Any]:
    """What the user gave for each parameter."""
    if prior is None or isinstance(prior, Mapping) or hasattr(prior, "_asdict"):
        return by_name(prior, axes, "prior")
    if np.ndim(prior):
        raise JaxtreeError("prior must be one number, or a dict with an entry for each table")
    return {name: prior for name, own in axes.items() if own.is_table}


def checked_concentration(name: str, given: Any, shape: tuple[int, ...]) -> Any:
    """A table's concentration, refused if it is not positive or does not broadcast to `shape`."""
    values = as_floats(f"the prior for {name}", given)
    _check_broadcast(name, values.shape, shape)
    if not is_traced(values) and not (np.isfinite(values) & (values > 0)).all():
        raise JaxtreeError(f"the prior for {name} must be positive and finite, not {values.min()}")
    return values


def checked_distribution(name: str, given: Any, shape: tuple[int, ...]) -> Any:
    """The prior of a continuous parameter, refused if it does not broadcast to `shape`."""
    if not hasattr(given, "log_prob"):
        raise JaxtreeError(f"the prior for {name} must be a NumPyro distribution, not {given!r}")
    _check_broadcast(name, given.shape(), shape)
    return given


def _check_broadcast(name: str, own: tuple[int, ...], shape: tuple[int, ...]) -> None:
    trailing = zip(own[::-1], shape[::-1], strict=False)
    if len(own) > len(shape) or any(given not in (1, length) for given, length in trailing):
        raise JaxtreeError(f"the prior for {name} has the shape {own}, not {shape}")
