"""Labeled ordered trees, held as flat arrays."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int, Shaped
from numpy.typing import ArrayLike

from jaxtree.errors import JaxtreeError
from jaxtree.trees import node_table
from jaxtree.trees.columns import Columns, as_column, as_names, joined
from jaxtree.trees.topology import ranges, to_preorder
from jaxtree.trees.vocabulary import UNSEEN, Vocabulary, encode


class Skipped(NamedTuple):
    """A record that a reader left out: where it is, and why."""

    place: str
    reason: str


@dataclass(frozen=True, eq=False, repr=False)
class Forest:
    """An immutable sequence of trees, with the nodes of all of them in preorder.

    Make one with `jaxtree.read`, `jaxtree.parse`, `Forest.from_table` or `Forest.from_arrays`.
    Indexing by an integer, a slice, a mask or an array of indices gives a `Forest`.

    Attributes:
        parents: The index of each node's parent among all the nodes, or -1 for a root.
        labels: The code of each node's label in `vocabulary`, or -1 if it is missing.
        vocabulary: The names of the labels.
        input_index: Each node's position in the input that it came from.
        ids: Each tree's name, or its position in the input if it has none.
        columns: Other facts about each tree, such as the other cells of its row.
        node_columns: Other facts about each node, such as a branch length.
        skipped: The records that `on_error="skip"` left out.
    """

    parents: Int[np.ndarray, " nodes"]
    labels: Int[np.ndarray, " nodes"]
    vocabulary: Vocabulary
    input_index: Int[np.ndarray, " nodes"]
    ids: Shaped[np.ndarray, " trees"]
    columns: Mapping[str, Shaped[np.ndarray, " trees"]] = field(default_factory=dict)
    node_columns: Mapping[str, Shaped[np.ndarray, " nodes"]] = field(default_factory=dict)
    skipped: tuple[Skipped, ...] = ()

    def __post_init__(self) -> None:
        arrays = [self.parents, self.labels, self.input_index, self.ids]
        for array in [*arrays, *self.columns.values(), *self.node_columns.values()]:
            array.flags.writeable = False

    def __reduce__(self) -> tuple:
        # By way of the constructor, since a copied array is writeable again.
        return Forest, tuple(getattr(self, each.name) for each in fields(self))

    @classmethod
    def from_arrays(
        cls,
        parents: ArrayLike,
        labels: Sequence[str | None] | np.ndarray,
        vocabulary: Iterable[str] | None = None,
        *,
        ids: Sequence[str] | np.ndarray | None = None,
        columns: Mapping[str, Any] | None = None,
        node_columns: Mapping[str, Any] | None = None,
    ) -> "Forest":
        """Build a forest from flat arrays over the nodes of all its trees, in any order.

        `parents[i]` indexes the same array, with -1 for a root. Siblings and trees keep their
        index order. Labels are strings, or None or NaN where missing; with a `vocabulary` they may
        be integer codes. The default vocabulary is the labels present, sorted.

        >>> Forest.from_arrays([2, 2, -1], ["b", "c", "a"]).names.tolist()
        ['a', 'b', 'c']
        """
        given = _checked_parents(parents)
        codes, names = encode(labels, vocabulary)
        if len(codes) != len(given):
            raise JaxtreeError(f"there are {len(given)} parents but {len(codes)} labels")
        moved, order = to_preorder(given)
        num_trees = int(np.count_nonzero(given < 0))
        tree_names = [str(name) for name in (range(num_trees) if ids is None else ids)]
        return cls(
            parents=moved,
            labels=codes[order],
            vocabulary=names,
            input_index=order,
            ids=as_column("ids", tree_names, num_trees),
            columns={k: as_column(k, v, num_trees) for k, v in (columns or {}).items()},
            node_columns={
                k: as_column(k, v, len(given))[order] for k, v in (node_columns or {}).items()
            },
        )

    @classmethod
    def from_table(
        cls,
        table: Any,
        *,
        id: str = "id",
        parent: str = "parent",
        tree: str | None = None,
        label: str | None = None,
    ) -> "Forest":
        """Build a forest from a table with a row for each node, in any order.

        Args:
            table: A data frame, or a dict of columns. A column may hold a vector for each node.
            id: The column that names the nodes.
            parent: The column of their parents' ids. One that is empty, NaN or -1 marks a root.
            tree: The column that names each node's tree. With it, ids may count within a tree.
                Without it, a tree takes the id of its root.
            label: The column of labels. By default every label is missing.

        Returns:
            The trees. Siblings keep the order of their rows, and `input_index` is each node's row,
            from 0. The other columns are `node_columns`: numbers with NaN where one is missing,
            and anything else as objects with None.

        >>> cells = {"cell": [1, 2, 3], "mother": [None, 1, 1], "hours": [9.5, 20.0, None]}
        >>> Forest.from_table(cells, id="cell", parent="mother").node_columns
        {'hours': array([ 9.5, 20. ,  nan])}
        """
        given = {"id": id, "parent": parent, "tree": tree, "label": label}
        roles = {role: str(name) for role, name in given.items() if name is not None}
        columns = node_table.columns_of(table, list(roles.values()))
        forest = forest_of_rows(columns, roles, "row {}".format, {})
        if forest.skipped:
            raise JaxtreeError(": ".join(forest.skipped[0]))
        return forest

    @cached_property
    def offsets(self) -> Int[np.ndarray, " trees+1"]:
        """Tree `t` holds the nodes from `offsets[t]` up to `offsets[t + 1]`."""
        offsets = np.append(np.flatnonzero(self.parents < 0), self.num_nodes)
        offsets.flags.writeable = False
        return offsets

    @property
    def sizes(self) -> Int[np.ndarray, " trees"]:
        """The number of nodes in each tree."""
        return np.diff(self.offsets)

    @property
    def tree_index(self) -> Int[np.ndarray, " nodes"]:
        """The tree that each node belongs to."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @property
    def names(self) -> Shaped[np.ndarray, " nodes"]:
        """Each node's label as a string, or None where it is missing."""
        return np.array([*self.vocabulary, None], object)[self.labels]

    @property
    def num_nodes(self) -> int:
        """The number of nodes in all the trees."""
        return len(self.parents)

    @property
    def shape(self) -> tuple[int]:
        """`(len(self),)`, which lets scikit-learn split a forest as it would an array."""
        return (len(self),)

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator["Forest"]:
        return (self[tree] for tree in range(len(self)))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        # NumPy would otherwise look for the elements of each tree, which is a sequence of itself.
        return np.fromiter(self, object, len(self))

    def __getitem__(self, index: Any) -> "Forest":
        trees = _selected(index, len(self))
        starts = self.offsets[trees]
        nodes = ranges(starts, self.offsets[trees + 1] - starts)
        parents = self.parents[nodes]
        moved = np.where(parents < 0, -1, parents - nodes + np.arange(len(nodes)))
        return Forest(
            parents=moved.astype(np.int32),
            labels=self.labels[nodes],
            vocabulary=self.vocabulary,
            input_index=self.input_index[nodes],
            ids=self.ids[trees],
            columns={name: values[trees] for name, values in self.columns.items()},
            node_columns={name: values[nodes] for name, values in self.node_columns.items()},
        )

    def __eq__(self, other: object) -> bool:
        """Whether the trees have the same shapes and the same labels, by name."""
        if not isinstance(other, Forest):
            return NotImplemented
        same_shapes = np.array_equal(self.parents, other.parents)
        return same_shapes and np.array_equal(self.names, other.names)

    def __repr__(self) -> str:
        skipped = f", {len(self.skipped):,} skipped" if self.skipped else ""
        counts = f"{len(self):,} trees, {self.num_nodes:,} nodes, {len(self.vocabulary):,} labels"
        return f"Forest({counts}{skipped})"

    def labels_present(self) -> Vocabulary:
        """The labels that occur in these trees, sorted."""
        codes = np.flatnonzero(np.bincount(self.labels + 1)[1:])
        return Vocabulary(sorted(self.vocabulary[code] for code in codes))

    def map_labels(
        self, mapping: Callable[[str], str | None] | Mapping[str, str | None]
    ) -> "Forest":
        """Rename labels. None makes a label missing; a dict leaves alone what it does not list."""
        present = self.labels_present()
        if isinstance(mapping, Mapping):
            renamed = [mapping.get(label, label) for label in present]
        else:
            renamed = [mapping(label) for label in present]
        for old, new in zip(present, renamed, strict=True):
            if not isinstance(new, str | None):
                raise JaxtreeError(f"label {old!r} was mapped to {new!r}, not a string or None")
        codes, vocabulary = encode([*renamed, None], None)
        return replace(self, labels=codes[self.codes_in(present)], vocabulary=vocabulary)

    def codes_in(self, vocabulary: Vocabulary) -> Int[np.ndarray, " nodes"]:
        """Each node's code in another vocabulary, matched by name."""
        if vocabulary == self.vocabulary:
            return self.labels
        codes = vocabulary.codes([*self.vocabulary, None])[self.labels]
        if (unseen := np.flatnonzero(codes == UNSEEN)).size:
            label, tree = self.vocabulary[self.labels[unseen[0]]], self.tree_index[unseen[0]]
            raise JaxtreeError(
                f"{self.describe(tree)} has the label {label!r}, which is not in the vocabulary; "
                "use vocabulary.with_unknown() to allow unseen labels"
            )
        return codes

    def describe(self, tree: int) -> str:
        """How an error message refers to one of these trees."""
        name = self.ids[tree]
        return f"tree {tree}" if name == str(tree) else f"tree {tree} (id {name!r})"


