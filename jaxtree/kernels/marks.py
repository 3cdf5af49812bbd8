"""Edge labels, roots and leaves as nodes of their own, so that every kernel sees them."""

import numpy as np
from jaxtyping import Int

from jaxtree.kernels.inputs import node_column
from jaxtree.trees.forest import Forest
from jaxtree.trees.vocabulary import Vocabulary

EDGE_COLUMNS = ("linkage", "deprel")
"""Where the readers put a glycan's bonds and a treebank's relations."""

ROOT, LEAF = "<root>", "<leaf>"


def edge_column(trees: Forest, edge_labels: str | bool | None) -> str | None:
    """The column that `edge_labels` means. True stands for whichever a reader made, if any."""
    if edge_labels is True:
        return next((name for name in EDGE_COLUMNS if name in trees.node_columns), None)
    return edge_labels or None


def edge_codes(trees: Forest, column: str | None) -> tuple[Int[np.ndarray, " nodes"], list[str]]:
    """The code of the edge above each node, or -1 if it has no label; and the codes' names."""
    if column is None:
        return np.full(trees.num_nodes, -1), []
    values = node_column(trees, column).astype(str).tolist()
    names = sorted(set(values) - {"", "None", "nan"})
    codes = Vocabulary(names).codes(values)
    return np.where(trees.parents < 0, -1, np.maximum(codes, -1)), names


def with_marks(trees: Forest, edge_labels: str | None, ends: bool) -> Forest:
    """Put a node `(label)` on each labelled edge; with `ends`, above roots and below leaves too.

    The result's `input_index` is each node's place in `trees`, or -1 for a mark.
    """
    edges, names = edge_codes(trees, edge_labels)
    marks = [*(f"({name})" for name in names), *([ROOT, LEAF] if ends else [])]
    vocabulary = Vocabulary(dict.fromkeys([*trees.vocabulary, *marks]))
    codes, nodes = np.append(vocabulary.codes(marks), -1), np.arange(trees.num_nodes)
    above = codes[np.where(ends & (trees.parents < 0), len(names), edges)]
    has_above, has_below = above >= 0, ends & (np.roll(trees.parents, -1) != nodes)
    # In preorder, a node's marks stand just before and just after it.
    stops = np.cumsum(1 + has_above.astype(int) + has_below)
    own = stops - 1 - has_below
    parents, labels, sources = np.full((3, stops.max(initial=0)), -1, np.int32)
    parents[own], labels[own], sources[own] = own - 1, trees.labels, nodes
    parents[own - has_above] = np.where(trees.parents < 0, -1, own[trees.parents])
    labels[own[has_above] - 1] = above[has_above]
    if ends:
        parents[own[has_below] + 1], labels[own[has_below] + 1] = own[has_below], codes[-2]
    return Forest(parents, labels, vocabulary, sources, trees.ids)
