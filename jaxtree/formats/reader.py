"""One format with its options, applied to strings, documents and tables."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.formats import registry, sources, tables
from jaxtree.formats.buffers import BadRecords, Buffer, BufferFormat, attempt, refuse_all_but_one
from jaxtree.formats.cutting import NEWLINE, Cut
from jaxtree.formats.parts import Part, Piece
from jaxtree.formats.records import MAX_BRACKETS, MAX_RECORD_LENGTH, Format, Tree, too_large
from jaxtree.formats.spans import count_before
from jaxtree.formats.threads import in_order
from jaxtree.trees.forest import Skipped

Place = Callable[[int], str]
"""How a message refers to the record with some number."""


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
        self._takes_parts = bool(self._options.keys() & {"element", "functions"})
        self.by_file = registry.is_document(format) and column is None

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

        def place(line: int) -> str:
            return f"{name}, line {line}" if line else name

        blocks = sources.whole_lines(stretches)
        if isinstance(self.format, BufferFormat):
            buffers = self.format.settle(self.format.unwrap(_buffers(blocks, self.format.cut)))
            yield from in_order(partial(self._buffer, buffer, {}, place) for buffer in buffers)
        elif self.format.split is None:
            yield self._records(["".join(stretches).removeprefix("\ufeff")], [0], {}, place)
        elif records := list(self.format.split("".join(blocks))):
            lines, texts = zip(*records, strict=True)
            for run in _runs(texts):
                yield self._records(texts[run], lines[run], {}, place)

    def file(self, path: Path, limited: bool) -> Iterator[Piece]:
        """The trees in a file, or in a column of it. `limited` applies the limit on its size."""
        name = sources.describe(path)
        is_table = sources.ending(path) in tables.ENDINGS and not self._has_columns
        limited |= self._column is None and isinstance(self.format, Format)
        try:
            if is_table or self._column is not None:
                yield from self._table(path, limited)
            elif self._sheet is not None:
                raise JaxtreeError("only a workbook has sheets")
            elif self.by_file and self._encoding is None:
                # Such a format declares its own encoding.
                yield self._records([b"".join(sources.chunks(path))], [0], {}, lambda _: name)
            else:
                yield from self.document(sources.texts(path, self._encoding, limited), name)
        except JaxtreeError as error:
            raise JaxtreeError(f"{name}: {error}") from None

    def small_file(self, path: Path) -> tuple[list[Any], list[int]] | None:
        """The records of a file and their lines, if `together` can parse them with other files'."""
        is_plain = self._column is None and self._sheet is None and self._encoding is None
        if not is_plain or path.suffix.lower() in (*tables.ENDINGS, *sources.COMPRESSORS):
            return None
        if not path.is_file() or path.stat().st_size > sources.BLOCK_SIZE // 8:
            return None
        if self.by_file:
            return [b"".join(sources.chunks(path))], [0]
        blocks = sources.whole_lines(sources.texts(path))
        if isinstance(self.format, Format):
            records = list(self.format.split("".join(blocks)))  # type: ignore[misc]
            return [text for _, text in records], [line for line, _ in records]
        buffers = list(self.format.settle(self.format.unwrap(_buffers(blocks, self.format.cut))))
        if len(buffers) != 1 or buffers[0].context:
            return None
        return buffers[0].texts(), buffers[0].lines.tolist()

    def together(self, texts: list[Any], places: list[str]) -> Piece:
        """The trees in the records of many small files. One by one, they would take far longer."""
        if isinstance(self.format, Format):
            return self._records(texts, range(len(texts)), {}, places.__getitem__)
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
        bad, runs = np.array(sorted(causes), np.intp), _runs(texts)

        def within(run: slice) -> dict[int, str]:
            first, after = np.searchsorted(bad, [run.start, run.stop])
            return {index - run.start: causes[index] for index in bad[first:after].tolist()}

        if isinstance(self.format, Format):
            for run in runs:
                yield run, self._records(texts[run], lines[run], within(run), place, single=True)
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
        """Parse a buffer, and again without the bad records for as long as there are any."""
        assert isinstance(self.format, BufferFormat)
        for index in np.flatnonzero(np.diff(buffer.offsets) > MAX_BRACKETS).tolist():
            if cause := _past_limit(buffer.record(index)):
                causes[index] = cause
        while len(kept := np.delete(np.arange(len(buffer)), list(causes))):
            try:
                good = buffer.take(kept) if causes else buffer
                part = self.format.parse(good, **buffer.context, **self._options)
                if single:
                    refuse_all_but_one(part, len(kept))
                return _piece(part, kept, causes, buffer.lines, place)
            except BadRecords as bad:
                causes |= {int(kept[index]): cause for index, cause in bad.causes.items()}
        return _piece(Part.of([]), kept, causes, buffer.lines, place)

    def _records(
        self,
        texts: Sequence[Any],
        lines: Any,
        causes: dict[int, str],
        place: Place,
        single: bool = False,
    ) -> Piece:
        """Parse records one by one."""
        assert isinstance(self.format, Format)
        parse = partial(self.format.parse, **self._options)

        def trees(index: int) -> list[Tree]:
            # A large XML file is a collection of small trees.
            is_limited = len(texts[index]) > MAX_BRACKETS and "element" not in self._options
            if cause := causes.get(index) or (is_limited and _past_limit(texts[index])):
                raise JaxtreeError(cause)
            found = parse(texts[index])
            if single and len(found) != 1 and not self._takes_parts:
                raise JaxtreeError(f"expected one tree, but found {len(found)}")
            return found

        good, bad = attempt(trees, range(len(texts)))
        part = Part.of(good)
        if self.format.finish and len(part.parents):
            part = self.format.finish(part, **self._options)
        return _piece(part, np.delete(np.arange(len(texts)), list(bad)), bad, lines, place)


