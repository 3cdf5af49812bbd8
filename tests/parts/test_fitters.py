"""Fitting models with parts, as their users would."""

from dataclasses import replace
from typing import ClassVar

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.distributions import constraints
from scipy import stats

import jaxtree as jt
from jaxtree import emissions
from jaxtree.fitting import data
from jaxtree.sklearn import MarkovClassifier
from tests.parts.cases import SPECS, forest, log_prob, random_model
from tests.reference import random_forest

pytestmark = pytest.mark.filterwarnings("ignore:.*(R-hat|diverged|effective)")

STICKY = [[0.85, 0.15], [0.2, 0.8]]
BAYESIAN = {
    jt.fit_vb: {},
    jt.fit_svi: {},
    jt.fit_gibbs: {"num_chains": 1, "num_warmup": 150, "num_samples": 400},
    jt.fit_nuts: {"num_chains": 1, "num_warmup": 150, "num_samples": 300},
}


class Laplace(emissions.Emission):
    """A user's family."""

    parameters: ClassVar = {"loc": constraints.real, "scale": constraints.positive}

    def distribution(self, loc, scale):
        return dist.Laplace(loc, scale)


def alone(**columns):
    """Trees of one node each."""
    count = len(next(iter(columns.values())))
    return jt.Forest.from_arrays([-1] * count, [None] * count, node_columns=columns)


def lineages(seed):
    """Cells with a lifetime that is censored at 30 hours, a fate and a size."""
    parts = {
        "lifetime": emissions.Gamma(censored="lost"),
        "divided": emissions.Bernoulli(),
        "size": emissions.Normal(),
    }
    given = {
        "lifetime": {"mean": [12, 28], "concentration": [20, 8]},
        "divided": {"probs": [0.9, 0.6]},
        "size": {"loc": [1000, 1200], "variance": [100**2, 150**2]},
    }
    truth = jt.PTMM.using(observations=parts)([0.5, 0.5], STICKY, observations=given)
    cells = truth.sample(jax.random.key(seed), random_forest([7] * 100))
    hours = cells.node_columns["lifetime"]
    filmed = {"lifetime": np.minimum(hours, 30), "lost": hours > 30}
    return truth, replace(cells, node_columns={**cells.node_columns, **filmed})


def in_order(model):
    """The parameters but for the root's, with the short-lived state first."""
    order = np.argsort(np.reshape(model.parameters["lifetime.mean"], (-1, 2)).mean(0))
    found = {name: np.asarray(values)[..., order] for name, values in model.parameters.items()}
    found["child"] = found.pop("child")[..., order, 0]
    return np.concatenate([found[name] for name in sorted(found) if name != "root"], -1)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.slow
@pytest.mark.parametrize("fitter", BAYESIAN)
def test_simulated_lineages_are_recovered(fitter):
    truth, cells = lineages(0)
    draws = in_order(fitter(truth.spec, cells, num_states=2, **BAYESIAN[fitter]).draws)
    assert (abs(draws.mean(0) - in_order(truth)) < 3.5 * draws.std(0)).all()
    assert (draws.std(0) < 0.3 * in_order(truth)).all()


@pytest.mark.slow
def test_intervals_cover_over_many_simulations():
    covered = []
    for seed in range(20):
        truth, cells = lineages(seed)
        fit = jt.fit_gibbs(truth.spec, cells, num_states=2, seed=seed, **BAYESIAN[jt.fit_gibbs])
        low, high = np.quantile(in_order(fit.draws), [0.05, 0.95], axis=0)
        covered.append((low < in_order(truth)) & (in_order(truth) < high))
    print(np.mean(covered), np.mean(covered, 0))
    assert 0.83 < np.mean(covered) < 0.97


@pytest.mark.slow
def test_em_map_and_shards_reach_one_mode(tmp_path):
    truth, cells = lineages(0)
    em = jt.fit_em(truth.spec, cells, num_states=2)
    assert em.converged
    assert em.model.log_prob(cells).sum() > truth.log_prob(cells).sum()
    assert_allclose(in_order(jt.fit_map(truth, cells).model), in_order(em.model), rtol=0.02)
    shards = jt.write_shards(cells, tmp_path / "shards", nodes=600)
    assert_allclose(jt.fit_em(em, shards).history[-1], em.history[-1], rtol=1e-5)


