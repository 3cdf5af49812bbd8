"""The rows of a CSV or TSV file that has a column of trees."""

import csv
import io
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from jaxtree.errors import JaxtreeError
from jaxtree.formats.records import MAX_RECORD_LENGTH, excerpt

SEPARATORS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
_HEADER_WITHIN = 100


class Row(NamedTuple):
    """A row's first line, its tree, its other cells, and what is wrong with it, if anything."""

    line: int
    tree: str
    cells: dict[str, str]
    fault: str | None


def rows(text: str, column: str | int | None, ending: str) -> Iterator[Row]:
    """The rows below the header. A position for `column` means that there is no header."""
    separators = list(dict.fromkeys(SEPARATORS.get(ending, "\t") + "\t,;|"))
    if isinstance(column, int):
        separator, start, header = _without_header(text, separators)
        if not 0 <= column < len(header):
            raise JaxtreeError(f"there is no column at position {column}, counting from 0")
        position = column
    else:
        separator, start, header, position = _with_header(text, separators, column)
    width = max(position + 1 for position, name in enumerate(header) if name.strip())
    names = distinct(header[:width])
    for line, row in _all_rows(text, separator):
        if line <= start or (start and row == header):
            continue
        fault = None
        if any(cell.strip() for cell in row[len(names) :]):
            fault = f"the row has {len(row)} cells but the table has {len(names)} columns"
        elif separator == "\t" and _may_be_rows(row, len(header)):
            fault = "quotes join lines that each look like a row; save it as CSV instead"
        cells = dict(zip(names, row + [""] * (len(names) - len(row)), strict=False))
        tree = cells.pop(names[position])
        yield Row(line, tree, {name: cell.strip() for name, cell in cells.items()}, fault)


def find(names: list[str], wanted: str) -> list[int]:
    """Where a name stands: exactly or, failing that, apart from letter case and spaces."""
    exact = [position for position, name in enumerate(names) if name == wanted]
    key = wanted.strip().casefold()
    return exact or [i for i, name in enumerate(names) if name.strip().casefold() == key]


def _with_header(
    text: str, separators: list[str], column: str | None
) -> tuple[str, int, list[str], int]:
    # The header is the first row that names the column, which also tells the separator.
    # A row with only that name may be a title, so it counts last.
    starts = {separator: _first_rows(text, separator) for separator in separators}
    found = [
        (len(row) == 1, line, -len(row), rank, row)
        for rank, separator in enumerate(separators)
        for line, row in starts[separator]
        if column and column.strip() and find(row, column)
    ]
    if column is None or not found:
        widest = max(
            (row for first in starts.values() for _, row in first[:1]), key=len, default=[]
        )
        if not widest:
            raise JaxtreeError("it is empty, with not even a header")
        cause = "name the column of trees" if column is None else f"there is no column {column!r}"
        raise JaxtreeError(f"{cause}; the first row has {', '.join(map(excerpt, widest[:30]))}")
    _, line, _, rank, header = min(found)
    position, *others = find(header, column)
    if others:
        raise JaxtreeError(f"line {line}: {len(others) + 1} columns are named {column!r}")
    return separators[rank], line, header, position


def _without_header(text: str, separators: list[str]) -> tuple[str, int, list[str]]:
    for separator in separators:
        if (width := max((len(row) for _, row in _first_rows(text, separator)), default=0)) > 1:
            return separator, 0, [str(position) for position in range(width)]
    return separators[0], 0, ["0"]


def distinct(header: list[str]) -> list[str]:
    """Numbers a repeated or empty name, so that no cell is lost."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header):
        name = cell.strip() or str(position)
        while name in names:
            name += f".{position}"
        names[name] = None
    return list(names)


def _all_rows(text: str, separator: str) -> list[tuple[int, list[str]]]:
    try:
        return list(_nonblank(text, separator))
    except JaxtreeError:
        if separator != "\t":
            raise
    # Spreadsheets quote cells, but in plain TSV a quote is a letter.
    return list(_nonblank(text, separator, quoting=csv.QUOTE_NONE))


def _may_be_rows(row: list[str], width: int) -> bool:
    """Whether, if its quotes were letters, a row of TSV would be several whole rows."""
    tabs = [line.count("\t") for line in "\t".join(row).split("\n") if line.strip()]
    return len(tabs) > 1 and width > 1 and set(tabs) == {width - 1}


def _first_rows(text: str, separator: str) -> list[tuple[int, list[str]]]:
    return list(islice(_nonblank(text[:1_000_000], separator, strict=False), _HEADER_WITHIN))


def _nonblank(
    text: str, separator: str, strict: bool = True, quoting: Any = csv.QUOTE_MINIMAL
) -> Iterator[tuple[int, list[str]]]:
    # The csv module has one limit for the whole process, and it is below the size of a large tree.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_LENGTH))
    reader = csv.reader(
        io.StringIO(text),
        delimiter=separator,
        skipinitialspace=True,
        strict=strict,
        quoting=quoting,
    )
    line = 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise JaxtreeError(f"line {line}: a cell is badly quoted or too long: {error}") from None
