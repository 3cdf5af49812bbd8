"""The variational fitters against the same fits by enumeration."""

import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import jaxtree as jt
from jaxtree.fitting import response
from tests.bayes.exact import best_normal_bound, log_evidence, mean_field, rows_of
from tests.reference import Sticky, random_forest, random_model

TRAIN = jt.parse(["(a b b)", "(a (b a))"], "sexpr")
START = random_model(jt.PSTMM, labels="ab")


@pytest.mark.parametrize("cls", [jt.PSTMM, Sticky], ids=lambda cls: cls.__name__)
def test_each_step_of_vb_and_its_bound(cls):
    start, rng = random_model(cls, labels="ab"), np.random.default_rng(0)
    prior = {name: rng.uniform(0.2, 2, t.shape) for name, t in start.parameters.items()}
    masses, bounds = zip(
        *itertools.islice(mean_field(start, TRAIN, rows_of(prior.values())), 3), strict=True
    )
    with pytest.warns(jt.ConvergenceWarning, match="max_iter"):
        posterior = jt.fit_vb(start, TRAIN, prior=prior, max_iter=2, tol=0)
    assert_allclose(posterior.history, bounds, rtol=1e-5)
    mean = masses[-1] / masses[-1].sum(1, keepdims=True)
    assert_allclose(rows_of(posterior.model.tables), mean, rtol=1e-5)


@pytest.mark.parametrize("alpha", [1, 0.1, 0.01])
def test_vb_ends_at_the_fixed_point_below_the_evidence(alpha):
    steps = mean_field(START, TRAIN, np.full_like(rows_of(START.tables), alpha))
    posterior = jt.fit_vb(START, TRAIN, prior=alpha)
    assert_allclose(posterior.elbo, next(itertools.islice(steps, 200, None))[1], atol=1e-3)
    assert posterior.elbo < log_evidence(START, TRAIN, alpha)
    assert np.isfinite(posterior.log_prob(TRAIN)).all()


def test_vb_with_one_state_is_exact():
    start = random_model(jt.PSTMM, 1, "ab")
    posterior = jt.fit_vb(start, TRAIN, prior=0.3)
    assert_allclose(posterior.elbo, log_evidence(start, TRAIN, 0.3), rtol=1e-6)


def test_svi_reaches_the_best_bound_of_its_family():
    bound, mean = best_normal_bound(START, TRAIN, 2)
    posterior = jt.fit_svi(START, TRAIN, prior=2, num_samples=1500)
    assert_allclose(posterior.elbo, bound, atol=0.1)
    assert_allclose(rows_of(posterior.model.tables), mean, atol=0.04)


def test_svi_stays_finite_under_a_sparse_prior():
    posterior = jt.fit_svi(START, TRAIN, prior=0.01)
    assert -np.inf < posterior.elbo < log_evidence(START, TRAIN, 0.01)
    assert np.isfinite(posterior.log_prob(TRAIN)).all()


@pytest.mark.parametrize("fitter", [jt.fit_vb, jt.fit_svi])
def test_draws_spread_as_the_exact_posterior_does(fitter):
    """Single nodes tell little of their state, so mean field gives a third of the true spread."""
    start = START.replace(root=[0.5, 0.5], emission=[[0.65, 0.35], [0.35, 0.65]])
    trees, options = jt.parse(["(a)", "(b)"]), {"weights": [2100, 1900], "frozen": "emission"}
    drawn = fitter(start, trees, prior=1, num_samples=600, **options).draws.root[:, 0]
    grid = np.linspace(0, 1, 1001)
    exact = softmax(2100 * np.log(0.35 + 0.3 * grid) + 1900 * np.log(0.65 - 0.3 * grid))
    assert_allclose(drawn.mean(), mean := exact @ grid, atol=0.01)
    assert_allclose(drawn.std(), np.sqrt(exact @ (grid - mean) ** 2), rtol=0.1)


def test_intervals_of_vb_cover_the_truth():
    covered, shapes = [], random_forest([10] * 300)
    for seed in range(10, 16):
        truth = random_model(jt.PSTMM, 3, "abcdef", seed, 0.5)
        trees = truth.sample_labels(jax.random.key(seed), shapes)
        posterior = jt.fit_vb(truth, trees, prior=0.5, num_samples=100)
        low, high = posterior.log_prob_interval(trees, 0.9)
        covered.append((low <= truth.log_prob(trees)) & (truth.log_prob(trees) <= high))
    assert 0.8 < np.mean(covered) < 0.97


@pytest.mark.parametrize("fitter", [jt.fit_vb, jt.fit_svi])
def test_a_fit_too_large_to_correct_predicts_but_gives_no_intervals(fitter, monkeypatch, tmp_path):
    monkeypatch.setattr(response, "MAX_RESPONSES", 3)
    jt.save(fitter(START, TRAIN, num_samples=5), tmp_path / "p")
    posterior = jt.load(tmp_path / "p")
    assert np.isfinite(posterior.log_prob(TRAIN)).all()
    for query in posterior.log_prob_interval, posterior.posterior_interval:
        with pytest.raises(jt.JaxtreeError, match="overconfident; use fit_gibbs"):
            query(TRAIN)
    with pytest.raises(jt.JaxtreeError, match="LOO"):
        posterior.to_arviz()


def test_svi_on_minibatches_reaches_the_conjugate_posterior():
    trees, weights = random_forest([6] * 200, "aab"), np.arange(200) % 3
    exact = jt.fit_vb(jt.LabelPairModel, trees, prior=1, weights=weights)
    svi = jt.fit_svi(jt.LabelPairModel, trees, prior=1, weights=weights, batch_size=64)
    assert_allclose(svi.elbo, exact.elbo, atol=1)
    assert_allclose(svi.model.child, exact.model.child, atol=0.02)
    assert_allclose(svi.draws.child.std(0), exact.draws.child.std(0), rtol=0.35)
