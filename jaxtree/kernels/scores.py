"""The Fisher kernel: two trees are alike if they would change a model in the same way."""

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxtree.errors import JaxtreeError
from jaxtree.kernels.inputs import check_gram_size, float_type
from jaxtree.kernels.product import BLOCK_ENTRIES, empty_gram, slices
from jaxtree.models.model import model_of
from jaxtree.parts.tables import as_table
from jaxtree.results import Fitted
from jaxtree.trees.forest import Forest, as_forest

MAX_SCORE_ENTRIES = 2**30


def fisher(
    model: Fitted, x: Forest, y: Forest | None = None, *, normalize: bool = False
) -> Float[Array, "x y"]:
    """The Fisher kernel of a model: the inner products of `fisher_scores`."""
    check_gram_size(len(as_forest(x, "x")), len(x if y is None else as_forest(y, "y")))
    left = fisher_scores(model, x, normalize=normalize)
    right = left if y is None or y is x else fisher_scores(model, y, normalize=normalize)
    with np.errstate(over="ignore", invalid="ignore"):
        gram = np.matmul(left, right.T, out=empty_gram(len(left), len(right)))
    if not np.isfinite([gram.min(initial=0), gram.max(initial=0)]).all():
        raise JaxtreeError(f"the kernel's values overflow {gram.dtype}; pass normalize=True")
    return jax.device_put(gram)


def fisher_scores(
    model: Fitted, trees: Forest, *, normalize: bool = False
) -> Float[np.ndarray, "trees entries"]:
    """Each tree's gradient by the logits of the tables, each entry over its probability's root.

    An entry is `(count - probability * row's count) / sqrt(probability)`. That whitens each row
    of a table by the Fisher information of one draw from it, which depends on no other tree. A
    structural zero, and every entry of an impossible tree, is 0.
    """
    model = model_of(model)
    axes = model.spec.axes
    if others := [name for name in axes if not axes[name].is_table]:
        raise JaxtreeError(f"Fisher scores are for tables, and {others[0]} is not one")
    tables = [
        as_table(axes[k], np.asarray(values, float)) for k, values in model.parameters.items()
    ]
    entries = sum(table.size for table in tables)
    if len(as_forest(trees)) * entries > MAX_SCORE_ENTRIES:
        raise JaxtreeError(
            f"the scores of {len(trees):,} trees by {entries:,} parameters are past the limit of "
            f"{MAX_SCORE_ENTRIES:,} numbers; pass fewer trees at a time, or merge rare labels"
        )
    if model.vocabulary:
        trees.codes_in(model.vocabulary)  # Names a bad tree by its place in the whole forest.
    scores = np.empty((len(trees), entries), float_type())
    for rows in slices(len(trees), 8 * BLOCK_ENTRIES // entries):
        counts = jax.tree.leaves(model.tree_counts(trees[rows]))
        block = np.hstack(list(map(_whitened, map(np.asarray, counts), tables)))
        if normalize:
            norms = np.linalg.norm(block, axis=1, keepdims=True)
            block /= np.where(norms > 0, norms, 1)
        scores[rows] = block
    return scores


def _whitened(counts: Float[np.ndarray, "trees *shape"], table: np.ndarray) -> np.ndarray:
    excess = counts - table * counts.sum(axis=-1, keepdims=True, dtype=float)
    return (excess / np.sqrt(np.where(table > 0, table, np.inf))).reshape(len(counts), -1)
