"""The trees of a part of the input, as arrays, and joining such parts into a `Forest`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxtree.errors import JaxtreeError
from jaxtree.formats.parsing.records import INPUT_INDEX, Tree
from jaxtree.formats.parsing.spans import Coded
from jaxtree.trees.columns import as_column, joined
from jaxtree.trees.forest import Forest, Skipped
from jaxtree.trees.topology import to_preorder
from jaxtree.trees.vocabulary import MISSING, Vocabulary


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
        self._records_seen = self._nodes_given = 0
        self._begin()

    def _begin(self) -> None:
        # A bytearray grows in place, so the forest is never held twice.
        self._parents, self._labels = bytearray(), bytearray()
        self._codes: defaultdict[str | None, int] = defaultdict(count(1).__next__, {None: 0})
        self._written: list[tuple[int, np.ndarray]] = []
        self._columns: list[tuple[Mapping[str, np.ndarray], int]] = []
        self._node_columns: list[tuple[Mapping[str, np.ndarray], int]] = []
        self._ids: list[str] = []
        self._skipped: list[Skipped] = []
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
        part, start = piece.part, self.num_nodes
        self._records_seen += piece.size
        self.num_nodes += len(part.parents)
        if self.num_nodes >= 2**31:
            raise JaxtreeError(f"a forest holds fewer than {2**31:,} nodes; use read_pieces")
        parents = part.parents.astype(np.int32)
        parents += (parents >= 0) * np.int32(start)
        codes = np.fromiter(map(self._codes.__getitem__, part.labels.names), np.int32)
        self._parents += parents.data
        self._labels += codes.take(part.labels.codes).data
        self._columns.append((part.columns, len(positions)))
        self._node_columns.append((part.node_columns, len(parents)))
        if part.input_index is not None:
            self._written.append((start, part.input_index))

    def forest(self) -> Forest:
        """Hand over everything that was added since the last call."""
        names: list[Any] = list(self._codes)
        order = sorted(range(1, len(names)), key=names.__getitem__)
        vocabulary = Vocabulary(map(names.__getitem__, order))
        codes, labels = (
            np.full(len(names), MISSING, np.int32),
            np.frombuffer(self._labels, np.int32),
        )
        codes[order] = np.arange(len(order))
        for start in range(0, len(labels), 2**16):
            labels[start : start + 2**16] = codes.take(labels[start : start + 2**16])
        input_index = np.arange(self._nodes_given, self._nodes_given + self.num_nodes)
        for start, index in self._written:
            input_index[start : start + len(index)] = index + start + self._nodes_given
        forest = Forest(
            np.frombuffer(self._parents, np.int32),
            labels,
            vocabulary,
            input_index,
            np.array(self._ids, object),
            joined(self._columns, nan=False),
            joined(self._node_columns, nan=True),
            tuple(self._skipped),
        )
        self._nodes_given += self.num_nodes
        self._begin()
        return forest
