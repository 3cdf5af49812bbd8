"""Reading trees from strings, files and folders."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxtree.errors import JaxtreeError, check_count
from jaxtree.files import Location
from jaxtree.formats import folders, registry, sources
from jaxtree.formats.parsing.parts import Collector, Piece
from jaxtree.formats.parsing.records import DocumentFormat
from jaxtree.formats.reader import Reader
from jaxtree.formats.tables import node_rows
from jaxtree.trees.forest import Forest

PIECE_NODES = 2_000_000


def parse(
    strings: str | Iterable[str], format: str = "sexpr", *, on_error: str = "raise", **options: Any
) -> Forest:
    """Parse trees from text in memory.

    Args:
        strings: Strings that hold one tree each, or a single string with a whole file's text.
        format: The notation.
        on_error: `"skip"` leaves out bad records and lists them in `forest.skipped`.
        **options: The format's options, as in `read`.

    Returns:
        The trees, in order.

    >>> parse(["(a b c)", "(a (b c))"]).parents.tolist()
    [-1, 0, 0, -1, 3, 4]
    """
    collector, reader = Collector(on_error), Reader(format, options)
    if isinstance(strings, str):
        pieces = reader.document([strings.removeprefix("\ufeff")], "the text")
    elif isinstance(strings, bytes | os.PathLike) or not isinstance(strings, Iterable):
        raise JaxtreeError(f"expected strings, not a {type(strings).__name__}")
    elif isinstance(strings, Mapping) or hasattr(strings, "columns"):
        raise JaxtreeError(
            f"expected strings, not a whole {type(strings).__name__}: pass its column of trees "
            "or, if it has a row for each node, use Forest.from_table"
        )
    else:
        pieces = reader.strings(list(strings))
    for piece in pieces:
        collector.add(piece)
    return collector.forest()


def read(
    path: Location,
    format: str | None = None,
    *,
    column: str | int | None = None,
    on_error: str = "raise",
    linkages: bool = False,
    id_column: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    **options: Any,
) -> Forest:
    """Read the trees of a file, of every file under a folder, or of standard input (`"-"`).

    Args:
        path: A name that ends in `.gz`, `.bz2` or `.xz` is decompressed.
        format: The notation, or `"nodes"` for a table with a row for each node. By default the
            file's ending tells it.
        column: The column of a table that holds the trees: a name, or a position from 0 if there
            is no header. In `conllu` it is the column of labels, and in `svmlight` a tree's name.
        on_error: `"skip"` leaves out bad records and lists them in `forest.skipped`.
        linkages: Whether a sugar's label includes its bond to the parent.
        id_column: The column that names the trees or, in `nodes`, the nodes. By default `id`.
        encoding: The encoding of the text, if it is not UTF-8.
        sheet: The sheet of an Excel workbook. By default, the one that has the column.
        **options: `attributes`, `text` and `element` for `xml` and `html`; `functions` for
            `python`; the columns `parent`, `tree` and `label` for `nodes`.

    Returns:
        The trees, in order.
    """
    collector = Collector(on_error)
    settings = {"column": column, "id_column": id_column, "encoding": encoding, "sheet": sheet}
    for piece in _pieces(path, format, on_error, True, linkages=linkages, **settings, **options):
        collector.add(piece)
    return collector.forest()


def read_pieces(
    path: Location,
    format: str | None = None,
    *,
    nodes: int | None = None,
    on_error: str = "raise",
    **options: Any,
) -> Iterator[Forest]:
    """Read a file of any size, a forest at a time.

    Args:
        path: As in `read`.
        format: As in `read`.
        nodes: A forest is handed over as soon as it has this many nodes: by default, two million.
        on_error: As in `read`. Each forest lists the records that were skipped in its own stretch.
        **options: Any other argument of `read`.

    Returns:
        At least one forest, each with its own vocabulary. Joined, they are what `read` gives.
    """
    collector = Collector(on_error)
    nodes = PIECE_NODES if nodes is None else check_count("nodes", nodes)
    is_due = True
    for piece in _pieces(path, format, on_error, False, **options):
        collector.add(piece)
        if not (is_due := collector.num_nodes < nodes):
            yield collector.forest()
    if is_due:
        yield collector.forest()


def files_to_read(
    folder: Path, format: str | None, column: str | int | None, also: Iterable[Path] = ()
) -> list[Path]:
    """The files that `read` takes from a folder, if it holds those in `also` too."""
    files = [*sources.files_under(folder), *also]
    return _of_format(files, format or registry.name_of_files(files, folder, None), column)


def _of_format(files: list[Path], format: str, column: str | int | None) -> list[Path]:
    notation = None if format.lower() == registry.NODES else registry.named(format)
    if column is not None or not isinstance(notation, DocumentFormat):
        return files
    # Documents stand among other files, as the modules of a project do.
    return [file for file in files if sources.ending(file) in notation.endings]


def _pieces(
    path: Location, format: str | None, on_error: str, limited: bool, **options: Any
) -> Iterator[Piece]:
    if not isinstance(path, str | os.PathLike):
        raise JaxtreeError(f"expected a path, not a {type(path).__name__}; parse() takes strings")
    if not os.fspath(path):
        raise JaxtreeError("the path is empty")
    source = Path(path)
    is_folder = sources.is_folder(source)
    files = sources.files_under(source) if is_folder else [source]
    if format is None and options.get("parent") is not None:
        format = registry.NODES
    format = format or registry.name_of_files(files, source, options.get("encoding"))
    settings = [options.pop(name, None) for name in ("column", "id_column", "encoding", "sheet")]
    is_nodes = str(format).lower() == registry.NODES
    reader = (node_rows.Reader if is_nodes else Reader)(format, options, *settings)
    if not is_folder:
        pieces = reader.file(source, limited)
        yield from folders.named(pieces, source.name, source) if reader.by_file else pieces
        return
    files = _of_format(files, format, settings[0])
    if not files:
        raise JaxtreeError(f"{path}: the folder holds no {format} file")
    yield from folders.pieces(reader, files, source, on_error == "skip", limited)
