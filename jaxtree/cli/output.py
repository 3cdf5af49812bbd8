"""Where results, notes and warnings go."""

import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import jaxtree as jt
from jaxtree.cli.destinations import TABLES, Destination
from jaxtree.errors import JaxtreeError

CLOSED_PIPE = 141


def _check_picture(context: click.Context, option: click.Parameter, path: Path | None) -> Any:
    if path is not None:
        jt.plot.figures.image_format(path)
    return path


def plot_option(what: str) -> Any:
    """The `--plot` option of a command that can draw `what`."""
    description = f"Draw {what} in this .png, .svg or .pdf file."
    return click.option("--plot", type=Destination(), callback=_check_picture, help=description)


table_option = click.option(
    "-o",
    "--output",
    type=Destination("a table", TABLES, text=True),
    help="Write the table to this .tsv, .csv or .xlsx file.",
)


def node_rows(trees: "jt.Forest") -> dict[str, Any]:
    """The first columns of a table with a row for each node. Nodes count within their tree."""
    import numpy as np

    starts = trees.offsets[trees.tree_index]
    return {
        "id": trees.ids[trees.tree_index],
        "node": np.arange(trees.num_nodes) - starts,
        "parent": np.where(trees.parents < 0, -1, trees.parents - starts),
        "label": trees.names,
    }


def write_table(columns: Mapping[str, Any], path: Path | None = None) -> None:
    """Write columns as TSV to standard output, or to a file."""
    write_pieces([columns], path)


def write_pieces(pieces: Iterable[Mapping[str, Any]], path: Path | None) -> None:
    """Write one table, each piece's rows as soon as they come."""
    from jaxtree.formats.tables import writing as table_writing

    if path is not None:
        table_writing.write_table(_under_one_header(pieces), path)
        return
    for number, columns in enumerate(_under_one_header(pieces)):
        write_text(table_writing.to_text(columns, header=number == 0))


def _under_one_header(pieces: Iterable[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    header: list[str] = []
    left_out: set[str] = set()
    for columns in pieces:
        header = header or list(columns)
        for name in sorted(columns.keys() - {*header, *left_out}):
            warn(f"the input's column {name!r} is left out: it came after the header was written")
            left_out.add(name)
        blank = [None] * len(columns[header[0]])
        yield {name: columns.get(name, blank) for name in header}


def beside_input(trees: "jt.Forest", columns: dict[str, Any]) -> dict[str, Any]:
    """Each tree's id, then these columns, then those that came with the trees."""
    from jaxtree.formats.tables.writing import beside

    return beside({"id": trees.ids, **columns}, trees.columns)


def write_text(text: str) -> None:
    """Write UTF-8 to standard output, whatever the locale."""
    data = memoryview(text.encode(errors="backslashreplace"))
    try:
        # Unbuffered output may take only a part.
        while data:
            data = data[sys.stdout.buffer.write(data) :]
        sys.stdout.buffer.flush()
    except OSError as error:
        if isinstance(error, BrokenPipeError):
            raise click.exceptions.Exit(CLOSED_PIPE) from None
        raise JaxtreeError(f"standard output: cannot write: {error.strerror}") from None


def draw(figure: Any, path: Path) -> None:
    """Save a picture."""
    with warnings.catch_warnings(record=True) as caught:
        jt.plot.save(figure, path)
    # matplotlib warns once for each character that its font lacks.
    if caught:
        warn(f"{path}: {caught[0].message}" + f" (and {len(caught) - 1} more)" * (len(caught) > 1))


def on_terminal() -> bool:
    """Whether a person is watching standard error."""
    return sys.stderr.isatty()


def note(message: str) -> None:
    """Tell a person at a terminal how things are going."""
    if on_terminal():
        tell(message)


def warn(message: object) -> None:
    """Report something that the user must know, terminal or not."""
    tell(f"jaxtree: warning: {message}")


def tell(message: object) -> None:
    """Write one line to standard error. If nothing reads that, the work goes on."""
    with suppress(OSError):
        click.echo(one_line(message), err=True)


def one_line(message: object) -> str:
    """A message without line breaks or the control codes that a file's name may hold."""
    return "".join(c if c.isprintable() else "?" for c in " ".join(str(message).split()))
