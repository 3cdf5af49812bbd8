"""A model's scores as a program that runs where jaxtree is not installed."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxtree.errors import JaxtreeError, check_count
from jaxtree.models.model import Model
from jaxtree.packing.batch import Batch
from jaxtree.packing.schedule import one_lane_schedule
from jaxtree.trees.vocabulary import MISSING, Vocabulary

PerNode = Int[Array, " nodes"]


def export_scorer(
    model: Model, max_nodes: int, *, platforms: Sequence[str] | None = None
) -> jax.export.Exported:
    """Export `model.log_prob` as a function of plain arrays, which needs only JAX to run.

    The function is `call(parents, labels, num_nodes)`, all in int32. The two arrays have the length
    `max_nodes`, of which the first `num_nodes` are read. They hold one tree after another, with
    parents before their children and siblings in order. A root's parent is -1, and a label is a
    position in `model.vocabulary`, or -1 if it is missing. The result has the length `max_nodes`
    too, and starts with the trees' scores. If the input breaks these rules, it is all NaN.

    Args:
        model: One that reads no node columns.
        max_nodes: The most nodes in a call.
        platforms: As in `jax.export.export`; by default this process's.

    Returns:
        The exported function. `serialize()` gives its bytes, for `jax.export.deserialize`.
    """
    if not isinstance(model, Model):
        raise JaxtreeError(f"expected a model, such as fit.model, not a {type(model).__name__}")
    if model.spec.columns:
        raise JaxtreeError(
            f"this model reads the node column {model.spec.columns[0]!r}; "
            "export jax.jit(model.log_prob) for a Batch instead"
        )
    nodes = jnp.arange(check_count("max_nodes", max_nodes) + 1, dtype=jnp.int32)

    def score(
        parents: PerNode, labels: PerNode, num_nodes: Int[Array, ""]
    ) -> Float[Array, " nodes"]:
        is_real = nodes < jnp.minimum(num_nodes, max_nodes)
        parents, labels = (jnp.where(is_real, jnp.append(a, -1), -1) for a in (parents, labels))
        own_root = jax.lax.cummax(jnp.where(parents == -1, nodes, 0))
        is_valid = (parents == -1) | ((own_root <= parents) & (parents < nodes))
        is_valid &= (labels >= MISSING) & (labels < len(model.vocabulary))
        is_valid = is_valid.all() & (is_real.sum() == num_nodes)
        parents, labels = (jnp.where(is_valid, a, -1) for a in (parents, labels))
        scores = model.log_prob(_batch(parents, labels, is_real, model.vocabulary))
        return jnp.where(is_valid, scores, jnp.nan)

    arrays, number = (jax.ShapeDtypeStruct(shape, jnp.int32) for shape in [(max_nodes,), ()])
    return jax.export.export(jax.jit(score), platforms=platforms)(arrays, arrays, number)


def _batch(parents: PerNode, labels: PerNode, is_real: Array, vocabulary: Vocabulary) -> Batch:
    nodes, trees = jnp.arange(len(parents), dtype=jnp.int32), len(parents) - 1
    num_trees = jnp.sum(is_real & (parents < 0), dtype=jnp.int32)
    order = jnp.argsort(parents).astype(jnp.int32)
    before = jnp.zeros_like(order).at[order].set(jnp.roll(order, 1))
    has_left = (parents >= 0) & (parents[before] == parents)
    unshared = one_lane_schedule(parents, nodes, num_trees, trees)
    return Batch(
        tree_mask=nodes[:-1] < num_trees,
        node_mask=is_real,
        labels=labels,
        parents=parents,
        elders=jnp.where(has_left, before, -1),
        tree_index=jnp.minimum(jnp.cumsum(parents < 0, dtype=jnp.int32), trees) - 1,
        shared=unshared.recoded(labels + 1),
        unshared=unshared,
        vocabulary=vocabulary,
    )
