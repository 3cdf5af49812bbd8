"""What the formats that nest brackets have in common."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jaxtree.errors import JaxtreeError
from jaxtree.formats.parsing import cutting
from jaxtree.formats.parsing.buffers import Buffer
from jaxtree.formats.parsing.spans import NEVER, Bytes
from jaxtree.trees.forest import Forest
from jaxtree.trees.topology import depths

END = NEVER
"""Stands for the end of a record."""

LETTER = ord("x")
"""Stands for a byte that an escape or quotes have robbed of its meaning."""


class Tokens(NamedTuple):
    """The bytes that give a buffer its structure, and the depth of brackets after each."""

    positions: Int[np.ndarray, " tokens"]
    kinds: Bytes
    depths: Int[np.ndarray, " tokens"]


def plain(buffer: Buffer, escapes: bool = False) -> Bytes:
    """A copy of the bytes to find tokens in. With `escapes`, a backslash hides the next byte."""
    data = buffer.data.copy()
    if escapes and cutting.BACKSLASH in buffer.text:
        data[cutting.escaped(data)] = LETTER
    data[buffer.offsets[1:] - 1] = END
    return data


def tokens(
    buffer: Buffer, data: Bytes, brackets: bytes, also: Bool[np.ndarray, " bytes"] | None = None
) -> Tokens:
    """The brackets, each `END`, and the bytes that `also` marks. Refuses unbalanced records."""
    opener, closer = brackets
    is_token = (data == opener) | (data == closer) | (data == END)
    positions = np.flatnonzero(is_token if also is None else is_token | also)
    kinds = data.take(positions)
    steps = (kinds == opener).view(np.int8) - (kinds == closer).view(np.int8)
    after = steps.astype(np.int32)
    np.cumsum(after, out=after)
    ends = np.flatnonzero(kinds == END)
    if after[ends].any() or after.min() < 0:
        before = np.append(0, after[ends[:-1]])
        left = after[ends] - before
        dips = np.minimum.reduceat(after, np.append(0, ends[:-1] + 1)) < before
        bad = np.flatnonzero(dips | (left > 0))
        buffer.refuse(
            positions[ends[bad]],
            lambda i: (
                unopened(chr(closer)) if dips[bad[i]] else unclosed(left[bad[i]], chr(opener))
            ),
        )
    return Tokens(positions, kinds, after)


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
