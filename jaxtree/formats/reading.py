"""Reading trees from strings, files and folders."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from jaxtree.errors import JaxtreeError
from jaxtree.files import Location
from jaxtree.formats import registry, sources
from jaxtree.formats.collector import Collector, Outcome
from jaxtree.formats.reader import Reader
from jaxtree.formats.records import Tree
from jaxtree.trees.forest import Forest


def parse(
    strings: str | Iterable[str], format: str = "sexpr", *, on_error: str = "raise", **options: Any
) -> Forest:
    """Parse strings that hold one tree each, or a single string that holds a whole file's text.

    `on_error` and the options are those of `read`.

    >>> parse(["(a b c)", "(a (b c))"]).parents.tolist()
    [-1, 0, 0, -1, 3, 4]
    """
    collector, reader = Collector(on_error), Reader(format, options)
    if isinstance(strings, str):
        collector.extend(reader.document(strings.removeprefix("\ufeff"), "the text"))
    elif isinstance(strings, bytes | os.PathLike) or not isinstance(strings, Iterable):
        raise JaxtreeError(f"expected strings, not a {type(strings).__name__}")
    else:
        collector.extend(reader.strings(list(strings)))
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
    **options: Any,
) -> Forest:
    """Read the trees of a file, of every file under a folder, or of standard input (`"-"`).

    Args:
        path: A name that ends in `.gz`, `.bz2` or `.xz` is decompressed.
        format: The notation. By default the file's ending tells it.
        column: The column of a CSV or TSV file that holds the trees: a name, or a position from 0
            if there is no header. In `conllu` it is the column of labels, and in `svmlight` the
            tree to take.
        on_error: `"skip"` leaves out bad records and lists them in `forest.skipped`.
        linkages: Whether a sugar's label includes its bond to the parent.
        id_column: The column that names the trees. By default `id`, if there is one.
        encoding: The encoding of the text, if it is not UTF-8.
        **options: `attributes`, `text` and `element` for `xml` and `html`, and `functions`
            for `python`.
    """
    if not isinstance(path, str | os.PathLike):
        raise JaxtreeError(f"expected a path, not a {type(path).__name__}; parse() takes strings")
    collector, source = Collector(on_error), Path(path)
    if not os.fspath(path):
        raise JaxtreeError("the path is empty")
    is_folder = sources.is_folder(source)
    files = sources.files_under(source) if is_folder else [source]
    format = format or _format_of(source, files)
    reader = Reader(format, {**options, "linkages": linkages}, column, id_column, encoding)
    if not is_folder:
        outcomes = reader.file(source)
        collector.extend(_named(outcomes, source.name, source) if reader.by_file else outcomes)
        return collector.forest()
    if reader.by_file:
        # Such files stand among others, as the modules of a project do.
        files = [file for file in files if sources.ending(file) in reader.format.endings]
    if not files:
        raise JaxtreeError(f"{path}: the folder holds no {format} file")
    for file in files:
        try:
            collector.extend(_named(reader.file(file), file.relative_to(source).as_posix(), file))
        except JaxtreeError as error:
            if on_error == "raise":
                raise
            collector.fail(str(file), str(error).removeprefix(f"{file}: "))
    return collector.forest()


def _format_of(source: Path, files: list[Path]) -> str:
    endings = {sources.ending(file) for file in files} & registry.BY_ENDING.keys()
    names = sorted({registry.BY_ENDING[ending] for ending in endings})
    if len(names) > 1:
        raise JaxtreeError(f"{source}: the folder mixes {' and '.join(names)}; give the format")
    return registry.name_for(min(endings, default=""), sources.describe(source))


def _named(outcomes: Iterable[Outcome], name: str, file: Path) -> Iterator[Outcome]:
    """Makes ids distinct between files, and records each tree's file."""
    listed = list(outcomes)
    for position, outcome in enumerate(listed):
        if isinstance(outcome, Tree):
            own = outcome.id or (str(position) if len(listed) > 1 else None)
            cells = {"file": str(file), **outcome.cells}
            outcome = outcome._replace(id=f"{name}:{own}" if own else name, cells=cells)
        yield outcome
