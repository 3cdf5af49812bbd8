"""The kernels' speed, beside the paper's algorithm in C: `python -m benchmarks.kernels`."""

import argparse
import ctypes
import statistics
import tracemalloc
from dataclasses import replace
from functools import partial

import jax
import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import jaxtree as jt
from benchmarks import corpora, tasks
from benchmarks.harness import build, once, print_table, seconds
from jaxtree.sklearn import KernelClassifier, KernelRegressor, SubpathVectorizer

CORPORA = {
    "N-glycans": corpora.n_glycans,
    "INEX 2005": corpora.inex,
    "TREC": corpora.trec,
    "CSLOGS": corpora.cslogs,
}
UNTUNED = {
    "O-glycans": partial(corpora.sugarbase, "O"),
    "treebank": corpora.treebank,
    "SST dev": partial(corpora.sst, "dev"),
}
DECAY = 0.5


def sample(trees, count=4000, seed=0):
    return trees[np.random.default_rng(seed).permutation(len(trees))[:count]]


def milliseconds(time):
    return f"{time * 1e3:,.{2 if time < 1e-3 else 1 if time < 0.01 else 0}f}"


def in_c(library, trees):
    """A call that computes the baseline's Gram matrix, and the array that it fills."""
    gram = np.empty((len(trees), len(trees)))
    arrays = [np.array(a, np.int32) for a in (trees.offsets, trees.labels, trees.parents)]

    def call():
        pointers = (array.ctypes for array in arrays)
        library.subpath(len(trees), *pointers, ctypes.c_double(DECAY), gram.ctypes)

    return call, gram


def fresh(kernel, trees, **options):
    """A call of the kernel on a copy of the forest that has nothing cached."""
    return lambda: kernel(replace(trees), decay=DECAY, **options)


def gram_matrices(loaders=CORPORA):
    library, rows, ratios = build("subpath.c"), [], []
    for name, load in loaders.items():
        trees = sample(load())
        baseline, expected = in_c(library, trees)
        jax.clear_caches()
        first = once(fresh(jt.kernels.subpath, trees))
        c_time, warm = once(baseline), seconds(fresh(jt.kernels.subpath, trees), budget=1)
        normalised = seconds(fresh(jt.kernels.subpath, trees, normalize=True))
        np.testing.assert_allclose(jt.kernels.subpath(trees, decay=DECAY), expected, rtol=1e-5)
        ratios.append(c_time / warm)
        times = map(milliseconds, [c_time, warm, normalised, first])
        rows.append([name, f"{trees.num_nodes:,}", *times, f"{ratios[-1]:.0f}x"])
    rows.append(["geometric mean", *[""] * 5, f"{statistics.geometric_mean(ratios):.0f}x"])
    header = ["trees", "nodes", "C", "subpath", "normalised", "first call", "C / subpath"]
    print_table("The Gram matrix of up to 4,000 trees, milliseconds", header, rows)


def one_pair():
    library, rows = build("subpath.c"), []
    for size in [100, 10_000, 1_000_000]:
        rng = np.random.default_rng(0)
        parents = np.append(-1, rng.integers(np.arange(1, size)))
        x, y = (jt.Forest.from_arrays(parents, rng.integers(4, size=size), [*"acgt"]) for _ in "xy")
        arrays = jax.device_put([x.parents, x.labels, y.parents, y.labels])
        # The baseline has no call for one pair: it also compares each tree with itself.
        baseline, expected = in_c(library, jt.concatenate([x, y]))
        calls = [
            partial(jt.kernels.subpath, x, y, decay=DECAY),
            partial(jt.kernels.subpath_arrays, *arrays, decay=DECAY),
        ]
        times = [seconds(baseline, 0.2) / 3, *(seconds(call, 0.2) for call in calls)]
        np.testing.assert_allclose([call().item() for call in calls], expected[0, 1], rtol=1e-5)
        rows.append([f"{size:,}", *map(milliseconds, times)])
    header = ["nodes in each tree", "C", "subpath", "subpath_arrays"]
    print_table("One pair of random trees, milliseconds", header, rows)


