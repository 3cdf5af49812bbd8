"""Scoring and the E-step of a PSTMM against C, and how the models' cost grows."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from numpyro.infer.util import potential_energy

import jaxtree as jt
from benchmarks import corpora
from benchmarks.bayes import tree_model
from benchmarks.c_model import InC
from benchmarks.harness import once, print_table, run_parts, seconds, side_by_side

STATES = 10
DATA = {
    "random": lambda: corpora.random_trees(10_000),
    "N-glycans": corpora.n_glycans,
    "INEX 2005": corpora.inex,
    "TREC": corpora.trec,
    "CSLOGS": corpora.cslogs,
}
UNTUNED = {"SST": corpora.sst, "UD": corpora.treebank, "Python": corpora.python_code}
PLOT = Path(__file__).parents[1] / "docs" / "images" / "speed.png"


def _case(trees, states=STATES):
    """A model, its batch, its tables and the C code, once the two have been seen to agree."""
    model = corpora.random_model(jt.PSTMM, states, trees.vocabulary)
    batch, tables = jt.pack(trees), [np.asarray(table) for table in model.tables]
    in_c = InC(trees, model.vocabulary)
    scores, counts = in_c.count(tables)
    for ours, theirs in zip(model.expected_counts(batch), counts, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)
    if states == STATES:
        np.testing.assert_allclose(model.log_prob(batch)[batch.tree_mask], scores, rtol=1e-5)
        np.testing.assert_allclose(model.log_prob(trees), scores, rtol=1e-5)
    return model, batch, tables, in_c


def _ratios(title, results, sizes, times, ratios):
    """A table of the named `times` in ns a node, and of the `ratios` between times."""
    table = [[t[a] / t[b] for a, b in ratios.values()] for t in results.values()]
    rows = [
        [name, *(f"{t[key] / sizes[name] * 1e9:,.0f}" for key in times), *(f"{r:.2f}" for r in row)]
        for (name, t), row in zip(results.items(), table, strict=True)
    ]
    means = [f"{geometric_mean(column):.2f}" for column in zip(*table, strict=True)]
    rows.append(["geometric mean", *[""] * len(times), *means])
    print_table(title, ["trees", *times, *ratios], rows)


def _over_all(measure, names=(*DATA, *UNTUNED)):
    forests = {name: (DATA | UNTUNED)[name]() for name in names}
    sizes = {name: trees.num_nodes for name, trees in forests.items()}
    return {name: measure(trees) for name, trees in forests.items()}, sizes


def against_c():
    def measure(trees):
        model, batch, tables, in_c = _case(trees)
        specialised = InC(trees, model.vocabulary, STATES)
        np.testing.assert_allclose(specialised.score(tables), in_c.score(tables), rtol=1e-4)
        calls = {
            "C": partial(in_c.score, tables),
            "specialised": partial(specialised.score, tables),
            "fresh": lambda: model.log_prob(replace(trees)),  # a copy has nothing cached
            "packed": partial(model.log_prob, batch),
            "`pack`": partial(jt.pack, trees),
            "C's E-step": partial(in_c.count, tables),
            "specialised E-step": partial(specialised.count, tables),
            "E-step": partial(model.expected_counts, batch),
        }
        return side_by_side(calls, rounds=3)

    results, sizes = _over_all(measure)
    ratios = {f"{a} / {b}": (a, b) for a in ("C", "specialised") for b in ("fresh", "packed")}
    _ratios("Scoring", results, sizes, ["C", "fresh", "packed", "`pack`"], ratios)
    ratios = {"C / jaxtree": ("C's E-step", "E-step")}
    ratios["specialised / jaxtree"] = "specialised E-step", "E-step"
    _ratios("The E-step", results, sizes, ["C's E-step", "E-step"], ratios)
    _plot(results)


def _plot(results):
    figure, places = Figure(figsize=(9, 3.2), layout="constrained"), np.arange(len(results))
    axes = figure.subplots()
    ways = {
        "scoring a fresh forest": ("C", "fresh"),
        "scoring a batch": ("C", "packed"),
        "the E-step on a batch": ("C's E-step", "E-step"),
    }
    for index, (label, (theirs, ours)) in enumerate(ways.items()):
        speeds = [t[theirs] / t[ours] for t in results.values()]
        axes.bar(places + 0.27 * (index - 1), speeds, 0.27, label=label)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(places, results)
    axes.set_ylabel("speed over ordinary C")
    axes.legend()
    figure.savefig(PLOT, dpi=90)


def many_states():
    """A call takes seconds, so each is timed once, on at most 60,000 nodes."""

    def measure(trees):
        times, trees = {}, trees[trees.offsets[1:] <= 60_000]
        for states in (32, 64):
            model, batch, tables, in_c = _case(trees, states)
            ways = partial(in_c.count, tables), partial(model.expected_counts, batch)
            times[f"C, {states}"], times[states] = map(once, ways)
        return times

    ratios = {f"C / jaxtree, {states} states": (f"C, {states}", states) for states in (32, 64)}
    _ratios("The E-step", *_over_all(measure), [], ratios)


def under_jit():
    """Set JAX_NUM_CPU_DEVICES to the number of cores."""
    score, count = jax.jit(jt.PSTMM.log_prob), jax.jit(jt.PSTMM.expected_counts)
    gradient = jax.jit(jax.grad(lambda at, b: potential_energy(tree_model, (b, STATES), {}, at)))
    jobs = {"scoring": score, "E-step": count, "NumPyro gradient": gradient}

    def measure(trees):
        model, batch = corpora.random_model(jt.PSTMM, STATES, trees.vocabulary), jt.pack(trees)
        spread, sites = jt.pack(trees, devices=jax.devices()), jt.bayes.site_values("m", model)
        np.testing.assert_allclose(score(model, spread), model.log_prob(batch), rtol=1e-5)
        calls = {
            "direct scoring": partial(model.log_prob, batch),
            "direct E-step": partial(model.expected_counts, batch),
            "scoring, one device": partial(score, model, batch),
        }
        for name, job in jobs.items():
            calls[name] = partial(job, sites if job is gradient else model, spread)
        return side_by_side(calls, rounds=3)

    names = ["scoring, one device", *jobs]
    ratios = {n: (n, "direct scoring" if "scoring" in n else "direct E-step") for n in names}
    title = f"Under `jit` on {jax.device_count()} devices, over the direct call"
    _ratios(title, *_over_all(measure, ["N-glycans", "TREC", "SST"]), [], ratios)


def first_calls():
    """Run this without a compilation cache."""
    rows = []
    for size in (1, 10_000):
        trees = corpora.random_trees(size)
        model = corpora.random_model(jt.PSTMM, STATES, trees.vocabulary)
        jax.clear_caches()
        times = [once(partial(query, trees)) for query in (model.log_prob, model.expected_counts)]
        rows.append([f"{trees.num_nodes:,}", *(f"{t:.2f}" for t in times)])
    print_table("Compiling", ["nodes", "first score, s", "first E-step, s"], rows)


def one_tree():
    glycans = corpora.n_glycans()
    model, trees = corpora.random_model(jt.PSTMM, STATES, glycans.vocabulary), list(glycans[:300])
    trivial, number = jax.jit(lambda x: x + 1), jnp.ones(())
    t = side_by_side(
        {
            "ours": lambda: [model.log_prob(tree).block_until_ready() for tree in trees][-1],
            "trivial": lambda: [trivial(number).block_until_ready() for _ in trees][-1],
        }
    )
    row = [f"{value / len(trees) * 1e6:.1f}" for value in t.values()]
    header = ["`log_prob`, µs", "a trivial jitted call, µs", "ratio"]
    print_table("One new glycan", header, [[*row, f"{t['ours'] / t['trivial']:.0f}"]])


def compilations():
    rows = []
    for name, load in DATA.items():
        trees, traces, rng = load(), [], np.random.default_rng(0)
        model = corpora.random_model(jt.PSTMM, STATES, trees.vocabulary)
        score = jax.jit(lambda m, batch, seen=traces: seen.append(1) or m.log_prob(batch))
        for size in rng.integers(900, 1100, 20):
            score(model, jt.pack(trees[rng.permutation(len(trees))[:size]]))
        rows.append([name, len(traces)])
    print_table("20 batches of 900 to 1,100 trees", ["trees", "compilations"], rows)


def states():
    trees, rows = corpora.random_trees(2_000), []
    batch = jt.pack(trees)
    for cls in (jt.PTMM, jt.OTMM, jt.PSTMM):
        cells = []
        for number in (10, 30, 100):
            model = corpora.random_model(cls, number, trees.vocabulary)
            calls = (lambda m=model: m.log_prob(batch)), (lambda m=model: m.expected_counts(batch))
            cells.append(" / ".join(f"{seconds(f) / trees.num_nodes * 1e9:,.0f}" for f in calls))
        rows.append([cls.__name__, *cells])
    print_table("Scoring / E-step, ns a node", ["model", "10 states", "30", "100"], rows)


def viterbi():
    def measure(trees):
        model, batch = corpora.random_model(jt.PSTMM, STATES, trees.vocabulary), jt.pack(trees)
        calls = {
            "Viterbi": partial(model.viterbi, batch),
            "scoring": partial(model.log_prob, corpora.without_sharing(batch)),
        }
        return side_by_side(calls, rounds=3)

    ratios = {"over scoring without sharing": ("Viterbi", "scoring")}
    _ratios("Viterbi", *_over_all(measure), ["Viterbi"], ratios)


KEY = jax.random.key(0)
QUERIES = {
    "pack": lambda model, batch, trees: jt.pack(trees),
    "log_prob": lambda model, batch, trees: model.log_prob(batch),
    "gradient": lambda model, batch, trees: _gradient(model, batch),
    "posterior": lambda model, batch, trees: model.posterior(batch),
    "viterbi": lambda model, batch, trees: model.viterbi(batch),
    "sample_states": lambda model, batch, trees: model.sample_states(KEY, batch),
    "sample_labels": lambda model, batch, trees: model.sample_labels(KEY, trees).labels,
    "surprise": lambda model, batch, trees: model.surprise(batch),
    "SubpathIndex": lambda model, batch, trees: jt.kernels.SubpathIndex(trees) and None,
}
_gradient = jax.jit(jax.grad(lambda model, batch: model.log_prob(batch).sum()))


def _memory(model, batch):
    """The bytes that the compiled gradient holds: its input, its result and its scratch space."""
    use = _gradient.lower(model, batch).compile().memory_analysis()
    return use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes


def growth():
    columns = {}
    for shape in ("bushy", "path", "star"):
        costs = []
        for size in (20_000, 200_000):
            trees = corpora.one_tree(shape, size)
            given = corpora.random_model(jt.PSTMM, STATES, trees.vocabulary), jt.pack(trees), trees
            own = side_by_side({name: partial(f, *given) for name, f in QUERIES.items()}, 2)
            costs.append(own | {"gradient's memory": _memory(*given[:2])})
        columns[shape] = {name: costs[1][name] / costs[0][name] for name in costs[0]}
    rows = [[name, *(f"{c[name]:.1f}" for c in columns.values())] for name in columns["path"]]
    print_table("One tree of 200,000 nodes over one of 20,000", ["", *columns], rows)


if __name__ == "__main__":
    parts = against_c, many_states, under_jit, viterbi, first_calls, one_tree, compilations
    run_parts(__doc__, *parts, states, growth)
