"""One format with its options, applied to strings, documents and tables."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.formats import blocks, registry, sources, tables
from jaxtree.formats.parsing import skipping
from jaxtree.formats.parsing.buffers import Buffer, refuse_all_but_one
from jaxtree.formats.parsing.parts import Part, Piece
from jaxtree.formats.parsing.records import DocumentFormat, Tree
from jaxtree.formats.parsing.threads import in_order

Place = Callable[[int], str]
"""How a message refers to the record that starts on some line."""


class Reader:
    """Yields the input in pieces, each with the trees of its good records and its bad ones.

    A fault of a whole file, or of the options, is raised: skipping would hide it.
    """

    def __init__(
        self,
        format: str,
        options: dict[str, Any],
        column: str | int | None = None,
        id_column: str | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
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
        self._column, self._id_column = column, id_column
        self._encoding, self._sheet = encoding, sheet
        self._has_columns = "column" in known
        self.by_file = isinstance(self.format, DocumentFormat) and column is None

    def strings(self, items: list[Any]) -> Iterator[Piece]:
        """The tree in each string."""
        causes = {
            index: f"expected a string, not a {type(item).__name__}"
            for index, item in enumerate(items)
            if not isinstance(item, str)
        }
        texts = [item if isinstance(item, str) else "" for item in items] if causes else items
        for _, piece in self._cells(texts, np.arange(len(texts)), causes, "string {}".format):
            yield piece

    def document(self, stretches: Iterable[str], name: str) -> Iterator[Piece]:
        """The trees in the text of a file, which may come in several stretches."""
        if isinstance(self.format, DocumentFormat):
            yield self._documents(["".join(stretches).removeprefix("\ufeff")], [name])
        else:
            yield from in_order(
                partial(self._buffer, buffer, {}, lambda line: f"{name}, line {line}")
                for buffer in blocks.buffers(stretches, self.format)
            )

    def file(self, path: Path, limited: bool) -> Iterator[Piece]:
        """The trees in a file, or in a column of it. `limited` applies the limit on its size."""
        name = sources.describe(path)
        is_table = sources.ending(path) in tables.ENDINGS and not self._has_columns
        limited |= self.by_file
        try:
            if is_table or self._column is not None:
                yield from self._table(path, limited)
            elif self._sheet is not None:
                raise JaxtreeError("only a workbook has sheets")
            elif self.by_file and self._encoding is None:
                yield self._documents([b"".join(sources.chunks(path))], [name])
            else:
                yield from self.document(sources.texts(path, self._encoding, limited), name)
        except JaxtreeError as error:
            raise JaxtreeError(f"{name}: {error}") from None

    def small_file(self, path: Path) -> tuple[list[Any], list[str]] | None:
        """The records of a file and their places, if `together` can parse them with others."""
        is_plain = self._column is None and self._sheet is None and self._encoding is None
        if not is_plain or path.suffix.lower() in (*tables.ENDINGS, *sources.COMPRESSORS):
            return None
        if not path.is_file() or path.stat().st_size > sources.BLOCK_SIZE // 8:
            return None
        if isinstance(self.format, DocumentFormat):
            return [b"".join(sources.chunks(path))], [str(path)]
        buffers = list(blocks.buffers(sources.texts(path), self.format))
        if len(buffers) != 1 or buffers[0].context:
            return None
        return buffers[0].texts(), [f"{path}, line {line}" for line in buffers[0].lines.tolist()]

    def together(self, texts: list[Any], places: list[str]) -> Piece:
        """The trees in the records of many small files. One by one, they would take far longer."""
        if isinstance(self.format, DocumentFormat):
            return self._documents(texts, places)
        return self._buffer(Buffer.of(texts), {}, places.__getitem__)

    def _table(self, path: Path, limited: bool) -> Iterator[Piece]:
        table = tables.Table(path, self._column, self._encoding, self._sheet, limited)
        if self._id_column is not None:
            id_name = table.named(self._id_column, "id column")
        else:
            others = [name for name in table.names if name != table.column]
            id_name = next((others[index] for index in tables.find(others, "id")), "")
        for lines, cells, causes in table.batches():
            texts = cells[table.column].tolist()
            for run, piece in self._cells(texts, lines, causes, table.place):
                rows = {name: column[run][piece.records] for name, column in cells.items()}
                ids = rows[id_name].tolist() if id_name else piece.part.ids
                del rows[table.column]
                part = piece.part._replace(columns={**piece.part.columns, **rows}, ids=ids)
                yield piece._replace(part=part)

    def _cells(
        self, texts: Sequence[str], lines: np.ndarray, causes: dict[int, str], place: Place
    ) -> Iterator[tuple[slice, Piece]]:
        """Texts that hold one tree each, of which some are already known to be bad."""
        blank = np.flatnonzero(~np.array(list(map(str.strip, texts)), object).astype(bool)).tolist()
        causes = dict.fromkeys(blank, "it is empty, so there is no tree") | causes
        bad, runs = np.array(sorted(causes), np.intp), blocks.runs(texts)

        def within(run: slice) -> dict[int, str]:
            first, after = np.searchsorted(bad, [run.start, run.stop])
            return {index - run.start: causes[index] for index in bad[first:after].tolist()}

        if isinstance(self.format, DocumentFormat):
            for run in runs:
                yield run, self._documents(texts[run], list(map(place, lines[run])), within(run))
            return
        buffers = self.format.settle(Buffer.of(texts[run], lines[run]) for run in runs)
        tasks = (
            partial(self._buffer, buffer, within(run), place, single=True)
            for run, buffer in zip(runs, buffers, strict=True)
        )
        yield from zip(runs, in_order(tasks), strict=True)

    def _buffer(
        self, buffer: Buffer, causes: dict[int, str], place: Place, single: bool = False
    ) -> Piece:
        def parse(records: Buffer) -> Part:
            part: Any = self.format.parse(records, **records.context, **self._options)
            if single:
                refuse_all_but_one(part, len(records))
            return part

        return skipping.at_once(parse, buffer, causes, lambda index: place(buffer.lines[index]))

    def _documents(
        self, texts: Sequence[Any], places: list[str], causes: Mapping[int, str] = {}
    ) -> Piece:
        def parse(text: str | bytes) -> list[Tree]:
            # A large XML file is a collection of small trees.
            if "element" not in self._options and (cause := skipping.past_limit(text)):
                raise JaxtreeError(cause)
            trees: Any = self.format.parse(text, **self._options)
            return trees

        return skipping.one_by_one(parse, texts, causes, places.__getitem__)
