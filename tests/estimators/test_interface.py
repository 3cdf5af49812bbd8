import pickle
from functools import partial
from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC

import jaxtree as jt
from jaxtree.sklearn import KernelClassifier, MarkovClassifier, SubpathVectorizer, kernel_estimator
from tests.kernels.reference import enumerated, forest, random_trees, sexpr

# The class is the label under "m". Every tree has all three such labels.
CLASSES = np.array([*"xyz"] * 12)
TREES = [
    ("r", [("m", [(name, [])]), noise, *((other, []) for other in "xyz" if other != name)])
    for name, noise in zip(CLASSES.tolist(), random_trees(0, 36, most_nodes=3), strict=True)
]
FOREST = forest(TREES)
STRINGS = jt.to_strings(FOREST, "sexpr")

CLASSIFIERS = {
    "kernel": lambda **options: KernelClassifier(C=10, **options),
    "markov": lambda **options: MarkovClassifier(model=jt.LabelPairModel, **options),
    "linear": lambda **options: make_pipeline(SubpathVectorizer(**options), LinearSVC(C=10)),
}
classifiers = pytest.mark.parametrize("make", CLASSIFIERS.values(), ids=CLASSIFIERS)


@classifiers
def test_cross_validation_on_a_forest_and_on_strings(make):
    assert cross_val_score(make(), FOREST, CLASSES, cv=2).tolist() == [1, 1]
    for strings in [STRINGS, np.array(STRINGS)]:
        assert cross_val_score(make(format="sexpr"), strings, CLASSES, cv=2).tolist() == [1, 1]


@classifiers
def test_clone_pickle_and_unseen_labels(make):
    fitted = make().fit(FOREST, CLASSES)
    new = sexpr("(r (m (y)) (never (seen)) (x) (z))", "(r (m (x)) (y) (z))")
    assert fitted.predict(new).tolist() == ["y", "x"]
    assert fitted.predict(list(new)).tolist() == ["y", "x"]
    assert pickle.loads(pickle.dumps(fitted)).predict(new).tolist() == ["y", "x"]
    with pytest.raises(NotFittedError):
        clone(fitted).predict(new)


def test_grid_search_finds_the_setting_that_sees_the_pattern():
    search = GridSearchCV(KernelClassifier(C=10), {"max_length": [1, 2]}, cv=2)
    assert search.fit(FOREST, CLASSES).best_params_ == {"max_length": 2}
    search = GridSearchCV(MarkovClassifier(), {"model": [jt.LabelModel, jt.LabelPairModel]}, cv=2)
    assert search.fit(FOREST, CLASSES).best_params_ == {"model": jt.LabelPairModel}
    search = GridSearchCV(CLASSIFIERS["linear"](), {"subpathvectorizer__max_length": [1, 2]}, cv=2)
    assert search.fit(FOREST, CLASSES).best_score_ == 1


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "subpath", "mismatches": 1},
        {"kernel": "subtree"},
        {"kernel": "subset_tree", "leaves": True},
        {"kernel": "ordered_tree"},
    ],
    ids=str,
)
def test_equals_an_svc_on_the_enumerated_kernel(options, monkeypatch):
    monkeypatch.setattr(kernel_estimator, "GRAM_ENTRIES", 100)
    old, new = random_trees(1, 30, labels="abc"), random_trees(2, 7, labels="abcd")
    classes, kernel = CLASSES[:30], partial(enumerated, decay=0.4, normalize=True, **options)
    expected = SVC(kernel="precomputed", C=3).fit(kernel(xs=old), classes)
    fitted = KernelClassifier(decay=0.4, C=3, **options).fit(forest(old), classes)
    values = expected.decision_function(kernel(xs=new, ys=old))
    assert_allclose(fitted.decision_function(forest(new)), values, atol=2e-3)
    assert_array_equal(fitted.predict(forest(old)), expected.predict(kernel(xs=old)))


@pytest.mark.parametrize("names", ["xy", "xyz"])
def test_top_subpaths_are_the_coefficients_of_a_linear_svc(names):
    chosen = np.isin(CLASSES, [*names])
    fitted = KernelClassifier("subpath", decay=0.5, C=10).fit(FOREST[chosen], CLASSES[chosen])
    vectorizer = SubpathVectorizer().fit(fitted.support_trees_)
    linear = SVC(kernel="linear", C=10).fit(vectorizer.transform(FOREST[chosen]), CLASSES[chosen])
    # With two classes, scikit-learn turns the sign round.
    pairs = linear.coef_.toarray() * (-1 if len(names) == 2 else 1)
    columns = vectorizer.get_feature_names_out().tolist()
    for name, found in fitted.top_subpaths(top=3).items():
        signs = np.array([(a == name) - (b == name) for a, b in combinations(names, 2)])
        expected = signs @ pairs / (len(names) - 1)
        assert found[0][0] in [f"m > {name}", *(f"r > {other}" for other in names if other != name)]
        assert_allclose([weight for _, weight in found], np.sort(expected)[:-4:-1], atol=0.02)
        assert_allclose(found[0][1], expected[columns.index(found[0][0])], atol=0.02)


def test_a_function_as_the_kernel():
    model = jt.fit_em(jt.LabelPairModel, FOREST).model
    classifier = KernelClassifier(partial(jt.kernels.fisher, model, normalize=True), C=10)
    assert cross_val_score(classifier, FOREST, CLASSES, cv=2).min() > 0.9


def test_vectorizer_gives_the_kernel():
    vectorizer, new = SubpathVectorizer(decay=0.3), random_trees(3, labels="rmxq")
    rows = vectorizer.fit_transform(FOREST)
    expected = enumerated("subpath", new, TREES, decay=0.3, normalize=True)
    assert_allclose((vectorizer.transform(forest(new)) @ rows.T).toarray(), expected)
    assert len(set(vectorizer.get_feature_names_out())) == rows.shape[1]


