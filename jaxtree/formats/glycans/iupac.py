"""IUPAC glycans, root last: `Man(a1-3)[Man(a1-6)]Man(b1-4)GlcNAc`, and its other spellings.

A buffer is cut after each bond. Few of the stretches differ, so each distinct one is read once,
by `iupac_words`, and array operations do the rest. A cut that is missed costs only time.
"""

import string
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jaxtree.errors import JaxtreeError
from jaxtree.formats.glycans import glycan, lookalikes
from jaxtree.formats.glycans.iupac_words import (
    CONDENSED_BOND,
    NO_SUGAR,
    Phrase,
    Place,
    Word,
    phrase,
)
from jaxtree.formats.parsing import nesting
from jaxtree.formats.parsing.buffers import BadRecords, Buffer, BufferFormat
from jaxtree.formats.parsing.parts import Part
from jaxtree.formats.parsing.spans import Bytes, Coded, Spans
from jaxtree.trees.forest import Forest
from jaxtree.trees.topology import PerNode, by_depth, ranges

_END = Word("\n")
_KINDS = {_END.name: nesting.END, **{bracket: ord(bracket) for bracket in "()[]"}}


def _among(characters: bytes) -> Bool[np.ndarray, " 256"]:
    return np.isin(np.arange(256), list(characters))


# The bytes that end a Greek letter, an arrow or a dash in UTF-8 are among these.
_TYPESET = bytes(range(0x80, 0xC0))
_IS_CARBON = _among(b"0123456789?")
_IS_ANOMER = _among(b"ab?" + _TYPESET)
_IS_DASH = _among(b"-/>" + _TYPESET)
_IS_BRACKET = _among(b"([]")
_IS_LETTER = _among(string.ascii_letters.encode())
_STARTS_WORD = _IS_BRACKET | _among(string.ascii_uppercase.encode())


class Sentence(NamedTuple):
    """The words of a buffer: a byte for the kind of each, and the names and bonds of the sugars."""

    kinds: Bytes
    names: Coded
    bonds: Coded


def parse(buffer: Buffer, *, linkages: bool = False) -> Part:
    """`linkages` puts each sugar's bond to its parent in its label."""
    try:
        kinds, names, bonds = _sentence(buffer)
        parents, ends = _parents(kinds, buffer)
    except BadRecords as bad:
        causes = bad.causes.items()
        raise BadRecords(
            {index: lookalikes.explain(buffer.record(index)) or cause for index, cause in causes}
        ) from None
    # Read backwards, a record is a preorder.
    sizes = np.diff(ends, prepend=0)
    written = np.repeat(2 * ends - sizes - 1, sizes) - np.arange(len(parents))
    parents = written.take(parents.take(written), mode="clip")
    names, bonds = (Coded(codes.take(written), values) for codes, values in (names, bonds))
    roots = ends - sizes
    parents[roots], bonds.codes[roots] = -1, bonds.names.index("")
    return glycan.ordered(parents, names, bonds, written, linkages)


def _cuts(buffer: Buffer) -> Int[np.ndarray, " cuts"]:
    """Where each record and each bond ends."""
    data = buffer.data

    def at(positions: np.ndarray, offset: int) -> Bytes:
        return data.take(positions + offset, mode="clip")

    # As in (b1-4), (a2-3/6) or (b1,4), but not (6OSO3) or (4,6).
    closers = np.flatnonzero(data == ord(")"))
    is_bond = _IS_DASH.take(at(closers, -2))
    others = np.flatnonzero(~is_bond)
    is_bond[others] = (at(closers[others], -2) == ord(",")) & _IS_ANOMER[at(closers[others], -4)]
    closed = closers[is_bond & _IS_CARBON.take(at(closers, -1))] + 1
    # As in Galb1-4Glc, Galb1,4Glc or Galb1-4(6S)Glc, but not Ara1-3S or Rha2,3Me2.
    dashes = np.flatnonzero((data == ord("-")) | (data == ord(",")))
    dashes = dashes[_STARTS_WORD.take(at(dashes, 2))]
    is_bond = _IS_CARBON[at(dashes, 1)] & _IS_CARBON[at(dashes, -1)] & _IS_ANOMER[at(dashes, -2)]
    is_bond &= (at(dashes, 0) == ord("-")) | (at(dashes, -2) != ord("a"))
    bare = dashes[is_bond & (_IS_BRACKET[at(dashes, 2)] | _IS_LETTER[at(dashes, 3)])] + 2
    return np.sort(np.concatenate([closed, bare, buffer.offsets[1:]]), kind="stable")


def _sentence(buffer: Buffer) -> Sentence:
    phrases, codes = _phrases(buffer)
    lengths = np.array([len(words) for words in phrases])
    said = ranges((np.cumsum(lengths) - lengths).take(codes), lengths.take(codes))
    words = list(chain.from_iterable(phrases))
    kinds = np.array([_KINDS.get(word.name, nesting.LETTER) for word in words], np.uint8).take(said)
    sugars = said.compress(kinds == nesting.LETTER)
    names, bonds = (Coded.of(values) for values in zip(*words, strict=True))
    return Sentence(kinds, *(Coded(codes.take(sugars), values) for codes, values in (names, bonds)))


