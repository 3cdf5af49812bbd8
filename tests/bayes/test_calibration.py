"""Simulation-based calibration: a truth drawn from the prior ranks uniformly among the draws."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxtree as jt
from tests.reference import random_forest, random_model

SHAPES = random_forest([4, 5, 6, 7, 8] * 2)
PROBES = jt.parse(["(a)", "(a b c)", "(b (a a) c c)"], "sexpr")
RUNS, DRAWS, THINNING = 200, 19, 15


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxtree.ConvergenceWarning")
@pytest.mark.parametrize("fitter", [jt.fit_gibbs, jt.fit_nuts])
def test_ranks_are_uniform(fitter):
    """The quantities are scores, which no renumbering of the states changes."""
    ranks = []
    for run in range(RUNS):
        truth = random_model(jt.PSTMM, seed=run)
        trees = truth.sample_labels(jax.random.key(run), SHAPES)
        options = {"num_states": 2, "vocabulary": truth.vocabulary, "prior": 1, "seed": RUNS + run}
        lengths = {"num_chains": 1, "num_warmup": 200, "num_samples": DRAWS * THINNING}
        posterior = fitter(jt.PSTMM, trees, **options, **lengths)
        drawn = [posterior.draw_log_probs(PROBES), posterior.log_likelihood.sum(1)]
        true = np.append(truth.log_prob(PROBES), truth.log_prob(trees).sum())
        ranks.append((np.column_stack(drawn)[THINNING - 1 :: THINNING] < true).sum(0))
    p_values = [
        stats.chisquare(np.bincount(r // 2, minlength=10)).pvalue for r in np.array(ranks).T
    ]
    print(fitter.__name__, np.round(p_values, 3))
    assert min(p_values) > 0.01 / len(p_values)
