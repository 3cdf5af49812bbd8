"""What every model class must do, against enumeration."""

import pickle
from collections import Counter
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxtree as jt
from jaxtree.models.query import Query
from tests.reference import CLASSES, enumerate_tree, labelings, random_forest, random_model

TREES = jt.concatenate([random_forest([1, 2, 3, 4, 5, 5]), jt.parse(["(a b c (a b c))"], "sexpr")])

pytestmark = pytest.mark.usefixtures("float64")


# A mixture with states compiles for longest, and the contract of the parts has one too.
QUICK_FIRST = [*CLASSES[:-1], pytest.param(CLASSES[-1], marks=pytest.mark.slow)]


@pytest.fixture(params=QUICK_FIRST, ids=lambda cls: cls.__name__)
def model(request, float64):
    return random_model(request.param)


def with_zeros(model):
    """Forbid the first entry of the first row of every table but a mixture's weights."""
    changed = {name: np.array(table) for name, table in model.tables._asdict().items()}
    for name, table in changed.items():
        if name != "weights":
            table.reshape(-1, table.shape[-1])[0, 0] = 0
            table /= table.sum(-1, keepdims=True)
    return model.replace(**changed)


def assert_enumerated(model, trees, extra=None):
    parts = [None] * len(trees) if extra is None else np.split(extra, trees.offsets[1:-1])
    totals, joints, posteriors, counts = zip(
        *(enumerate_tree(model, *pair) for pair in zip(trees, parts, strict=True)), strict=True
    )
    assert_allclose(np.exp(model.log_prob(trees, log_emissions=extra)), totals, rtol=1e-10)
    posterior = model.posterior(trees, log_emissions=extra)
    assert_allclose(posterior, np.concatenate(posteriors), atol=1e-10)
    for name, table in model.expected_counts(trees, log_emissions=extra)._asdict().items():
        assert_allclose(table, sum(each[name] for each in counts), atol=1e-10, err_msg=name)
    states, best = model.viterbi(trees, log_emissions=extra)
    assert_allclose(np.exp(best), [max(joint.values()) for joint in joints], rtol=1e-10)
    for joint, own in zip(joints, np.split(np.asarray(states), trees.offsets[1:-1]), strict=True):
        reached = max(p for (_, states), p in joint.items() if states == tuple(own))
        assert_allclose(reached, max(joint.values()), rtol=1e-10)
    return counts


def test_scores_posteriors_counts_and_best_states(model):
    counts = assert_enumerated(model, TREES)
    for name, table in model.tree_counts(TREES)._asdict().items():
        assert_allclose(table, [each[name] for each in counts], atol=1e-10, err_msg=name)


def test_structural_zeros(model):
    assert_enumerated(with_zeros(model), TREES)


def test_log_emissions(model):
    extra = np.random.default_rng(1).normal(size=(TREES.num_nodes, model.num_states))
    extra[4, 0] = -np.inf
    assert_enumerated(model, TREES, extra)


def test_missing_labels(model):
    trees = TREES.map_labels({"b": None})
    if model.spec.cls is jt.LabelPairModel:
        with pytest.raises(jt.JaxtreeError, match=r"tree \d+ has a missing label"):
            model.log_prob(trees)
    else:
        assert_enumerated(model, trees)


def test_probabilities_sum_to_one(model):
    assert_allclose(np.exp(model.log_prob(labelings(TREES[3], "abc"))).sum(), 1, rtol=1e-10)


@pytest.mark.parametrize("change", [lambda model: model, with_zeros], ids=["dense", "zeros"])
def test_label_conditionals(model, change):
    model, trees = change(model), TREES[[0, 2, 6]]
    expected = np.zeros((trees.num_nodes, 3))
    for node, code in np.ndindex(expected.shape):
        labels = trees.labels.copy()
        labels[node] = code
        changed = replace(trees, labels=labels)[int(trees.tree_index[node])]
        expected[node, code] = np.exp(model.log_prob(changed)[0])
    defined = expected.sum(1) > 0
    expected = expected[defined] / expected[defined].sum(1, keepdims=True)
    assert_allclose(np.asarray(model.label_conditionals(trees))[defined], expected, atol=1e-9)
    own = expected[np.arange(len(expected)), trees.labels[defined]]
    assert_allclose(np.exp(-model.surprise(trees))[defined], own, atol=1e-9)


