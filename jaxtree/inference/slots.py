"""Reading and writing the buffers of a pass in ways that XLA does in place.

Indices come from a schedule, where they have been checked, so none of these checks again. They use
`lax` directly, which traces several times as fast as indexing does.
"""

from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Int

_ROWS = lax.GatherScatterMode.PROMISE_IN_BOUNDS


def read(buffer: ArrayLike, index: ArrayLike, axis: int = 0) -> Array:
    return lax.dynamic_index_in_dim(buffer, index, axis, False, allow_negative_indices=False)


def write(buffer: Array, index: ArrayLike, values: Array) -> Array:
    return lax.dynamic_update_index_in_dim(buffer, values, index, 0, allow_negative_indices=False)


def read_lanes(buffer: Array, start: ArrayLike, lanes: int, axis: int = 0) -> Array:
    return lax.dynamic_slice_in_dim(buffer, start, lanes, axis, allow_negative_indices=False)


def write_lanes(buffer: Array, start: ArrayLike, values: Array, axis: int = 0) -> Array:
    return lax.dynamic_update_slice_in_dim(
        buffer, values, start, axis, allow_negative_indices=False
    )


def select(lanes: Bool[Array, " lanes"], values: Array, other: float) -> Array:
    """`values` in these lanes, which are its last axis, and `other` in the rest."""
    mask = lax.broadcast_in_dim(lanes, values.shape, [values.ndim - 1])
    return lax.select(mask, values, lax.full_like(values, other))


def gather(rows: Array, index: Int[Array, " lanes"]) -> Array:
    numbers = lax.GatherDimensionNumbers(tuple(range(1, rows.ndim)), (0,), (0,))
    return lax.gather(rows, lax.expand_dims(index, [1]), numbers, (1, *rows.shape[1:]), mode=_ROWS)


def scatter_add(rows: Array, index: Int[Array, " lanes"], values: Array) -> Array:
    return lax.scatter_add(rows, lax.expand_dims(index, [1]), values, _by_row(rows), mode=_ROWS)


def scatter(rows: Array, index: Int[Array, " lanes"], values: Array) -> Array:
    return rows.at[index].set(values, mode="promise_in_bounds", wrap_negative_indices=False)


def _by_row(rows: Array) -> lax.ScatterDimensionNumbers:
    return lax.ScatterDimensionNumbers(tuple(range(1, rows.ndim)), (0,), (0,))
