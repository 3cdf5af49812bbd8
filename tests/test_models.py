"""Published values, outside references, and the edges of the model interface."""

import jax
import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM
from numpy.testing import assert_allclose

import jaxtree as jt
from tests.reference import as_pstmm, path, random_forest, random_model

TABLES = {
    "root": [0.6, 0.4],
    "first_child": [[0.7, 0.3], [0.2, 0.8]],
    "sibling": [[[0.9, 0.1], [0.4, 0.6]], [[0.5, 0.5], [0.1, 0.9]]],
    "emission": [[0.8, 0.2], [0.3, 0.7]],
}
MODEL = jt.PSTMM(**TABLES, vocabulary=["a", "b"])
EYE = np.eye(2)


def parse(*texts):
    return jt.parse(texts, "sexpr")


def test_reference_values():
    trees = parse("(a)", "(a (a) (b))", "(a (b) (a))", "(a (b (a) (b)) (b))")
    assert_allclose(np.exp(MODEL.log_prob(trees)), [0.6, 0.11616, 0.12696, 0.02495784], rtol=1e-6)


@pytest.mark.usefixtures("float64")
def test_paths_equal_hmmlearn():
    model, codes = random_model(jt.PSTMM, 4), np.random.default_rng(0).integers(3, size=(500, 1))
    hmm = CategoricalHMM(4, n_features=3, init_params="", n_iter=1)
    hmm.startprob_, hmm.transmat_, _, hmm.emissionprob_ = map(np.asarray, model.tables)
    tree = path(np.array(list("abc"))[codes[:, 0]])
    assert_allclose(model.log_prob(tree)[0], hmm.score(codes), rtol=1e-12)
    assert_allclose(model.posterior(tree), hmm.predict_proba(codes), atol=1e-10)
    assert_allclose(model.viterbi(tree)[1][0], hmm.decode(codes)[0], rtol=1e-12)
    counts = model.expected_counts(tree)
    hmm.fit(codes)
    for count, updated in [
        (counts.first_child, hmm.transmat_),
        (counts.emission, hmm.emissionprob_),
    ]:
        assert_allclose(count / count.sum(1, keepdims=True), updated, atol=1e-10)


@pytest.mark.parametrize("cls", [jt.PTMM, jt.OTMM])
def test_tied_tables(cls):
    model, trees = random_model(cls, 20), random_forest([40] * 10)
    assert_allclose(model.log_prob(trees), as_pstmm(model).log_prob(trees), rtol=1e-6)
    assert_allclose(model.posterior(trees), as_pstmm(model).posterior(trees), atol=1e-5)


def test_equal_subtrees_get_their_own_posteriors():
    posterior = MODEL.posterior(parse("(a (a b) b (a b))"))
    assert abs(posterior[1] - posterior[4]).max() > 0.01


def test_one_state_and_a_lone_node():
    model = jt.PSTMM([1], [[1]], [[[1]]], [[0.25, 0.75]], ["a", "b"])
    assert_allclose(
        np.exp(model.log_prob(parse("(a)", "(a b b)"))), [0.25, 0.25 * 0.75**2], rtol=1e-6
    )
    assert_allclose(model.expected_counts(parse("(a b b b)")).sibling, [[[2]]], rtol=1e-6)


@pytest.mark.parametrize("changes", [{}, {"first_child": np.eye(2)}], ids=["scaled", "logs"])
def test_an_impossible_tree_harms_no_other(changes):
    model = MODEL.replace(
        emission=[[0.8, 0.2, 0], [0.3, 0.7, 0]], vocabulary=list("abc"), **changes
    )
    trees = parse("(a (a b) b)", "(a (a b) c a)", "(c)")
    assert model.log_prob(trees).tolist() == [model.log_prob(trees[0])[0], -np.inf, -np.inf]
    gradient = jax.jit(jax.grad(lambda model, batch: model.log_prob(batch).sum()))
    together, alone = (gradient(model, jt.pack(each)) for each in (trees, trees[0]))
    assert_allclose(together.sibling, alone.sibling, rtol=1e-6)
    assert not model.posterior(trees)[4:].any()


def test_log_emissions_fix_states_and_give_the_posterior_as_gradient():
    trees, extra = parse("(a b a)"), np.zeros((3, 2))
    slope = jax.grad(lambda extra: MODEL.log_prob(trees, log_emissions=extra).sum())(extra)
    assert_allclose(slope, MODEL.posterior(trees), rtol=1e-5)
    extra[1, 1] = -np.inf
    assert_allclose(MODEL.posterior(trees, log_emissions=extra)[1], [1, 0], atol=1e-6)


