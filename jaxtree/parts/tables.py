"""The values of parameters: checking them, and taking the logarithms of tables."""

import math
import re
from collections import namedtuple
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtree.errors import JaxtreeError
from jaxtree.inference.logspace import safe_log
from jaxtree.inference.tracing import is_traced
from jaxtree.parts.axes import Axes

Tables = Any
"""A named tuple with an array for each table of a model."""

Log = dict[str, Any]
"""A model's parameters by name, as computations take them: each table as its logarithm, which need
not be normalised, and each continuous parameter as it is."""


@cache
def tables_type(names: tuple[str, ...]) -> Any:
    """The named tuple for these tables. The field for `"word.probs"` is `word_probs`."""
    fields = [re.sub(r"\W", "_", name) for name in names]
    base = namedtuple("Tables", fields, rename=True)  # type: ignore[misc]
    by_names = {"__slots__": (), "__reduce__": lambda tables: (_tables, (names, *tables))}
    return type("Tables", (base,), by_names)


def _tables(names: tuple[str, ...], *values: Any) -> Tables:
    return tables_type(names)(*values)


def float_type() -> np.dtype:
    """float32, unless JAX's x64 is enabled."""
    return jnp.result_type(float)


def namespace(*values: Any) -> Any:
    """`jax.numpy` if any of these is being traced; else NumPy, which compiles nothing."""
    return jnp if is_traced(values) else np


def as_floats(name: str, values: Any) -> Array | np.ndarray:
    """What the user gave, as floats: a private copy, unless it is being traced."""
    if is_traced(values):
        return jnp.asarray(values, float)
    try:
        return np.array(values, np.float64)
    except (TypeError, ValueError) as error:
        raise JaxtreeError(f"{name} is not an array of numbers: {error}") from error


def as_table(axes: Axes, values: Any) -> Any:
    """A parameter as the library holds it: a chance p becomes the table `[1 - p, p]`."""
    return namespace(values).stack([1 - values, values], -1) if axes.is_probability else values


def from_table(axes: Axes, table: Any) -> Any:
    """The inverse of `as_table`. Only a certainty becomes 1, since that rules trees out."""
    if not axes.is_probability:
        return table
    xp = namespace(table)
    below_one = xp.minimum(table[..., 1], 1 - float(np.finfo(float_type()).epsneg))
    return xp.where(table[..., 0] > 0, below_one, 1)


def check_values(name: str, axes: Axes, values: np.ndarray) -> None:
    """Refuse a parameter that is outside its support."""
    if not axes.is_table:
        if not (np.isfinite(values).all() and np.all(axes.support(values))):
            raise JaxtreeError(f"{name} must be finite and satisfy {axes.support}: {values}")
        return
    most = 1 if axes.is_probability else np.inf
    if not (values.min(initial=0) >= 0 and values.max(initial=0) <= most):
        place = tuple(np.argwhere(~(values >= 0) | (values > most))[0].tolist())
        raise JaxtreeError(f"{name}{list(place)} is {values[place]}, which is not a probability")
    totals = as_table(axes, values).sum(-1, np.float64, keepdims=True)
    if (wrong := np.argwhere(abs(totals - 1) > 1e-4)).size:
        row = wrong[0].tolist()[:-1] or ""
        raise JaxtreeError(f"{name}{row} sums to {totals[tuple(wrong[0])]:.6g}, not to 1")


def underflows(axes: Axes, values: np.ndarray) -> bool:
    """Whether rounding a float64 table to JAX's precision would lose an entry."""
    if not axes.is_table or values.dtype == float_type():
        return False
    exact, rounded = as_table(axes, values), as_table(axes, values.astype(np.float32))
    return bool(((rounded < np.finfo(np.float32).tiny) & (rounded != exact)).any())


def log_table(values: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The logarithm, with a derivative of 0 at a zero."""
    # XLA reads subnormal numbers as zero, but their bits still count the smallest steps.
    info = jnp.finfo(values.dtype)
    bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(values), f"int{info.bits}")
    steps = safe_log(jnp.maximum(bits, 0).astype(values.dtype))
    subnormal = steps + math.log(2) * (info.minexp - info.nmant)
    return jnp.where(values == 0, subnormal, safe_log(values))


def log_of(table: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(table)


def normalised(mass: np.ndarray) -> np.ndarray:
    return mass / mass.sum(-1, keepdims=True)
