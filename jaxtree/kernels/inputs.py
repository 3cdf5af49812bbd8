"""Checking what a kernel is given, and what it is about to return."""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxtree.errors import JaxtreeError
from jaxtree.trees.forest import Forest, as_forest, concatenate

Decay = float | Float[jax.Array, ""]

MAX_GRAM_ENTRIES = 2**31


def checked_decay(decay: Any) -> float:
    if isinstance(decay, jax.core.Tracer):
        raise JaxtreeError(
            "the decay must be a concrete number here; it can be traced in kernels.subpath, "
            "subtree, gram_function and subpath_arrays"
        )
    value = np.asarray(decay)
    if value.shape or value.dtype.kind not in "iuf" or not 0 < value < math.inf:
        raise JaxtreeError(f"decay must be one finite number above 0, not {decay!r}")
    return float(value)


def traced_decay(decay: Decay) -> Float[jax.Array, ""]:
    if not isinstance(decay, jax.core.Tracer):
        checked_decay(decay)
    elif decay.shape:
        raise JaxtreeError(f"decay must be one number, not of shape {decay.shape}; use jax.vmap")
    return jnp.asarray(decay, float)


def check_gram_size(rows: int, columns: int) -> None:
    if rows * columns > MAX_GRAM_ENTRIES:
        raise JaxtreeError(
            f"a Gram matrix of {rows:,} by {columns:,} trees is past the limit of "
            f"{MAX_GRAM_ENTRIES:,} entries; compute it in slices, or use the sparse features or "
            "the nearest trees of kernels.SubpathIndex"
        )


def joined(x: Forest, y: Forest | None) -> Forest:
    """The trees of `x` and then those of `y`, in one vocabulary."""
    as_forest(x, "x")
    if y is None:
        return x
    parts = x, as_forest(y, "y")
    return concatenate(replace(part, columns={}, node_columns={}) for part in parts)


def gram_sides(x: Forest, y: Forest | None) -> tuple[Forest, slice, slice]:
    """All the trees of a Gram matrix, and which of them are its rows and its columns."""
    trees, rows = joined(x, y), slice(0, len(x))
    check_gram_size(len(x), len(x if y is None else y))
    return trees, rows, rows if y is None else slice(len(x), len(trees))


def float_type() -> np.dtype:
    """JAX's precision: float32 unless the user has enabled x64."""
    return np.dtype(jax.dtypes.canonicalize_dtype(float))


def check_finite(values: np.ndarray) -> None:
    """Refuse kernel values, which are never negative, that the result's type cannot hold."""
    if not values.max(initial=0) <= np.finfo(float_type()).max:
        raise JaxtreeError(
            f"the kernel's values overflow {float_type()}; pass normalize=True or a smaller decay"
        )
