"""`jaxtree kernel`."""

from pathlib import Path
from typing import Any

import click

import jaxtree as jt
from jaxtree.cli.destinations import TABLES, Destination
from jaxtree.cli.inputs import Source, cells, given, reads_trees
from jaxtree.cli.output import draw, plot_option, write_table
from jaxtree.files import atomic_write

KERNELS = ["subpath", "sibling_path", "subtree", "subset_tree", "ordered_tree", "partial_tree"]


def kernel_options(command: Any) -> Any:
    """The options that only some of the kernels take."""
    for option in [
        click.option("--leaves", is_flag=True, help="subset_tree: count equal leaves too."),
        click.option("--mismatches", type=int, help="subpath: the most wildcards in a path."),
        click.option("--max-length", type=int, help="subpath: the most nodes in a path."),
    ]:
        command = option(command)
    return command


@click.command()
@click.argument("file", type=click.Path())
@click.argument("other", type=click.Path(), required=False)
@click.option("--kernel", type=click.Choice(KERNELS), default="subpath")
@click.option("--decay", type=float, default=1.0, help="A fragment's weight for each node.")
@click.option("--normalize", is_flag=True, help="Make each tree's value with itself 1.")
@click.option("--gap-decay", type=float, help="partial_tree: a skipped child's weight.")
@click.option("--terminal-factor", type=float, help="partial_tree: a leaf's weight.")
@kernel_options
@click.option(
    "-o",
    "--output",
    type=Destination("a matrix", [".npy", *TABLES], text=True),
    help="Write to this .npy, .tsv, .csv or .xlsx file.",
)
@plot_option("the matrix")
@click.option("--class-column", help="Group the picture's trees by this column.")
@reads_trees
def kernel(
    file: str,
    other: str | None,
    output: Path | None,
    plot: Path | None,
    class_column: str | None,
    source: Source,
    **options: Any,
) -> None:
    """Compute a Gram matrix.

    It has a row for each tree of FILE, and a column for each tree of OTHER or of FILE.

    \b
    Examples:
      jaxtree kernel trees.mrg -o gram.npy
      jaxtree kernel test.mrg train.mrg --kernel subset_tree --decay 0.4 --normalize
    """
    import numpy as np

    from jaxtree.formats import sources, tables

    if output and sources.ending(output) not in (".npy", *TABLES):
        raise click.UsageError(f"{output}: end the name in .npy, .tsv, .csv or .xlsx")
    if class_column and (other or not plot):
        raise click.UsageError("--class-column needs --plot, and a single file")
    rows = source.read(file)
    columns = source.read(other) if other else None
    classes = cells(rows, class_column, file) if class_column else None
    gram = np.asarray(jt.kernels.gram(rows, columns, **given(**options)))
    if output and output.suffix.lower() == ".npy":
        with atomic_write(output) as stream:
            np.save(stream, gram)
    else:
        names = tables.distinct(["id", *(rows if columns is None else columns).ids])
        write_table(dict(zip(names, [rows.ids, *gram.T], strict=True)), output)
    if plot:
        draw(jt.plot.gram(gram, classes), plot)