def rivals():
    calls = {
        "subpath, mismatches=1": partial(jt.kernels.subpath, mismatches=1),
        "sibling_path": jt.kernels.sibling_path,
        "subtree": jt.kernels.subtree,
        "subset_tree": jt.kernels.subset_tree,
        "ordered_tree": jt.kernels.ordered_tree,
        "partial_tree": partial(jt.kernels.partial_tree, gap_decay=0.4),
    }
    rows = []
    for name, load in CORPORA.items():
        trees = sample(load())
        jt.kernels.diagonal(trees, mismatches=1)  # Compiles.
        jt.kernels.diagonal(trees, kernel="sibling_path")
        times = [once(fresh(kernel, trees, normalize=True)) for kernel in calls.values()]
        rows.append([name, *map(milliseconds, times)])
    print_table("The normalised Gram matrix of 4,000 trees, milliseconds", ["trees", *calls], rows)


def many_trees():
    rows = []
    for count in [10_000, 100_000]:
        trees, new = corpora.random_trees(count), corpora.random_trees(100, seed=1)
        make = partial(jt.kernels.SubpathIndex, trees, decay=DECAY, normalize=True)
        make()
        tracemalloc.start()
        index = make()
        index.features()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        times = [once(lambda make=make: make().features().nnz)]
        times += [seconds(partial(index.nearest, query, 5), 0.1) for query in (new[0], new)]
        rows.append([f"{count:,}", *map(milliseconds, times), f"{peak / trees.num_nodes:.0f}"])
    header = ["trees", "index and features", "nearest to 1", "nearest to 100", "host bytes a node"]
    print_table("An index of random trees of 20 nodes, milliseconds", header, rows)


def estimators():
    train, test, rows = corpora.inex(), corpora.inex("test"), []
    for name, estimator in {
        "KernelClassifier": KernelClassifier(),
        "KernelClassifier, subpath, 0.5, C = 10": KernelClassifier("subpath", decay=0.5, C=10),
        "SubpathVectorizer, LinearSVC": make_pipeline(SubpathVectorizer(), LinearSVC()),
    }.items():
        jax.clear_caches()
        fit = once(partial(estimator.fit, train, train.columns["class"]))
        first, warm = (once(partial(estimator.predict, test)) for _ in range(2))
        one = seconds(partial(estimator.predict, test[0]), 0.05)
        rows.append([name, *map(milliseconds, [fit, first, warm, one])])
    header = ["estimator", "first fit", "first predict", "predict again", "predict one tree"]
    print_table("INEX 2005: 4,820 training and 4,811 test trees, milliseconds", header, rows)


def tuning():
    rows = []
    for name, trees, make in [
        ("leukemia", tasks.leukemia()[0][0], KernelClassifier),
        ("immunogenicity", tasks.immunogenicity()[0][0], KernelClassifier),
        ("ECL binding", tasks.binding("ECL"), KernelRegressor),
        ("SNA binding", tasks.binding("SNA"), KernelRegressor),
        ("TREC", tasks.trec()[0][0], KernelClassifier),
        ("CSLOGS", tasks.cslogs()[0][0], KernelClassifier),
    ]:
        estimators = make("subpath", decay=0.5, alpha=0.3), make()
        fits = [partial(each.fit, trees, trees.columns["target"]) for each in estimators]
        fixed, tuned = (min(once(fit) for _ in range(2 + (len(trees) < 2000))) for fit in fits)
        rows.append(
            [name, f"{len(trees):,}", *map(milliseconds, [fixed, tuned]), f"{tuned / fixed:.1f}"]
        )
    header = ["data", "trees", "all settings given", "none given", "ratio"]
    print_table("A warm fit, milliseconds", header, rows)


PARTS = {
    "estimators": estimators,
    "tuning": tuning,
    "gram": gram_matrices,
    "untuned": partial(gram_matrices, UNTUNED),
    "pair": one_pair,
    "rivals": rivals,
    "index": many_trees,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    only = parser.parse_args().only
    for part in [only] if only else PARTS:
        PARTS[part]()
