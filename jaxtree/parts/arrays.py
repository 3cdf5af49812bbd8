"""Array operations over the nodes of a batch that stay exact in float32 at any size."""

import math

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxtree.packing.batch import Batch

_RUN = 32  # the most terms that are added one after another


def look_up(rows: Float[Array, "rows *row"], index: Int[Array, " nodes"]) -> Array:
    """`rows[index]`. Nodes take turns among copies, so that the gradient is many short sums."""
    copies = min(max(len(index) // (8 * len(rows)), 1), 512)
    turn = jnp.arange(len(index), dtype=jnp.int32) % copies
    return jnp.broadcast_to(rows, (copies, *rows.shape))[turn, index]


def add_up(values: Float[Array, "nodes *row"], index: Int[Array, " nodes"], length: int) -> Array:
    """The sum of the values that have each index: the transpose of `look_up`."""
    rows = jax.ShapeDtypeStruct((length, *values.shape[1:]), values.dtype)
    return jax.linear_transpose(lambda rows: look_up(rows, index), rows)(values)[0]


def sum_rows(*terms: Float[Array, "rows *row"]) -> list[Float[Array, "*row"]]:
    """The sum over the first axis of each, in one pass that never stores the terms."""
    length = math.gcd(len(terms[0]), 200)  # of a run; the sizes of batches are round
    runs = tuple(term.reshape(-1, length, *term.shape[1:]) for term in terms)
    zeros = tuple(jnp.zeros((), term.dtype) for term in terms)
    sums = jax.lax.reduce(runs, zeros, lambda a, b: tuple(map(jnp.add, a, b)), (1,))
    return [each.sum(0) for each in sums]


@jax.jit
def sum_by_tree(values: Float[Array, " nodes"], batch: Batch) -> Float[Array, " trees"]:
    """The sum over the real nodes of each tree, by sums of short runs, and of runs of those."""
    num_trees, longest = len(batch.tree_mask), len(values)
    values, tree = jnp.where(batch.node_mask, values, 0), batch.tree_index
    while longest > _RUN:
        run = tree + jnp.arange(len(values), dtype=jnp.int32) // _RUN
        num_runs = num_trees + len(values) // _RUN + 1
        values = jax.ops.segment_sum(values, run, num_runs)
        tree = jax.lax.cummax(jnp.zeros(num_runs, jnp.int32).at[run].set(tree))
        longest = longest // _RUN + 2
    return jax.ops.segment_sum(values, tree, num_trees)


def uniform(key: PRNGKeyArray, batch: Batch, dtype: DTypeLike = float) -> Float[Array, " nodes"]:
    return jax.random.uniform(key, batch.labels.shape, dtype)


def quantile(
    cumulative: Float[Array, "rows columns"], row: Int[Array, " n"], uniforms: Float[Array, " n"]
) -> Int[Array, " n"]:
    """Draw a column from each chosen row, by bisection, so that no row is copied."""
    columns = cumulative.shape[1]
    target, found = uniforms * cumulative[row, -1], jnp.zeros_like(row)
    for bit in reversed(range(columns.bit_length())):
        further = jnp.minimum(found + (1 << bit), columns - 1)
        found = jnp.where(cumulative[row, further - 1] <= target, further, found)
    return found