def assert_drawn_from(draws, probabilities):
    seen = Counter(map(tuple, draws.tolist()))
    assert set(seen) <= set(probabilities)
    if len(probabilities) > 1:
        expected = np.array(list(probabilities.values()))
        expected *= len(draws) / expected.sum()
        observed = np.array([seen[key] for key in probabilities])
        # The test needs five expected draws in a cell, so the rarest outcomes share one.
        order = np.argsort(expected)
        pooled = max((expected < 5).sum(), np.searchsorted(expected[order].cumsum(), 5) + 1)
        cells = [
            np.add.reduceat(x[order], [0, *range(pooled, len(x))]) for x in (observed, expected)
        ]
        assert stats.chisquare(*cells).pvalue > 1e-3


def test_samplers_follow_the_model_for_copies_of_one_tree(model):
    tree = jt.parse(["(a (b c) a)"], "sexpr")
    copies = tree[np.zeros(20_000, int)]
    by_states = Counter()
    for (_, states), p in enumerate_tree(model, tree)[1].items():
        by_states[states] += p
    drawn = model.sample_states(jax.random.key(0), copies)
    assert_drawn_from(np.asarray(drawn).reshape(-1, 4), by_states)

    every = labelings(tree, "abc")
    by_labels = {tuple(t.labels.tolist()): enumerate_tree(model, t)[0] for t in every}
    sampled = model.sample_labels(jax.random.key(1), copies)
    assert np.array_equal(sampled.parents, copies.parents)
    assert_drawn_from(sampled.labels.reshape(-1, 4), by_labels)


def test_jit_and_vmap_give_padded_results(model):
    batch, other = jt.pack(TREES, model.vocabulary), random_model(model.spec, seed=1)
    both = jax.tree.map(lambda *tables: jnp.stack(tables), model, other)
    query = jax.jit(jax.vmap(lambda m, b: (m.log_prob(b), m.posterior(b)), (0, None)))
    scores, posteriors = query(both, batch)
    for index, each in enumerate([model, other]):
        assert_allclose(scores[index][batch.tree_mask], each.log_prob(TREES), rtol=1e-10)
        assert_allclose(posteriors[index][batch.node_mask], each.posterior(TREES), atol=1e-10)
    assert not scores[:, ~batch.tree_mask].any()
    assert not posteriors[:, ~batch.node_mask].any()


def assert_slope_matches_differences(function, point):
    rng = np.random.default_rng(0)
    direction = jax.tree.map(lambda x: x * rng.normal(size=x.shape), point)
    slopes = jax.tree.leaves(jax.tree.map(jnp.vdot, jax.grad(function)(point), direction))

    def moved(step):
        return function(jax.tree.map(lambda x, d: x + step * d, point, direction))

    assert_allclose(sum(slopes), (moved(1e-6) - moved(-1e-6)) / 2e-6, rtol=1e-6, atol=1e-8)


def test_gradients_equal_finite_differences(model):
    weights = np.linspace(-1, 2, len(TREES))
    assert_slope_matches_differences(lambda m: m.log_prob(TREES) @ weights, model)
    assert_slope_matches_differences(lambda m: m.viterbi(TREES)[1] @ weights, model)
    gradient = jax.grad(lambda m: m.log_prob(TREES).sum())(with_zeros(model))
    assert all(np.isfinite(table).all() for table in jax.tree.leaves(gradient))


