"""Many records in one buffer, which a parser reads with array operations.

A parser has one way to fail. When a check finds faults, it raises `BadRecords` for all the records
that have them, and is then called again without those. So it can rely on each check that it has
passed, and skipping bad records needs no second parser.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Int, Shaped

from jaxtree.errors import JaxtreeError
from jaxtree.formats.parsing import cutting
from jaxtree.formats.parsing.parts import Part
from jaxtree.formats.parsing.spans import Bytes, Spans
from jaxtree.trees.forest import Forest

Result = TypeVar("Result")


class BadRecords(Exception):
    """The cause of each bad record, by its position in the buffer."""

    def __init__(self, causes: Mapping[int, str]) -> None:
        self.causes = causes


@dataclass(frozen=True)
class Buffer:
    """Records of UTF-8 text, end to end, each followed by a line break.

    Attributes:
        text: All of them.
        offsets: Where each starts, and where the last one ends.
        lines: The number by which a message refers to each: its first line, in a file.
        context: Arguments for the parser that earlier text has settled, such as a header.
        ids: The names that the records had in a wrapping that has been taken off.
    """

    text: bytes
    offsets: Int[np.ndarray, " records+1"]
    lines: Int[np.ndarray, " records"]
    context: Mapping[str, Any] = field(default_factory=dict)
    ids: Shaped[np.ndarray, " records"] | None = None

    @classmethod
    def of(cls, texts: Sequence[str], lines: Any = None) -> "Buffer":
        """A record for each string."""
        text = "\n".join([*texts, ""])
        try:
            encoded = text.encode()
        except UnicodeError:
            # No file gives half of a surrogate pair, but a string may hold one.
            texts = [record.encode(errors="backslashreplace").decode() for record in texts]
            return cls.of(texts, lines)
        lengths = map(len, texts if text.isascii() else map(str.encode, texts))
        offsets = np.append(0, np.cumsum(np.fromiter(lengths, np.intp, len(texts)) + 1))
        return cls(encoded, offsets, np.arange(len(texts)) if lines is None else np.asarray(lines))

    @classmethod
    def cut(cls, text: bytes, records: Spans, lines: np.ndarray) -> "Buffer":
        """A record for each span of `text`."""
        data, starts, ends = records
        offsets = np.append(0, np.cumsum(ends - starts + 1))
        if len(starts) and (starts[1:] == ends[:-1] + 1).all() and (data[ends] == 10).all():
            return cls(text[starts[0] : ends[-1] + 1], offsets, lines)
        pieces = map(text.__getitem__, map(slice, starts.tolist(), ends.tolist()))
        return cls(b"\n".join([*pieces, b""]), offsets, lines)

    @property
    def data(self) -> Bytes:
        """`text` as an array."""
        return np.frombuffer(self.text, np.uint8)

    @property
    def records(self) -> Spans:
        """Each record without its line break."""
        return Spans(self.data, self.offsets[:-1], self.offsets[1:] - 1)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def record(self, index: int) -> str:
        """The text of one record."""
        return self.records.text(index)

    def texts(self) -> list[str]:
        """The text of each record."""
        text = self.text
        return [text[start : end - 1].decode() for start, end in pairwise(self.offsets.tolist())]

    def take(self, index: np.ndarray) -> "Buffer":
        """Some of the records, in order."""
        taken = Buffer.cut(self.text, self.records.take(index), self.lines[index])
        return replace(
            taken, context=self.context, ids=None if self.ids is None else self.ids[index]
        )

    def record_at(self, positions: np.ndarray) -> np.ndarray:
        """The record that holds each of these bytes."""
        return np.searchsorted(self.offsets, positions, "right") - 1

    def refuse(self, positions: np.ndarray, cause: str | Callable[[int], object]) -> None:
        """Raise for the records that hold these bytes, if there are any.

        A function for `cause` is given the index in `positions` of a record's first fault.
        """
        if len(positions):
            records, firsts = np.unique(self.record_at(positions), return_index=True)
            causes = [cause if isinstance(cause, str) else str(cause(i)) for i in firsts.tolist()]
            raise BadRecords(dict(zip(records.tolist(), causes, strict=True)))


def refuse_all_but_one(part: Part, num_records: int, expected: str = "expected one tree") -> None:
    """Refuse the records that gave several trees, or none."""
    if part.records is not None:
        counts = np.bincount(part.records, minlength=num_records)
        if wrong := np.flatnonzero(counts != 1).tolist():
            raise BadRecords({index: f"{expected}, but found {counts[index]}" for index in wrong})


def each(function: Callable[[Any], Result], records: Iterable[Any]) -> list[Result]:
    """Apply a function to each record, and refuse those for which it raises."""
    results, causes = attempt(function, records)
    if causes:
        raise BadRecords(causes)
    return results


def attempt(
    function: Callable[[Any], Result], records: Iterable[Any]
) -> tuple[list[Result], dict[int, str]]:
    """A function's results for the good records, and the causes of the bad ones."""
    results, causes = [], {}
    for index, record in enumerate(records):
        try:
            results.append(function(record))
        except JaxtreeError as error:
            causes[index] = str(error)
    return results, causes


@dataclass(frozen=True)
class BufferFormat:
    """A notation that is parsed a buffer at a time.

    Attributes:
        parse: The trees of a buffer. Its keyword-only parameters are the format's options.
        cut: Finds the records in whole lines of a file.
        write: One string for each tree.
        endings: The file endings that name this format.
        settle: Goes through an input's buffers in order, and gives each its `context`.
        unwrap: Goes through a file's buffers before that, and leaves only the text of trees.
    """

    parse: Callable[..., Part]
    cut: cutting.Cut = cutting.lines
    write: Callable[[Forest], list[str]] | None = None
    endings: tuple[str, ...] = ()
    settle: Callable[[Iterator[Buffer]], Iterator[Buffer]] = iter
    unwrap: Callable[[Iterator[Buffer]], Iterator[Buffer]] = iter
