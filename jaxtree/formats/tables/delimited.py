"""The rows of CSV and TSV text."""

import csv
import importlib.util
import io
import math
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import accumulate, chain, compress, islice, repeat, tee
from operator import add
from typing import Any, NamedTuple

from jaxtree.errors import JaxtreeError
from jaxtree.formats.parsing.records import MAX_RECORD_LENGTH

BATCH_SIZE = 2**22
"""The characters in a batch of rows."""


class Rows(NamedTuple):
    """The line that each row starts on, and its cells."""

    lines: list[int]
    cells: list[list[str]]


def first_rows(text: str, separator: str, count: int) -> Rows:
    """The first rows that are not blank, however they are quoted."""
    reader = _reader(io.StringIO(text), separator, strict=False)
    lines, cells = _next_rows(reader, 0, len(text), count)
    return Rows(lines[:count], cells[:count])


def batches(blocks: Iterable[str], separator: str) -> Iterator[Rows]:
    """All the rows that are not blank."""
    lines: Iterator[str] = chain.from_iterable(map(io.StringIO, blocks))
    quoting, done = csv.QUOTE_MINIMAL, 0
    while True:
        lines, again = tee(lines)
        reader = _reader(lines, separator, strict=True, quoting=quoting)
        try:
            rows = _next_rows(reader, done, BATCH_SIZE)
        except _BadQuotes:
            if separator != "\t" or quoting == csv.QUOTE_NONE:
                raise
            # Spreadsheets quote cells, but in plain TSV a quote is a letter.
            lines, quoting = again, csv.QUOTE_NONE
            continue
        if not rows.lines:
            return
        done += reader.line_num
        yield rows


def may_be_rows(row: list[str], width: int) -> bool:
    """Whether, if its quotes were letters, a row of TSV would be several whole rows."""
    tabs = [line.count("\t") for line in "\t".join(row).split("\n") if line.strip()]
    return len(tabs) > 1 and width > 1 and set(tabs) == {width - 1}


class _BadQuotes(JaxtreeError):
    pass


def _next_rows(reader: Any, lines_before: int, size: int, count: float = math.inf) -> Rows:
    """Rows that are not blank, until they hold `size` characters or are `count`.

    They are taken in ever longer runs, since a loop over rows would take longer than their trees.
    """
    found, length = Rows([], []), 1
    while size > 0 and len(found.lines) < count:
        first, fault = lines_before + reader.line_num + 1, None
        run: list[list[str]] = []
        try:
            run.extend(islice(reader, length))
        except _own_csv().Error as error:
            fault = error
        texts = list(map("".join, run))
        lines = list(accumulate(map(str.count, texts, repeat("\n")), initial=first))
        if fault:
            line = lines[-1] + len(run)
            raise _BadQuotes(f"line {line}: a cell is badly quoted or too long: {fault}")
        if not run:
            break
        filled = list(map(str.strip, texts))
        found.lines.extend(compress(map(add, lines, range(len(run))), filled))
        found.cells.extend(compress(run, filled))
        size -= sum(map(len, filled)) + sum(map(len, compress(run, filled)))
        length = min(2 * length, 1024)
    return found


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