@pytest.mark.parametrize("change", [lambda model: model, with_zeros], ids=["dense", "zeros"])
def test_gradients_of_posteriors_and_counts(change):
    extra = jnp.array(np.random.default_rng(1).normal(size=(TREES.num_nodes, 2)))

    def loss(point):
        model, extra = point
        posterior = model.posterior(TREES, log_emissions=extra)
        return (posterior**2).sum() + jnp.sin(model.expected_counts(TREES).sibling).sum()

    assert_slope_matches_differences(loss, (change(random_model(jt.PSTMM)), extra))


def test_the_hessian_by_the_evidence_is_the_covariance_of_the_states():
    """`jax.hessian`, which NumPyro's Laplace approximation calls, batches only the tangents."""
    model, tree = random_model(jt.PSTMM), TREES[int(TREES.sizes.argmax())]
    zeros = jnp.zeros((tree.num_nodes, 2))
    hessian = jax.hessian(lambda extra: model.log_prob(tree, log_emissions=extra)[0])(zeros)
    posterior = model.posterior(tree)
    known = model.posterior(tree, log_emissions=zeros.at[-1, 0].set(-jnp.inf))
    assert_allclose(hessian[-1, 1], posterior[-1, 1] * (known - posterior), atol=1e-9)


def test_an_empty_forest(model):
    assert model.log_prob(TREES[:0]).shape == (0,)
    assert model.posterior(TREES[:0]).shape == (0, model.num_states)
    assert not any(table.any() for table in model.expected_counts(TREES[:0]))


def test_pickle(model):
    assert pickle.loads(pickle.dumps(model.spec)) == model.spec
    assert_allclose(pickle.loads(pickle.dumps(model)).log_prob(TREES), model.log_prob(TREES))


def test_save_and_load(model, tmp_path):
    jt.save(model, tmp_path / "model")
    loaded = jt.load(tmp_path / "model")
    assert jax.tree.structure(loaded) == jax.tree.structure(model)
    assert all(map(np.array_equal, loaded.tables, model.tables))


@pytest.mark.filterwarnings("ignore:.*reached max_iter")
def test_em_follows_the_enumerated_counts_and_never_descends(model):
    fit = jt.fit_em(model, TREES, prior=1, accelerate=False, max_iter=1, tol=0)
    counts = [enumerate_tree(model, tree)[3] for tree in TREES]
    for name, table in fit.model.tables._asdict().items():
        total = sum(each[name] for each in counts)
        assert_allclose(table, total / total.sum(-1, keepdims=True), atol=1e-10, err_msg=name)
    start, trees = with_zeros(model), jt.parse(["(b b (c b c))", "(c b)"], "sexpr")

    def objective(model):
        tables = [np.asarray(table) for table in model.tables]
        prior = sum(0.5 * np.log(table[table > 0]).sum() for table in tables)
        return prior + sum(np.log(enumerate_tree(model, tree)[0]) for tree in trees)

    # A history is cut where it falls, so each step is judged by the enumeration instead.
    fits = [jt.fit_em(start, trees, prior=1.5, tol=0, max_iter=steps) for steps in range(7)]
    reached = [objective(fit.model) for fit in fits]
    assert_allclose([fit.history[-1] for fit in fits], reached, rtol=1e-9)
    assert (np.diff(reached) > -1e-9).all()
    assert reached[-1] > reached[0] + 0.1
    for fitter in (jt.fit_em, jt.fit_vb):
        # A fall would give a warning, which is an error here.
        fit = fitter(start, trees, prior=1.5, tol=1e-9)
        for table, given in zip(fit.model.tables, start.tables, strict=True):
            assert np.array_equal(table == 0, given == 0)


def test_drawn_counts_average_to_the_expected_counts(model):
    copies = TREES[np.arange(7000) % len(TREES)]
    query, family, log = Query(model, copies), model.spec.family, model.log_parameters()
    mass = family.draw_mass(log, query.data, query.weights(), jax.random.key(0))
    drawn = family.statistics(log, query.data.rows, mass)
    for name, expected in model.expected_counts(copies)._asdict().items():
        count = drawn[name]
        assert not (count % 1).any()
        assert (abs(count - expected) <= 6 * np.sqrt(expected) + 1).all()
