"""Models with parts: a Gaussian E-step against dynamax, cell lineages, and what each part costs."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd

import jaxtree as jt
from benchmarks.harness import data_folder, print_table, run_parts, side_by_side, timed
from jaxtree.fitting.problem import Problem
from jaxtree.fitting.starts import start_point
from jaxtree.models.data import Extra

STATES = 10


def e_step(model, trees, **sizes):
    """One E-step as EM takes it, with the statistics of every parameter, on packed trees."""
    options = dict.fromkeys(["num_states", "vocabulary", "prior", "weights", "frozen"]) | sizes
    problem = Problem.of(model, trees, **options, seed=0, extra=Extra(), for_mode=True)
    log = problem.log_at(start_point(problem, 0))
    return lambda: problem.expect(log)[:2]


def gaussian():
    from dynamax.hidden_markov_model import DiagonalGaussianHMM

    rng, count, length = np.random.default_rng(0), 10_000, 100
    values, parents = rng.normal(size=count * length) * 3, np.arange(count * length) - 1
    parents[::length] = -1
    trees = jt.Forest.from_arrays(parents, [None] * len(parents), node_columns={"x": values})
    root, child = rng.dirichlet(np.ones(STATES)), rng.dirichlet(np.ones(STATES), STATES)
    loc, scale = rng.normal(size=STATES) * 3, rng.uniform(0.5, 2, STATES)
    spec = jt.PTMM.using(observations={"x": jt.emissions.Normal()})
    ours = e_step(spec(root, child, observations={"x": {"loc": loc, "variance": scale**2}}), trees)

    hmm = DiagonalGaussianHMM(STATES, 1)
    given = jax.device_put([root, child, loc[:, None], scale[:, None]])
    params = hmm.initialize(jax.random.key(0), "prior", *given)[0]
    sequences = jax.device_put(values.reshape(count, length, 1))

    @jax.jit
    def theirs(params, sequences):
        each = jax.vmap(lambda sequence: hmm.e_step(params, sequence))(sequences)
        return jax.tree.map(lambda statistic: statistic.sum(0), each)

    np.testing.assert_allclose(ours()[0], theirs(params, sequences)[1], rtol=1e-5)
    t = side_by_side({"jaxtree": ours, "dynamax": lambda: theirs(params, sequences)}, rounds=3)
    row = [
        f"{t['jaxtree'] * 1e3:.0f}",
        f"{t['dynamax'] * 1e3:.0f}",
        f"{t['dynamax'] / t['jaxtree']:.1f}",
    ]
    print_table("Gaussian E-step, 10,000 sequences of 100, ms", [*t, "dynamax / jaxtree"], [row])


def lineages():
    table = pd.read_csv(data_folder() / "cell-lineages/mcf10a.tsv.gz", sep="\t")
    table.loc[table.divided == 0, "lifetime"] = np.nan
    cells = jt.Forest.from_table(table, id="cell", parent="parent", tree="lineage")
    families = jt.emissions.Gamma(uncensored="uncensored"), jt.emissions.Bernoulli()
    spec, rows = (
        jt.PTMM.using(observations=dict(zip(["lifetime", "divided"], families, strict=True))),
        [],
    )
    for states in (2, 3):
        runs = [timed(jt.fit_em, spec, cells, num_states=states, seed=seed) for seed in range(5)]
        scores, warm = (
            [fit.model.log_prob(cells).sum() for fit, _ in runs],
            [t for _, t in runs[1:]],
        )
        spread = f"{min(scores):.1f} to {max(scores):.1f}", f"{min(warm):.2f} to {max(warm):.2f}"
        rows.append([states, spread[0], f"{runs[0][1]:.1f}", spread[1]])
    print_table(
        "mcf10a, five seeds", ["states", "log-likelihood", "first fit, s", "later, s"], rows
    )


def costs():
    trees = jt.datasets.glycans("N")
    sizes = np.random.default_rng(0).gamma(3, size=trees.num_nodes)
    trees = replace(trees, node_columns={**trees.node_columns, "size": sizes})
    specs = {
        "labels alone": jt.PSTMM,
        "shape": jt.PSTMM.using(shape=True),
        "bonds as a Categorical": jt.PSTMM.using(
            observations={"linkage": jt.emissions.Categorical()}
        ),
        "bonds by ByCategory": jt.PSTMM.using(transitions=jt.transitions.ByCategory("linkage")),
        "a Normal": jt.PSTMM.using(observations={"size": jt.emissions.Normal()}),
        "PTMM, ContinuousTime": jt.PTMM.using(transitions=jt.transitions.ContinuousTime("size")),
    }
    t = side_by_side({k: e_step(spec, trees, num_states=STATES) for k, spec in specs.items()}, 2)
    rows = [[name, f"{seconds / trees.num_nodes * 1e9:.0f}"] for name, seconds in t.items()]
    print_table("E-step on the N-glycans", ["a PSTMM with", "ns a node"], rows)


if __name__ == "__main__":
    run_parts(__doc__, gaussian, lineages, costs)
