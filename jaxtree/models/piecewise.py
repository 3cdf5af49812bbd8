"""Queries whose working memory would be many times their result, done a piece at a time."""

from dataclasses import replace
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxtree.inference.tracing import is_traced
from jaxtree.models.data import Extra
from jaxtree.models.query import Query, Trees, check_result_size, placed_like, sizes_of
from jaxtree.packing.schedule import round_up
from jaxtree.parts.tables import Log, float_type
from jaxtree.trees.forest import Forest
from jaxtree.trees.vocabulary import UNKNOWN, Vocabulary

if TYPE_CHECKING:
    from jaxtree.models.model import Model

_ENTRIES_AT_ONCE = 2**23
_BATCH_COPIES = 8  # a batch cannot be cut, and its counts are held about so many times over


def tree_counts(model: "Model", trees: Trees, extra: Extra) -> Log:
    """Each table's expected counts, with a first axis of trees."""
    log, count = model.log_parameters(), sizes_of(trees)[0]
    shapes = {name: log[name].shape for name, axes in model.spec.axes.items() if axes.is_table}
    entries = sum(map(np.prod, shapes.values()))
    is_whole = not isinstance(trees, Forest) or is_traced(log, extra)
    sizes = {"trees": count, "entries": int(entries)} | (
        {"copies": _BATCH_COPIES} if is_whole else {}
    )
    check_result_size("tree_counts", "pass fewer trees, or use expected_counts", **sizes)

    def of(trees: Trees, extra: Extra) -> Log:
        query = Query(model, trees, *extra, tight=True)
        counts = model.spec.family.count_each_tree(log, query.data, query.weights())
        return jax.tree.map(query.per_tree, counts)

    size = max(_ENTRIES_AT_ONCE // entries, 1)
    if not isinstance(trees, Forest) or is_whole or count <= size:
        return of(trees, extra)
    Query(model, trees, *extra)  # names a bad node by its place in the whole forest
    result = {name: np.empty((count, *shape), float_type()) for name, shape in shapes.items()}
    for start in range(0, count, size):
        nodes = slice(*trees.offsets[[start, min(start + size, count)]])
        for name, counts in of(trees[start : start + size], extra.of_nodes(nodes)).items():
            result[name][start : start + size] = counts
    return {name: placed_like(log[name], result.pop(name)) for name in shapes}


def fill_missing(model: "Model", trees: Forest) -> Forest:
    """The trees, with the likeliest label wherever one was missing."""
    log, names = model.log_parameters(), model.vocabulary
    named = [code for code, name in enumerate(names) if name != UNKNOWN]
    vocabulary = Vocabulary(sorted({*trees.vocabulary, *(names[code] for code in named)}))
    labels, codes = trees.codes_in(vocabulary).copy(), vocabulary.codes(names)[named]
    trees.codes_in(names)  # names a bad tree by its place in the whole forest
    missing, tree_index = np.flatnonzero(trees.labels < 0), trees.tree_index
    size = max(_ENTRIES_AT_ONCE // len(names) // (model.spec.components or 1), 1)
    for start in range(0, len(missing), size):
        nodes = missing[start : start + size]
        part = trees[np.unique(tree_index[nodes])]
        # The last piece may have filled the beginning of this piece's first tree.
        done = start - np.searchsorted(missing, trees.offsets[tree_index[nodes[0]]])
        within = np.flatnonzero(part.labels < 0)[done:][: len(nodes)]
        padded = jax.device_put(np.resize(within, min(round_up(len(nodes)), size)))
        log_probs = model.spec.family.conditionals(log, Query(model, part).data, padded)
        labels[nodes] = codes[np.asarray(log_probs)[: len(nodes), named].argmax(1)]
    return replace(trees, labels=labels, vocabulary=vocabulary)