def _piece(part: Part, kept: np.ndarray, causes: dict[int, str], lines: Any, place: Place) -> Piece:
    skipped = {index: Skipped(place(lines[index]), cause) for index, cause in causes.items()}
    return Piece(
        part._replace(labels=part.labels.used()),
        kept if part.records is None else kept[part.records],
        skipped,
    )


def _buffers(blocks: Iterable[str], cut: Cut) -> Iterator[Buffer]:
    """The whole records of each block. One that may go on waits for the next block."""
    line, held = 1, 0
    waiting: list[bytes] = []
    for block, following in pairwise(chain(blocks, [None])):
        waiting.append(block.encode(errors="backslashreplace"))  # type: ignore[union-attr]
        is_last = following is None
        # Waiting until a long record has doubled keeps the time linear.
        if not is_last and sum(map(len, waiting)) < max(2 * held, sources.BLOCK_SIZE // 2):
            continue
        text = b"".join(waiting)
        if not text.endswith(b"\n"):
            text += b"\n"
        records = cut(text, is_last or held > MAX_RECORD_LENGTH)
        end = len(text)
        if not is_last and len(records.starts):
            end, records = records.starts[-1], records.take(slice(-1))
        lines = line + count_before(records.data == NEWLINE, np.append(records.starts, end))
        if len(records.starts):
            yield Buffer.cut(text, records, lines[:-1])
        elif held > MAX_RECORD_LENGTH:
            raise JaxtreeError(f"line {line}: {too_large()}")
        line, held, waiting = lines[-1], len(text) - end, [text[end:]]


def _runs(texts: Sequence[str]) -> list[slice]:
    """Consecutive texts, about a block's worth at a time."""
    lengths = np.fromiter(map(len, texts), np.intp, len(texts)) + 1
    blocks = (np.cumsum(lengths) - lengths) // sources.BLOCK_SIZE
    starts = np.flatnonzero(np.diff(blocks, prepend=-1)).tolist()
    return [slice(start, stop) for start, stop in pairwise([*starts, len(texts)])]


def _past_limit(record: str | bytes) -> str | None:
    if len(record) > MAX_RECORD_LENGTH:
        return too_large()
    if isinstance(record, str) and max(map(record.count, "([{")) > MAX_BRACKETS:
        return too_large(f"{MAX_BRACKETS:,} brackets")
    return None
