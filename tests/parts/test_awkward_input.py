"""Columns as people really hold them, and models at the edges of their range."""

from dataclasses import replace
from decimal import Decimal

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from scipy import stats

import jaxtree as jt
from jaxtree import bayes, emissions, transitions
from jaxtree.trees.vocabulary import UNKNOWN

TABLES = {"root": [0.4, 0.6], "child": [[0.7, 0.3], [0.2, 0.8]]}
TIMED = jt.PTMM.using(
    observations={"x": emissions.Bernoulli()},
    transitions=transitions.ContinuousTime("t"),
    labels=False,
)


def cherry(**columns):
    return jt.Forest.from_arrays([-1, 0, 0], [None] * 3, node_columns=columns)


def model_with(family, **parameters):
    spec = jt.PTMM.using(observations={"x": family}, labels=False)
    return spec(**TABLES, observations={"x": parameters})


@pytest.mark.parametrize(
    "doses", [[0.1, 0.2, 0.1], np.float32([0.1, 0.2, 0.1]), [*map(Decimal, [".1", ".20", ".1"])]]
)
def test_a_fraction_is_one_category_in_any_precision(doses):
    family = emissions.Categorical([0.1, 0.2, UNKNOWN])
    model = model_with(family, probs=[[0.6, 0.3, 0.1]] * 2)
    assert_allclose(np.exp(model.log_prob(cherry(x=doses))), 0.6 * 0.3 * 0.6, 1e-5)


@pytest.mark.parametrize("rate", [0.5, 40, 1e5, 1e7])
def test_large_counts_keep_their_precision(rate):
    counts = np.round(rate + np.sqrt(rate) * np.array([-0.7, 0.4, 2]))
    model = model_with(emissions.Poisson(), rate=[rate, rate])
    expected = stats.poisson.logpmf(counts, rate).sum()
    assert_allclose(model.log_prob(cherry(x=counts)), expected, atol=3e-3)


@pytest.mark.parametrize("nothing", [None, np.nan])
def test_a_column_of_vectors_may_be_all_missing(nothing):
    model = model_with(emissions.Normal(size=2), loc=np.eye(2), variance=np.ones((2, 2)))
    assert_allclose(model.log_prob(cherry(x=[nothing] * 3)), 0, atol=1e-6)


def test_lengths_may_be_numerals_but_not_durations():
    model = TIMED(root=[0.5, 0.5], rates=[[-1, 1], [2, -2]], x={"probs": [0.1, 0.9]})
    as_numbers = model.log_prob(cherry(x=[0, 1, 1], t=[None, 1, 0.5]))
    assert model.log_prob(cherry(x=[0, 1, 1], t=[None, "1", ".5"])) == as_numbers
    with pytest.raises(jt.JaxtreeError, match=r"node 1 .* plain number"):
        model.log_prob(cherry(x=[0, 1, 1], t=np.array([0, 10**9, 10**9], "m8[ns]")))


def test_continuous_time_with_one_state():
    model = jt.fit_em(TIMED, cherry(x=[0, 1, 1], t=[0, 1, 2]), num_states=1, prior=1).model
    assert_allclose(model.observations["x"].probs, 2 / 3, 1e-5)


def test_states_that_no_node_is_known_to_be_in_are_found():
    rng = np.random.default_rng(0)
    states = rng.integers(3, size=200)
    columns = {"x": rng.normal(5.0 * states), "k": np.where(states == 1, 1, np.nan)}
    columns["k"][40:] = np.nan
    parents = np.where(np.arange(200) % 5, np.arange(200) // 5 * 5, -1)
    trees = replace(jt.Forest.from_arrays(parents, [None] * 200), node_columns=columns)
    spec = jt.PTMM.using(observations={"x": emissions.Normal(), "k": emissions.KnownState()})
    found = jt.fit_em(spec, trees, num_states=3).model.observations["x"].loc
    assert_allclose([found.min(), found[1], found.max()], [0, 5, 10], atol=0.4)


def test_parameters_may_be_nested_or_taken_from_another_model():
    first, second = (model_with(emissions.Poisson(), rate=[k, 2 * k]) for k in (1, 3))
    for changes in ({"observations": second.observations}, {"x": {"rate": [3, 6]}}):
        assert first.replace(**changes).observations["x"].rate.tolist() == [3, 6]
    with pytest.raises(jt.JaxtreeError, match="dict of parameters"):
        first.replace(observations={"x": [3, 6]})


@pytest.mark.slow
def test_the_support_of_a_chance_is_by_state():
    spec, support = jt.PTMM.using(shape=True), {"has_children": [True, False]}
    draw = handlers.seed(lambda: bayes.sample_model("m", spec, num_states=2, support=support), 0)
    chances = jax.jit(draw)().has_children
    assert 0 == chances[1] < chances[0] < 1


def test_a_mixture_answers_for_its_components():
    mixture = jt.Mixture([0.3, 0.7], [jt.PTMM(*TABLES.values(), np.eye(2), ["a", "b"])] * 2)
    assert mixture.has_states()
    assert mixture.from_tables(mixture.tables, mixture.vocabulary).spec == mixture.spec


def test_gradients_under_strict_promotion():
    model, batch = model_with(emissions.Poisson(), rate=[1, 2]), jt.pack(cherry(x=[0, 1, 2]))
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        gradient = jax.eval_shape(jax.grad(lambda m, b: m.log_prob(b).sum()), model, batch)
    assert gradient.spec == model.spec


@pytest.mark.parametrize("unit", [1.0, 1e-12, 1e12])
def test_the_prior_of_a_variance_holds_in_any_unit(unit):
    prior = emissions.Normal().priors(np.array(0.0), np.array(unit))["variance"]
    expected = stats.invgamma.logpdf(unit**2, 1, scale=0.01 * unit**2)
    assert_allclose(jax.jit(prior.log_prob)(unit**2), expected, 1e-5)
