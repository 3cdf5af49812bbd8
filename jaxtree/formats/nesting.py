"""What the formats that nest brackets have in common."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.formats.records import Records
from jaxtree.trees.forest import Forest
from jaxtree.trees.topology import depths

_COMMENTS = ("#", "*x*")  # the second frames the notice above a Penn Treebank file
_ESCAPED = re.compile(r"\\.")


def balanced_lines(text: str, opener: str, closer: str) -> Records:
    """Runs of lines in which the brackets balance."""
    rows = text.split("\n")
    start = depth = 0
    for index, row in enumerate(rows):
        if depth == 0:
            start = index
            if not row or row.isspace() or row.startswith(_COMMENTS):
                continue
        plain = _ESCAPED.sub("", row) if "\\" in row else row
        depth = max(0, depth + plain.count(opener) - plain.count(closer))
        if depth == 0:
            yield start + 1, "\n".join(rows[start : index + 1])
    if depth:
        # A bracket was never closed. Cutting at the margin keeps the later trees out of its record.
        starts = [i for i in range(start + 1, len(rows)) if rows[i].startswith(opener)]
        for first, end in pairwise([start, *starts, len(rows)]):
            yield first + 1, "\n".join(rows[first:end])


def unclosed(count: int, opener: str) -> JaxtreeError:
    """The error for brackets still open at the end of a record."""
    return JaxtreeError(f"unbalanced brackets: {count} {opener!r} never closed")


def unopened(closer: str) -> JaxtreeError:
    """The error for a bracket that closes nothing."""
    return JaxtreeError(f"unbalanced brackets: a {closer!r} closes nothing")


def spelled(forest: Forest, spell: Callable[[str | None], str]) -> np.ndarray:
    """Each node's label as a format writes it, spelling each distinct label once."""
    codes, inverse = np.unique(forest.labels, return_inverse=True)
    names = [*forest.vocabulary, None]
    return np.array([spell(names[code]) for code in codes], object)[inverse]


def brackets_closed(forest: Forest) -> np.ndarray:
    """How many subtrees end at each node: none unless it is a leaf."""
    depth = depths(forest.parents)
    return depth + 1 - np.append(depth[1:], 0)


def walk(parents: Sequence[int]) -> Iterator[tuple[int, bool]]:
    """Each node of a preorder twice: with True on the way down, and with False on the way up."""
    path: list[int] = []
    for node, parent in enumerate(parents):
        while path and path[-1] != parent:
            yield path.pop(), False
        path.append(node)
        yield node, True
    while path:
        yield path.pop(), False


def joined(forest: Forest, pieces: Sequence[str]) -> list[str]:
    """One string for each tree, from one for each node."""
    return ["".join(pieces[start:end]) for start, end in pairwise(forest.offsets.tolist())]
