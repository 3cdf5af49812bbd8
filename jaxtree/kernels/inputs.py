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
            "subtree, gram_function and subpath_arrays, without vectors"
        )
    return checked_positive("decay", decay)


def checked_positive(name: str, number: Any) -> float:
    value = np.asarray(number)
    if value.shape or value.dtype.kind not in "iuf" or not 0 < value < math.inf:
        raise JaxtreeError(f"{name} must be one finite number above 0, not {number!r}")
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


def node_column(trees: Forest, name: str) -> np.ndarray:
    if not isinstance(name, str) or name not in trees.node_columns:
        present = ", ".join(trees.node_columns) or "none"
        raise JaxtreeError(f"the trees have no node column {name!r}; they have {present}")
    return trees.node_columns[name]


def node_vectors(trees: Forest, name: str) -> Float[np.ndarray, "nodes d"]:
    """A node column of vectors, or of single numbers, with 0 where a number is missing."""
    column = node_column(trees, name)
    try:
        vectors = np.asarray(column, None if column.dtype.kind == "f" else float)
    except (TypeError, ValueError) as error:
        raise JaxtreeError(f"the node column {name!r} must hold numbers: {error}") from None
    vectors = vectors[:, None] if vectors.ndim == 1 else vectors
    if vectors.ndim != 2 or not vectors.shape[1]:
        raise JaxtreeError(f"the node column {name!r} must be [nodes, d], not {column.shape}")
    if np.isfinite(vectors).all():
        return vectors
    if (infinite := np.flatnonzero(np.isinf(vectors).any(axis=1))).size:
        tree = trees.describe(trees.tree_index[infinite[0]])
        raise JaxtreeError(f"{tree} has an infinite number in the node column {name!r}")
    return np.nan_to_num(vectors)


def joined(x: Forest, y: Forest | None, vectors: str | None = None) -> Forest:
    """The trees of `x` and then those of `y`, in one vocabulary, with their column of `vectors`."""
    as_forest(x, "x")
    if y is None:
        return x
    parts = x, as_forest(y, "y")
    trees = concatenate(replace(part, columns={}, node_columns={}) for part in parts)
    if vectors is None:
        return trees
    left, right = node_vectors(x, vectors), node_vectors(y, vectors)
    if left.shape[1] != right.shape[1]:
        raise JaxtreeError(f"x has vectors of {left.shape[1]} numbers, but y of {right.shape[1]}")
    return replace(trees, node_columns={vectors: np.vstack([left, right])})


def gram_sides(
    x: Forest, y: Forest | None, vectors: str | None = None
) -> tuple[Forest, slice, slice]:
    """All the trees of a Gram matrix, and which of them are its rows and its columns."""
    trees, rows = joined(x, y, vectors), slice(0, len(x))
    check_gram_size(len(x), len(x if y is None else y))
    return trees, rows, rows if y is None else slice(len(x), len(trees))


def float_type() -> np.dtype:
    """JAX's precision: float32 unless the user has enabled x64."""
    return np.dtype(jax.dtypes.canonicalize_dtype(float))


def check_finite(values: np.ndarray) -> None:
    """Refuse kernel values that the result's type cannot hold."""
    largest = np.finfo(float_type()).max
    if not -largest <= values.min(initial=0) <= values.max(initial=0) <= largest:
        raise JaxtreeError(
            f"the kernel's values overflow {float_type()}; pass normalize=True or a smaller decay"
        )