@pytest.mark.parametrize("fitter", [jt.fit_gibbs, jt.fit_vb, slow(jt.fit_nuts), slow(jt.fit_svi)])
def test_conjugate_parts_have_the_posterior_of_quadrature(fitter):
    rng = np.random.default_rng(0)
    x, n = rng.normal(50, 4, 40), rng.poisson(2, 40)
    parts = {"x": emissions.Normal(), "n": emissions.Poisson()}
    # Laplace's method puts the variance 0.21 deviations low, which leaves little room for noise.
    options = BAYESIAN[fitter] | {"num_samples": 10_000 if fitter is jt.fit_vb else 1000}
    draws = fitter(
        jt.PTMM.using(observations=parts), alone(x=x, n=n), num_states=1, **options
    ).draws

    loc, variance = np.meshgrid(np.linspace(45, 55, 200), np.linspace(3, 50, 200))
    density = stats.norm(loc, variance**0.5).logpdf(x[:, None, None]).sum(0)
    density += stats.norm(x.mean(), 3 * x.std()).logpdf(loc)
    density += stats.invgamma(1, scale=0.01 * x.var()).logpdf(variance)
    rate = stats.gamma(0.2 + n.sum(), scale=1 / (40 + 0.2 / n.mean()))
    for name, grid in [("x.loc", loc), ("x.variance", variance), ("n.rate", None)]:
        mean, std = rate.mean(), rate.std()
        if grid is not None:
            mean = np.average(grid, weights=np.exp(density))
            std = np.average((grid - mean) ** 2, weights=np.exp(density)) ** 0.5
        assert abs(draws.parameters[name].mean() - mean) < 0.25 * std
        assert_allclose(draws.parameters[name].std(), std, rtol=0.15)


@pytest.mark.slow
def test_draws_of_a_covariance_have_the_mean_of_the_inverse_wishart():
    x = np.random.default_rng(0).multivariate_normal([0, 9], [[1, 6], [6, 100]], 12)
    spec = jt.PTMM.using(observations={"x": emissions.Normal("full")})
    draws = jt.fit_gibbs(spec, alone(x=x), num_states=1, num_chains=1, num_samples=1500).draws
    # The prior on the location is nearly flat, so it takes one degree of freedom from 12 + 3.
    scatter = 12 * np.cov(x.T, bias=True) + 0.02 * np.diag(x.var(0))
    assert_allclose(draws.parameters["x.covariance"].mean(0)[0], scatter / (14 - 3), rtol=0.06)


@pytest.mark.parametrize("fitter", [jt.fit_em, slow(jt.fit_nuts)])
def test_a_users_family(fitter):
    spec = jt.PTMM.using(observations={"x": Laplace()})
    truth = spec([0.5, 0.5], STICKY, observations={"x": {"loc": [-300, 500], "scale": [50, 100]}})
    trees = truth.sample(jax.random.key(0), random_forest([7] * 100))
    found = fitter(spec, trees, num_states=2, **BAYESIAN.get(fitter, {})).model.observations["x"]
    assert_allclose(np.sort([found.loc, found.scale]), [[-300, 500], [50, 100]], rtol=0.2)


@pytest.mark.parametrize(
    "family",
    [emissions.Normal(), emissions.Gamma(), slow(emissions.FromNumPyro(dist.Normal))],
    ids=repr,
)
def test_no_variance_collapses_and_units_do_not_matter(family):
    x = np.append(np.full(300, 2.0), np.random.default_rng(0).gamma(9, size=300))
    spec = jt.PTMM.using(observations={"x": family})
    plain = jt.fit_em(spec, alone(x=x), num_states=2).model.observations["x"].distribution
    assert 1e-5 < np.sqrt(plain.variance).min() < 0.2
    if not isinstance(family, emissions.FromNumPyro):
        scaled = (
            jt.fit_em(spec, alone(x=x * 1e-6), num_states=2).model.observations["x"].distribution
        )
        assert_allclose(np.sort(scaled.variance) * 1e12, np.sort(plain.variance), rtol=0.05)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxtree.ConvergenceWarning")
