"""Excel workbooks, read and written by openpyxl."""

import io
import math
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import closing
from datetime import datetime, time
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.formats import sources
from jaxtree.formats.parsing.records import WARNING_FILTERS, excerpt
from jaxtree.formats.tables.delimited import Rows

ENDINGS = (".xlsx", ".xlsm")
MAX_ROWS, MAX_COLUMNS, MAX_CELL_LENGTH = 2**20, 2**14, 2**15 - 1
"""Excel's own limits."""


def sheets(path: Path, wanted: str | None) -> dict[str, Rows]:
    """The rows that are not blank, of one sheet or of each that is shown, with cells as text."""
    import openpyxl

    file = io.BytesIO(b"".join(sources.chunks(path)))
    try:
        sources.check_size(sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
        # openpyxl warns of styles and extensions that it would not write back.
        with (
            WARNING_FILTERS,
            warnings.catch_warnings(action="ignore"),
            closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
        ):
            if wanted is None:
                chosen = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            else:
                chosen = [
                    s for s in book.worksheets if s.title.casefold() == str(wanted).casefold()
                ]
            if not chosen:
                raise JaxtreeError(
                    f"there is no sheet {wanted!r}, only {', '.join(book.sheetnames)}"
                )
            return {sheet.title: _rows(sheet) for sheet in chosen}
    except (JaxtreeError, MemoryError):
        raise
    except Exception as error:  # A damaged workbook fails in zipfile, the XML parser or openpyxl.
        raise JaxtreeError(f"cannot read it as an Excel workbook: {error}") from None


def write(rows: Iterable[Sequence[Any]], file: BinaryIO) -> None:
    """A workbook of one sheet, in which text is never a formula or a number."""
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("jaxtree")

    def cell(value: Any, row: int) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return None
        # Excel has no infinity, and keeps 15 digits.
        if (isinstance(value, float) and math.isfinite(value)) or (
            isinstance(value, int) and abs(value) < 10**15
        ):
            return value
        if len(text := str(value)) > MAX_CELL_LENGTH or ILLEGAL_CHARACTERS_RE.search(text):
            raise JaxtreeError(
                f"row {row}: a workbook cannot hold {excerpt(text)}, since a cell has at most "
                f"{MAX_CELL_LENGTH:,} characters and no control codes; write CSV or TSV instead"
            )
        made = WriteOnlyCell(sheet, text)
        made.data_type, made.number_format = "s", "@"
        return made

    try:
        for number, row in enumerate(rows, 1):
            if number > MAX_ROWS or len(row) > MAX_COLUMNS:
                raise JaxtreeError(
                    f"a workbook holds at most {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns; "
                    "write CSV or TSV instead"
                )
            sheet.append([cell(value, number) for value in row])
    finally:
        book.save(file)  # which also removes openpyxl's scratch file


def _rows(sheet: Any) -> Rows:
    rows = Rows([], [])
    sheet.reset_dimensions()  # Some programs state a sheet's size wrongly.
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if any(map(str.strip, row := list(map(_text, values)))):
            rows.lines.append(number)
            rows.cells.append(row)
    return rows


def _text(value: Any) -> str:
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return "" if value is None else str(value)
