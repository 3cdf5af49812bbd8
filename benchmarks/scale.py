"""Packing, scoring and fitting from disk, with the process's peak memory.

The argument is the number of millions of nodes, by default 100.
"""

import resource
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import jaxtree as jt
from benchmarks import corpora
from benchmarks.harness import print_table, timed

PARTS, TREES = int(sys.argv[1]) if sys.argv[1:] else 100, 50_000


def main():
    rows = []

    def measure(name, function, *arguments, **options):
        result, spent = timed(function, *arguments, **options)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        rows.append([name, f"{spent:.0f}", f"{peak / 1e9:.2f}"])
        return result

    with tempfile.TemporaryDirectory() as folder:
        parts = (corpora.random_trees(TREES, seed=seed) for seed in range(PARTS))
        shards = measure("making the trees, and `write_shards`", jt.write_shards, parts, folder)
        size = sum(file.stat().st_size for file in Path(folder).rglob("*.npz"))
        fit = measure("`fit_em`, 2 steps", jt.fit_em, jt.PSTMM, shards, num_states=10, max_iter=2)
        measure("`fit_vb` from that, 1 step", jt.fit_vb, fit.model, shards, max_iter=1)
        scores = measure("`log_prob`", fit.model.log_prob, shards)
    last = corpora.random_trees(TREES, seed=PARTS - 1)
    np.testing.assert_allclose(scores[-TREES:], fit.model.log_prob(last), rtol=1e-5)
    print_table(f"{shards}, {size / 1e9:.1f} GB on disk", ["", "s", "peak memory so far, GB"], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", jt.ConvergenceWarning)
    main()
