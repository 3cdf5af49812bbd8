"""`jaxtree sample`."""

from pathlib import Path

import click

from jaxtree.cli.inputs import Source, load, reads_trees
from jaxtree.cli.output import node_rows, table_option, write_table


@click.command()
@click.argument("model", type=click.Path())
@click.argument("file", type=click.Path(), required=False)
@click.option("-n", "--count", type=click.IntRange(1), help="How many whole trees to make.")
@click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=0)
@table_option
@reads_trees
def sample(
    model: str, file: str | None, count: int | None, seed: int, output: Path | None, source: Source
) -> None:
    """Draw new values on the trees of FILE, or whole trees from a model fitted with --shape.

    There is a row for each node, with its label, its state and its observed columns.

    \b
    Examples:
      jaxtree sample whole.model -n 100 -o nodes.tsv
      jaxtree convert nodes.tsv --tree-column id --id-column node --label-column label
    """
    import jax

    from jaxtree.formats.tables.writing import beside

    if (file is None) == (count is None):
        raise click.UsageError("give either a FILE of trees or --count")
    fitted = load(model)[1]
    trees = fitted.sample(jax.random.key(seed), count or source.read(str(file)))
    write_table(beside(node_rows(trees), trees.node_columns), output)