@pytest.mark.parametrize("name", SPECS)
@pytest.mark.parametrize(
    ("fitter", "options"),
    [
        (jt.fit_em, {"max_iter": 10}),
        (jt.fit_map, {"max_iter": 40}),
        (jt.fit_vb, {"max_iter": 10, "num_samples": 5}),
        (jt.fit_svi, {"num_steps": 60, "batch_size": 6, "num_samples": 5}),
        (jt.fit_gibbs, {"num_chains": 1, "num_warmup": 15, "num_samples": 5}),
        (jt.fit_nuts, {"num_chains": 1, "num_warmup": 20, "num_samples": 5, "max_tree_depth": 4}),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_every_fitter_takes_every_part(name, fitter, options, tmp_path):
    spec, trees = SPECS[name], forest([4] * 12, seed=1)
    trees = replace(
        trees, node_columns={**trees.node_columns, "counts": trees.node_columns["count"]}
    )
    start = random_model(spec)
    jt.save(fitter(start, trees, **options), tmp_path / "fit")
    fit = jt.load(tmp_path / "fit", spec)
    assert log_prob(fit.model, trees).sum() > log_prob(start, trees).sum()
    if hasattr(fit, "draws"):
        assert set(fit.to_arviz(num_predictive=2).posterior.data_vars) == set(spec.axes)


@pytest.mark.parametrize("fitter", [jt.fit_em, jt.fit_gibbs, *map(slow, [jt.fit_map, jt.fit_svi])])
def test_evidence_of_ones_own_goes_to_the_fitters(fitter):
    trees, rng = random_forest([5] * 60).map_labels(lambda _: None), np.random.default_rng(0)
    states = (rng.random(300) < np.where(trees.parents < 0, 0.1, 0.8)).astype(int)
    known = np.where(np.eye(2)[states], 0, -np.inf)
    options = {jt.fit_svi: {"batch_size": 20}, jt.fit_gibbs: BAYESIAN[jt.fit_gibbs]}.get(fitter, {})
    fit = fitter(jt.PTMM, trees, num_states=2, log_emissions=known, prior=1, **options)
    root = fit.draws.root.mean(0) if hasattr(fit, "draws") else fit.model.root
    assert_allclose(root[1], states[trees.parents < 0].mean(), atol=0.03)
    if hasattr(fit, "draws"):
        assert_allclose(
            fit.log_likelihood, fit.draw_log_probs(trees, log_emissions=known), rtol=1e-6
        )
        assert_allclose(fit.posterior(trees, log_emissions=known), np.eye(2)[states], atol=1e-5)


def test_frozen_parameters_zero_rates_and_priors_of_ones_own():
    x = np.random.default_rng(0).normal(5, 1, 50)
    spec = jt.PTMM.using(observations={"x": emissions.Normal()})
    options = {"frozen": {"x.variance": [4.0]}, "prior": {"x.loc": dist.Normal(0, 0.4)}}
    found = jt.fit_em(spec, alone(x=x), num_states=1, **options).model.observations["x"]
    assert found.variance == 4
    assert_allclose(found.loc, x.sum() / 4 / (50 / 4 + 1 / 0.16), rtol=1e-3)

    parts = {"state": emissions.KnownState()}
    spec = jt.PTMM.using(observations=parts, transitions=jt.transitions.ContinuousTime("t"))
    columns = {"state": [0, 0, 1, 1, 1], "t": [np.nan, 2, 2, 2, 2]}
    star = jt.Forest.from_arrays([-1, 0, 0, 0, 0], [None] * 5, node_columns=columns)
    rates = jt.fit_em(spec([1, 0], rates=[[-1, 1], [0, 0]]), star, prior=1).model.rates
    assert_allclose(rates, np.log(4) / 2 * np.array([[-1, 1], [0, 0]]), rtol=1e-2)


def test_a_model_that_is_right_learns_from_the_nodes_of_unknown_state():
    parts = {"x": emissions.Normal(), "known": emissions.KnownState()}
    given = {"x": {"loc": [0, 3], "variance": [1, 1]}}
    truth = jt.PTMM.using(observations=parts)([0.5, 0.5], STICKY, observations=given)
    trees = truth.sample(jax.random.key(0), random_forest([7] * 600))
    known = np.where(np.arange(4200) % 30, np.nan, trees.node_columns["known"])
    trees = replace(trees, node_columns={**trees.node_columns, "known": known})
    default, free = (jt.fit_em(start, trees, num_states=2) for start in (truth.spec, truth))
    assert_allclose(
        default.model.observations["x"].loc, free.model.observations["x"].loc, atol=5e-3
    )


def test_a_large_forest_is_fitted_in_pieces_to_the_same_model(monkeypatch):
    truth, cells = lineages(0)
    options = {"weights": np.arange(100) % 3, "log_emissions": np.tile([0, 0.3], (700, 1))}
    whole = jt.fit_em(truth, cells, **options)
    monkeypatch.setattr(data, "_PIECE_NODES", 345)
    cut = jt.fit_em(truth, cells, **options)
    assert_allclose(cut.history[[0, -1]], whole.history[[0, -1]], rtol=1e-5)


def test_selection_and_the_classifier_take_a_description():
    spec = jt.PTMM.using(observations={"x": emissions.Normal()})
    x = np.random.default_rng(0).normal(np.arange(600) % 2 * 8)
    assert jt.select_states(spec, alone(x=x), [1, 2], folds=2).model.num_states == 2

    trees, classes = jt.parse(["(a (a (a a)))", "(a a a a)"] * 10), ["deep", "wide"] * 10
    by_shape = MarkovClassifier(1, model=jt.PTMM.using(shape=True)).fit(trees, classes)
    assert by_shape.predict(jt.parse(["(a a a a a a)", "(a (a (a (a a))))"])).tolist() == [
        "wide",
        "deep",
    ]
