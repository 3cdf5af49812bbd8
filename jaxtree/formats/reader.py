"""One format with its options, applied to strings, documents and tables."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from jaxtree.errors import JaxtreeError
from jaxtree.formats import registry, sources, tables
from jaxtree.formats.collector import Outcome
from jaxtree.formats.records import MAX_BRACKETS, MAX_RECORD_LENGTH, Tree, excerpt
from jaxtree.trees.forest import Skipped

Parser = Callable[[Any], list[Tree]]


class Reader:
    """Yields a tree for each good record and a `Skipped` for each bad one.

    A fault of a whole file, or of the options, is raised: skipping would hide it.
    """

    def __init__(
        self,
        format: str,
        options: dict[str, Any],
        column: str | int | None = None,
        id_column: str | None = None,
        encoding: str | None = None,
    ) -> None:
        self.format = registry.named(format)
        parameters = inspect.signature(self.format.parse).parameters.values()
        known = {option.name for option in parameters if option.kind is option.KEYWORD_ONLY}
        if not isinstance(column, str | int | None):
            raise JaxtreeError(f"column is a name or a position, not a {type(column).__name__}")
        if "column" in known and column is not None:
            options, column = {**options, "column": column}, None
        self._options = {k: v for k, v in options.items() if v is not None and v is not False}
        if unknown := self._options.keys() - known:
            raise JaxtreeError(f"the format {format} has no option {min(unknown)!r}")
        if id_column is not None and column is None:
            raise JaxtreeError("an id column needs a table: name the column of trees too")
        self._column, self._id_column, self._encoding = column, id_column, encoding
        self._has_columns = "column" in known
        self._takes_parts = bool(self._options.keys() & {"element", "functions"})
        self.by_file = self.format.split is None and column is None

    def strings(self, texts: list[Any]) -> Iterator[Outcome]:
        """The tree in each string."""
        parser = self._parser(text for text in texts if isinstance(text, str))
        for position, text in enumerate(texts):
            try:
                yield from self._cell(parser, text)
            except JaxtreeError as error:
                yield Skipped(f"string {position}", str(error))

    def document(self, text: Any, place: str) -> Iterator[Outcome]:
        """The trees in the whole text of a file."""
        records = list(self.format.split(text)) if self.format.split else [(0, text)]
        parser = self._parser(record for _, record in records)
        for line, record in records:
            try:
                yield from self._record(parser, record)
            except JaxtreeError as error:
                yield Skipped(f"{place}, line {line}" if line else place, str(error))

    def file(self, path: Path) -> Iterator[Outcome]:
        """The trees in a file, or in a column of it."""
        place, ending = sources.describe(path), sources.ending(path)
        is_table = ending in tables.SEPARATORS and not self._has_columns
        try:
            data = sources.read_bytes(path)
            if self.by_file and not is_table and self._encoding is None:
                return self.document(data, place)
            text = sources.decode(data, self._encoding or "utf-8")
            if self._column is None and not is_table:
                return self.document(text, place)
            rows = list(tables.rows(text, self._column, ending))
            return self._rows(rows, self._id_name(rows), place)
        except JaxtreeError as error:
            raise JaxtreeError(f"{place}: {error}") from None

    def _rows(self, rows: list[tables.Row], id_name: str | None, place: str) -> Iterator[Outcome]:
        parser = self._parser(row.tree for row in rows)
        for line, text, cells, fault in rows:
            try:
                if fault:
                    raise JaxtreeError(fault)
                for parents, labels, name, own, facts in self._cell(parser, text):
                    name = cells[id_name] if id_name else name
                    yield Tree(parents, labels, name, {**own, **cells} if own else cells, facts)
            except JaxtreeError as error:
                yield Skipped(f"{place}, line {line}", str(error))

    def _id_name(self, rows: list[tables.Row]) -> str | None:
        names = list(rows[0].cells) if rows else []
        found = tables.find(names, str("id" if self._id_column is None else self._id_column))
        if rows and not found and self._id_column is not None:
            others = ", ".join(map(excerpt, names[:30]))
            raise JaxtreeError(f"there is no id column {self._id_column!r}, only {others}")
        return names[found[0]] if found else None

    def _parser(self, records: Iterable[str]) -> Parser:
        settled = self.format.settle(list(records)) if self.format.settle else {}
        return partial(self.format.parse, **(settled | self._options))

    def _cell(self, parser: Parser, text: Any) -> list[Tree]:
        if not isinstance(text, str):
            raise JaxtreeError(f"expected a string, not a {type(text).__name__}")
        if not text or text.isspace():
            raise JaxtreeError("it is empty, so there is no tree")
        trees = self._record(parser, text)
        if len(trees) != 1 and not self._takes_parts:
            raise JaxtreeError(f"expected one tree, but found {len(trees)}")
        return trees

    def _record(self, parser: Parser, record: str | bytes) -> list[Tree]:
        # A large XML file is a collection of small trees.
        if len(record) > MAX_BRACKETS and "element" not in self._options:
            _check_size(record)
        return parser(record)


def _check_size(record: str | bytes) -> None:
    if len(record) > MAX_RECORD_LENGTH:
        limit = f"{MAX_RECORD_LENGTH:,} characters"
    elif isinstance(record, str) and max(map(record.count, "([{")) > MAX_BRACKETS:
        limit = f"{MAX_BRACKETS:,} brackets"
    else:
        return
    raise JaxtreeError(
        f"the record is past the limit of {limit}; "
        "split it, or build so large a tree with Forest.from_arrays"
    )
