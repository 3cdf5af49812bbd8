"""Newick trees, with quoted labels, comments and branch lengths: `((a:0.1,b:0.2)c,d);`.

The text between two marks of `(`, `,` and `)` is a *note*: a label, then `:` and a length. A note
that no `(` follows belongs to a node, so these notes list the nodes in postorder.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from math import isnan

import numpy as np

from jaxtree.formats.parsing import nesting
from jaxtree.formats.parsing.buffers import Buffer, BufferFormat
from jaxtree.formats.parsing.parts import Part
from jaxtree.formats.parsing.records import excerpt
from jaxtree.formats.parsing.spans import Bytes, Coded, Spans
from jaxtree.formats.phylogenies import nexus, notes, quotes
from jaxtree.trees.columns import as_column
from jaxtree.trees.forest import Forest
from jaxtree.trees.topology import by_depth, parents_from_depths

LENGTH, SUPPORT, COMMENT, EDGE = "branch_length", "support", "comment", "edge"
OPEN, CLOSE, COMMA, COLON, SEMICOLON = b"(),:;"


def cut(text: bytes, is_last: bool) -> Spans:
    """A semicolon ends a tree, unless it is in quotes or a comment."""
    (data, starts, ends), _ = quotes.find(text, np.array([len(text) - 1]))
    marks = np.flatnonzero(data == SEMICOLON)
    marks = marks[marks >= np.append(0, ends)[np.searchsorted(starts, marks)]] + 1
    after_break = marks + (data[marks] == ord("\n"))
    records = Spans(data, np.append(0, after_break), np.append(marks, len(data))).trimmed()
    return records.take(records.filled())


def parse(buffer: Buffer, tips: Mapping[str, str] | None = None) -> Part:
    """A node without a name has a missing label. `tips` is a NEXUS file's translate table."""
    # Line breaks may fall anywhere, even within a word.
    if np.count_nonzero(buffer.data == ord("\n")) > len(buffer) or b"\r" in buffer.text:
        joined = Buffer.of([text.replace("\n", "").replace("\r", "") for text in buffer.texts()])
        buffer = replace(joined, ids=buffer.ids)
    buffer, plain, comments, comment_at = _without_comments(buffer)
    ends = _end_at_semicolons(buffer, plain)
    tokens = nesting.tokens(buffer, plain, b"()", (plain == COMMA) | (plain == COLON))
    marks = np.flatnonzero(tokens.kinds != COLON)
    positions, after, depths = (array.take(marks) for array in tokens)
    # Each note is known by the mark after it.
    before = np.roll(after, 1)
    opens, follows_close = after == OPEN, before == CLOSE
    buffer.refuse(positions[(after == COMMA) & (depths == 0)], "a ',' is outside the tree")
    buffer.refuse(
        positions[opens & follows_close], "a '(' follows a ')' with no ',' or ';' between them"
    )
    spans = Spans(buffer.data, np.append(0, positions[:-1] + 1), positions)
    spans.starts[before == nesting.END] = buffer.offsets[:-1]
    _refuse_early_labels(buffer, spans.take(np.flatnonzero(opens & (spans.starts < positions))))

    # A level's nodes stand in the same order in preorder as in postorder.
    depths = np.roll(depths, 1)
    owned = np.flatnonzero(~opens)
    node_depths = depths.take(np.flatnonzero(~follows_close))
    note_of = np.empty(len(owned), np.intp)
    note_of[by_depth(node_depths)] = by_depth(depths.take(owned))

    spans, edges = notes.without_edge_numbers(spans.take(owned), plain)
    facts = {} if edges is None else {EDGE: edges}
    colons = tokens.positions.take(np.append(0, marks[:-1] + 1).take(owned))
    names = spans._replace(ends=np.minimum(colons, spans.ends)).trimmed()
    lengths = spans._replace(starts=np.minimum(colons + 1, spans.ends)).trimmed()
    facts[LENGTH], others = lengths.numbers()
    buffer.refuse(
        lengths.starts[others],
        lambda i: f"the branch length {excerpt(lengths.text(others[i]))} is not a number",
    )
    is_inner = follows_close.take(owned)
    codes, labels = notes.labels(buffer, names, is_inner, tips)
    note = np.searchsorted(positions, np.minimum(comment_at, ends[buffer.record_at(comment_at)]))
    # A comment before a `(`, such as [&R], is no node's.
    is_kept = ~opens[note]
    texts = notes.gathered(
        comments.take(is_kept), np.searchsorted(owned, note[is_kept]), len(owned)
    )
    facts[SUPPORT] = notes.supports(names, texts, is_inner)
    facts = {name: column.take(note_of) for name, column in facts.items()}
    facts[COMMENT] = Coded(texts.codes.take(note_of), texts.names).column()
    ids = None if buffer.ids is None else buffer.ids.tolist()
    return Part(
        parents_from_depths(node_depths), Coded(codes.take(note_of), labels), facts, ids=ids
    )


