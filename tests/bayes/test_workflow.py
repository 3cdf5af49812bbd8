"""What follows a fit: diagnostics, stacking, predictive checks, and keeping them in a file."""

import arviz as az
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro import handlers

import jaxtree as jt
from tests.reference import random_forest, random_model

TREES = jt.parse(["(a)"] * 70 + ["(b)"] * 30)


def from_chances(chances, trees=TREES):
    """A posterior from `[chains, draws]` of the chance of the label a."""
    samples = {"m.emission": np.stack([chances, 1 - chances], -1)}
    return jt.bayes.posterior_from("m", jt.LabelModel, samples, vocabulary=["a", "b"], trees=trees)


def test_chains_in_different_modes_are_stacked(tmp_path):
    chances = np.random.default_rng(0).normal([[0.2], [0.9]], 0.002, (2, 200))
    with pytest.warns(jt.ConvergenceWarning, match="different modes.*stacking.*use fewer"):
        jt.save(from_chances(chances), tmp_path / "p")
    posterior, grid = jt.load(tmp_path / "p"), np.linspace(0.001, 0.999, 999)
    mixed = 0.9 - 0.7 * grid
    best = (70 * np.log(mixed) + 30 * np.log(1 - mixed) + np.log(grid * (1 - grid))).argmax()
    assert_allclose(posterior.chain_weights[0], grid[best], atol=0.003)
    assert_allclose(np.exp(posterior.log_prob(TREES[0])), mixed[best], atol=0.003)
    batch = jt.pack(TREES[0], posterior.vocabulary)
    assert_allclose(np.exp(jax.jit(posterior.log_prob)(batch)[0]), mixed[best], atol=0.003)
    assert_allclose(np.exp(posterior.log_prob_interval(TREES[0], 0.3)), 0.9, atol=0.01)


def test_tables_are_checked_where_the_likelihood_agrees():
    rng, even = np.random.default_rng(0), jt.parse(["(a b)"])
    with pytest.warns(jt.ConvergenceWarning, match=r"emission\[\d\] has an R-hat.*different modes"):
        from_chances(rng.normal([[0.3], [0.7]], 0.01, (2, 200)), even)
    drift = 0.5 + 0.1 * np.sin(np.linspace(0, 4 * np.pi, 400)) * np.ones((2, 1))
    with pytest.warns(jt.ConvergenceWarning, match="effective draws: the chains have not mixed"):
        assert from_chances(drift, None).chain_weights is None
    assert from_chances(rng.normal(0.5, 0.01, (4, 200)), even).chain_weights is None


def test_predictive_checks_have_the_moments_of_the_conjugate_model(tmp_path):
    options = {"vocabulary": ["a", "b"], "prior": {"emission": [1, 4]}, "num_warmup": 50}
    trees = jt.concatenate([TREES, jt.Forest.from_arrays([-1], [None])])
    jt.save(jt.fit_nuts(jt.LabelModel, trees, num_samples=90, **options), tmp_path / "p")
    assert jt.load(tmp_path / "p").trees is None
    data = jt.load(tmp_path / "p").to_arviz(trees, num_predictive=200)
    assert_array_equal(data.observed_data["labels"], [0] * 70 + [1] * 30)
    for group, (a, b) in {"posterior_predictive": (71, 34), "prior_predictive": (1, 4)}.items():
        share = data[group]["labels"].values.mean(-1)
        variance = a * b * (a + b + 100) / ((a + b) ** 2 * (a + b + 1) * 100)
        assert_allclose(share.mean(), b / (a + b), atol=4 * np.sqrt(variance / 100))
        assert_allclose(share.std(), np.sqrt(variance), rtol=0.25)
    assert data.posterior_predictive["labels"].shape == (4, 50, 100)
    assert_allclose(data.prior["emission"].values.mean((0, 1)), [0.2, 0.8], atol=0.04)
    # The energy is the potential, of which the likelihood is most, plus a kinetic part.
    excess = data.sample_stats["energy"].values + data.log_likelihood["trees"].values.sum(-1)
    assert 0 < excess.min() < excess.mean() < 10


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning", "ignore::DeprecationWarning")
def test_arviz_plots_the_checks_of_observed_columns(tmp_path):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    sizes = np.random.default_rng(0).normal(5, 2, 200)
    columns = {"size": np.append(sizes, np.nan), "kind": ["x"] * 150 + ["y"] * 50 + [None]}
    trees = jt.Forest.from_arrays([-1] * 201, [None] * 201, node_columns=columns)
    families = {"size": jt.emissions.Normal(), "kind": jt.emissions.Categorical()}
    jt.save(jt.fit_vb(jt.LabelModel.using(observations=families), trees), tmp_path / "p")
    data = jt.load(tmp_path / "p").to_arviz(trees, num_predictive=20)
    assert_allclose(data.observed_data["size"], sizes)
    assert_allclose(data.posterior_predictive["size"].mean(), sizes.mean(), atol=0.2)
    assert_allclose(data.posterior_predictive["kind"].mean(), 0.25, atol=0.06)
    assert data.prior_predictive["size"].shape == (1, 20, 200)
    if hasattr(az, "plot_ppc"):
        assert len(az.plot_ppc(data)) == 2
        pyplot.close("all")


def test_draws_are_indexed_and_sampled():
    posterior = from_chances(np.array([[1.0, 0.0, 0.25]]), None)
    assert_allclose(posterior.draws[-1].log_prob(TREES[0]), np.log(0.25), rtol=1e-6)
    assert_array_equal(posterior.draws[::2].emission[:, 0], [1, 0.25])
    assert len(list(posterior.draws)) == 3
    with pytest.raises(TypeError, match="only a stack"):
        posterior.model[0]
    shares = [posterior.sample(jax.random.key(k), TREES).labels.mean() for k in range(15)]
    assert {round(share * 4) for share in shares} == {0, 3, 4}


def test_the_default_prior_is_the_fitters_own_and_suits_sample_model():
    trees, options = random_forest([5] * 20, "aab"), {"num_states": 2, "vocabulary": ["a", "b"]}
    prior = jt.bayes.default_prior(jt.PSTMM, trees, **options)
    frequencies = (np.bincount(trees.labels) + 0.5) / 101
    assert_allclose(prior["emission"], 2 * (frequencies + 1 / 2))
    for name, used in jt.fit_vb(jt.PSTMM, trees, num_samples=1, **options).prior.items():
        assert_allclose(used, np.broadcast_to(prior[name], used.shape))
    model = handlers.seed(jt.bayes.sample_model, 0)("m", jt.PSTMM, prior=prior, **options)
    assert np.isfinite(model.log_prob(trees)).all()


def test_a_fit_scores_trees_by_its_model():
    trees, background = random_forest([5] * 20), random_model(jt.LabelModel)
    fit = jt.fit_em(random_model(jt.PSTMM), trees)
    assert_array_equal(fit.log_prob(trees), fit.model.log_prob(trees))
    assert_array_equal(fit.log_odds(trees, background), fit.model.log_odds(trees, background))
    assert_array_equal(fit.posterior(trees), fit.model.posterior(trees))
