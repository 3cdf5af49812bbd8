"""The quoted labels and bracketed comments of Newick and NEXUS, each of which hides the other."""

import re

import numpy as np
from jaxtyping import Int

from jaxtree.errors import JaxtreeError
from jaxtree.formats.parsing import cutting
from jaxtree.formats.parsing.records import excerpt
from jaxtree.formats.parsing.spans import Bytes, Spans, count_before, is_space

COMMENT, COMMENT_END = b"[]"
QUOTED = r"""'(?:[^'\\]++|''|\\.)*+'|"(?:[^"\\]++|""|\\.)*+\""""
_QUOTED = re.compile(QUOTED, re.DOTALL)
_ESCAPES = {quote: re.compile(rf"{quote}({quote})|\\([{quote}\\])") for quote in "'\""}
_NEEDS_ESCAPE = re.compile(r"'|\\(?=['\\]|\Z)")
_PLAIN = re.compile(r"""(?!end\Z|[=+\-@]|.*#[HLR])[^\s()\[\]{'":;,\ufeff]+""", re.IGNORECASE)


def find(text: bytes, record_ends: Int[np.ndarray, " records"]) -> tuple[Spans, np.ndarray]:
    """The quoted labels and the comments, with their marks, and which of them are never closed.

    One that is never closed runs to the end of its record.
    """
    data = np.frombuffer(text, np.uint8)
    found = [_quoted(text, quote) for quote in b"'\"" if quote in text]
    if COMMENT in text:
        starts = np.flatnonzero(data == COMMENT)
        found.append((starts, _next_after(np.flatnonzero(data == COMMENT_END) + 1, starts, data)))
    starts, ends = np.concatenate([np.zeros((2, 0), np.intp), *found], axis=1)
    order = np.argsort(starts, kind="stable")
    starts, ends = starts[order], ends[order]
    limits = record_ends[np.searchsorted(record_ends, starts)]
    spans = Spans(data, starts, np.minimum(ends, limits))
    real = _outermost(spans)
    return spans.take(real), np.flatnonzero((ends > limits)[real])


def unquoted(word: str) -> str:
    """A label as it is meant."""
    if not word.startswith(("'", '"')):
        return word
    if not _QUOTED.fullmatch(word):
        raise JaxtreeError(f"{excerpt(word)} is out of place; labels like it need quotes")
    return _ESCAPES[word[0]].sub(lambda escape: escape[0][1], word[1:-1])


def without_plain_quotes(words: Spans) -> tuple[Spans, Int[np.ndarray, " left"]]:
    """The words without their quotes, and which ones are left to `unquoted` for their escapes."""
    data, starts, ends = words
    is_quote = (data == ord("'")) | (data == ord('"'))
    quoted = np.flatnonzero(is_quote[starts] & (starts < ends))
    first, last = starts[quoted], ends[quoted] - 1
    counts = count_before(is_quote | (data == cutting.BACKSLASH), np.array([first, last]))
    is_plain = (counts[1] - counts[0] == 1) & (data[first] == data[last]) & (last - first > 1)
    margins = np.zeros_like(starts)
    margins[quoted[is_plain]] = 1
    return Spans(data, starts + margins, ends - margins), quoted[~is_plain]


def spell(label: str | None) -> str:
    """A label as it is written."""
    if label is None or _PLAIN.fullmatch(label):
        return label or ""
    if "\n" in label or "\r" in label:
        raise JaxtreeError(f"Newick cannot hold the line break in the label {excerpt(label)}")
    return "'" + _NEEDS_ESCAPE.sub(r"\g<0>\g<0>", label) + "'"


def _quoted(text: bytes, quote: int) -> tuple[np.ndarray, np.ndarray]:
    """Each quote that might open a label, and where that label would end."""
    data = np.frombuffer(text, np.uint8)
    is_quote = data == quote
    if cutting.BACKSLASH in text:
        is_quote[cutting.escaped(data)] = False
    marks = np.flatnonzero(is_quote)
    starts, ends = marks[np.diff(marks, prepend=-2) > 1], marks[np.diff(marks, append=-2) != 1] + 1
    # A doubled quote stands for one, so only an odd run closes a label.
    is_odd = (ends - starts) % 2 == 1
    label_ends = np.where(is_odd, _next_after(ends[is_odd], ends, data), ends)
    # A quote opens a label only at its start: the one in O'Brien is a letter.
    before = data[starts - 1]
    opens = is_space(before) | np.isin(before, list(b"(),;]="))
    return starts[opens], label_ends[opens]


def _next_after(candidates: np.ndarray, positions: np.ndarray, data: Bytes) -> np.ndarray:
    return np.append(candidates, len(data) + 1)[np.searchsorted(candidates, positions, "right")]


def _outermost(spans: Spans) -> np.ndarray:
    """Of overlapping spans: the first, the first to start after it has ended, and so on."""
    _, starts, ends = spans
    if (ends[:-1] <= starts[1:]).all():
        return np.arange(len(starts))
    jumps = np.append(np.searchsorted(starts, ends), len(starts))
    chain = np.zeros(1, np.intp)
    while chain[-1] < len(starts):  # Each round doubles the chain, and the length of a jump.
        chain, jumps = np.append(chain, jumps[chain]), jumps[jumps]
    return chain[chain < len(starts)]
