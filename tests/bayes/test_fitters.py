"""The Bayesian fitters against the exact evidence and predictive of tiny forests."""

import arviz as az
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro.diagnostics import effective_sample_size

import jaxtree as jt
from jaxtree.inference import underflow
from tests.bayes.exact import log_evidence
from tests.reference import CLASSES, random_forest, random_model

TRAIN = jt.parse(["(a b b)", "(a (b a))"], "sexpr")
TEST = jt.parse(["(a b)", "(b a)"], "sexpr")
MIXTURE = jt.Mixture.of(jt.LabelPairModel, 2)


def start_of(cls):
    return random_model(cls, labels="ab")


def assert_exact_predictive(posterior, start, alpha, train=TRAIN):
    def moment(power):
        joined = [jt.concatenate([train, *[tree] * power]) for tree in TEST]
        joint = np.array([log_evidence(start, trees, alpha) for trees in joined])
        return np.exp(joint - log_evidence(start, train, alpha))

    # The variance is exact too: under a sparse prior it comes from draws too rare to estimate it.
    exact = moment(1)
    draws = np.exp(posterior.draw_log_probs(TEST)).reshape(posterior.num_chains, -1, len(TEST))
    error = np.sqrt((moment(2) - exact**2) / effective_sample_size(draws))
    assert (abs(np.exp(posterior.log_prob(TEST)) - exact) < 4 * error).all()
    assert (error < 0.02).all()


@pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: cls.__name__)
def test_gibbs_gives_the_exact_predictive(cls):
    posterior = jt.fit_gibbs(
        start_of(cls), TRAIN, prior=0.5, num_chains=2, num_samples=700, num_warmup=50
    )
    assert_exact_predictive(posterior, start_of(cls), 0.5)


def test_nuts_gives_the_exact_predictive():
    posterior = jt.fit_nuts(start_of(MIXTURE), TRAIN, prior=0.5, num_chains=2, num_samples=700)
    assert_exact_predictive(posterior, start_of(MIXTURE), 0.5)
    assert posterior.num_draws == len(posterior.diverging) == 1400


@pytest.mark.filterwarnings("ignore::jaxtree.ConvergenceWarning")
@pytest.mark.slow
@pytest.mark.parametrize("alpha", [0.1, 0.01])
@pytest.mark.parametrize("sampler", [jt.fit_gibbs, jt.fit_nuts])
def test_sparse_priors_and_zeros_in_float32(sampler, alpha):
    start = start_of(jt.PSTMM).replace(root=[1, 0], emission=[[0.5, 0.5], [0, 1]])
    posterior = sampler(start, TRAIN, prior=alpha, num_chains=2, num_samples=4000)
    assert all(np.isfinite(table).all() for table in posterior.draws.tables)
    assert not posterior.draws.root[:, 1].any()
    assert_exact_predictive(posterior, start, alpha)


@pytest.mark.filterwarnings("ignore::jaxtree.ConvergenceWarning")
@pytest.mark.slow
@pytest.mark.parametrize("alpha", [0.1, 0.01])
@pytest.mark.parametrize("sampler", [jt.fit_gibbs, jt.fit_nuts])
def test_sparse_priors_whose_modes_are_neighbours(sampler, alpha):
    # A chain takes up k unused entries with a chance near alpha**k. Here each move needs one, so
    # that what is tested is the arithmetic and not the mixing.
    train = jt.parse(["(a b b)", "(b a)", "(a ?)"], "sexpr").map_labels({"?": None})
    start = start_of(jt.PSTMM).replace(emission=np.eye(2))
    posterior = sampler(start, train, prior=alpha, num_chains=2, num_samples=3000)
    assert all(np.isfinite(table).all() for table in posterior.draws.tables)
    assert_exact_predictive(posterior, start, alpha, train)


@pytest.mark.parametrize("fitter", [jt.fit_vb, jt.fit_svi, jt.fit_gibbs, jt.fit_nuts])
def test_weights_and_frozen_tables_are_honoured(fitter):
    start = jt.LabelPairModel([0.3, 0.7], [[0.5, 0.5], [0.5, 0.5]], ["a", "b"])
    trees = jt.parse(["(a a)", "(a b)"], "sexpr")
    options = {"num_chains": 2} if fitter in (jt.fit_gibbs, jt.fit_nuts) else {}
    options |= {"prior": 1, "weights": [17, 1], "frozen": "root", "num_samples": 300}
    posterior = fitter(start, trees, **options)
    assert (posterior.draws.root == start.root).all()
    assert_allclose(posterior.draws.child[:, 0, 0].mean(), 18 / 20, atol=0.025)


def test_arviz_sees_the_weights(tmp_path):
    def observed(trees, weights=None):
        jt.save(jt.fit_vb(jt.LabelModel, trees, prior=1, weights=weights), tmp_path / "p")
        return jt.load(tmp_path / "p").to_arviz(num_predictive=0).log_likelihood["trees"].values[0]

    trees = jt.parse(["(a a)", "(a b)", "(b)"])
    assert_allclose(observed(trees, [2, 0, 1]), observed(trees[[0, 0, 2]]), rtol=1e-5)
    halves = observed(trees[[0, 0, 1]], [0.5, 0.5, 0])
    assert_allclose(halves.sum(1), observed(trees[[0, 1]], [1, 0])[:, 0], rtol=1e-5)


