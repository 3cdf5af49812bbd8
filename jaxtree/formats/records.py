"""What a format is: a way to cut text into records, and to turn a record into trees."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxtree.trees.forest import Forest

MAX_RECORD_LENGTH = 64_000_000
"""The most characters in one record."""

INPUT_INDEX = "input_index"
"""The fact that holds each node's position as written, from a parser that reorders nodes."""


class Tree(NamedTuple):
    """One parsed tree. `parents` counts from its own first node; siblings keep their order."""

    parents: list[int]
    labels: Sequence[str | None]
    id: str | None = None
    cells: Mapping[str, Any] = {}
    facts: Mapping[str, Sequence[Any]] = {}


Records = Iterator[tuple[int, str]]
"""The number of the line that each record starts on, and its text."""


def lines(text: str) -> Records:
    """One record for each line that is not blank."""
    # splitlines() would also cut at characters that a label may hold, such as U+2028.
    for number, line in enumerate(text.split("\n"), 1):
        if line and not line.isspace():
            yield number, line


def numbered(pieces: Sequence[str]) -> Records:
    """Records from consecutive pieces of one text, leaving out the blank ones."""
    number = 1
    for piece in pieces:
        if record := piece.lstrip():
            yield number + piece.count("\n", 0, len(piece) - len(record)), record
        number += piece.count("\n")


@dataclass(frozen=True)
class Format:
    """A notation for trees.

    Attributes:
        parse: The trees of one record. Its keyword-only parameters are the format's options.
        split: Cuts a file into records. None if the whole file is one, given to `parse` as bytes
            because the format declares its own encoding.
        write: One string for each tree.
        endings: The file endings that name this format.
        settle: Options that only all the records together can decide.
    """

    parse: Callable[..., list[Tree]]
    split: Callable[[str], Records] | None = lines
    write: Callable[[Forest], list[str]] | None = None
    endings: tuple[str, ...] = ()
    settle: Callable[[list[str]], dict[str, Any]] | None = None


def excerpt(text: str, length: int = 40) -> str:
    """The start of a user's text, quoted for an error message."""
    return repr(text if len(text) <= length else text[:length] + "...")
