"""S-expressions and Penn Treebank brackets: `(S (NP dogs) (VP bark))`."""

import re
from functools import partial

import numpy as np

from jaxtree.formats.parsing import cutting, nesting
from jaxtree.formats.parsing.buffers import Buffer, BufferFormat
from jaxtree.formats.parsing.parts import Part
from jaxtree.formats.parsing.records import excerpt
from jaxtree.formats.parsing.spans import Coded, Spans, is_space, runs
from jaxtree.trees.forest import Forest
from jaxtree.trees.topology import parents_from_depths

OPEN, CLOSE = BRACKETS = b"()"
_EMPTY = r"\_"
_SPECIAL = r"\t-\r\x1c-\x20()"
# The second half of `(-LRB- () ... (-RRB- ))`, in which brackets stand for themselves.
_BARE_CLOSER = re.compile(r"(?<!\\)\([^\s()\\]+[ \t]+\)\s*\)")
# Any other backslash is an ordinary character, as in the treebank's `1\/2`.
_ESCAPE = re.compile(rf"\\([{_SPECIAL}\\])")
_NEEDS_ESCAPE = re.compile(rf"[{_SPECIAL}]|\\(?=[{_SPECIAL}\\]|_?\Z)")


def parse(buffer: Buffer) -> Part:
    """A bracket is a node named by its first word, and any other word is a leaf."""
    words, (positions, kinds, depths) = tokens(buffer, nesting.plain(buffer, escapes=True))
    opens = kinds == OPEN
    is_word = ~(opens | (kinds == CLOSE) | (kinds == nesting.END))
    outside = positions[np.flatnonzero(is_word & (depths == 0))]
    buffer.refuse(outside, lambda i: f"{_word_at(words, outside[i])} stands outside any bracket")
    # The last token ends a record, so rolling brings no bracket or word round to the other end.
    nodes = np.flatnonzero(opens | (is_word & ~np.roll(opens, 1)))
    depths = (depths - opens).take(nodes)
    codes, names = words.coded()
    if cutting.BACKSLASH in buffer.text:
        names = [_unescaped(name) if "\\" in name else name for name in names]
    roots = np.flatnonzero(depths == 0)
    records = buffer.record_at(positions[nodes[roots]])
    if len(codes) < len(nodes):
        _refuse_bare_brackets(buffer, positions[opens & np.roll(kinds == CLOSE, -1)])
        is_named = (is_word | np.roll(is_word, -1)).take(nodes)
        codes, named = np.full(len(nodes), len(names), np.int32), codes
        codes[is_named] = named
        # An unlabelled bracket around one tree is not a node.
        wraps = ~is_named[roots] & (np.add.reduceat(depths == 1, roots, dtype=np.int32) == 1)
        depths -= np.repeat(wraps, np.diff(roots, append=len(nodes)))
        codes, depths = codes[depths >= 0], depths[depths >= 0]
    return Part(parents_from_depths(depths), Coded(codes, [*names, None]), records=records)


def tokens(buffer: Buffer, data: np.ndarray) -> tuple[Spans, nesting.Tokens]:
    """The words between spaces and brackets, and the tokens: brackets and words' first bytes."""
    in_word = ~(is_space(data) | (data == OPEN) | (data == CLOSE) | (data == nesting.END))
    starts_word = in_word & ~np.roll(in_word, 1)
    return runs(buffer.data, in_word), nesting.tokens(buffer, data, BRACKETS, starts_word)


def write(forest: Forest) -> list[str]:
    """Every node gets its own bracket."""
    closed = nesting.brackets_closed(forest)
    pieces = np.where(forest.parents < 0, "(", " (").astype(object)
    pieces += nesting.spelled(forest, _spell) + np.array(")", object) * closed
    texts = nesting.joined(forest, pieces.tolist())
    # The reader drops one unlabelled bracket around a lone child, so such a root needs another.
    children = np.bincount(forest.parents + 1, minlength=forest.num_nodes + 1)[1:]
    wrapped = ((forest.labels < 0) & (children == 1))[forest.offsets[:-1]]
    return [f"( {text})" if wrap else text for text, wrap in zip(texts, wrapped, strict=True)]


def _refuse_bare_brackets(buffer: Buffer, empty_brackets: np.ndarray) -> None:
    doubtful = np.unique(buffer.record_at(empty_brackets)).tolist()
    buffer.refuse(
        buffer.offsets[[index for index in doubtful if _BARE_CLOSER.search(buffer.record(index))]],
        "brackets seem to stand as words, as in (-LRB- (); "
        r"write them as -LRB- and -RRB-, or as \( and \)",
    )


def _word_at(words: Spans, position: int) -> str:
    return excerpt(words.text(int(np.searchsorted(words.starts, position))))


def _unescaped(word: str) -> str:
    return "" if word == _EMPTY else _ESCAPE.sub(r"\1", word)


def _spell(label: str | None) -> str:
    return "" if label is None else _NEEDS_ESCAPE.sub(r"\\\g<0>", label) or _EMPTY


FORMAT = BufferFormat(
    parse,
    partial(cutting.balanced_lines, BRACKETS),
    write,
    endings=(".sexpr", ".sexp", ".mrg", ".ptb", ".penn", ".psd"),
)
