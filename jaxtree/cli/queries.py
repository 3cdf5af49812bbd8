"""`jaxtree score`, `decode` and `patterns`, which apply a fitted model to trees."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import jaxtree as jt
from jaxtree.cli.inputs import Source, load, reads_trees
from jaxtree.cli.output import (
    beside_input,
    draw,
    node_rows,
    plot_option,
    table_option,
    warn,
    write_pieces,
    write_table,
)
from jaxtree.errors import JaxtreeError

_ENDS_IN_BOND = re.compile(r"\([ab?]?[0-9?]+-[0-9?/]+\)\Z")


@click.command()
@click.argument("model", type=click.Path())
@click.argument("file", type=click.Path())
@click.option(
    "--background",
    type=click.Path(),
    help="Add the log-odds against this model, which is fair to trees of all sizes.",
)
@table_option
@reads_trees
def score(
    model: str, file: str, background: str | None, output: Path | None, source: Source
) -> None:
    """Give each tree's log-probability under a model.

    FILE is read a part at a time, so it may be larger than memory.

    \b
    Examples:
      jaxtree score n.model new.iupac
      jaxtree score n.model new.csv -f iupac -c glycan --background pairs.model
    """
    import numpy as np

    from jaxtree.models.model import log_prob_and_odds, predictor_of

    loaded, fitted = load(model)
    against = load(background)[0] if background else None

    def rows(trees: "jt.Forest") -> dict[str, Any]:
        if against is None:
            scores = {"log_prob": predictor_of(loaded).log_prob(trees)}
        else:
            log_prob, odds = log_prob_and_odds(loaded, against, trees)
            scores = {"log_prob": log_prob, "log_odds": odds}
        columns = {"nodes": trees.sizes} | {name: np.asarray(each) for name, each in scores.items()}
        return beside_input(trees, columns)

    write_pieces(map(rows, suited_to(fitted.vocabulary, source.pieces(file), source)), output)


@click.command()
@click.argument("model", type=click.Path())
@click.argument("file", type=click.Path())
@table_option
@plot_option("one tree")
@click.option("--tree", "tree_id", metavar="ID", help="The tree to draw. By default the first.")
@click.option(
    "--color",
    type=click.Choice(["state", "posterior", "surprise"]),
    help="What colours the drawn nodes. By default the state.",
)
@reads_trees
def decode(
    model: str,
    file: str,
    output: Path | None,
    plot: Path | None,
    tree_id: str | None,
    color: str | None,
    source: Source,
) -> None:
    """Give each node's state and surprise.

    There is a row for each node, in preorder: its state in the most probable labelling, that
    state's posterior probability, and minus the log-probability of its label given all the others.

    \b
    Examples:
      jaxtree decode n.model n.iupac --plot tree.png --tree 3
      jaxtree decode code.model src/ --functions -o nodes.tsv
    """
    import numpy as np

    from jaxtree.formats.tables.writing import beside

    if (tree_id or color) and not plot:
        raise click.UsageError("--tree and --color need --plot")
    _, fitted = load(model)
    trees = _trees_for(fitted, file, source)
    if plot:
        drawn = trees[trees.ids == tree_id] if tree_id else trees
        if not len(drawn):
            raise JaxtreeError(f"{file}: no tree has the id {tree_id!r}")
        draw(jt.plot.tree(drawn[0], fitted, color=color), plot)
    states, log_prob = map(np.asarray, fitted.viterbi(trees))
    columns = node_rows(trees) | {
        "state": np.where(log_prob[trees.tree_index] > -np.inf, states.astype(object), ""),
        "probability": np.asarray(fitted.posterior(trees))[np.arange(len(states)), states],
    }
    if fitted.spec.labels:
        columns["surprise"] = np.asarray(fitted.surprise(trees))
    write_table(beside(columns, trees.node_columns), output)


@click.command()
@click.argument("model", type=click.Path())
@click.argument("file", type=click.Path())
@click.option("--top", type=click.IntRange(1), default=10, help="How many patterns to list.")
@table_option
@plot_option("the patterns")
@reads_trees
def patterns(
    model: str, file: str, top: int, output: Path | None, plot: Path | None, source: Source
) -> None:
    """Rank the patterns that a model finds in trees.

    A pattern is written as an s-expression, with * for any label. Its support is the number of
    trees that hold it, and its enrichment the evidence, in nats, that it is commoner than the
    frequencies of parent and child labels explain.

    \b
    Example:
      jaxtree patterns n.model n.iupac --top 12 --plot patterns.png
    """
    _, fitted = load(model)
    found = jt.find_patterns(fitted, _trees_for(fitted, file, source), top=top)
    if plot:
        draw(jt.plot.patterns(found), plot)
    columns = {
        "rank": range(1, len(found) + 1),
        "pattern": [pattern.text for pattern in found],
        "support": [pattern.support for pattern in found],
        "enrichment": [f"{pattern.enrichment:.6g}" for pattern in found],
        "occurrences": [len(pattern.nodes) for pattern in found],
        "expected": [f"{pattern.expected:.6g}" for pattern in found],
    }
    write_table(columns, output)


def _trees_for(model: "jt.Model", file: str, source: Source) -> "jt.Forest":
    (trees,) = suited_to(model.vocabulary, [source.read(file)], source)
    return trees


def suited_to(
    vocabulary: "jt.Vocabulary", pieces: Iterable["jt.Forest"], source: Source
) -> Iterator["jt.Forest"]:
    """Trees labeled as the model's were. A warning follows if it has not seen their labels."""
    import numpy as np

    from jaxtree.formats.glycans import glycan

    known = set(vocabulary)
    needs_bonds = not source.linkages and any(map(_ENDS_IN_BOND.search, known))
    num_nodes, num_unseen, example = 0, 0, ""
    for trees in pieces:
        if needs_bonds and glycan.LINKAGE in trees.node_columns:
            labels = glycan.with_linkages(trees.names, trees.node_columns[glycan.LINKAGE])
            linked = jt.Forest.from_arrays(trees.parents, labels)
            trees = replace(trees, labels=linked.labels, vocabulary=linked.vocabulary)
        if unseen := set(trees.labels_present()) - known:
            num_unseen += int(np.isin(trees.labels, trees.vocabulary.codes(list(unseen))).sum())
            example = example or min(unseen)
        num_nodes += trees.num_nodes
        yield trees
    if num_unseen and vocabulary.has_unknown:
        warn(
            f"{num_unseen:,} of {num_nodes:,} nodes have a label that the model has not seen, "
            f"such as {example[:40]!r}; they score low"
        )
