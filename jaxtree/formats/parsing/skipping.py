"""Running a parser over many records, so that a bad one costs only itself."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.formats.parsing.buffers import BadRecords, Buffer, attempt
from jaxtree.formats.parsing.parts import Part, Piece
from jaxtree.formats.parsing.records import MAX_BRACKETS, MAX_RECORD_LENGTH, Tree, too_large
from jaxtree.trees.forest import Skipped

Place = Callable[[int], str]
"""How a message refers to the record at some position."""


def at_once(
    parse: Callable[[Buffer], Part], buffer: Buffer, known: Mapping[int, str], place: Place
) -> Piece:
    """Parse a buffer without the records `known` to be bad, and again until no more are found."""
    causes = dict(known)
    for index in np.flatnonzero(np.diff(buffer.offsets) > MAX_BRACKETS).tolist():
        if cause := past_limit(buffer.record(index)):
            causes[index] = cause
    while len(kept := np.delete(np.arange(len(buffer)), list(causes))):
        try:
            return _piece(parse(buffer.take(kept) if causes else buffer), kept, causes, place)
        except BadRecords as bad:
            causes |= {int(kept[index]): cause for index, cause in bad.causes.items()}
    return _piece(Part.of([]), kept, causes, place)


def one_by_one(
    parse: Callable[[Any], list[Tree]],
    records: Iterable[Any],
    known: Mapping[int, str],
    place: Place,
) -> Piece:
    """Parse each record that is not `known` to be bad."""

    def trees(numbered: tuple[int, Any]) -> list[Tree]:
        if numbered[0] in known:
            raise JaxtreeError(known[numbered[0]])
        return parse(numbered[1])

    good, causes = attempt(trees, enumerate(records))
    kept = np.delete(np.arange(len(good) + len(causes)), list(causes))
    return _piece(Part.of(good), kept, causes, place)


def past_limit(record: str | bytes) -> str | None:
    """Why a record is too large, if it is."""
    if len(record) > MAX_RECORD_LENGTH:
        return too_large()
    if isinstance(record, str) and max(map(record.count, "([{")) > MAX_BRACKETS:
        return too_large(f"{MAX_BRACKETS:,} brackets")
    return None


def _piece(part: Part, kept: np.ndarray, causes: dict[int, str], place: Place) -> Piece:
    records = kept if part.records is None else kept[part.records]
    skipped = {index: Skipped(place(index), cause) for index, cause in causes.items()}
    return Piece(part._replace(labels=part.labels.used()), records, skipped)
