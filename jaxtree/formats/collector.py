"""Gathering parsed trees into a `Forest`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.formats.records import INPUT_INDEX, Tree
from jaxtree.trees.forest import Forest, Skipped

Outcome = Tree | Skipped


class Collector:
    """Takes trees and failures in input order. A tree with no id gets its position among both."""

    def __init__(self, on_error: str = "raise") -> None:
        if on_error not in ("raise", "skip"):
            raise JaxtreeError(f"on_error is 'raise' or 'skip', not {on_error!r}")
        self._skipping = on_error == "skip"
        self._skipped: list[Skipped] = []
        self._parents: list[int] = []
        self._labels: list[str | None] = []
        self._sizes: list[int] = []
        self._ids: list[str] = []
        self._cells: dict[str, list[Any]] = {}
        self._facts: dict[str, list[Any]] = {}

    def add(self, tree: Tree) -> None:
        """Keep a tree."""
        for name, cell in tree.cells.items():
            _filled(self._cells, name, len(self._ids)).append(cell)
        for name, values in tree.facts.items():
            _filled(self._facts, name, len(self._parents)).extend(values)
        self._ids.append(tree.id or str(len(self._ids) + len(self._skipped)))
        self._sizes.append(len(tree.parents))
        self._parents += tree.parents
        self._labels += tree.labels

    def extend(self, outcomes: Iterable[Outcome]) -> None:
        """Keep each tree, and treat each bad record as a failure."""
        for outcome in outcomes:
            if isinstance(outcome, Tree):
                self.add(outcome)
            else:
                self.fail(*outcome)

    def fail(self, place: str, reason: object) -> None:
        """Raise, or note that a record was skipped."""
        if not self._skipping:
            raise JaxtreeError(f"{place}: {reason}") from None
        self._skipped.append(Skipped(place, str(reason)))

    def forest(self) -> Forest:
        """Everything that was added."""
        sizes, parents = np.array(self._sizes, np.intp), np.array(self._parents, np.intp)
        starts = np.repeat(np.cumsum(sizes) - sizes, sizes)
        facts = {name: _filled(self._facts, name, len(parents)) for name in self._facts}
        # NaN for the nodes of trees that were not reordered.
        written = np.array(facts.pop(INPUT_INDEX, np.nan), float) + starts
        index = np.where(np.isnan(written), np.arange(len(parents)), written).astype(np.intp)
        forest = Forest.from_arrays(
            np.where(parents < 0, -1, parents + starts),
            self._labels,
            ids=self._ids,
            columns={name: _filled(self._cells, name, len(sizes)) for name in self._cells},
            node_columns=facts,
        )
        return replace(forest, input_index=index[forest.input_index], skipped=tuple(self._skipped))


def _filled(table: dict[str, list[Any]], name: str, length: int) -> list[Any]:
    values = table.setdefault(name, [])
    if len(values) < length:
        values += [None] * (length - len(values))
    return values
