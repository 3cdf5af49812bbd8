"""`jaxtree info`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import jaxtree as jt
from jaxtree.cli.inputs import Source, load, reads_trees
from jaxtree.cli.output import draw, plot_option, write_table
from jaxtree.cli.predictions import settings_of

_ARCHIVE_MARK = b"PK\x03\x04"


@click.command()
@click.argument("file", type=click.Path())
@click.option("--labels", is_flag=True, help="List the labels instead.")
@click.option("--skipped", is_flag=True, help="List the records that cannot be read instead.")
@plot_option("a model's tables, or the first tree,")
@reads_trees
def info(file: str, labels: bool, skipped: bool, plot: Path | None, source: Source) -> None:
    """Describe a file of trees, or a model file.

    \b
    Examples:
      jaxtree info glycans.csv -f iupac -c glycan --skipped
      jaxtree info n.model --plot tables.png
    """
    if skipped:
        if labels or plot:
            raise click.UsageError("--skipped goes with neither --labels nor --plot")
        records = replace(source, on_error="skip").everything(file).skipped
        write_table({"place": [r.place for r in records], "reason": [r.reason for r in records]})
    elif source.format is None and _is_archive(Path(file)):
        if not (labels or plot) and hasattr(loaded := jt.load(file), "get_params"):
            write_facts(settings_of(loaded))
            return
        loaded, model = load(file)
        if plot:
            draw(jt.plot.tables(loaded), plot)
        if labels:
            write_table({"label": model.vocabulary})
        else:
            write_facts(model_facts(loaded))
    else:
        trees = source.read(file, allow_empty=not plot)
        if plot:
            draw(jt.plot.tree(trees[0]), plot)
        if labels:
            write_table(_label_counts(trees))
        else:
            write_facts(_forest_facts(trees))


def write_facts(facts: dict[str, Any]) -> None:
    """Write a table of two columns."""
    write_table({"property": facts.keys(), "value": facts.values()})


def model_facts(loaded: Any) -> dict[str, Any]:
    """What there is to say about a model, a fit or a posterior."""
    from jaxtree.models.model import model_of

    model = model_of(loaded)
    facts: dict[str, Any] = {"model": model.spec.__name__}
    if model.spec.has_states():
        facts["states"] = model.num_states
    facts |= {"labels": len(model.vocabulary), "parameters": model.num_parameters}
    if hasattr(loaded, "stop_reason"):
        steps, objective = len(loaded.history) - 1, f"{loaded.history[-1]:.7g}"
        return facts | {"steps": steps, "objective": objective, "outcome": loaded.stop_reason}
    if hasattr(loaded, "draws"):
        facts |= {"draws": loaded.num_draws, "chains": loaded.num_chains}
        if loaded.elbo is not None:
            facts["elbo"] = f"{loaded.elbo:.7g}"
        if loaded.diverging is not None:
            facts["divergences"] = int(loaded.diverging.sum())
    return facts


def _is_archive(path: Path) -> bool:
    # Reading from a pipe would use up the start of its trees.
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_ARCHIVE_MARK)) == _ARCHIVE_MARK


def _forest_facts(trees: "jt.Forest") -> dict[str, Any]:
    import numpy as np

    from jaxtree.trees.topology import depths

    return {
        "trees": len(trees),
        "nodes": trees.num_nodes,
        "labels": len(trees.labels_present()),
        "missing labels": np.count_nonzero(trees.labels < 0),
        "mean size": f"{trees.num_nodes / max(len(trees), 1):.2f}",
        "largest size": trees.sizes.max(initial=0),
        "largest depth": depths(trees.parents).max(initial=0),
        "most children": np.bincount(trees.parents + 1)[1:].max(initial=0),
        "columns": ", ".join(trees.columns),
        "node columns": ", ".join(trees.node_columns),
        "skipped": len(trees.skipped),
    }


def _label_counts(trees: "jt.Forest") -> dict[str, Any]:
    import numpy as np

    counts = np.bincount(trees.labels + 1)[1:]
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    return {"label": [trees.vocabulary[code] for code in order], "nodes": counts[order]}
