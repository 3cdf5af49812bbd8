"""Trees as one model reads them: a batch, and the values that each of its parts has taken."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxtree.errors import JaxtreeError
from jaxtree.inference.tracing import is_traced
from jaxtree.packing.batch import Batch, require_columns
from jaxtree.packing.columns import unpack_column
from jaxtree.parts.part import Nodes, Values
from jaxtree.parts.tables import float_type, namespace
from jaxtree.trees.forest import Forest
from jaxtree.trees.vocabulary import Vocabulary

if TYPE_CHECKING:
    from jaxtree.models.spec import Spec


class Rows(NamedTuple):
    """What the parts see. Nodes that look alike may share a row, and so its evidence."""

    values: tuple[Values, ...]
    """For each part."""
    codes: Int[Array, " nodes"] | None
    """The row of each node, less one, so that label codes can serve: -1 is row 0, which shows
    nothing. None if each node is its own row."""
    base: Float[Array, " rows"] | None
    """What each row's evidence starts from: 0, or NaN for a bad value that could not be refused,
    since it was being traced."""


class Extra(NamedTuple):
    """The user's own log-potentials."""

    log_emissions: Any = None
    """`[nodes, states]`"""
    log_transitions: Any = None
    """`[nodes, parent state, state]`"""

    @property
    def is_empty(self) -> bool:
        return self.log_emissions is None and self.log_transitions is None

    def of_nodes(self, nodes: Any) -> "Extra":
        """The rows for some of the nodes."""
        return Extra(*(None if each is None else np.asarray(each)[nodes] for each in self))


class Data(NamedTuple):
    batch: Batch
    rows: Rows
    extra: Extra = Extra()

    def with_edges(self, num_states: int) -> "Data":
        """The same, with `log_transitions` even if they are all 0, to take a derivative by."""
        if self.extra.log_transitions is not None:
            return self
        zeros = jnp.zeros((len(self.batch.labels), num_states, num_states))
        return self._replace(extra=self.extra._replace(log_transitions=zeros))


def nameless(batch: Batch) -> Batch:
    """Without its names and columns, batches of one size share compiled code."""
    return replace(batch, vocabulary=_NO_NAMES, node_columns={})


def read_rows(spec: "Spec", batch: Batch, num_states: int, forest: Forest | None = None) -> Rows:
    """Let each part read a batch. The `forest` that it was packed from improves messages."""
    if not is_traced(batch.labels):
        spec.family.check(batch)
    if spec.has_only_labels and not spec.parts:
        return Rows((), None, None)
    if spec.has_only_labels and batch.kinds is None:
        return Rows(({"emission": None},), batch.labels, None)
    require_columns(batch.node_columns, spec.columns)
    nodes, codes = _nodes(batch, spec.columns)
    xp, values, is_wrong = namespace(nodes), [], np.zeros(len(nodes.labels), bool)
    for part in spec.parts:
        own, faults = part.encode(nodes, num_states)
        values.append(own)
        for (column, rule), rows in faults.items():
            if not is_traced(rows) and rows.any():
                node = int(np.argmax(rows if codes is None else rows[codes + 1]))
                raise JaxtreeError(f"{_describe(batch, forest, node, column)}, but must be {rule}")
            is_wrong = is_wrong | rows
    return Rows(tuple(values), codes, xp.where(is_wrong, np.nan, 0).astype(float_type()))


def _nodes(batch: Batch, columns: tuple[str, ...]) -> tuple[Nodes, Int[Array, " nodes"] | None]:
    own = {name: batch.node_columns[name] for name in columns}
    arrays = batch.labels, batch.node_mask, batch.parents, batch.elders, own, batch.kinds
    if not is_traced(arrays):
        arrays = jax.tree.map(np.asarray, arrays)
    labels, is_real, parents, elders, own, kinds = arrays
    nodes = Nodes(labels, is_real, parents >= 0, _is_named(parents), _is_named(elders), own)
    if kinds is None:
        return nodes, None
    return jax.tree.map(lambda array: array[kinds.example], nodes), kinds.of_node - 1


def _is_named(index: Int[Any, " nodes"]) -> Bool[Any, " nodes"]:
    """Whether each node occurs in `index`. A -1 marks the last node, which is padding."""
    if is_traced(index):
        return jnp.zeros(len(index), bool).at[index].set(True)
    is_named = np.zeros(len(index), bool)
    is_named[index] = True
    return is_named


def _describe(batch: Batch, forest: Forest | None, node: int, column: str) -> str:
    tree_index = np.asarray(batch.tree_index)
    tree = int(tree_index[node])
    if forest is None:
        place, value = f"tree {tree}", unpack_column(batch.node_columns[column], node + 1)[node]
    else:
        place, value = forest.describe(tree), forest.node_columns[column][node]
    within = node - int(np.searchsorted(tree_index[: node + 1], tree))
    shown = repr(value) if isinstance(value, str) else str(value)
    return f"the {column!r} of node {node} (node {within} of {place}) is {shown}"


_NO_NAMES = Vocabulary()