def write(forest: Forest) -> list[str]:
    """Branch lengths, comments and jplace's edge numbers are written if the forest has them."""
    texts = nesting.spelled(forest, quotes.spell).tolist()
    for name, form in [(LENGTH, ":{!r}"), (EDGE, "{{{:.0f}}}")]:
        column = as_column(name, forest.node_columns.get(name, []))
        if column.ndim == 1 and column.dtype.kind in "iuf":
            for node, value in enumerate(column.astype(float).tolist()):
                texts[node] += "" if isnan(value) else form.format(value)
    for node, comment in enumerate(forest.node_columns.get(COMMENT, ())):
        if comment:
            texts[node] += "[" + re.sub(r"[\]\n\r]", " ", str(comment)) + "]"
    parents = [*forest.parents.tolist(), -1]
    pieces = []
    for node, entering in nesting.walk(parents[:-1]):
        is_inner = parents[node + 1] == node
        if entering:
            pieces.append("," * (0 <= parents[node] < node - 1) + "(" * is_inner)
        else:
            pieces.append(")" * is_inner + texts[node])
    bounds = pairwise((2 * forest.offsets).tolist())
    return ["".join(pieces[start:end]) + ";" for start, end in bounds]


def _without_comments(buffer: Buffer) -> tuple[Buffer, Bytes, Spans, np.ndarray]:
    """The buffer without comments, its bytes with quotes hidden, the comments and their places."""
    hidden, unclosed = quotes.find(buffer.text, buffer.offsets[1:] - 1)
    is_comment = buffer.data[hidden.starts] == quotes.COMMENT
    buffer.refuse(
        hidden.starts[unclosed],
        lambda i: (
            f"the {'comment' if is_comment[unclosed[i]] else 'quote in'} "
            f"{excerpt(hidden.text(unclosed[i]))} is never closed"
        ),
    )
    plain = nesting.plain(buffer)
    if not is_comment.all():
        plain[hidden.take(~is_comment).mask()] = nesting.LETTER
    data, starts, ends = comments = hidden.take(is_comment)
    removed = np.append(0, np.cumsum(ends - starts))
    if len(starts):
        is_kept = ~comments.mask()
        offsets = buffer.offsets - removed[np.searchsorted(starts, buffer.offsets)]
        buffer, plain = (
            replace(buffer, text=data[is_kept].tobytes(), offsets=offsets),
            plain[is_kept],
        )
    return buffer, plain, Spans(data, starts + 1, ends - 1), starts - removed[:-1]


def _end_at_semicolons(buffer: Buffer, plain: Bytes) -> np.ndarray:
    """Moves the `END` of each record in `plain` to its semicolon, and returns their positions."""
    _, starts, ends = records = buffer.records.trimmed()
    is_closed = (plain[ends - 1] == SEMICOLON) & (starts < ends)
    plain[buffer.offsets[1:] - 1] = ord(" ")
    ends = ends - is_closed
    plain[ends] = nesting.END
    if not is_closed.all():
        bare = np.flatnonzero(~is_closed & ~np.logical_or.reduceat(plain == OPEN, starts))
        buffer.refuse(
            starts[bare],
            lambda i: (
                f"{excerpt(records.text(bare[i]))} is not a tree: it has no brackets and no ';'"
            ),
        )
    stray = np.flatnonzero((plain == SEMICOLON) | (plain == quotes.COMMENT_END))
    buffer.refuse(
        stray,
        lambda i: (
            "expected one tree, but text follows its ';'"
            if plain[stray[i]] == SEMICOLON
            else "a ']' is out of place; a label with one needs quotes, and comments do not nest"
        ),
    )
    return ends


def _refuse_early_labels(buffer: Buffer, spans: Spans) -> None:
    """Nothing may stand before a `(`, but for the counts that PHYLIP and PAML put first."""
    is_first = buffer.offsets[buffer.record_at(spans.starts)] == spans.starts
    spans = spans.trimmed()
    early = [
        i for i in spans.filled() if not (is_first[i] and spans.text(i).replace(" ", "").isdigit())
    ]
    buffer.refuse(
        spans.starts[early], lambda i: f"{excerpt(spans.text(early[i]))} stands before a '('"
    )


ENDINGS = (".nwk", ".newick", ".nhx", ".nw", ".tre", ".tree", ".trees", ".treefile", ".contree")
FORMAT = BufferFormat(parse, cut, write, ENDINGS, unwrap=nexus.unwrap)
NEXUS = BufferFormat(parse, cut, endings=(".nex", ".nexus", ".nxs"), unwrap=nexus.unwrap)