def test_label_models_are_naive_bayes():
    trees, classes = forest(random_trees(4, 20, labels="abc")), np.arange(20) % 3 == 0
    counts = np.zeros((20, 4))  # The last column is the catch-all.
    np.add.at(counts, (trees.tree_index, trees.labels), 1)
    weights = np.arange(20) % 4
    expected = MultinomialNB(alpha=1).fit(counts, classes, weights).predict_proba(counts)
    fitted = MarkovClassifier(model=jt.LabelModel, prior=2, calibrate=False).fit(
        trees, classes, weights
    )
    assert_allclose(fitted.predict_proba(trees), expected, atol=1e-5)


def test_hidden_states_tell_classes_apart_by_sibling_order():
    strings, classes = ["(r (a) (b) (a) (b))", "(r (b) (a) (b) (a))"] * 40, [0, 1] * 40
    fitted = MarkovClassifier(num_states=3, format="sexpr").fit(strings, classes)
    probabilities = fitted.predict_proba(["(r (a) (b) (a) (b) (new))", "(r (b) (a))"])
    assert_allclose(probabilities, np.eye(2), atol=0.05)
    assert fitted.models_[0].vocabulary == fitted.models_[1].vocabulary
    assert fitted.models_[0].num_states == 3


def test_calibration_corrects_evidence_that_is_counted_many_times():
    rng = np.random.default_rng(0)
    y = rng.random(600) < 0.5
    trees = sexpr(
        *("(r" + (" a" if shown else " b") * 12 + ")" for shown in y ^ (rng.random(600) < 0.2))
    )
    fitted = MarkovClassifier(model=jt.LabelModel).fit(trees, y)
    raw = clone(fitted).set_params(calibrate=False).fit(trees, y)
    assert raw.predict_proba(trees).max(axis=1).min() > 0.99
    assert_allclose(fitted.predict_proba(trees).max(axis=1), 0.8, atol=0.04)
    assert_array_equal(fitted.predict(trees), raw.predict(trees))
    assert clone(raw).set_params(class_weight={True: 1e20}).fit(trees, y).predict(trees).all()


def test_hidden_states_see_bonds():
    strings = ["Neu5Ac(a2-3)Gal(b1-4)Glc", "Neu5Ac(a2-6)Gal(b1-4)Glc"] * 10
    fitted = MarkovClassifier(3, format="iupac").fit(strings, [3, 6] * 10)
    assert fitted.predict(["Neu5Ac(a2-6)Gal(b1-3)Glc", "Neu5Ac(a2-3)Gal"]).tolist() == [6, 3]


def test_a_weight_counts_as_copies():
    trees, weights = forest(random_trees(5, 36, labels="abc")), np.arange(36) // 3 % 3
    copies = np.repeat(np.arange(36), weights)
    weighted = KernelClassifier("subpath", decay=0.5, C=1).fit(trees, CLASSES == "x", weights)
    repeated = clone(weighted).fit(trees[copies], CLASSES[copies] == "x")
    assert_allclose(weighted.decision_function(trees), repeated.decision_function(trees), atol=5e-3)


def test_changing_a_parameter_after_fitting_changes_no_prediction():
    fitted = KernelClassifier("subtree").fit(FOREST, CLASSES)
    before = fitted.decision_function(FOREST)
    assert_array_equal(
        fitted.set_params(kernel="subpath", decay=2).decision_function(FOREST), before
    )


def unsmoothed():
    return MarkovClassifier(model=jt.LabelModel, prior=1).fit(sexpr("(a)", "(b)"), [0, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KernelClassifier().fit(STRINGS, CLASSES), "give the estimator a format"),
        (lambda: SubpathVectorizer(format="sexpr").fit("(a)"), "one string a tree"),
        (lambda: KernelClassifier().fit(FOREST, CLASSES[1:]), "36 trees but y has 35"),
        (lambda: MarkovClassifier().fit(FOREST[::3], CLASSES[::3]), "two different classes"),
        (lambda: KernelClassifier().fit(FOREST, CLASSES, -np.ones(36)), "sample_weight"),
        (lambda: KernelClassifier(leaves=True).fit(FOREST, CLASSES), "no option 'leaves'"),
        (lambda: KernelClassifier(jt.kernels.subtree, decay=1).fit(FOREST, CLASSES), "take decay"),
        (lambda: KernelClassifier("subtree").fit(FOREST, CLASSES).top_subpaths(), "only a class"),
        (lambda: MarkovClassifier(model="PSTMM").fit(FOREST, CLASSES), "must be a class"),
        (lambda: unsmoothed().predict(sexpr("(a)", "(a (b))")), "tree 1 is impossible"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(jt.JaxtreeError, match=message):
        call()


def test_a_fit_that_fails_leaves_the_last_one():
    classifier = KernelClassifier(C=10).fit(FOREST, CLASSES)
    with pytest.raises(ValueError, match="C must be"):
        classifier.set_params(C=-1, kernel="subtree").fit(FOREST, CLASSES)
    assert classifier.score(FOREST, CLASSES) == 1


@pytest.mark.parametrize("name", ["kernel", "markov"])
@pytest.mark.parametrize(
    "wrap",
    [
        OneVsRestClassifier,
        lambda estimator: CalibratedClassifierCV(estimator, cv=2),
        lambda estimator: StackingClassifier([("only", estimator)], cv=2),
    ],
)
def test_inside_other_estimators(name, wrap):
    assert wrap(CLASSIFIERS[name]()).fit(FOREST, CLASSES).score(FOREST, CLASSES) == 1
