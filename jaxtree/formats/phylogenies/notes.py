"""What Newick notes about a node: its label, support value, comments and edge number."""

import re
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from jaxtree.errors import JaxtreeError
from jaxtree.formats.parsing.buffers import Buffer
from jaxtree.formats.parsing.spans import Bytes, Coded, Spans, count_before
from jaxtree.formats.phylogenies import quotes
from jaxtree.trees.topology import number_pairs

_HYBRID = re.compile(r"#(?:H|LGT|R)[0-9]+\Z")
_VALUE = r"([0-9]+\.?[0-9]*(?:[eE][+-]?[0-9]+)?)(?![^,: ])(?! [^&])"
_KEYS = ("posterior", "prob", "B", "bootstrap", "support", "label")  # BEAST, MrBayes, NHX, FigTree
# A pattern that starts with a fixed character is found many times faster.
_KEYED_SUPPORT = re.compile(f"=(?:{'|'.join(f'(?<=[&,:]{key}=)' for key in _KEYS)}){_VALUE}")
_BARE_SUPPORT = re.compile(_VALUE)  # RAxML


def without_edge_numbers(notes: Spans, plain: Bytes) -> tuple[Spans, np.ndarray | None]:
    """jplace ends a note with the number of its edge in braces."""
    if not len(braces := np.flatnonzero(plain == ord("{"))):
        return notes, None
    data, starts, ends = notes.trimmed()
    last = braces[np.searchsorted(braces, ends) - 1]
    marked = np.flatnonzero((plain[ends - 1] == ord("}")) & (starts <= last) & (last < ends))
    edges = np.full(len(starts), np.nan)
    edges[marked] = Spans(data, last[marked] + 1, ends[marked] - 1).numbers()[0]
    if (is_absent := np.isnan(edges)).all():
        return notes, None
    return notes._replace(ends=np.where(is_absent, notes.ends, last)), edges


def labels(
    buffer: Buffer, spans: Spans, is_inner: np.ndarray, tips: Mapping[str, str] | None
) -> Coded:
    """The labels without their quotes, and with each tip's name from `tips` if there is a table."""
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


def gathered(comments: Spans, owners: np.ndarray, num_notes: int) -> Coded:
    """The comments of each note, joined by spaces."""
    codes = np.zeros(num_notes, np.int32)
    if not len(owners):
        return Coded(codes, [""])
    texts = comments.coded().column()
    is_first = np.diff(owners, prepend=-1) > 0
    texts[~is_first] = " " + texts[~is_first]
    codes[owners[is_first]] = np.arange(is_first.sum()) + 1
    return Coded(codes, ["", *np.add.reduceat(texts, np.flatnonzero(is_first))])


def supports(names: Spans, comments: Coded, is_inner: np.ndarray) -> Float[np.ndarray, " notes"]:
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
