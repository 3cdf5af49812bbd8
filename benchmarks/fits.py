"""Whole fits: the search against random starts, and both against the paper's EM in C."""

import warnings

import jax
import numpy as np

import jaxtree as jt
from benchmarks import corpora
from benchmarks.c_model import InC
from benchmarks.harness import print_table, run_parts, timed

STATES = 10
LARGE = {"N-glycans": corpora.n_glycans, "Python": corpora.python_code}


def _in_c(start, trees):
    tables = [np.asarray(table, float) for table in start.tables]
    return InC(trees, start.vocabulary).em(tables)[1]


def _split(trees, size):
    """Training trees, and up to 2,000 others."""
    order = np.random.default_rng(0).permutation(len(trees))
    return trees[order[:size]], trees[order[size : size + 2000]]


def _searched_sets():
    glycans, xml = corpora.n_glycans(), corpora.inex()
    return {
        "200 N-glycans": _split(glycans, 200),
        "2,000 N-glycans": _split(glycans, 2000),
        "500 sentences": _split(corpora.treebank(), 500),
        "1,500 small XML trees": _split(xml[xml.columns["class"].astype(int) > 5], 1500),
        "1,500 XML trees": _split(xml, 1500),
    }


def over_seeds():
    def fits(train, test, seeds, search):
        options = {"num_states": STATES, "search": search}
        runs = [timed(jt.fit_em, jt.PSTMM, train, seed=seed, **options) for seed in range(seeds)]
        scores = np.array([fit.model.log_prob(test).mean() for fit, _ in runs])
        spread = f"{scores.mean():.2f} ± {scores.std(ddof=1):.2f}"
        return spread, scores.max(), np.median([seconds for _, seconds in runs])

    rows = []
    for name, data in _searched_sets().items():
        (plain, best, one), (searched, _, whole) = fits(*data, 12, False), fits(*data, 5, True)
        rows.append([name, plain, f"{best:.2f}", searched, f"{whole / one:.1f}"])
    header = ["trees", "12 random starts", "the best of those", "5 searches", "time / one climb"]
    print_table("Held-out log-probability a tree", header, rows)


def against_restarts(patience=6):
    """C starts again until it reaches the default fit's likelihood, or is far behind in time."""
    trees = _split(corpora.n_glycans(), 2000)[0]
    jax.clear_caches()
    fit, ours = timed(jt.fit_em, jt.PSTMM, trees, num_states=STATES)
    goal, ends, theirs = float(fit.model.log_prob(trees).sum()), [-np.inf], 0.0
    while max(ends) < goal and theirs < patience * ours:
        start = corpora.random_model(jt.PSTMM, STATES, trees.labels_present(), len(ends))
        _in_c(start, trees[:1])
        history, seconds = timed(_in_c, start, trees)
        ends, theirs = [*ends, history[-1]], theirs + seconds
    header = ["jaxtree, s", "its log-likelihood", "C's starts", "C, s", "C's best"]
    row = [f"{ours:.1f}", f"{goal:.0f}", len(ends) - 1, f"{theirs:.1f}", f"{max(ends):.0f}"]
    print_table("The default fit to 2,000 N-glycans, compiling included", header, [row])


def to_convergence():
    """A first run finds how many steps reach C's likelihood; the timed run takes that many."""
    rows = []
    for name, load in LARGE.items():
        trees = load()
        for seed in range(2):
            start = corpora.random_model(jt.PSTMM, STATES, trees.labels_present(), seed)
            _in_c(start, trees[:1])
            theirs, in_c = timed(_in_c, start, trees)
            history = jt.fit_em(start, trees, prior=1, tol=1e-7).history
            reached = np.flatnonzero(history >= theirs[-1])
            steps = int(reached[0]) if reached.size else len(history) - 1
            jax.clear_caches()
            _, ours = timed(jt.fit_em, start, trees, prior=1, tol=0, max_iter=steps)
            short = f"ends {1 - theirs[-1] / history[-1]:.3%} lower"
            cells = f"{trees.num_nodes:,}", len(theirs) - 1, f"{in_c:.1f}", steps, f"{ours:.1f}"
            rows.append([name, *cells, f"{in_c / ours:.1f}" if reached.size else short])
    header = ["trees", "nodes", "C's steps", "C, s", "jaxtree's steps", "jaxtree, s", "C / jaxtree"]
    print_table("To the likelihood at which C converges", header, rows)


def small_fits():
    def ours(start, trees):
        return jt.fit_em(start, trees, prior=1).history

    def mean_end(fit, tasks):
        return np.mean([fit(*task)[-1] for task in tasks])

    rows = []
    for kind in "NO":
        glycans, tasks = corpora.kegg(kind), []
        for seed in range(25):
            order = np.random.default_rng(seed).permutation(len(glycans))
            trees = glycans[order[: min(200, len(order) * 4 // 5)]]
            start = corpora.random_model(jt.PSTMM, STATES, trees.labels_present(), seed)
            tasks.append((start, trees))
        _in_c(*tasks[0])
        jax.clear_caches()
        ends, times = zip(
            *(timed(mean_end, fit, tasks) for fit in (_in_c, ours, ours)), strict=True
        )
        cells = [f"{value:.1f}" for value in (*times, *ends[:2])]
        rows.append([kind, *cells[:3], f"{times[0] / times[1]:.2f}", *cells[3:]])
    header = ["glycans", "C, s", "jaxtree, s", "again, compiled", "C / jaxtree"]
    print_table("25 small fits", [*header, "C's mean log-likelihood", "jaxtree's"], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", jt.ConvergenceWarning)
    run_parts(__doc__, over_seeds, against_restarts, to_convergence, small_fits)
