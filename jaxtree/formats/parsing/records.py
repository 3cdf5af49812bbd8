"""The limits on a record, and trees that another library has parsed."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from jaxtree.errors import JaxtreeError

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
class DocumentFormat:
    """A notation in which a whole file is one record.

    Attributes:
        parse: The trees of a string, or of a file's bytes, since such a notation declares its own
            encoding. Its keyword-only parameters are the format's options.
        endings: The file endings that name this format.
    """

    parse: Callable[..., list[Tree]]
    endings: tuple[str, ...]
    write = None


def too_large(limit: str = f"{MAX_RECORD_LENGTH:,} characters") -> str:
    """Why a record past a limit is refused."""
    return (
        f"the record is past the limit of {limit}; "
        "split it, or build so large a tree with Forest.from_arrays"
    )


def excerpt(text: str, length: int = 40) -> str:
    """The start of a user's text, quoted for an error message."""
    return repr(text if len(text) <= length else text[:length] + "...")
