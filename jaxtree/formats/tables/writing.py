"""Writing a table as CSV, TSV or an Excel workbook."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxtree.errors import JaxtreeError
from jaxtree.files import Location, atomic_write
from jaxtree.formats import registry, sources
from jaxtree.formats.tables import formulas, workbooks
from jaxtree.formats.tables.table import SEPARATORS

Columns = Mapping[str, Iterable[Any]]

WORKBOOK = ".xlsx"


def write_table(pieces: Iterable[Columns], path: Location) -> None:
    """Write the rows of each piece as it comes, under one header.

    The ending tells the format, and one that promises none gives TSV.
    """
    ending = sources.ending(path := Path(path))
    is_workbook = path.suffix.lower() == WORKBOOK
    if not is_workbook and ending in (WORKBOOK, *registry.BY_ENDING, *registry.OTHER_ENDINGS):
        raise JaxtreeError(f"{path}: a table cannot have this ending; use .csv, .tsv or {WORKBOOK}")
    if is_workbook:
        with atomic_write(path) as file:
            workbooks.write(_rows(pieces), file)
    else:
        with sources.writing(path) as stream:
            _write_text(_rows(pieces), stream, SEPARATORS.get(ending, "\t"))


def to_text(columns: Columns, separator: str = "\t", header: bool = True) -> str:
    """A table as text. Text that a spreadsheet would run gets an apostrophe in front."""
    text, rows = io.StringIO(), _rows([columns])
    if not header:
        next(rows)
    _write_text(rows, text, separator)
    return text.getvalue()


def beside(own: dict[str, Any], others: Mapping[str, Any]) -> dict[str, Any]:
    """Both sets of columns. One of `others` whose name is taken gets `input_` in front."""
    columns = dict(own)
    for name, cells in others.items():
        if name.lower() == "id" and list(cells) == list(own.get("id", ())):
            continue
        while name in columns:
            name = f"input_{name}"
        columns[name] = cells
    return columns


def _rows(pieces: Iterable[Columns]) -> Iterator[Sequence[Any]]:
    header = None
    for columns in pieces:
        if header is None:
            yield (header := list(columns))
        if list(columns) != header:
            raise JaxtreeError(f"the columns change from {header} to {list(columns)}")
        yield from zip(*columns.values(), strict=True)


def _write_text(rows: Iterable[Sequence[Any]], stream: Any, separator: str) -> None:
    writer = csv.writer(stream, delimiter=separator, lineterminator="\n")
    writer.writerows(map(_inert, row) for row in rows)


def _inert(cell: Any) -> Any:
    # The csv module quotes a carriage return only from Python 3.13 on.
    return formulas.guarded(cell.replace("\r", "\n")) if isinstance(cell, str) else cell