def as_forest(trees: Any, name: str = "trees") -> Forest:
    """Refuse anything but a forest."""
    if not isinstance(trees, Forest):
        raise JaxtreeError(
            f"{name}: expected a Forest, not a {type(trees).__name__}; make one with jaxtree.read, "
            "jaxtree.parse or Batch.unpack, or iterate over Shards"
        )
    return trees


def forest_of_rows(
    columns: Columns,
    roles: Mapping[str, str],
    place: Callable[[int], str],
    causes: Mapping[int, str],
) -> Forest:
    """`Forest.from_table`, but a tree with a bad row is skipped. See `node_table.link`."""
    ids, parents = columns[roles["id"]], columns[roles["parent"]]
    trees = columns[roles["tree"]] if "tree" in roles else None
    rows, parents, tree_ids, faults = node_table.link(ids, parents, trees, place, causes)
    labels = as_names(columns[roles["label"]][rows]) if "label" in roles else [None] * len(rows)
    forest = Forest.from_arrays(parents, labels, ids=tree_ids)
    rows = rows[forest.input_index]
    others = {name: cells[rows] for name, cells in columns.items() if name not in roles.values()}
    return replace(
        forest, input_index=rows, node_columns=others, skipped=tuple(map(Skipped._make, faults))
    )


def concatenate(forests: Iterable[Forest]) -> Forest:
    """Join forests end to end, matching labels by name.

    A column that some of the forests lack holds None for their trees, and a numeric node column
    holds NaN for their nodes.
    """
    parts = [as_forest(part, f"item {position}") for position, part in enumerate(forests)]
    if not parts:
        return Forest.from_arrays([], [])
    distinct = {part.vocabulary for part in parts}
    vocabulary = Vocabulary(sorted(set().union(*distinct)) if len(distinct) > 1 else distinct.pop())
    node_counts = [part.num_nodes for part in parts]
    parents = np.concatenate([part.parents for part in parts])
    starts = np.repeat(np.cumsum([0, *node_counts[:-1]]), node_counts)
    return Forest(
        parents=np.where(parents < 0, -1, parents + starts).astype(np.int32),
        labels=np.concatenate([part.codes_in(vocabulary) for part in parts]),
        vocabulary=vocabulary,
        input_index=np.concatenate([part.input_index for part in parts]),
        ids=np.concatenate([part.ids for part in parts]),
        columns=joined([(part.columns, len(part)) for part in parts], nan=False),
        node_columns=joined([(part.node_columns, part.num_nodes) for part in parts], nan=True),
        skipped=tuple(record for part in parts for record in part.skipped),
    )


def _selected(index: Any, num_trees: int) -> Int[np.ndarray, " selected"]:
    if isinstance(index, int | np.integer):
        return np.array([range(num_trees)[index]])
    return np.atleast_1d(np.arange(num_trees)[index])


def _checked_parents(parents: ArrayLike) -> Int[np.ndarray, " nodes"]:
    array = np.asarray(parents)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise JaxtreeError(
            f"parents must be a flat array of integers, not {array.dtype} of shape {array.shape}"
        )
    if (wrong := np.flatnonzero((array < -1) | (array >= len(array)))).size:
        raise JaxtreeError(
            f"node {wrong[0]} has the parent {array[wrong[0]]}, which is out of range: "
            f"use -1 for a root, or 0 to {len(array) - 1}"
        )
    return array.astype(np.intp)
