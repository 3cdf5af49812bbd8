"""`jaxtree motifs`."""

from pathlib import Path
from typing import Any

import click

import jaxtree as jt
from jaxtree.cli.inputs import Source, given, numbers, reads_trees
from jaxtree.cli.output import note, table_option, write_table
from jaxtree.cli.predictions import classes_in


@click.command()
@click.argument("file", type=click.Path())
@click.option("--class-column", help="The column that holds the classes. By default class.")
@click.option("--target-column", help="The column that holds a number, in place of classes.")
@click.option("--top", type=click.IntRange(1), default=10, help="The most motifs to list.")
@click.option("--significance", type=float, default=0.05, help="The highest false discovery rate.")
@click.option("--edge-column", "edge_labels", help="The node column that labels edges.")
@table_option
@reads_trees
def motifs(
    file: str,
    class_column: str | None,
    target_column: str | None,
    output: Path | None,
    source: Source,
    **options: Any,
) -> None:
    """List the fragments that go with a class or a number.

    \b
    Examples:
      jaxtree motifs array.csv -f iupac -c glycan --target-column SNA
      jaxtree motifs train.klp -c grct --top 20
    """
    if class_column and target_column:
        raise click.UsageError("give --class-column or --target-column, not both")
    trees = source.read(file)
    if target_column:
        target = numbers(trees, target_column, file)
    else:
        target = classes_in(trees, class_column or "class", file)
    if not (found := jt.find_motifs(trees, target, **given(**options))):
        note("no motif is significant")
    columns = {
        "motif": [motif.text for motif in found],
        "class": [motif.target_class for motif in found],
        "trees": [motif.support for motif in found],
        "effect": [_rounded(motif.effect) for motif in found],
        "low": [_rounded(motif.interval[0]) for motif in found],
        "high": [_rounded(motif.interval[1]) for motif in found],
        "q_value": [_rounded(motif.q_value) for motif in found],
    }
    if target_column:
        del columns["class"]
    write_table(columns, output)


def _rounded(number: float) -> float:
    return float(f"{number:.4g}")
