"""Peak memory of jobs that could take far more, each in a process of its own.

python -m benchmarks.memory [JOB ...]
"""

import os
import resource
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

import jaxtree as jt
from benchmarks.corpora import random_model


def stars(count, size, labels):
    """Trees of a root and its children, with labels in turn."""
    nodes = np.arange(count * size)
    parents = np.where(nodes % size, nodes - nodes % size, -1)
    codes = np.random.default_rng(0).permutation(len(nodes)) % labels
    return jt.Forest.from_arrays(parents, codes, [f"w{i}" for i in range(labels)])


def public(folder, pattern, format):
    return jt.read(next((Path(os.environ["JAXTREE_DATA"]) / folder).glob(pattern)), format)


def fill_missing():
    trees = public("sst", "dev*", "sexpr")
    labels = np.where(np.arange(trees.num_nodes) == 5, -1, trees.labels)
    random_model(jt.PSTMM, 10, trees.vocabulary).fill_missing(replace(trees, labels=labels))


def label_pairs():
    trees = public("cslogs", "us1924*", "treeminer")
    jt.fit_em(jt.LabelPairModel, trees).model.log_prob(trees)


def predictive():
    trees = stars(100_000, 3, 100)
    model = random_model(jt.PSTMM, 4, trees.vocabulary)
    draws = jax.tree.map(lambda table: np.repeat(table[None], 1000, 0), model)
    jt.Posterior(model, draws).log_prob(trees)


def vb_with_many_labels():
    return jt.fit_vb(jt.PTMM, stars(10_000, 6, 50_000), num_states=45, num_samples=40, max_iter=5)


def gibbs_with_many_labels():
    lengths = {"num_chains": 2, "num_samples": 20, "num_warmup": 2}
    trees = stars(10_000, 6, 50_000)
    return jt.fit_gibbs(random_model(jt.PTMM, 45, trees.vocabulary), trees, **lengths)


def most_states():
    trees = stars(10, 6, 10)
    random_model(jt.PSTMM, 512, trees.vocabulary).posterior(trees)


def most_fitted_entries():
    jt.fit_em(jt.PSTMM, stars(10, 6, 10), num_states=405, max_iter=4, search=False)


def most_gibbs_nodes():
    trees, lengths = stars(1000, 10, 10), {"num_chains": 1, "num_samples": 1, "num_warmup": 0}
    start = random_model(jt.PSTMM, 10, trees.vocabulary)
    jt.fit_gibbs(start, trees, weights=np.full(1000, 6710), **lengths)


def largest_table():
    trees = stars(5000, 4, 16_383)
    jt.fit_em(jt.LabelPairModel, trees).model.log_prob(trees)


def most_draws():
    trees = stars(10, 6, 10)
    start = random_model(jt.PSTMM, 100, trees.vocabulary)
    return jt.fit_gibbs(start, trees, num_chains=1, num_warmup=0, num_samples=530)


def largest_tree_counts():
    trees = stars(16_000, 3, 10)
    random_model(jt.PSTMM, 40, trees.vocabulary).tree_counts(trees)


JOBS = [
    fill_missing,
    label_pairs,
    predictive,
    vb_with_many_labels,
    gibbs_with_many_labels,
    most_states,
    most_fitted_entries,
    most_gibbs_nodes,
    largest_table,
    most_draws,
    largest_tree_counts,
]

if __name__ == "__main__":
    names = sys.argv[1:] or [job.__name__ for job in JOBS]
    if len(names) > 1:
        for name in names:
            subprocess.run([sys.executable, "-m", "benchmarks.memory", name], check=True)
    else:
        warnings.simplefilter("ignore", jt.ConvergenceWarning)
        draws = getattr(globals()[names[0]](), "draws", None)
        result = sum(values.nbytes for values in jax.tree.leaves(draws)) / 1e9
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(f"| {names[0]} | {peak:.2f} GB |" + (f" draws {result:.2f} GB" if result else ""))
