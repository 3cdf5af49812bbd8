"""Records, their limits, and the notations that are parsed one record at a time."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from jaxtree.errors import JaxtreeError
from jaxtree.trees.forest import Forest

MAX_RECORD_LENGTH = 64_000_000
"""The most characters in one record."""

MAX_BRACKETS = 5_000_000
"""The most opening brackets in one record, which also bounds how deeply they nest."""

MAX_OBJECT_NODES = 10_000_000
"""The most nodes in a tree of Python objects, which may share parts or contain itself."""

WARNING_FILTERS = threading.Lock()
"""The filters belong to the whole process, so two threads must not swap them at once."""

INPUT_INDEX = "input_index"
"""The fact that holds each node's position as written, from a parser that reorders nodes."""


class Tree(NamedTuple):
    """One parsed tree. `parents` counts from its own first node; siblings keep their order."""

    parents: list[int]
    labels: Sequence[str | None]
    id: str | None = None
    cells: Mapping[str, Any] = {}
    facts: Mapping[str, Sequence[Any]] = {}


Node = TypeVar("Node")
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


def preorder(
    root: Node, children: Callable[[Node], Sequence[Node]]
) -> tuple[list[Node], list[int]]:
    """The nodes under `root` in preorder, and the position of each one's parent."""
    nodes: list[Node] = []
    parents = []
    waiting = [(root, -1)]
    while waiting:
        node, parent = waiting.pop()
        if family := children(node):
            position = len(nodes)
            if position + len(waiting) > MAX_OBJECT_NODES:
                raise JaxtreeError(f"it contains itself, or over {MAX_OBJECT_NODES:,} nodes")
            for child in family[::-1]:
                waiting.append((child, position))
        nodes.append(node)
        parents.append(parent)
    return nodes, parents


@dataclass(frozen=True)
class Format:
    """A notation that is parsed one record at a time.

    Attributes:
        parse: The trees of one record. Its keyword-only parameters are the format's options.
        split: Cuts a file into records. None if the whole file is one, given to `parse` as bytes
            because the format declares its own encoding.
        write: One string for each tree.
        endings: The file endings that name this format.
        finish: A last step on many records at once: from a `Part` and the options to a `Part`.
    """

    parse: Callable[..., list[Tree]]
    split: Callable[[str], Records] | None = lines
    write: Callable[[Forest], list[str]] | None = None
    endings: tuple[str, ...] = ()
    finish: Callable[..., Any] | None = None


def too_large(limit: str = f"{MAX_RECORD_LENGTH:,} characters") -> str:
    """Why a record past a limit is refused."""
    return (
        f"the record is past the limit of {limit}; "
        "split it, or build so large a tree with Forest.from_arrays"
    )


def excerpt(text: str, length: int = 40) -> str:
    """The start of a user's text, quoted for an error message."""
    return repr(text if len(text) <= length else text[:length] + "...")
