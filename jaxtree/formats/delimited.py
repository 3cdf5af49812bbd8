"""The rows of CSV and TSV text."""

import csv
import importlib.util
import io
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice, tee
from typing import Any

from jaxtree.errors import JaxtreeError
from jaxtree.formats.records import MAX_RECORD_LENGTH

Rows = list[tuple[int, list[str]]]
"""The line that each row starts on, and its cells."""

BATCH_SIZE = 2**22
"""The characters in a batch of rows."""


def first_rows(text: str, separator: str, count: int) -> Rows:
    """The first rows that are not blank, however they are quoted."""
    return list(islice(_nonblank(_reader(io.StringIO(text), separator, strict=False), 0), count))


def batches(blocks: Iterable[str], separator: str) -> Iterator[Rows]:
    """All the rows that are not blank."""
    lines: Iterator[str] = chain.from_iterable(map(io.StringIO, blocks))
    quoting, done = csv.QUOTE_MINIMAL, 0
    while True:
        lines, again = tee(lines)
        reader, rows, size = _reader(lines, separator, strict=True, quoting=quoting), [], 0
        try:
            for line, row in _nonblank(reader, done):
                rows.append((line, row))
                if (size := size + len("".join(row)) + len(row)) >= BATCH_SIZE:
                    break
        except _BadQuotes:
            if separator != "\t" or quoting == csv.QUOTE_NONE:
                raise
            # Spreadsheets quote cells, but in plain TSV a quote is a letter.
            lines, quoting = again, csv.QUOTE_NONE
            continue
        if not rows:
            return
        done += reader.line_num
        yield rows


def may_be_rows(row: list[str], width: int) -> bool:
    """Whether, if its quotes were letters, a row of TSV would be several whole rows."""
    tabs = [line.count("\t") for line in "\t".join(row).split("\n") if line.strip()]
    return len(tabs) > 1 and width > 1 and set(tabs) == {width - 1}


class _BadQuotes(JaxtreeError):
    pass


def _nonblank(reader: Any, lines_before: int) -> Iterator[tuple[int, list[str]]]:
    line = lines_before + 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield line, row
            line = lines_before + reader.line_num + 1
    except _own_csv().Error as error:
        raise _BadQuotes(f"line {line}: a cell is badly quoted or too long: {error}") from None


def _reader(lines: Iterable[str], separator: str, **options: Any) -> Any:
    return _own_csv().reader(lines, delimiter=separator, skipinitialspace=True, **options)


@cache
def _own_csv() -> Any:
    """A second instance of Python's CSV parser, since each has one limit on the size of a cell.

    The usual limit is below the size of a large tree, and is not ours to change.
    """
    spec: Any = importlib.util.find_spec("_csv")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_RECORD_LENGTH)
    return module
