"""The variational fitters against the same fits by enumeration."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtree as jt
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


def test_svi_on_minibatches_reaches_the_conjugate_posterior():
    trees, weights = random_forest([6] * 200, "aab"), np.arange(200) % 3
    exact = jt.fit_vb(jt.LabelPairModel, trees, prior=1, weights=weights)
    svi = jt.fit_svi(jt.LabelPairModel, trees, prior=1, weights=weights, batch_size=64)
    assert_allclose(svi.elbo, exact.elbo, atol=1)
    assert_allclose(svi.model.child, exact.model.child, atol=0.02)
    assert_allclose(svi.draws.child.std(0), exact.draws.child.std(0), rtol=0.35)
