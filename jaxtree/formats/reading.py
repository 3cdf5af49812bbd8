"""Reading trees from strings, files and folders."""

import inspect
import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from jaxtree.errors import JaxtreeError
from jaxtree.formats import registry, sources, tables
from jaxtree.formats.collector import Collector
from jaxtree.formats.records import MAX_RECORD_LENGTH, Format, Tree
from jaxtree.trees.forest import Forest

Parser = Callable[[Any], list[Tree]]


def parse(
    strings: str | Iterable[str], format: str = "sexpr", *, on_error: str = "raise", **options: Any
) -> Forest:
    """Parse strings that hold one tree each, or a single string that holds a whole file's text.

    `on_error` and the options are those of `read`.

    >>> parse(["(a b c)", "(a (b c))"]).parents.tolist()
    [-1, 0, 0, -1, 3, 4]
    """
    collector, notation = Collector(on_error), registry.named(format)
    options = _checked(format, options)
    if isinstance(strings, str):
        _add_text(collector, notation, options, strings.removeprefix("\ufeff"), "")
        return collector.forest()
    if isinstance(strings, bytes) or not isinstance(strings, Iterable):
        raise JaxtreeError(f"expected strings, not a {type(strings).__name__}")
    texts = list(strings)
    parser = _parser(notation, options, [text for text in texts if isinstance(text, str)])
    for position, text in enumerate(texts):
        try:
            if not isinstance(text, str):
                raise JaxtreeError(f"expected a string, not a {type(text).__name__}")
            for tree in _cell_trees(parser, text, options):
                collector.add(tree)
        except JaxtreeError as error:
            collector.fail(f"string {position}", error)
    return collector.forest()


def read(
    path: str | os.PathLike[str],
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
    name = registry.name_for(sources.ending(source), path) if format is None else format
    notation = registry.named(name)
    options = _checked(name, {**options, "linkages": linkages})
    if "column" in _options_of(notation):
        options, column = options | ({} if column is None else {"column": column}), None
    place, ending = sources.describe(source), sources.ending(source)
    try:
        text = sources.decode(sources.read_bytes(source), encoding or "utf-8")
        rows = None if column is None else list(tables.rows(text, column, ending))
    except JaxtreeError as error:
        raise JaxtreeError(f"{place}: {error}") from None
    if rows is None:
        _add_text(collector, notation, options, text, f"{place}, ")
    else:
        parser = _parser(notation, options, [row.tree for row in rows])
        for row in rows:
            try:
                for tree in _cell_trees(parser, row.tree, options):
                    collector.add(tree._replace(cells={**tree.cells, **row.cells}))
            except JaxtreeError as error:
                collector.fail(f"{place}, line {row.line}", error)
    return collector.forest()


def _add_text(
    collector: Collector, notation: Format, options: dict[str, Any], text: str, prefix: str
) -> None:
    assert notation.split
    records = list(notation.split(text))
    parser = _parser(notation, options, [record for _, record in records])
    for line, record in records:
        try:
            for tree in _trees(parser, record):
                collector.add(tree)
        except JaxtreeError as error:
            collector.fail(f"{prefix}line {line}", error)


def _trees(parser: Parser, record: str | bytes) -> list[Tree]:
    if len(record) > MAX_RECORD_LENGTH:
        raise JaxtreeError(
            f"the record is longer than the limit of {MAX_RECORD_LENGTH:,} characters; "
            "split it, or build so large a tree with Forest.from_arrays"
        )
    return parser(record)


def _cell_trees(parser: Parser, text: str, options: dict[str, Any]) -> list[Tree]:
    if not text or text.isspace():
        raise JaxtreeError("it is empty, so there is no tree")
    trees = _trees(parser, text)
    if len(trees) != 1 and not options.keys() & {"element", "functions"}:
        raise JaxtreeError(f"expected one tree, but found {len(trees)}")
    return trees


def _parser(notation: Format, options: dict[str, Any], records: list[str]) -> Parser:
    settled = notation.settle(records) if notation.settle else {}
    return partial(notation.parse, **(settled | options))


def _options_of(notation: Format) -> list[str]:
    parameters = inspect.signature(notation.parse).parameters.values()
    return [option.name for option in parameters if option.kind is option.KEYWORD_ONLY]


def _checked(name: str, options: dict[str, Any]) -> dict[str, Any]:
    known = _options_of(registry.named(name))
    for option, value in options.items():
        if option not in known and value is not None and value is not False:
            raise JaxtreeError(f"the format {name} has no option {option!r}")
    return {key: value for key, value in options.items() if key in known and value is not None}
