"""The files of a folder. Each tree is named after its file, and knows its path."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.formats import sources
from jaxtree.formats.parsing.parts import Piece


class _SmallFile(NamedTuple):
    path: Path
    name: str
    texts: list[Any]
    places: list[str]


def pieces(
    reader: Any, files: list[Path], folder: Path, skipping: bool, limited: bool
) -> Iterator[Piece]:
    """The trees of each file in turn. With `skipping`, an unreadable file is a bad record."""
    small: list[_SmallFile] = []
    size = 0
    for file in files:
        name, records = file.relative_to(folder).as_posix(), None
        with suppress(JaxtreeError):  # which comes again below, with its place
            records = reader.small_file(file)
        if records is not None:
            small.append(_SmallFile(file, name, *records))
            size += sum(map(len, records[0]))
        if small and (records is None or size >= sources.BLOCK_SIZE or file is files[-1]):
            yield _together(reader, small)
            small, size = [], 0
        if records is None:
            found = reader.file(file, limited)
            if skipping:
                try:  # A file that fails half-way is skipped whole.
                    found = iter(list(found))
                except JaxtreeError as error:
                    found = iter([Piece.bad(str(file), str(error).removeprefix(f"{file}: "))])
            yield from named(found, name, file)


def named(found: Iterator[Piece], name: str, file: Path) -> Iterator[Piece]:
    """The pieces of one file."""
    found = (piece for piece in found if piece.size)
    first = list(islice(found, 2))
    is_alone, seen = sum(piece.size for piece in first) == 1, 0
    for piece in chain(first, found):
        positions = (piece.positions() + seen).tolist()
        yield _with_names(piece, [(name, str(file), None if is_alone else i) for i in positions])
        seen += piece.size


def _together(reader: Any, files: list[_SmallFile]) -> Piece:
    places = [place for file in files for place in file.places]
    piece = reader.together([text for file in files for text in file.texts], places)
    holders = np.repeat(np.arange(len(files)), [len(file.places) for file in files])
    sizes = np.bincount(holders[np.append(piece.records, list(piece.skipped)).astype(np.intp)])
    holders = holders[piece.records]
    positions = piece.positions() - (np.cumsum(sizes) - sizes)[holders]
    origins = [
        (files[holder].name, str(files[holder].path), position if sizes[holder] > 1 else None)
        for holder, position in zip(holders.tolist(), positions.tolist(), strict=True)
    ]
    return _with_names(piece, origins)


def _with_names(piece: Piece, origins: list[tuple[str, str, int | None]]) -> Piece:
    """An origin is the name and path of a file, and the position there of a tree not alone."""
    ids = [
        name if position is None and not own else f"{name}:{own or position}"
        for own, (name, _, position) in zip(
            piece.part.ids or [None] * len(origins), origins, strict=True
        )
    ]
    columns = {"file": np.array([path for _, path, _ in origins], object), **piece.part.columns}
    return piece._replace(part=piece.part._replace(ids=ids, columns=columns))
