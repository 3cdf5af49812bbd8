"""The bracket notation of tree edit distance tools: `{a{b}{c}}`."""

import re
from functools import partial

import numpy as np

from jaxtree.formats.parsing import cutting, nesting
from jaxtree.formats.parsing.buffers import Buffer, BufferFormat
from jaxtree.formats.parsing.parts import Part
from jaxtree.formats.parsing.records import excerpt
from jaxtree.formats.parsing.spans import Coded, Spans
from jaxtree.trees.forest import Forest
from jaxtree.trees.topology import parents_from_depths

_BRACES = b"{}"
_MISSING = r"\?"
_ESCAPE = re.compile(r"\\([{}\\])")
_NEEDS_ESCAPE = re.compile(r"[{}]|\\(?=[{}\\]|\??\Z)")


def parse(buffer: Buffer) -> Part:
    """A label is everything from an opening brace to the next brace, spaces included."""
    positions, kinds, depths = nesting.tokens(buffer, nesting.plain(buffer, escapes=True), _BRACES)
    before = Spans(buffer.data, np.append(0, positions[:-1] + 1), positions)
    opens = kinds == _BRACES[0]
    gaps = before.take(np.flatnonzero(~np.roll(opens, 1) & (before.starts < positions))).trimmed()
    stray = gaps.take(gaps.filled())
    buffer.refuse(
        stray.starts,
        lambda i: f"{excerpt(stray.text(i))} does not follow a '{{', so it is no node's label",
    )
    nodes = np.flatnonzero(opens)
    codes, names = before.take(nodes + 1).coded()
    if cutting.BACKSLASH in buffer.text:
        names = [_unescaped(name) if "\\" in name else name for name in names]
    depths = depths.take(nodes) - 1
    records = buffer.record_at(positions[nodes[depths == 0]])
    return Part(parents_from_depths(depths), Coded(codes, names), records=records)


def write(forest: Forest) -> list[str]:
    """Braces in labels are escaped with a backslash."""
    closers = np.array("}", object) * nesting.brackets_closed(forest)
    return nesting.joined(forest, (nesting.spelled(forest, _opening) + closers).tolist())


def _unescaped(label: str) -> str | None:
    return None if label == _MISSING else _ESCAPE.sub(r"\1", label)


def _opening(label: str | None) -> str:
    return "{" + (_MISSING if label is None else _NEEDS_ESCAPE.sub(r"\\\g<0>", label))


FORMAT = BufferFormat(parse, partial(cutting.balanced_lines, _BRACES), write, endings=(".bracket",))
