"""`jaxtree fit`."""

import inspect
from pathlib import Path
from typing import Any

import click

import jaxtree as jt
from jaxtree.cli.destinations import CHECKPOINT_FILE, MODEL_FILE
from jaxtree.cli.info import model_facts, write_facts
from jaxtree.cli.inputs import Source, given, load, numbers, reads_trees
from jaxtree.cli.output import draw, on_terminal, plot_option
from jaxtree.cli.parts import part_options, with_parts

MODELS = {
    "pstmm": "PSTMM",
    "ptmm": "PTMM",
    "otmm": "OTMM",
    "lm": "LabelModel",
    "lpm": "LabelPairModel",
}
FITTERS = ["em", "map", "vb", "svi", "nuts", "gibbs"]
DEFAULT_STATES = 10


@click.command()
@click.argument("file", type=click.Path())
@click.option("-o", "--output", type=MODEL_FILE, required=True, help="The model file to write.")
@click.option("--model", type=click.Choice(list(MODELS), case_sensitive=False), default="pstmm")
@click.option(
    "--states",
    "num_states",
    type=click.IntRange(1),
    help=f"The number of hidden states. By default {DEFAULT_STATES}.",
)
@click.option("--components", type=click.IntRange(1), help="Fit a mixture of so many such models.")
@part_options
@click.option("--fitter", type=click.Choice(FITTERS, case_sensitive=False), default="em")
@click.option("--prior", type=float, help="The Dirichlet concentration; 1 gives no smoothing.")
@click.option("--weights", metavar="COLUMN", help="The column that holds each tree's weight.")
@click.option(
    "--labels-of", type=click.Path(), metavar="MODEL", help="Use this model's vocabulary."
)
@click.option(
    "--checkpoint", type=CHECKPOINT_FILE, help="Keep the fit's state here, and resume from it."
)
@click.option("--seed", type=click.IntRange(0), default=0)
@click.option("--restarts", type=click.IntRange(1), help="How many starts to try.")
@click.option("--no-search", "search", is_flag=True, help="Climb from a random start, and no more.")
@click.option("--max-iter", type=click.IntRange(1), help="The most steps for each start.")
@click.option("--tol", type=float, help="Stop at a relative gain below this.")
@click.option("--steps", "num_steps", type=click.IntRange(1), help="svi: the number of steps.")
@click.option("--batch-size", type=click.IntRange(1), help="svi: the trees in a minibatch.")
@click.option("--samples", "num_samples", type=click.IntRange(1), help="Posterior draws a chain.")
@click.option("--warmup", "num_warmup", type=click.IntRange(0), help="Draws to discard first.")
@click.option("--chains", "num_chains", type=click.IntRange(1), help="A sampler's chains.")
@plot_option("the objective at each step")
@reads_trees
def fit(
    file: str,
    output: Path,
    model: str,
    components: int | None,
    fitter: str,
    weights: str | None,
    labels_of: str | None,
    plot: Path | None,
    source: Source,
    **options: Any,
) -> None:
    """Fit a model to trees, and save it.

    A node's state depends on its parent's and its elder sibling's in pstmm, on its parent's in
    ptmm, and on one or the other in otmm. lm and lpm have no states: labels are independent, or
    depend on the parent's.

    \b
    Examples:
      jaxtree fit n.iupac --states 10 -o n.model
      jaxtree fit glycans.csv -f iupac -c glycan --model lpm -o pairs.model
      jaxtree fit ud.conllu --states 5 --fitter gibbs --chains 2 -o ud.model
      jaxtree fit cells.tsv --id-column cell --model ptmm --observe lifetime=gamma -o cells.model
    """
    if plot and fitter in ("nuts", "gibbs"):
        raise click.UsageError("a sampler has no objective to draw; try `jaxtree info --plot`")
    trees = source.read(file)
    cls = with_parts(getattr(jt, MODELS[model]), options)
    run, options = getattr(jt, f"fit_{fitter}"), given(**options)
    if cls.has_states():
        options.setdefault("num_states", DEFAULT_STATES)
    elif "num_states" in options:
        raise click.UsageError(f"--model {model} has no states; for a mixture give --components")
    for option in click.get_current_context().command.params:
        if option.name in options and option.name not in inspect.signature(run).parameters:
            raise click.UsageError(f"--fitter {fitter} does not take {option.opts[0]}")
    if options.get("search"):  # the flag is --no-search
        options["search"] = False
    if weights:
        options["weights"] = numbers(trees, weights, file)
    if labels_of:
        options["vocabulary"] = load(labels_of)[1].vocabulary
    cls = jt.Mixture.of(cls, components) if components else cls
    result = run(cls, trees, progress=on_terminal(), **options)
    jt.save(result, output)
    if plot:
        draw(jt.plot.history(result), plot)
    write_facts({"trees": len(trees), "nodes": trees.num_nodes} | model_facts(result))
