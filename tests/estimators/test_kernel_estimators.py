"""What the kernel estimators choose, see and promise."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.ensemble import StackingRegressor, VotingClassifier
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import recall_score
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor

import jaxtree as jt
from jaxtree.kernels.marks import with_marks
from jaxtree.sklearn import (
    KernelClassifier,
    KernelRegressor,
    SubpathVectorizer,
    kernel_estimator,
    ridge,
)
from tests.kernels.reference import enumerated, forest, nodes, random_trees, sexpr

NESTED = random_trees(0, 400, most_nodes=8, labels="abc")
TREES = forest(NESTED)
OLD, NEW = TREES[:300], TREES[300:]
PLAIN = {"kernel": "subpath", "decay": 0.5, "alpha": 0.2}
SIALYLLACTOSES = ["Neu5Ac(a2-3)Gal(b1-4)Glc", "Neu5Ac(a2-6)Gal(b1-4)Glc"]


def edges(parent, child):
    """How often each tree has that edge."""
    pairs = ([(u[0], v[0]) for u in nodes(tree) for v in u[1]] for tree in NESTED)
    return np.array([each.count((parent, child)) for each in pairs])


HAS_AB = edges("a", "b") > 0


@pytest.mark.parametrize("outer", ["linear", "gaussian", "tanimoto"])
def test_given_settings_are_kernel_ridge_on_the_enumerated_kernels(outer):
    terms = [{"kernel": "sibling_path", "presence": True}, {"kernel": "ordered_tree", "decay": 0.3}]
    grams = []
    for term in terms:
        raw = enumerated(xs=NESTED[:30], **{"decay": 0.7} | term)
        own = raw.diagonal()
        cosines = raw / np.sqrt(np.outer(own, own))
        forms = {"linear": cosines, "gaussian": np.exp(2 * (cosines - 1))}
        grams.append(forms.get(outer, raw / (own + own[:, None] - raw)))
    gram, (y, weights) = np.mean(grams, axis=0), np.random.default_rng(0).random((2, 20))
    mean = np.average(y, weights=weights)
    expected = KernelRidge(0.1, kernel="precomputed").fit(gram[:20, :20], y - mean, weights)
    settings = {"decay": 0.7, "outer": outer, "gamma": 2 if outer == "gaussian" else None}
    fitted = KernelRegressor(terms, alpha=0.1, **settings).fit(TREES[:20], y, weights)
    assert_allclose(
        fitted.predict(TREES[20:30]), expected.predict(gram[20:, :20]) + mean, atol=1e-5
    )


def test_leave_one_out_equals_fitting_again():
    gram, rng = np.asarray(jt.kernels.subpath(TREES[:12]), float), np.random.default_rng(0)
    y, weights = rng.normal(size=(12, 2)), rng.random(12) + 0.5
    machine, held_out = ridge.fit_exact(gram.copy(), y, weights, 0.3)
    for tree, rest in enumerate(~np.eye(12, dtype=bool)):
        again = KernelRidge(0.3, kernel="precomputed")
        again.fit(gram[rest][:, rest], y[rest] - machine.intercepts, weights[rest])
        expected = again.predict(gram[[tree]][:, rest])[0] + machine.intercepts
        assert_allclose(held_out.scores[tree], expected, atol=1e-9)


@pytest.mark.parametrize(
    "given",
    [{}, {"decay": 0.45}, {"C": 2}, {"alpha": 0.7}, {"outer": "linear"}, {"gamma": 2}],
    ids=str,
)
def test_what_was_given_stays_and_what_was_chosen_gives_the_same_fit(given):
    fitted = KernelClassifier(**given).fit(TREES[:80], HAS_AB[:80])
    assert fitted.best_params_.items() >= given.items()
    if "decay" in given:
        assert {term.get("decay", 0.45) for term in fitted.best_params_["kernel"]} == {0.45}
    again = KernelClassifier(**fitted.best_params_).fit(TREES[:80], HAS_AB[:80])
    assert_allclose(again.predict_proba(NEW), fitted.predict_proba(NEW), atol=1e-4)


def test_the_search_follows_the_data():
    rng, signal = np.random.default_rng(0), edges("a", "b")[:300]
    clean, noisy = (KernelRegressor().fit(OLD, signal + s * rng.normal(size=300)) for s in (0, 2))
    assert noisy.best_params_["alpha"] >= 30 * clean.best_params_["alpha"]
    assert clean.score(NEW, edges("a", "b")[300:]) > 0.8
    # Where order means nothing, the kernels that see it are dropped.
    assert "subset_tree" not in [term["kernel"] for term in clean.best_params_["kernel"]]

    orders = [rng.permutation([*"abcde"]).tolist() for _ in range(200)]
    trees = sexpr(*(f"(r {' '.join(order)})" for order in orders))
    y = [abs(order.index("a") - order.index("b")) == 1 for order in orders]
    assert KernelClassifier().fit(trees[:150], y[:150]).score(trees[150:], y[150:]) > 0.95


def test_marks_are_nodes_in_preorder():
    trees = jt.parse(["Fuc(a1-3)[Gal(b1-4)]Glc", "Gal"], "iupac")
    first = (
        "Glc",
        [("(a1-3)", [("Fuc", [("<leaf>", [])])]), ("(b1-4)", [("Gal", [("<leaf>", [])])])],
    )
    expected = forest([("<root>", [first]), ("<root>", [("Gal", [("<leaf>", [])])])])
    assert with_marks(trees, "linkage", ends=True) == expected
    assert with_marks(trees, None, ends=False) == trees


@pytest.mark.parametrize("settings", [{}, PLAIN, {"C": 10}], ids=str)
def test_bonds_count_by_default(settings):
    fitted = KernelClassifier(format="iupac", **settings).fit(SIALYLLACTOSES, [3, 6])
    assert fitted.predict(["Neu5Gc(a2-6)GalNAc", "Neu5Gc(a2-3)GalNAc"]).tolist() == [6, 3]
    blind = clone(fitted).set_params(edge_labels=False).fit(SIALYLLACTOSES, [3, 6])
    assert np.ptp(blind.decision_function(SIALYLLACTOSES)) == 0
    with pytest.raises(jt.JaxtreeError, match="no node column 'linkage'"):
        fitted.predict(sexpr("(Gal Neu5Ac)"))


def test_the_vectorizer_names_bonds():
    names = SubpathVectorizer(format="iupac").fit(SIALYLLACTOSES).get_feature_names_out()
    assert {"(a2-3)", "(a2-6) > Neu5Ac"} <= set(names)


def test_being_a_leaf_counts():
    y = np.array([any(node == ("a", []) for node in nodes(tree)) for tree in NESTED])
    fitted = KernelClassifier("subpath").fit(OLD, y[:300])
    assert fitted.top_subpaths(1)[True][0][0] == "a > <leaf>"
    assert fitted.score(NEW, y[300:]) > KernelClassifier("subpath", ends=False).fit(
        OLD, y[:300]
    ).score(NEW, y[300:])


@pytest.mark.parametrize(("shape", "settings"), [((3,), {}), ((), {"vectors": "size"})])
def test_a_column_of_vectors_is_used(shape, settings):
    values = np.random.default_rng(0).normal(500, 20, (TREES.num_nodes, *shape))
    trees = replace(TREES, node_columns={"size": values})
    y = np.bincount(trees.tree_index, values.reshape(len(values), -1)[:, 0]) / trees.sizes
    fitted = KernelRegressor(**settings).fit(trees[:300], y[:300])
    assert fitted.score(trees[300:], y[300:]) > 0.7
    assert (
        KernelRegressor(vectors=False).fit(trees[:300], y[:300]).score(trees[300:], y[300:]) < 0.1
    )


@pytest.mark.parametrize("settings", [{}, {"C": 1}, {"rank": 60}], ids=str)
def test_probabilities_match_the_noise_in_the_classes(settings):
    rng = np.random.default_rng(1)
    picks = rng.integers(400, size=1200)
    y = HAS_AB[picks] ^ (rng.random(1200) < 0.2)
    fitted = KernelClassifier(**settings).fit(TREES[picks[:600]], y[:600])
    probabilities, predicted = fitted.predict_proba(TREES), fitted.predict(TREES)
    assert_array_equal(fitted.classes_[probabilities.argmax(axis=1)], predicted)
    accuracy = np.mean(predicted[picks[600:]] == y[600:])
    assert accuracy > 0.7
    assert abs(probabilities.max(axis=1)[picks[600:]].mean() - accuracy) < 0.05


def test_the_uncertainty_is_a_gaussian_processes_and_covers_new_values():
    y = edges("a", "b") + np.random.default_rng(0).normal(0, 0.3, 400)
    mean, spread = KernelRegressor(**PLAIN).fit(OLD, y[:300]).predict(NEW, return_std=True)
    rows = SubpathVectorizer().fit_transform(TREES).toarray()
    process = GaussianProcessRegressor(DotProduct(0, "fixed"), alpha=0.2).fit(rows[:300], y[:300])
    ratios = spread / np.sqrt(process.predict(rows[300:], return_std=True)[1] ** 2 + 0.2)
    assert_allclose(ratios, ratios.mean(), rtol=1e-4)
    assert 0.8 < np.std((y[300:] - mean) / spread) < 1.25


def test_several_outputs_of_any_size():
    y = np.c_[edges("a", "b") * 1e60, edges("b", "c"), np.ones(400)]
    fitted = KernelRegressor().fit(OLD, y[:300])
    mean, spread = fitted.predict(NEW, return_std=True)
    assert mean.shape == spread.shape == (100, 3)
    assert np.all(np.corrcoef(mean[:, :2].T, y[300:, :2].T).diagonal(2) > 0.9)
    assert_allclose(mean[:, 2], 1)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_several_labels_a_tree(form):
    y = np.c_[HAS_AB, edges("b", "c") > 0, np.zeros(400)].astype(int)
    fitted = KernelClassifier().fit(OLD, form(y[:300]))
    assert fitted.score(NEW, y[300:]) > 0.9
    assert_array_equal(fitted.predict_proba(NEW) > 0.5, fitted.predict(NEW))


def test_class_weights_favour_the_rare_class():
    y = np.random.default_rng(0).random(400) < np.where(HAS_AB, 0.35, 0.02)
    plain, balanced = (
        KernelClassifier(class_weight=w).fit(OLD, y[:300]) for w in (None, "balanced")
    )
    assert recall_score(y[300:], plain.predict(NEW)) < 0.3
    assert recall_score(y[300:], balanced.predict(NEW)) > 0.6


def test_a_basis_that_spans_the_trees_gives_the_exact_fit(monkeypatch):
    picks, y = np.arange(300) % 8, np.random.default_rng(0).normal(size=300)
    exact = KernelRegressor(**PLAIN).fit(TREES[picks], y, 1 + y**2)
    monkeypatch.setattr(kernel_estimator, "MOST_EXACT_TREES", 299)
    monkeypatch.setattr(kernel_estimator, "DEFAULT_RANK", 60)
    monkeypatch.setattr(ridge, "GRAM_ENTRIES", 6000)
    low = clone(exact).fit(TREES[picks], y, 1 + y**2)
    assert len(low.support_trees_) == 60
    assert_allclose(low.predict(NEW), exact.predict(NEW), atol=1e-3)
    spreads = [each.predict(TREES[:8], return_std=True)[1] for each in (low, exact)]
    assert_allclose(*spreads, rtol=0.25)


def test_inside_other_estimators():
    trees, y = TREES[:60], np.c_[HAS_AB, edges("b", "c") > 0][:60].astype(int)
    classifier, regressor = KernelClassifier("subpath"), KernelRegressor("subpath")
    for wrapped, target in [
        (MultiOutputClassifier(classifier), y),
        (
            VotingClassifier([("a", classifier), ("b", KernelClassifier(C=9))], voting="soft"),
            y[:, 0],
        ),
        (MultiOutputRegressor(regressor), y),
        (StackingRegressor([("a", regressor)], cv=3), y[:, 0]),
    ]:
        assert wrapped.fit(trees, target).score(trees, target) > 0.7


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"C": 1, "alpha": 1}, "C or alpha, not both"),
        ({"alpha": 0}, "alpha must be"),
        ({"outer": "cubic"}, "outer must be one of"),
        ({"outer": "linear", "gamma": 1}, "Gaussian's width"),
        ({"kernel": [{"decay": 1}]}, "a kernel is a name"),
        ({"kernel": []}, "a kernel is a name"),
        ({"kernel": "rbf"}, "no kernel 'rbf'"),
        ({"edge_labels": "bond"}, "no node column 'bond'"),
        ({"vectors": "word"}, "no node column 'word'"),
        ({"rank": 0}, "rank must be"),
        ({"class_weight": {True: 0}}, "class_weight must"),
        ({"kernel": lambda x, y: np.ones((1, 1))}, "must give 30 by 30 finite numbers"),
        ({"kernel": lambda x, y: 1 - np.eye(30), "alpha": 0.1}, "not positive definite"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(jt.JaxtreeError, match=message):
        KernelClassifier(**settings).fit(TREES[:30], HAS_AB[:30])
