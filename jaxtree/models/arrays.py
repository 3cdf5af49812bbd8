"""Array operations over the nodes of a batch that stay exact in float32 at any size."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxtree.packing.batch import Batch

_RUN = 256  # the most terms that are added one after another


def look_up(rows: Float[Array, "rows *row"], index: Int[Array, " nodes"]) -> Array:
    """`rows[index]`. Nodes take turns among copies, so that the gradient is many short sums."""
    copies = min(max(len(index) // (8 * len(rows)), 1), 512)
    turn = jnp.arange(len(index), dtype=jnp.int32) % copies
    return jnp.broadcast_to(rows, (copies, *rows.shape))[turn, index]


@jax.jit
def sum_by_tree(values: Float[Array, " nodes"], batch: Batch) -> Float[Array, " trees"]:
    """The sum over the real nodes of each tree."""
    num_trees, num_nodes = len(batch.tree_mask), len(values)
    run = batch.tree_index + jnp.arange(num_nodes, dtype=jnp.int32) // _RUN
    num_runs = num_trees + num_nodes // _RUN + 1
    partial = jax.ops.segment_sum(jnp.where(batch.node_mask, values, 0), run, num_runs)
    tree_of_run = jnp.zeros(num_runs, jnp.int32).at[run].set(batch.tree_index)
    return jax.ops.segment_sum(partial, tree_of_run, num_trees)


def uniform(key: PRNGKeyArray, batch: Batch, dtype: DTypeLike = float) -> Float[Array, " nodes"]:
    return jax.random.uniform(key, batch.labels.shape, dtype)


def quantile(
    cumulative: Float[Array, "rows columns"], row: Int[Array, " n"], level: Float[Array, " n"]
) -> Int[Array, " n"]:
    """Draw a column from each chosen row, by bisection, so that no row is copied."""
    columns = cumulative.shape[1]
    target, found = level * cumulative[row, -1], jnp.zeros_like(row)
    for bit in reversed(range(columns.bit_length())):
        further = jnp.minimum(found + (1 << bit), columns - 1)
        found = jnp.where(cumulative[row, further - 1] <= target, further, found)
    return found