def _phrases(buffer: Buffer) -> tuple[list[tuple[Word, ...]], Int[np.ndarray, " stretches"]]:
    """The words of each distinct stretch, and which of those each stretch is."""
    ends = _cuts(buffer)
    starts = np.append(0, ends[:-1])
    codes, texts = Spans(buffer.data, starts, ends).coded()
    last = np.searchsorted(ends, buffer.offsets[1:])
    is_inside = np.bincount(codes) > np.bincount(codes.take(last), minlength=len(texts))
    inner = [text if inside else "" for text, inside in zip(texts, is_inside, strict=True)]
    readings = [_reading(text, Place.INSIDE) for text in inner]
    # How a root is read depends on the bond before it.
    places = np.array([reading.then for reading, _ in readings]).take(codes.take(last - 1))
    places[starts.take(last) == buffer.offsets[:-1]] = Place.ALONE
    roots, numbers = np.unique(codes.take(last) + places * len(texts), return_inverse=True)
    codes[last] = len(texts) + numbers
    for place, code in zip(*np.divmod(roots, len(texts)), strict=True):
        reading, cause = _reading(texts[code], Place(place))
        readings.append((Phrase((*reading.words, _END)), cause))
    phrases, causes = zip(*readings, strict=True)
    if any(causes):
        bad = np.flatnonzero(np.array(causes, bool).take(codes))
        buffer.refuse(starts[bad], lambda index: causes[codes[bad[index]]])
    return [each.words for each in phrases], codes


def _reading(text: str, place: Place) -> tuple[Phrase, str | None]:
    """What a stretch says, or else why it says nothing."""
    try:
        return phrase(text, place), None
    except JaxtreeError as error:
        return Phrase(()), str(error)


def _parents(kinds: Bytes, buffer: Buffer) -> tuple[PerNode, Int[np.ndarray, " records"]]:
    """Each sugar's parent, which is the next sugar past any branches, and where each tree ends."""
    ends = np.flatnonzero(kinds == nesting.END)
    # With a byte for each word, the records are those of any notation with brackets.
    outline = Buffer(kinds.tobytes(), np.append(0, ends + 1), buffer.lines)
    square = kinds
    if b"(" in outline.text or b")" in outline.text:
        nesting.tokens(outline, kinds, b"()")
        square = np.frombuffer(outline.text.translate(bytes.maketrans(b"()", b"[]")), np.uint8)
    positions, marks, depths = nesting.tokens(outline, square, b"[]")
    outline.refuse(ends[kinds[ends - 1] != nesting.LETTER], NO_SUGAR)
    brackets = np.flatnonzero(marks != nesting.END)
    paired = positions.take(brackets.take(by_depth((depths + (marks == ord("]"))).take(brackets))))
    openers, closers = paired[0::2], paired[1::2]
    is_crossed = (kinds.take(openers) == ord("(")) != (kinds.take(closers) == ord(")"))
    outline.refuse(openers[is_crossed], "unbalanced brackets: a round one meets a square one")

    # From each word, the first sugar or end of a record that is not in a further branch.
    ahead = np.arange(len(kinds))
    ahead[openers], ahead[closers] = closers + 1, closers + 1
    while len(paired):
        targets = ahead.take(paired)
        ahead[paired] = further = ahead.take(targets)
        paired = paired.compress(further != targets)
    is_sugar = kinds == nesting.LETTER
    before = np.cumsum(is_sugar) - is_sugar
    return before.take(ahead.take(np.flatnonzero(is_sugar) + 1)), before.take(ends)


def write(forest: Forest) -> list[str]:
    """Bonds come from the labels, or from the glycan that was read; otherwise they are unknown."""
    labels, parents = forest.names.tolist(), forest.parents.tolist()
    if None in labels:
        raise _cannot_write(forest, forest.tree_index[labels.index(None)], "a label is missing")
    bonds = forest.node_columns.get(glycan.LINKAGE, [None] * forest.num_nodes)
    sugars = [
        label if parent < 0 or CONDENSED_BOND.search(label) else f"{label}({bond or '?1-?'})"
        for label, bond, parent in zip(labels, bonds, parents, strict=True)
    ]
    texts = [
        _spell(sugars[start:end], [max(parent - start, -1) for parent in parents[start:end]])
        for start, end in pairwise(forest.offsets.tolist())
    ]
    try:
        reread = parse(Buffer.of(texts), linkages=True)
    except BadRecords as bad:
        raise _cannot_write(forest, *min(bad.causes.items())) from None
    shared = min(len(reread.parents), len(parents))
    differs = (reread.parents[:shared] != forest.parents[:shared]) | (
        reread.labels.column()[:shared] != np.array(sugars[:shared], object)
    )
    if differs.any():
        raise _cannot_write(
            forest,
            forest.tree_index[differs.argmax()],
            "it would not read back the same, since bonds order the children; "
            "keep them with linkages, or write another format",
        )
    return texts


def _cannot_write(forest: Forest, tree: int, cause: str) -> JaxtreeError:
    return JaxtreeError(f"{forest.describe(int(tree))} cannot be IUPAC: {cause}")


def _spell(sugars: list[str], parents: list[int]) -> str:
    pieces = []
    for node, entering in nesting.walk(parents):
        is_branch = parents[node] != node - 1
        pieces.append("[" * is_branch if entering else sugars[node] + "]" * is_branch)
    return "".join(pieces)


FORMAT = BufferFormat(parse, write=write, endings=(".iupac",))
