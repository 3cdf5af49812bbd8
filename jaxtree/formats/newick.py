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
from jaxtyping import Float

from jaxtree.errors import JaxtreeError
from jaxtree.formats import nexus, quotes
from jaxtree.formats.parsing import nesting
from jaxtree.formats.parsing.buffers import Buffer, BufferFormat
from jaxtree.formats.parsing.parts import Part
from jaxtree.formats.parsing.records import excerpt
from jaxtree.formats.parsing.spans import Bytes, Coded, Spans, count_before
from jaxtree.trees.columns import as_column
from jaxtree.trees.forest import Forest
from jaxtree.trees.topology import by_depth, number_pairs, parents_from_depths

LENGTH, SUPPORT, COMMENT, EDGE = "branch_length", "support", "comment", "edge"
OPEN, CLOSE, COMMA, COLON, SEMICOLON = b"(),:;"

_HYBRID = re.compile(r"#(?:H|LGT|R)[0-9]+\Z")
_VALUE = r"([0-9]+\.?[0-9]*(?:[eE][+-]?[0-9]+)?)(?![^,: ])(?! [^&])"
_KEYS = ("posterior", "prob", "B", "bootstrap", "support", "label")  # BEAST, MrBayes, NHX, FigTree
# A pattern that starts with a fixed character is found many times faster.
_KEYED_SUPPORT = re.compile(f"=(?:{'|'.join(f'(?<=[&,:]{key}=)' for key in _KEYS)}){_VALUE}")
_BARE_SUPPORT = re.compile(_VALUE)  # RAxML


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
    notes = Spans(buffer.data, np.append(0, positions[:-1] + 1), positions)
    notes.starts[before == nesting.END] = buffer.offsets[:-1]
    _refuse_early_labels(buffer, notes.take(np.flatnonzero(opens & (notes.starts < positions))))

    # A level's nodes stand in the same order in preorder as in postorder.
    depths = np.roll(depths, 1)
    owned = np.flatnonzero(~opens)
    node_depths = depths.take(np.flatnonzero(~follows_close))
    note_of = np.empty(len(owned), np.intp)
    note_of[by_depth(node_depths)] = by_depth(depths.take(owned))

    notes, facts = _without_edge_numbers(notes.take(owned), plain)
    colons = tokens.positions.take(np.append(0, marks[:-1] + 1).take(owned))
    names = notes._replace(ends=np.minimum(colons, notes.ends)).trimmed()
    lengths = notes._replace(starts=np.minimum(colons + 1, notes.ends)).trimmed()
    facts[LENGTH], others = lengths.numbers()
    buffer.refuse(
        lengths.starts[others],
        lambda i: f"the branch length {excerpt(lengths.text(others[i]))} is not a number",
    )
    is_inner = follows_close.take(owned)
    codes, labels = _labels(buffer, names, is_inner, tips)
    note = np.searchsorted(positions, np.minimum(comment_at, ends[buffer.record_at(comment_at)]))
    # A comment before a `(`, such as [&R], is no node's.
    is_kept = ~opens[note]
    texts = _gathered(comments.take(is_kept), np.searchsorted(owned, note[is_kept]), len(owned))
    facts[SUPPORT] = _supports(names, texts, is_inner)
    facts = {name: column.take(note_of) for name, column in facts.items()}
    facts[COMMENT] = Coded(texts.codes.take(note_of), texts.names).column()
    ids = None if buffer.ids is None else buffer.ids.tolist()
    return Part(
        parents_from_depths(node_depths), Coded(codes.take(note_of), labels), facts, ids=ids
    )


def write(forest: Forest) -> list[str]:
    """Branch lengths, comments and jplace's edge numbers are written if the forest has them."""
    notes = nesting.spelled(forest, quotes.spell).tolist()
    for name, form in [(LENGTH, ":{!r}"), (EDGE, "{{{:.0f}}}")]:
        column = as_column(name, forest.node_columns.get(name, []))
        if column.ndim == 1 and column.dtype.kind in "iuf":
            for node, value in enumerate(column.astype(float).tolist()):
                notes[node] += "" if isnan(value) else form.format(value)
    for node, comment in enumerate(forest.node_columns.get(COMMENT, ())):
        if comment:
            notes[node] += "[" + re.sub(r"[\]\n\r]", " ", str(comment)) + "]"
    parents = [*forest.parents.tolist(), -1]
    pieces = []
    for node, entering in nesting.walk(parents[:-1]):
        is_inner = parents[node + 1] == node
        if entering:
            pieces.append("," * (0 <= parents[node] < node - 1) + "(" * is_inner)
        else:
            pieces.append(")" * is_inner + notes[node])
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


def _refuse_early_labels(buffer: Buffer, notes: Spans) -> None:
    """Nothing may stand before a `(`, but for the number of trees that PHYLIP puts first."""
    is_first = buffer.offsets[buffer.record_at(notes.starts)] == notes.starts
    notes = notes.trimmed()
    early = [i for i in notes.filled() if not (is_first[i] and notes.text(i).isdigit())]
    buffer.refuse(
        notes.starts[early], lambda i: f"{excerpt(notes.text(early[i]))} stands before a '('"
    )