def test_the_tempered_move_visits_a_mode_that_plain_sweeps_miss():
    """Under this prior, state 0 shows both labels in 0.6% of the posterior, in several modes."""
    start = start_of(jt.PSTMM).replace(root=[1, 0], emission=[[0.5, 0.5], [0, 1]])
    options = {"prior": 0.01, "num_chains": 1, "num_warmup": 0, "num_samples": 1500}
    posterior = jt.fit_gibbs(start, TRAIN, **options)
    assert_exact_predictive(posterior, start, 0.01)
    with pytest.raises(jt.JaxtreeError, match=r"misses modes.*raise the prior"):
        jt.fit_nuts(start, TRAIN, weights=[0.5, 1], **options)


def test_the_underflow_guard_scores_the_trees_whose_states_are_drawn(monkeypatch):
    def recorded(*task, run=underflow.over_blocks):
        scores.append(jax.tree.leaves(result := run(*task))[0][: len(TRAIN)])
        return result

    model, scores = start_of(jt.PSTMM).replace(first_child=[[1, 1e-20], [0.5, 0.5]]), []
    expected = model.log_prob(TRAIN)
    monkeypatch.setattr(underflow, "over_blocks", recorded)
    model.sample_states(jax.random.key(0), TRAIN)
    assert_allclose(scores, [expected] * 2, rtol=1e-4)


def test_gibbs_refuses_what_it_cannot_sample():
    class Blended(jt.PSTMM):
        @staticmethod
        def sibling_step(log):
            return jax.numpy.logaddexp(log.sibling, log.first_child[:, None]) - np.log(2)

    with pytest.raises(jt.JaxtreeError, match="stack the alternatives"):
        jt.fit_gibbs(Blended, TRAIN, num_states=2)
    with pytest.raises(jt.JaxtreeError, match="weights must be whole"):
        jt.fit_gibbs(jt.PSTMM, TRAIN, num_states=2, weights=[0.5, 1])


@pytest.mark.slow
def test_the_predictive_beats_the_point_estimate_on_glycans():
    glycans = jt.datasets.glycans("N")
    train, test = glycans[:200], glycans[200:1200]
    point = jt.fit_em(jt.PSTMM, train, num_states=10).model
    posterior = jt.fit_gibbs(point, train, num_chains=1, num_warmup=200, num_samples=200)
    assert posterior.log_prob(test).mean() > point.log_prob(test).mean()


@pytest.mark.filterwarnings("ignore:Estimated shape parameter", "ignore:The inplace keyword")
def test_chains_are_aligned_and_arviz_reads_them():
    sticky = [[0.9, 0.1], [0.1, 0.9]]
    truth = jt.OTMM([0.5, 0.5], sticky, sticky, [[0.9, 0.1, 0], [0, 0.1, 0.9]], list("abc"))
    trees = truth.sample_labels(jax.random.key(0), random_forest([8] * 60))
    options = {"num_chains": 4, "num_samples": 150, "num_warmup": 100}
    hidden = jt.fit_gibbs(jt.OTMM, trees, num_states=2, prior=1, **options)
    plain = jt.fit_gibbs(jt.LabelModel, trees, prior=1, **options)

    data = hidden.to_arviz(num_predictive=0)
    summary = az.summary(data, var_names=["emission"])
    assert summary.loc["emission[0, a]", "r_hat"] < 1.1
    assert data.log_likelihood["trees"].shape == (4, 150, 60)
    assert (
        az.compare({"plain": plain.to_arviz(num_predictive=0), "hidden": data}).index[0] == "hidden"
    )

    low, high = hidden.log_prob_interval(trees, 0.99)
    assert ((low <= hidden.log_prob(trees)) & (hidden.log_prob(trees) <= high)).all()
    low, high = hidden.posterior_interval(trees[:3], 0.99)
    mean = hidden.posterior(trees[:3])
    assert ((low <= mean + 1e-6) & (mean <= high + 1e-6)).all()
    assert_allclose(mean, hidden.model.posterior(trees[:3]), atol=0.15)
    batch = jt.pack(trees, hidden.model.vocabulary)
    assert_allclose(jax.jit(hidden.log_prob)(batch)[:60], hidden.log_prob(trees), rtol=1e-5)


def test_warnings_of_divergences_and_chains_that_disagree():
    trees = random_forest([5] * 200, "aaab")
    with pytest.warns(jt.ConvergenceWarning, match="diverged"):
        jt.fit_nuts(jt.LabelModel, trees, num_chains=1, num_samples=3, target_accept_prob=1e-3)
    rows = np.random.default_rng(0).normal([[0.3], [0.7]], 0.01, (2, 50))
    samples = {"m.emission": np.stack([rows, 1 - rows], -1)}
    with pytest.warns(jt.ConvergenceWarning, match="R-hat"):
        jt.bayes.posterior_from("m", jt.LabelModel, samples, vocabulary=["a", "b"], trees=trees)
