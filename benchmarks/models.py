"""Scoring and the E-step of a PSTMM against C, and how the models' cost grows."""

from functools import partial
from pathlib import Path
from statistics import geometric_mean

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

import jaxtree as jt
from benchmarks import corpora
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


def _times(trees):
    """Seconds for each way to score and to count, once all have been seen to agree."""
    model = corpora.random_model(jt.PSTMM, STATES, trees.vocabulary)
    batch, tables = jt.pack(trees), [np.asarray(table) for table in model.tables]
    ordinary, specialised = InC(trees, model.vocabulary), InC(trees, model.vocabulary, STATES)
    jax.clear_caches()
    first = once(lambda: model.log_prob(batch)), once(lambda: model.expected_counts(batch))
    scores, counts = ordinary.count(tables)
    np.testing.assert_allclose(model.log_prob(batch)[batch.tree_mask], scores, rtol=1e-5)
    np.testing.assert_allclose(specialised.score(tables), scores, rtol=1e-4)
    for ours, theirs in zip(model.expected_counts(batch), counts, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)

    with jax.enable_x64(True):
        double = model.replace()
    in_float64 = jax.enable_x64(True)
    score, count = jax.jit(jt.PSTMM.log_prob), jax.jit(jt.PSTMM.expected_counts)
    every = corpora.without_sharing(batch)
    ways = {
        "ours": (lambda: model.log_prob(batch), lambda: model.expected_counts(batch)),
        "ordinary": (lambda: ordinary.score(tables), lambda: ordinary.count(tables)),
        "specialised": (lambda: specialised.score(tables), lambda: specialised.count(tables)),
        "float64": (
            in_float64(lambda: double.log_prob(batch)),
            in_float64(lambda: double.expected_counts(batch)),
        ),
        "jit": (
            lambda: score(model, batch),
            lambda: count(model, batch),
        ),
        "unshared": (lambda: model.log_prob(every), lambda: model.expected_counts(every)),
    }
    calls = {(way, job): pair[job] for way, pair in ways.items() for job in (0, 1)}
    times = side_by_side(calls | {"pack": lambda: jt.pack(trees)})
    return times | {("first", job): first[job] for job in (0, 1)}


def against_c():
    _plot(_compare(DATA))


def untuned():
    _compare(UNTUNED)


def _plot(results):
    figure, places = Figure(figsize=(9, 3.2), layout="constrained"), np.arange(len(results))
    ways = {"ordinary": "C", "specialised": "C, specialised", "ours": "jaxtree"}
    for job, axes in enumerate(figure.subplots(1, 2, sharey=True)):
        for index, (way, label) in enumerate(ways.items()):
            speeds = [t["ordinary", job] / t[way, job] for t in results.values()]
            color = ["0.75", "0.5", "tab:blue"][index]
            axes.bar(places + 0.27 * (index - 1), speeds, 0.27, label=label, color=color)
        axes.set_xticks(places, results)
        axes.set_title(["Scoring", "The E-step"][job])
    figure.axes[0].set_ylabel("speed over ordinary C")
    figure.axes[1].legend()
    figure.savefig(PLOT, dpi=90)


def _compare(data):
    forests = {name: load() for name, load in data.items()}
    results = {name: _times(trees) for name, trees in forests.items()}
    ratios = {
        "C / jaxtree": ("ordinary", "ours"),
        "specialised C / jaxtree": ("specialised", "ours"),
        "C / jaxtree in float64": ("ordinary", "float64"),
        "C / jaxtree under `jit`": ("ordinary", "jit"),
        "gain from sharing": ("unshared", "ours"),
    }
    for job, title in enumerate(["Scoring", "The E-step"]):
        table = [[t[a, job] / t[b, job] for a, b in ratios.values()] for t in results.values()]
        rows = []
        for (name, t), row in zip(results.items(), table, strict=True):
            each = [
                f"{t[way, job] / forests[name].num_nodes * 1e9:.0f}" for way in ("ours", "ordinary")
            ]
            rows.append([name, *each, *(f"{ratio:.2f}" for ratio in row)])
        means = [f"{geometric_mean(column):.2f}" for column in zip(*table, strict=True)]
        header = ["trees", "jaxtree, ns a node", "C", *ratios]
        print_table(title, header, [*rows, ["geometric mean", "", "", *means]])
    rows = [
        [
            name,
            f"{forests[name].num_nodes:,}",
            f"{t['pack'] / forests[name].num_nodes * 1e9:.0f}",
            f"{t['pack'] / t['ordinary', 0]:.1f}",
            *(f"{t['first', job]:.2f}" for job in (0, 1)),
        ]
        for name, t in results.items()
    ]
    header = ["trees", "nodes", "`pack`, ns a node", "`pack` / C's scoring"]
    print_table("Packing and compiling", [*header, "first score, s", "first E-step, s"], rows)
    return results


def inner_step():
    """On one core, since a jitted loop of such small operations uses no more."""
    trees, lanes, repeats = corpora.random_trees(10_000), 128, 2_000
    model = corpora.random_model(jt.PSTMM, STATES, trees.vocabulary)
    batch = corpora.without_sharing(jt.pack(trees))
    square, matrix = np.ones((1500, 1500), np.float32), jnp.full((STATES, STATES + 1, STATES), 0.1)

    @jax.jit
    def products(product):
        def step(_, last):
            return jnp.einsum("qrs,qsw->qrw", matrix, last[:, :STATES])

        return jax.lax.fori_loop(0, repeats, step, product)

    start, score = jnp.ones((STATES, STATES + 1, lanes)), jax.jit(jt.PSTMM.log_prob)
    calls = [lambda: square @ square, lambda: products(start), lambda: score(model, batch)]
    with threadpool_limits(1):
        t = side_by_side(dict(enumerate(calls)))
    flops = 2 * STATES**2 * (STATES + 1)
    each = {
        "a large matrix product (BLAS)": t[0] * flops / (2 * len(square) ** 3),
        "the step's product alone, in a loop": t[1] / lanes / repeats,
        "scoring, without sharing": t[2] / trees.num_nodes,
    }
    rows = [[name, f"{s * 1e9:.0f}", f"{flops / s / 1e9:.0f}"] for name, s in each.items()]
    print_table("One core", ["", f"ns for {flops:,} operations", "GFLOP/s"], rows)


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
    rows = []
    for name, load in DATA.items():
        trees = load()
        model, batch = corpora.random_model(jt.PSTMM, STATES, trees.vocabulary), jt.pack(trees)
        every = corpora.without_sharing(batch)
        t = side_by_side(
            {"best": partial(model.viterbi, batch), "sum": partial(model.log_prob, every)}
        )
        rows.append(
            [name, f"{t['best'] / trees.num_nodes * 1e9:.0f}", f"{t['best'] / t['sum']:.1f}"]
        )
    print_table("Viterbi", ["trees", "ns a node", "over scoring on the same schedule"], rows)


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
    run_parts(
        __doc__, against_c, untuned, inner_step, one_tree, compilations, states, viterbi, growth
    )
