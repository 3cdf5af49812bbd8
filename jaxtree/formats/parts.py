"""The trees of a part of the input, as arrays, and joining such parts into a `Forest`."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxtree.errors import JaxtreeError
from jaxtree.formats.records import INPUT_INDEX, Tree
from jaxtree.formats.spans import Coded
from jaxtree.trees.columns import as_column, joined
from jaxtree.trees.forest import Forest, Skipped
from jaxtree.trees.topology import to_preorder
from jaxtree.trees.vocabulary import Vocabulary


class Part(NamedTuple):
    """What a parser makes of some records.

    Attributes:
        parents: Over all the nodes, in preorder, with -1 for a root.
        labels: Each node's label.
        node_columns: Other facts about each node.
        columns: Other facts about each tree.
        ids: Each tree's name, or None where it has none.
        input_index: Each node's position as written, if that is not preorder.
        records: The record of each tree, if a record may hold more or fewer than one.
    """

    parents: Int[np.ndarray, " nodes"]
    labels: Coded
    node_columns: Mapping[str, np.ndarray] = {}
    columns: Mapping[str, np.ndarray] = {}
    ids: Sequence[str | None] | None = None
    input_index: Int[np.ndarray, " nodes"] | None = None
    records: Int[np.ndarray, " trees"] | None = None

    @classmethod
    def of(cls, records: Sequence[Sequence[Tree]]) -> "Part":
        """From the trees of records that were parsed one by one."""
        trees = list(chain.from_iterable(records))
        sizes = np.array([len(tree.parents) for tree in trees], np.intp)
        starts = np.repeat(np.cumsum(sizes) - sizes, sizes)
        local = np.fromiter(chain.from_iterable(tree.parents for tree in trees), np.intp)
        parents, order = to_preorder(np.where(local < 0, -1, local + starts))

        def fact(name: str) -> np.ndarray:
            lists = (tree.facts.get(name, [None] * len(tree.parents)) for tree in trees)
            return as_column(name, list(chain.from_iterable(lists)))[order]

        names = dict.fromkeys(name for tree in trees for name in tree.facts)
        facts = {name: fact(name) for name in names}
        written = facts.pop(INPUT_INDEX, np.nan) + starts  # NaN in trees that were not reordered
        codes, labels = Coded.of(list(chain.from_iterable(tree.labels for tree in trees)))
        names = dict.fromkeys(name for tree in trees for name in tree.cells)
        return cls(
            parents,
            Coded(codes[order], labels),
            facts,
            {name: as_column(name, [tree.cells.get(name) for tree in trees]) for name in names},
            [tree.id for tree in trees],
            np.where(np.isnan(written), order, written).astype(np.intp),
            np.repeat(np.arange(len(records)), [len(record) for record in records]),
        )


class Piece(NamedTuple):
    """Consecutive records: the trees of the good ones, and the bad ones by their positions.

    The part's labels must list no unused name, since the names become the vocabulary.
    """

    part: Part
    records: Int[np.ndarray, " trees"]
    skipped: Mapping[int, Skipped] = {}

    @classmethod
    def bad(cls, place: str, reason: object) -> "Piece":
        """One bad record."""
        return cls(Part.of([]), np.zeros(0, np.intp), {0: Skipped(place, str(reason))})

    @property
    def size(self) -> int:
        """How many trees and bad records there are."""
        return len(self.records) + len(self.skipped)

    def positions(self) -> Int[np.ndarray, " trees"]:
        """Each tree's position among the trees and the bad records."""
        return np.arange(len(self.records)) + np.searchsorted(sorted(self.skipped), self.records)


class Collector:
    """Takes pieces in input order. A tree with no id gets its position, counting bad records."""

    def __init__(self, on_error: str = "raise") -> None:
        if on_error not in ("raise", "skip"):
            raise JaxtreeError(f"on_error is 'raise' or 'skip', not {on_error!r}")
        self._skipping = on_error == "skip"
        self._parts: list[Part] = []
        self._ids: list[str] = []
        self._skipped: list[Skipped] = []
        self._records_seen = self._nodes_given = 0
        self.num_nodes = 0

    def add(self, piece: Piece) -> None:
        """Keep the trees. Raise for the first bad record, or note that it was skipped."""
        for _, skipped in sorted(piece.skipped.items()):
            if not self._skipping:
                raise JaxtreeError(f"{skipped.place}: {skipped.reason}") from None
            self._skipped.append(skipped)
        positions = (piece.positions() + self._records_seen).tolist()
        if piece.part.ids is None:
            self._ids += map(str, positions)
        else:
            self._ids += [name or str(i) for name, i in zip(piece.part.ids, positions, strict=True)]
        self._parts.append(piece.part._replace(ids=None, records=piece.records))
        self._records_seen += piece.size
        self.num_nodes += len(piece.part.parents)

    def forest(self) -> Forest:
        """Hand over everything that was added since the last call."""
        if self.num_nodes >= 2**31:
            raise JaxtreeError(f"a forest holds fewer than {2**31:,} nodes; use read_pieces")
        parts, self._parts = self._parts, []
        sizes = [len(part.parents) for part in parts]
        counts = [np.size(part.records) for part in parts]  # type: ignore[arg-type]
        columns = joined([part.columns for part in parts], counts, nan=False)
        node_columns = joined([part.node_columns for part in parts], sizes, nan=True)
        present = set().union(*(part.labels.names for part in parts))
        present.discard(None)
        vocabulary = Vocabulary(sorted(present))
        parents, labels = np.empty((2, self.num_nodes), np.int32)
        written = []
        end = self.num_nodes
        while parts:  # Each is let go as soon as it is copied.
            part = parts.pop()
            nodes = slice(start := end - len(part.parents), end)
            np.add(part.parents, start, out=parents[nodes], casting="same_kind")
            parents[nodes][part.parents < 0] = -1
            labels[nodes] = vocabulary.codes(part.labels.names).take(part.labels.codes)
            if part.input_index is not None:
                written.append((nodes, part.input_index))
            end = start
        input_index = np.arange(self._nodes_given, self._nodes_given + self.num_nodes)
        for nodes, index in written:
            input_index[nodes] = index + nodes.start + self._nodes_given
        ids, skipped = np.array(self._ids, object), tuple(self._skipped)
        self._nodes_given += self.num_nodes
        self._ids, self._skipped, self.num_nodes = [], [], 0
        return Forest(parents, labels, vocabulary, input_index, ids, columns, node_columns, skipped)
