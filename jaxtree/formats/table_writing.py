"""The text of a CSV or TSV file that we write."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from typing import Any

_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBER = re.compile(r"[+-](?:[0-9]*\.)?[0-9]+(?:[eE][+-]?[0-9]+)?")


def to_text(columns: Mapping[str, Iterable[Any]], separator: str = "\t") -> str:
    """A table with a header. Text that a spreadsheet would run gets an apostrophe in front."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    writer.writerow(map(_inert, columns))
    writer.writerows(zip(*(map(_inert, cells) for cells in columns.values()), strict=True))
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


def _inert(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    # The csv module quotes a carriage return only from Python 3.13 on.
    cell = cell.replace("\r", "\n")
    return "'" + cell if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
