"""Reading and writing the buffers of a pass in ways that XLA does in place.

Indices come from a schedule, where they have been checked, so none of these checks again.
"""

import jax
from jax import lax
from jaxtyping import Array, ArrayLike, Int

from jaxtree.packing.schedule import Block


def read(buffer: ArrayLike, step: ArrayLike, axis: int = 0) -> Array:
    return lax.dynamic_index_in_dim(buffer, step, axis, False, allow_negative_indices=False)


def write(buffer: Array, step: ArrayLike, values: Array) -> Array:
    return lax.dynamic_update_index_in_dim(buffer, values, step, 0, allow_negative_indices=False)


def gather(rows: Array, index: Int[ArrayLike, " lanes"]) -> Array:
    return rows.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def scatter_add(rows: Array, index: ArrayLike | tuple[Array, ...], values: Array) -> Array:
    return rows.at[index].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def scatter(rows: Array, index: Int[ArrayLike, " lanes"], values: Array) -> Array:
    return rows.at[index].set(values, mode="promise_in_bounds", wrap_negative_indices=False)


def slots_at(block: Block, step: ArrayLike) -> Block:
    """One step of a block: a slot for each lane."""
    return jax.tree.map(lambda array: read(array, step) if array.ndim else array, block)