def _without_edge_numbers(notes: Spans, plain: Bytes) -> tuple[Spans, dict[str, np.ndarray]]:
    """jplace ends a note with the number of its edge in braces."""
    if not len(braces := np.flatnonzero(plain == ord("{"))):
        return notes, {}
    data, starts, ends = notes.trimmed()
    last = braces[np.searchsorted(braces, ends) - 1]
    marked = np.flatnonzero((plain[ends - 1] == ord("}")) & (starts <= last) & (last < ends))
    edges = np.full(len(starts), np.nan)
    edges[marked] = Spans(data, last[marked] + 1, ends[marked] - 1).numbers()[0]
    if (is_absent := np.isnan(edges)).all():
        return notes, {}
    return notes._replace(ends=np.where(is_absent, notes.ends, last)), {EDGE: edges}


def _labels(
    buffer: Buffer, spans: Spans, is_inner: np.ndarray, tips: Mapping[str, str] | None
) -> Coded:
    if b"#" in buffer.text:
        _refuse_networks(buffer, spans)
    escaped = np.zeros(0, np.intp)
    if b"'" in buffer.text or b'"' in buffer.text:
        spans, escaped = quotes.without_plain_quotes(spans)
    codes, words = spans.coded()
    names = [word or None for word in words]
    causes = {}
    for code in set(codes[escaped].tolist()):
        try:
            names[code] = quotes.unquoted(words[code])
        except JaxtreeError as error:
            causes[code] = error
    bad = escaped[np.isin(codes[escaped], list(causes))] if causes else escaped[:0]
    buffer.refuse(spans.starts[bad], lambda i: causes[codes[bad[i]]])
    if not tips:
        return Coded(codes, names)
    is_unlisted = np.array([bool(name and name.isdigit() and name not in tips) for name in words])
    bad = np.flatnonzero(is_unlisted[codes] & ~is_inner)
    buffer.refuse(spans.starts[bad], lambda i: f"the tip {words[codes[bad[i]]]} is no listed taxon")
    # A number after a `)` is a support value, and no taxon.
    translated = [name and tips.get(name, name) for name in names]
    return Coded(np.where(is_inner, codes, codes + len(names)), names + translated)


def _refuse_networks(buffer: Buffer, spans: Spans) -> None:
    """Extended Newick writes a hybrid once under each of its parents, with a tag such as #H1."""
    signs = count_before(spans.data == ord("#"), np.array([spans.starts, spans.ends]))
    spans = spans.take(signs[0] < signs[1])
    words = spans.coded()
    tags = Coded.of([(found := _HYBRID.search(word)) and found[0] for word in words.names])
    codes = tags.codes[words.codes]
    tagged = np.flatnonzero(np.array(tags.names, bool)[codes])
    hybrids = number_pairs(buffer.record_at(spans.starts[tagged]), codes[tagged])
    twice = tagged[np.bincount(hybrids)[hybrids] > 1]
    buffer.refuse(
        spans.starts[twice],
        lambda i: (
            f"{tags.names[codes[twice[i]]]!r} has several parents: this is a network, no tree"
        ),
    )


def _gathered(comments: Spans, owners: np.ndarray, num_notes: int) -> Coded:
    """The comments of each note, joined by spaces."""
    codes = np.zeros(num_notes, np.int32)
    if not len(owners):
        return Coded(codes, [""])
    texts = comments.coded().column()
    is_first = np.diff(owners, prepend=-1) > 0
    texts[~is_first] = " " + texts[~is_first]
    codes[owners[is_first]] = np.arange(is_first.sum()) + 1
    return Coded(codes, ["", *np.add.reduceat(texts, np.flatnonzero(is_first))])


def _supports(names: Spans, comments: Coded, is_inner: np.ndarray) -> Float[np.ndarray, " notes"]:
    """An inner node's label if that is a number, or else a value in its comment."""
    supports = np.full(len(is_inner), np.nan)
    for note in np.flatnonzero(is_inner & (comments.codes > 0)).tolist():
        comment = comments.names[comments.codes[note]]
        if found := _BARE_SUPPORT.match(comment) or _KEYED_SUPPORT.search(comment):
            supports[note] = float(found[1])
    named = np.flatnonzero(is_inner & (names.starts < names.ends))
    first = names.data[names.starts[named]]
    named = named[(first >= ord(".")) & (first <= ord("9"))]
    if len(named):
        data, starts, ends = names.take(named)
        # Of IQ-TREE's 82.5/96, the last is the bootstrap.
        slashes = np.append(0, np.flatnonzero(data == ord("/")) + 1)
        starts = np.maximum(starts, slashes[np.searchsorted(slashes, ends, "right") - 1])
        values = Spans(data, starts, ends).numbers()[0]
        supports[named] = np.where(np.isnan(values), supports[named], values)
    return supports


ENDINGS = (".nwk", ".newick", ".nhx", ".nw", ".tre", ".tree", ".trees", ".treefile", ".contree")
FORMAT = BufferFormat(parse, cut, write, ENDINGS, unwrap=nexus.unwrap)
NEXUS = BufferFormat(parse, cut, endings=(".nex", ".nexus", ".nxs"), unwrap=nexus.unwrap)
