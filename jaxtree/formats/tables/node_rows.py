"""A table with a row for each node, as a file."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.formats import sources
from jaxtree.formats.parsing.parts import Part, Piece
from jaxtree.formats.parsing.records import excerpt
from jaxtree.formats.parsing.spans import Coded
from jaxtree.formats.tables.cells import BLANKS, typed
from jaxtree.formats.tables.table import Table, find
from jaxtree.trees.forest import forest_of_rows


class Reader:
    """Yields each file's trees. The options name columns, as in `Forest.from_table`."""

    by_file = False

    def __init__(
        self,
        format: str,
        options: dict[str, Any],
        column: str | int | None,
        id_column: str | None,
        encoding: str | None,
        sheet: str | None,
    ) -> None:
        given = {"column": column, "id": id_column} | options
        given = {
            key: value for key, value in given.items() if value is not None and value is not False
        }
        if unknown := given.keys() - {"id", "parent", "tree", "label"}:
            raise JaxtreeError(f"the format {format} has no option {min(unknown)!r}")
        self._roles: dict[str, Any] = {"id": "id", "parent": "parent"} | given
        self._encoding, self._sheet = encoding, sheet

    def small_file(self, path: Path) -> None:
        """Ids count within a file, so no file is parsed together with others."""

    def file(self, path: Path, limited: bool) -> Iterator[Piece]:
        """All the trees at once, since the rows of a tree may stand anywhere."""
        try:
            table = Table(path, self._roles["parent"], self._encoding, self._sheet)
            roles = {
                role: table.named(name, f"{role} column") for role, name in self._roles.items()
            }
            if "label" not in roles and (found := find(table.names, "label")):
                roles["label"] = table.names[found[0]]
            batches = list(table.batches())
        except JaxtreeError as error:
            raise JaxtreeError(f"{sources.describe(path)}: {error}") from None
        if not batches:
            return
        lines = np.concatenate([batch.lines for batch in batches])
        cells = {n: np.concatenate([batch.cells[n] for batch in batches]) for n in table.names}
        causes = {
            int(np.searchsorted(lines, batch.lines[row])): cause
            for batch in batches
            for row, cause in batch.causes.items()
        }
        columns = {n: c if n in roles.values() else typed(c) for n, c in cells.items()}
        columns[roles["parent"]] = _parents(cells[roles["parent"]], set(cells[roles["id"]]))
        if len(cells) > 2:  # A lone cell is a footnote rather than a tree.
            is_lone = sum(column != "" for column in cells.values()) == 1
            parents = set(columns[roles["parent"]])
            for row in np.flatnonzero(is_lone).tolist():
                if (name := cells[roles["id"]][row]) not in parents:
                    causes.setdefault(
                        row, f"the row holds only {excerpt(name)}, and no row's parent is that"
                    )
        forest = forest_of_rows(columns, roles, lambda row: table.place(lines[row]), causes)
        # A cell that is the same throughout each tree, such as a class, is the tree's too.
        roots = forest.input_index[forest.offsets[:-1]]
        shared = {
            name: cells[name][roots]
            for name in forest.node_columns
            if (
                cells[name][forest.input_index] == np.repeat(cells[name][roots], forest.sizes)
            ).all()
        }
        labels = Coded(forest.labels, [*forest.vocabulary, None])
        ids = forest.ids.tolist()
        facts = {roles["id"]: cells[roles["id"]][forest.input_index], **forest.node_columns}
        part = Part(forest.parents, labels, facts, shared, ids, forest.input_index)
        yield Piece(part, np.arange(len(ids)), dict(enumerate(forest.skipped, len(ids))))


def _parents(cells: np.ndarray, ids: set[str]) -> np.ndarray:
    """pandas writes the parent 7 as 7.0 if a root's is blank, and R writes that blank as NA."""

    def meant(cell: str) -> str:
        return (
            cell if cell in ids else "" if cell.lower() in BLANKS else re.sub(r"[.,]0$", "", cell)
        )

    codes, names = Coded.of(cells.tolist())
    return Coded(codes, list(map(meant, names))).column()
