"""Calibration: the draws have the posterior's distribution, and intervals cover the truth."""

import jax
import numpy as np
import pytest
from numpyro.diagnostics import effective_sample_size
from scipy import stats
from scipy.special import logsumexp, softmax

import jaxtree as jt
from tests.bayes.exact import rows_of, uses
from tests.reference import Sticky, random_forest, random_model

SHAPES = random_forest([4, 5, 6, 7, 8] * 2)
PROBES = jt.parse(["(a)", "(a b c)", "(b (a a) c c)"], "sexpr")
RUNS, DRAWS, THINNING = 200, 19, 15


@pytest.mark.filterwarnings("ignore::jaxtree.ConvergenceWarning")
@pytest.mark.parametrize("fitter", [jt.fit_gibbs, jt.fit_nuts])
def test_exact_quantiles_hold_their_share_of_the_draws(fitter):
    """The posterior of every row, by weighing draws of the prior with the enumerated likelihood."""
    start, rng = random_model(Sticky, labels="ab"), np.random.default_rng(0)
    trees = jt.parse(["(a b b)", "(a (b a))"], "sexpr")
    prior = {name: rng.uniform(0.4, 2, t.shape) for name, t in start.parameters.items()}
    shares = rng.beta(*rows_of(prior.values()).T, (40_000, len(rows_of(prior.values()))))
    log = np.log(np.stack([shares, 1 - shares], 2).clip(1e-300))
    joints = (np.tensordot(log, uses(start, tree), ([1, 2], [1, 2])) for tree in trees)
    weights, levels = softmax(sum(logsumexp(joint, 1) for joint in joints)), [0.1, 0.5, 0.9]
    exact = np.quantile(shares, levels, 0, weights=weights, method="inverted_cdf")

    posterior = fitter(start, trees, prior=prior, num_chains=2, num_samples=1500)
    drawn = np.hstack([np.reshape(t[..., 0], (3000, -1)) for t in posterior.draws.tables])
    for level, quantile in zip(levels, exact, strict=True):
        is_below = (drawn < quantile).astype(float)
        size = effective_sample_size(is_below.reshape(2, 1500, -1))
        error = np.sqrt(level * (1 - level) * (1 / size + weights @ weights))
        assert (abs(is_below.mean(0) - level) < 4 * error).all()
        assert error.max() < 0.025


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
