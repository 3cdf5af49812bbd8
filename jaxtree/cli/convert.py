"""`jaxtree convert` and `jaxtree glycans`, which write trees."""

from pathlib import Path

import click

import jaxtree as jt
from jaxtree.cli.destinations import TABLES, Destination
from jaxtree.cli.inputs import Source, reads_trees
from jaxtree.cli.output import write_text

_output_option = click.option(
    "-o",
    "--output",
    type=Destination(),
    help="Write to this file. A .tsv, .csv or .xlsx file also keeps ids and columns.",
)


@click.command()
@click.argument("file", type=click.Path())
@click.option(
    "-t",
    "--to",
    type=click.Choice(["sexpr", "bracket", "newick", "iupac"], case_sensitive=False),
    help="The format to write. By default the output's ending tells, or else it is sexpr.",
)
@_output_option
@reads_trees
def convert(file: str, to: str | None, output: Path | None, source: Source) -> None:
    """Write trees in another format, one a line.

    \b
    Examples:
      jaxtree convert page.html --to newick
      jaxtree convert glycans.kcf --to iupac -o glycans.tsv
    """
    from jaxtree.formats import registry, sources

    named = registry.BY_ENDING.get(sources.ending(output)) if output else None
    format = to or named or "sexpr"
    _check_ending(output, format)
    _write(source.read(file, allow_empty=True), format, output)


@click.command()
@click.argument("kind", type=click.Choice(["N", "O"]), default="N")
@_output_option
def glycans(kind: str, output: Path | None) -> None:
    """Write the shipped N- or O-glycans, as IUPAC strings.

    \b
    Example:
      jaxtree glycans O -o o.iupac
    """
    _check_ending(output, "iupac")
    _write(jt.datasets.glycans(kind), "iupac", output)


def _check_ending(output: Path | None, format: str) -> None:
    from jaxtree.formats import registry

    if output:
        endings = [*TABLES, *registry.named(format).endings]
        if format == "sexpr":
            endings.append(".tree")  # which treebanks share with phylogenies
        Destination(f"trees in {format}", endings, text=True).check_ending(output)


def _write(trees: "jt.Forest", format: str, output: Path | None) -> None:
    if output is None:
        write_text("".join(f"{text}\n" for text in jt.to_strings(trees, format)))
    else:
        jt.write(trees, output, format)
