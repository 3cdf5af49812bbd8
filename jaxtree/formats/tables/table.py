"""A table in a CSV, TSV or Excel file: its header, and the columns below it."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain, compress, islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxtree.errors import JaxtreeError
from jaxtree.formats import sources
from jaxtree.formats.parsing.records import excerpt
from jaxtree.formats.tables import delimited, formulas, workbooks
from jaxtree.formats.tables.delimited import Rows

SEPARATORS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
ENDINGS = (*SEPARATORS, *workbooks.ENDINGS, *OTHER_WORKBOOKS)
_HEADER_WITHIN_ROWS, _HEADER_WITHIN_CHARACTERS = 100, 2**20


class Batch(NamedTuple):
    """Some rows: the first line of each, their cells by column, and what is wrong with any."""

    lines: Int[np.ndarray, " rows"]
    cells: dict[str, np.ndarray]
    causes: dict[int, str]


class Table:
    """The table that has a certain column. A position for `column` means that there is no header.

    Attributes:
        names: The names of all its columns, made distinct.
        column: That of the column that was asked for.
    """

    def __init__(
        self,
        path: Path,
        column: str | int | None,
        encoding: str | None = None,
        sheet: str | None = None,
        limited: bool = True,
    ) -> None:
        ending = sources.ending(path)
        self._place, self._separator = f"{sources.describe(path)}, line", None
        if ending in OTHER_WORKBOOKS:
            raise JaxtreeError(f"{ending} files are not read; save it as .xlsx or as CSV")
        if ending in workbooks.ENDINGS:
            sheets = workbooks.sheets(path, sheet)
            sheet = _sheet_with(sheets, column)
            _, self._start, self._header = _header({sheet: sheets[sheet]}, column)
            self._place, self._batches = f"{path}, sheet {sheet}, row", iter([sheets[sheet]])
        elif sheet is not None:
            raise JaxtreeError("only a workbook has sheets")
        else:
            blocks, head = sources.whole_lines(sources.texts(path, encoding, limited)), ""
            while len(head) < _HEADER_WITHIN_CHARACTERS and (block := next(blocks, None)):
                head += block
            readings = {
                separator: delimited.first_rows(head, separator, _HEADER_WITHIN_ROWS)
                for separator in dict.fromkeys(SEPARATORS.get(ending, "\t") + "\t,;|")
            }
            self._separator, self._start, self._header = _header(readings, column)
            self._batches = delimited.batches(chain([head], blocks), self._separator)
        position = column if isinstance(column, int) else find(self._header, str(column))[0]
        width = max(index + 1 for index, name in enumerate(self._header) if name.strip())
        self.names = distinct(self._texts(self._header[:width]))
        self.column = self.names[position]

    def place(self, line: int) -> str:
        """How a message refers to a row."""
        return f"{self._place} {line}"

    def named(self, wanted: str, role: str = "column") -> str:
        """The name of a column that must be there."""
        if len(found := find(self.names, str(wanted))) != 1:
            others = ", ".join(map(excerpt, self.names[:30]))
            raise JaxtreeError(f"there is no {role} {wanted!r}, only {others}")
        return self.names[found[0]]

    def batches(self) -> Iterator[Batch]:
        """The rows below the header. Cells are text, without spaces at either end."""
        width = len(self.names)
        for lines, rows in self._batches:
            start = bisect_right(lines, self._start)
            lines, rows = lines[start:], rows[start:]
            if self._start and self._header in rows:  # Files joined by `cat` repeat their header.
                is_data = [row != self._header for row in rows]
                lines, rows = list(compress(lines, is_data)), list(compress(rows, is_data))
            if not rows:
                continue
            causes = {}
            if self._separator == "\t":
                # Only a row that takes several lines can be such.
                for index in np.flatnonzero(np.diff(lines, append=lines[-1] + 2) > 1).tolist():
                    if delimited.may_be_rows(rows[index], len(self._header)):
                        causes[index] = (
                            "quotes join lines that each look like a row; save it as CSV instead"
                        )
            for index in np.flatnonzero(np.fromiter(map(len, rows), np.intp) != width).tolist():
                row = rows[index]
                if any(map(str.strip, row[width:])):
                    causes[index] = (
                        f"the row has {len(row)} cells but the table has {width} columns"
                    )
                row += [""] * (width - len(row))
            texts = (self._texts(map(itemgetter(index), rows)) for index in range(width))
            columns = (np.array(cells, object) for cells in texts)
            yield Batch(np.array(lines), dict(zip(self.names, columns, strict=True)), causes)

    def _texts(self, cells: Iterable[str]) -> list[str]:
        texts = list(map(str.strip, cells))
        if self._separator is not None and "'" in "".join(texts):
            return list(map(formulas.unguarded, texts))
        return texts


def find(names: list[str], wanted: str) -> list[int]:
    """Where a name stands: exactly or, failing that, apart from letter case and spaces."""
    exact = [position for position, name in enumerate(names) if name == wanted]
    key = wanted.strip().casefold()
    return exact or [
        i for i, name in enumerate(names) if formulas.unguarded(name.strip()).casefold() == key
    ]


def distinct(header: list[str]) -> list[str]:
    """Numbers a repeated or empty name, so that no cell is lost."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header):
        name = cell.strip() or str(position)
        while name in names:
            name += f".{position}"
        names[name] = None
    return list(names)


def _sheet_with(sheets: dict[str, Rows], column: str | int | None) -> str:
    filled = [name for name, rows in sheets.items() if rows.lines]
    fitting = [
        name
        for name in filled
        if isinstance(column, int)
        or any(find(row, column or "\0") for row in sheets[name].cells[:_HEADER_WITHIN_ROWS])
    ]
    if len(fitting) > 1:
        raise JaxtreeError(f"the sheets {', '.join(fitting)} all have that column; name the sheet")
    return (fitting or filled or list(sheets))[0]


def _header(readings: dict[str, Rows], column: str | int | None) -> tuple[str, int, list[str]]:
    """Which of several readings of the first rows is right, and the header's line and cells."""
    if isinstance(column, int):
        widths = {key: max(map(len, rows.cells), default=1) for key, rows in readings.items()}
        key = next((key for key, width in widths.items() if width > 1), next(iter(widths)))
        if not 0 <= column < widths[key]:
            raise JaxtreeError(f"there is no column at position {column}, counting from 0")
        return key, 0, [str(position) for position in range(widths[key])]
    # The header is the first row that names the column, which also tells the separator.
    # A row with only that name may be a title, so it counts last.
    found = [
        (len(row) == 1, line, -len(row), rank, key, row)
        for rank, (key, rows) in enumerate(readings.items())
        for line, row in islice(zip(*rows, strict=True), _HEADER_WITHIN_ROWS)
        if column and column.strip() and find(row, column)
    ]
    if column is None or not found:
        widest = max(
            (row for rows in readings.values() for row in rows.cells[:1]), key=len, default=[]
        )
        if not widest:
            raise JaxtreeError("it is empty, with not even a header")
        cause = "name the column of trees" if column is None else f"there is no column {column!r}"
        raise JaxtreeError(f"{cause}; the first row has {', '.join(map(excerpt, widest[:30]))}")
    _, line, _, _, key, header = min(found)
    if (count := len(find(header, column))) > 1:
        raise JaxtreeError(f"line {line}: {count} columns are named {column!r}")
    return key, line, header