def test_without_an_emission_table():
    trees, blind = parse("(a b a)"), MODEL.replace(emission=None, vocabulary=None)
    extra = np.log(TABLES["emission"]).T[trees.labels]
    batch = jt.pack(trees.map_labels(str.upper))
    assert_allclose(blind.log_prob(trees, log_emissions=extra), MODEL.log_prob(trees), rtol=1e-6)
    score = jax.jit(lambda batch: blind.log_prob(batch, log_emissions=extra))(batch)
    assert_allclose(score[batch.tree_mask], MODEL.log_prob(trees), rtol=1e-6)
    for query in (blind.log_prob, blind.posterior, blind.viterbi):
        with pytest.raises(jt.JaxtreeError, match="observes nothing"):
            query(trees)


def test_derived_scores():
    trees, background = parse("(a b a)", "(b)"), jt.LabelModel([0.75, 0.25], ["b", "a"])
    own = np.asarray(MODEL.log_prob(trees))
    assert_allclose(MODEL.log_odds(trees, background), own - np.log([0.75 / 16, 0.75]), rtol=1e-5)
    assert_allclose(MODEL.size_corrected_score(trees), own + trees.sizes * np.log(4), atol=1e-6)
    with pytest.raises(jt.JaxtreeError, match="share one vocabulary"):
        MODEL.log_odds(trees, jt.LabelModel([1], ["a"]))


def test_fill_missing_takes_the_likeliest_label():
    model = MODEL.replace(first_child=[[0.99, 0.01], [0.01, 0.99]], emission=np.eye(2))
    trees = parse("(a (x a))", "(b (x b))").map_labels({"x": None})
    assert model.fill_missing(trees) == parse("(a (a a))", "(b (b b))")


def test_a_mixture_of_given_models_clusters_trees():
    parts = [jt.LabelModel(p, ["a", "b"]) for p in ([0.9, 0.1], [0.2, 0.8])]
    mixture = jt.Mixture([0.5, 0.5], parts)
    assert isinstance(mixture, jt.Mixture.of(jt.LabelModel, 2))
    assert_allclose(mixture.responsibilities(parse("(a a)")), [[81 / 85, 4 / 85]], rtol=1e-5)
    assert_allclose(mixture.components[1].emission, [0.2, 0.8])


def test_a_model_is_immutable_and_cut_off_from_its_input():
    root = np.array([0.6, 0.4], np.float32)
    model = MODEL.replace(root=root)
    root[:] = 0
    assert_allclose(model.root, [0.6, 0.4])
    with pytest.raises(AttributeError, match="immutable"):
        model.root = root


def test_strict_promotion():
    trees = random_forest([5, 9], "ab")
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert np.isfinite(MODEL.log_prob(trees)).all()
        assert_allclose(MODEL.expected_counts(trees).emission.sum(), 14, rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MODEL.replace(root=[0.5, 0.6]), "root sums to 1.1"),
        (lambda: MODEL.replace(first_child=[[1, 0], [0.2, 0.2]]), r"first_child\[1\] sums to 0.4"),
        (lambda: MODEL.replace(root=[1.5, -0.5]), r"root\[1\] is -0.5"),
        (lambda: MODEL.replace(root=[np.nan, 1]), r"root\[0\] is nan"),
        (lambda: MODEL.replace(root=[[1], [0.5, 0.5]]), "root is not an array of numbers"),
        (lambda: MODEL.replace(sibling=EYE), r"sibling has the shape \(2, 2\)"),
        (lambda: MODEL.replace(vocabulary=list("abc")), r"emission .* 3 labels need \(2, 3\)"),
        (lambda: jax.jit(lambda r: MODEL.replace(root=r))(np.ones(3)), "first_child has the shape"),
        (lambda: MODEL.log_prob(parse("(a)", "(a z)")), "tree 1 has the label 'z'"),
        (lambda: MODEL.log_prob(jt.pack(parse("(b)"))), "another vocabulary"),
        (lambda: MODEL.log_prob(["(a)"]), "expected a Forest"),
        (lambda: MODEL.log_prob(parse("(a)"), log_emissions=EYE), r"needs \(1, 2\)"),
        (lambda: MODEL.log_prob(parse("(a)"), log_emissions=[[0, np.nan]]), r"\[0, 1\] is nan"),
        (lambda: MODEL.expected_counts(parse("(a)"), weights=[-1]), "weight of tree 0 is -1"),
        (lambda: jax.tree.map(lambda t: t[None], MODEL).log_prob(parse("(a)")), "stack of models"),
        (lambda: jt.table("parent mood"), "given a length"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(jt.JaxtreeError, match=message):
        call()
