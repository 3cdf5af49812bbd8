"""Parts against other libraries and published values."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM, PoissonHMM
from numpy.testing import assert_allclose
from scipy import linalg, stats

import jaxtree as jt
from jaxtree import emissions, transitions
from jaxtree.transitions.continuous_time import transition_matrices
from tests.reference import random_forest
from tests.test_models import TABLES

START, STEP = np.array([0.3, 0.7]), np.array([[0.8, 0.2], [0.4, 0.6]])
WHOLE = jt.PSTMM.using(shape=True)(
    **TABLES, has_children=[0.7, 0.2], has_younger=[0.4, 0.1], vocabulary=["a", "b"]
)


def paths(values, length):
    nodes = np.arange(len(values))
    parents = np.where(nodes % length, nodes - 1, -1)
    return jt.Forest.from_arrays(parents, [None] * len(nodes), node_columns={"x": values})


def one_step(family, parameters, values, hmm):
    """Our model and hmmlearn's have the same scores, and each takes one step of EM."""
    spec, trees = jt.PTMM.using(observations={"x": family}), paths(values, 20)
    model = spec(START, STEP, observations={"x": parameters})
    hmm.startprob_, hmm.transmat_, rows = START, STEP, values.reshape(len(values), -1)
    assert_allclose(model.log_prob(trees).sum(), hmm.score(rows, trees.sizes), rtol=1e-11)
    with pytest.warns(jt.ConvergenceWarning):
        model = jt.fit_em(model, trees, prior=1, accelerate=False, max_iter=1).model
    hmm.fit(rows, trees.sizes)
    assert_allclose(model.child, hmm.transmat_, atol=1e-10)
    assert_allclose(model.root, hmm.startprob_, atol=1e-10)
    return model.observations["x"].distribution


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("kind", ["diagonal", "full"])
def test_normal_equals_hmmlearn(kind):
    values = np.random.default_rng(0).normal(size=(60, 2)) @ [[1, 0.5], [0, 2]]
    hmm = GaussianHMM(2, kind[:4], init_params="", n_iter=1, covars_prior=0, covars_weight=0)
    hmm.means_ = loc = np.array([[0, 1.0], [1, -1]])
    full = np.array([[[1, 0.3], [0.3, 2]], np.eye(2)])
    hmm.covars_ = spread = full if kind == "full" else np.diagonal(full, 0, 1, 2)
    given = {"loc": loc, "covariance" if kind == "full" else "variance": spread}
    ours = one_step(emissions.Normal(kind, size=2), given, values, hmm)
    assert_allclose(ours.mean, hmm.means_, atol=1e-9)
    matrices = ours.covariance_matrix if kind == "full" else ours.variance[:, None] * np.eye(2)
    assert_allclose(matrices, hmm.covars_, atol=1e-9)


@pytest.mark.usefixtures("float64")
def test_poisson_equals_hmmlearn():
    hmm = PoissonHMM(2, init_params="", n_iter=1)
    hmm.lambdas_, values = np.array([[1.0], [4]]), np.random.default_rng(0).poisson(3, 60)
    ours = one_step(emissions.Poisson(), {"rate": [1, 4]}, values, hmm)
    assert_allclose(ours.rate, hmm.lambdas_[:, 0], atol=1e-9)


def test_continuous_time_equals_felsensteins_pruning():
    rng, shapes = np.random.default_rng(0), random_forest([40])
    lengths = rng.exponential(size=40) * rng.choice([0, 1e-6, 1, 1, 300], 40)
    is_tip = ~np.isin(np.arange(40), shapes.parents)
    lengths, bases = lengths + 0.01 * is_tip, np.where(is_tip, rng.choice(list("ACGT"), 40), None)
    rates = rng.exponential(size=(4, 4)) * (1 - np.eye(4))
    rates -= np.diag(rates.sum(1))
    below = np.array([[base in (None, each) for each in "ACGT"] for base in bases], float)
    for node in range(39, 0, -1):
        below[shapes.parents[node]] *= linalg.expm(rates * lengths[node]) @ below[node]

    parts = {"base": emissions.KnownState(list("ACGT"))}
    spec = jt.PTMM.using(observations=parts, transitions=transitions.ContinuousTime("t"))
    tree = replace(shapes, node_columns={"base": bases, "t": lengths})
    model = spec(root=[0.25] * 4, rates=rates)
    assert_allclose(model.log_prob(tree), [np.log(below[0].mean())], rtol=1e-5)
    assert model.num_parameters == 3 + 12


