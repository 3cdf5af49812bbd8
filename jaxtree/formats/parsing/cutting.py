"""Finding the records in whole lines of a file."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Int

from jaxtree.formats.parsing.spans import Bytes, Spans, count_before, runs

Cut = Callable[[bytes, bool], Spans]
"""Takes text that ends in a line break, and whether it is the last of its file.

Unless it is, the last record may be cut short, and comes again with the text that follows.
"""

NEWLINE, BACKSLASH = b"\n\\"
_COMMENTS = (b"#", b"%%", b";;", b"*x*")  # the last frames the notice above a Penn Treebank file


def every_line(data: Bytes) -> Spans:
    """The lines, without their line breaks."""
    ends = np.flatnonzero(data == NEWLINE)
    return Spans(data, np.append(0, ends + 1)[:-1], ends)


def lines(text: bytes, is_last: bool) -> Spans:
    """A record is a line that is not blank."""
    rows = every_line(np.frombuffer(text, np.uint8))
    return rows.take(rows.trimmed().filled())


def paragraphs(text: bytes, is_last: bool) -> Spans:
    """A blank line ends a record."""
    data, starts, ends = rows = every_line(np.frombuffer(text, np.uint8))
    _, first, last = rows.trimmed()
    _, first, after = runs(data, first < last)
    return Spans(data, starts[first], ends[after - 1])


def balanced_lines(brackets: bytes, text: bytes, is_last: bool) -> Spans:
    """A record is a run of lines in which the brackets balance. Comments may stand between."""
    data, starts, ends = rows = every_line(np.frombuffer(text, np.uint8))
    opens, closes = (data == bracket for bracket in brackets)
    if BACKSLASH in text:
        hidden = escaped(data)
        opens[hidden] = closes[hidden] = False
    opened, closed = (np.diff(count_before(mask, ends), prepend=0) for mask in (opens, closes))
    changes = opened - closed
    _, first, last = words = rows.trimmed()
    is_tag = _starts_with(words, (b"<",)) & (opened == 0)  # such as the Chinese Treebank's <S ID=1>
    is_comment = (first == last) | is_tag | _starts_with(words, _COMMENTS)
    depths = _depths_after(changes, is_comment)
    if is_last and depths[-1]:
        # A bracket was never closed. Cutting at the margin keeps the later trees out of its record.
        start = np.flatnonzero(np.append(0, depths) == 0)[-1]
        changes[start + np.flatnonzero(np.append(opens[starts[start + 1 :]], True))] = -len(text)
        depths = _depths_after(changes, is_comment)
    closers = np.flatnonzero(np.append(depths[:-1] == 0, True))
    openers = np.append(0, closers[:-1] + 1)
    return Spans(data, starts[openers], ends[closers]).take(~is_comment[openers])


def escaped(data: Bytes) -> Int[np.ndarray, " escaped"]:
    """The bytes that follow an odd number of backslashes."""
    slashes = np.flatnonzero(data[:-1] == BACKSLASH)
    firsts = np.maximum.accumulate(slashes * (np.diff(slashes, prepend=-2) > 1))
    return slashes[(slashes - firsts) % 2 == 0] + 1


def _starts_with(spans: Spans, prefixes: tuple[bytes, ...]) -> Bool[np.ndarray, " spans"]:
    heads = [spans.data.take(spans.starts + i, mode="clip") for i in range(max(map(len, prefixes)))]
    found = np.zeros(len(spans.starts), bool)
    for prefix in prefixes:
        found |= np.logical_and.reduce([heads[i] == byte for i, byte in enumerate(prefix)])
    return found


def _depths_after(changes: np.ndarray, is_comment: np.ndarray) -> Int[np.ndarray, " lines"]:
    """The depth after each line. It stays at 0 past a stray closing bracket, or in a comment."""

    def running(depth: int, steps: np.ndarray) -> np.ndarray:
        sums = np.cumsum(np.append(depth, steps))
        return sums - np.minimum.accumulate(np.minimum(sums, 0))

    changes = changes.copy()
    depth = done = 0
    # Inside a tree, a line that looks like a comment is none.
    for line in np.flatnonzero(is_comment & (changes != 0)).tolist():
        depth, done = running(depth, changes[done:line])[-1], line
        changes[line] *= depth > 0
    return running(0, changes)[1:]