def test_tiny_chances_of_change_keep_their_relative_accuracy():
    rates, lengths = np.array([[-1.0, 1, 0], [0, -2, 2], [0, 0, 0]]), np.array([1e-8, 0.3, 30])
    exact = [(-np.expm1(-lengths)) ** 2, np.exp(-lengths)]
    ours = jax.jit(transition_matrices)(rates, lengths)
    assert_allclose([ours[:, 0, 2], ours[:, 0, 0]], exact, rtol=3e-5)


def test_censored_values_far_in_the_tail():
    x = np.array([1.0, 5, 30, 100, 400])
    trees = replace(paths(x, 1), node_columns={"x": x, "seen": np.zeros(5)})
    tail = np.arange(1, 2000)[:, None]
    for family, parameters, exact in [
        (emissions.Gamma, {"mean": [3], "concentration": [4]}, stats.gamma(4, scale=0.75).logsf(x)),
        (emissions.Normal, {"loc": [3], "variance": [4]}, stats.norm(3, 2).logsf(x)),
        (emissions.Poisson, {"rate": [3]}, np.logaddexp.reduce(stats.poisson(3).logpmf(x + tail))),
    ]:
        spec = jt.PTMM.using(observations={"x": family(uncensored="seen")})
        model = spec([1], [[1]], observations={"x": parameters})
        assert_allclose(model.log_prob(trees), exact, rtol=2e-5)


def test_censored_values_of_a_very_sharp_gamma():
    x, shape = np.array([0.99, 1, 1.004, 1.01]), 1e5
    trees = replace(paths(x, 1), node_columns={"x": x, "seen": np.zeros(4)})
    spec = jt.PTMM.using(observations={"x": emissions.Gamma(uncensored="seen")})
    model = spec([1], [[1]], observations={"x": {"mean": [1], "concentration": [shape]}})
    assert_allclose(model.log_prob(trees), stats.gamma(shape).logsf(x * shape), rtol=1e-3)


def test_reference_values_with_shape():
    trees = jt.parse(["(a)", "(a (a) (b))"], "sexpr")
    assert_allclose(np.exp(WHOLE.log_prob(trees)), [0.24, 0.00297105408], rtol=1e-6)


def test_whole_trees_come_as_often_as_their_probability_says():
    count = 40_000
    texts, seen = np.unique(
        jt.to_strings(WHOLE.sample(jax.random.key(0), count)), return_counts=True
    )
    expected = count * np.exp(np.asarray(WHOLE.log_prob(jt.parse(texts)), float))
    common = expected > 20
    assert common.sum() > 30
    cells = [np.append(each[common], count - each[common].sum()) for each in (seen, expected)]
    assert stats.chisquare(*cells).pvalue > 1e-3


@pytest.mark.usefixtures("float64")
def test_probabilities_sum_to_one_over_labels_columns_and_shapes():
    parts = {"c": emissions.Categorical(["x", "y"]), "b": emissions.Bernoulli()}
    spec = jt.OTMM.using(observations=parts, transitions=transitions.ByCategory("e", [0, 1]))
    given = {"c": {"probs": STEP}, "b": {"probs": [0.1, 0.6]}}
    model = spec(
        START, [STEP, STEP[::-1]], [STEP[:, ::-1], STEP], STEP, ["a", "b"], observations=given
    )
    label, c, b = np.indices((2,) * 9).reshape(3, 3, -1).swapaxes(1, 2).reshape(3, -1)
    parents = np.repeat(np.arange(512) * 3, 3)
    parents[::3] = -1
    columns = {"c": np.array(["x", "y"])[c], "b": b, "e": np.tile([0, 1, 0], 512)}
    trees = jt.Forest.from_arrays(parents, label, ["a", "b"], node_columns=columns)
    assert_allclose(np.exp(model.log_prob(trees)).sum(), 1, rtol=1e-10)

    # With no label, these are the chances of all the shapes of up to nine nodes.
    shapes = layer = [[-1]]
    for size in range(1, 9):
        layer = [[*tree, parent] for tree in layer for parent in _right_edge(tree, size - 1)]
        shapes = shapes + layer
    every = jt.concatenate(jt.Forest.from_arrays(tree, [None] * len(tree)) for tree in shapes)
    chances = {"has_children": [0.02, 0.01], "has_younger": [0.01, 0.005]}
    small = WHOLE.spec(**TABLES, **chances, vocabulary=["a", "b"])
    assert_allclose(np.exp(small.log_prob(every)).sum(), 1, rtol=1e-9)


def _right_edge(parents, node):
    while node >= 0:
        yield node
        node = parents[node]
