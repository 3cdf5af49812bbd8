import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtree as jt
from jaxtree.kernels import scores
from tests.kernels.reference import forest, random_trees, sexpr


def test_equals_the_gradients_of_the_likelihood_by_finite_differences(float64, monkeypatch):
    monkeypatch.setattr(scores, "BLOCK_ENTRIES", 15)
    rng, trees = np.random.default_rng(0), forest(random_trees(0, missing=0.1))
    tables = [rng.dirichlet([2, 2], shape) for shape in [(), (2,), (2, 2), (2,)]]
    probabilities, unravel = jax.flatten_util.ravel_pytree(tables)

    def log_prob(logits):
        return jt.PSTMM(*map(jax.nn.softmax, unravel(logits)), ["a", "b"]).log_prob(trees)

    logits, steps = jnp.log(probabilities), 1e-5 * np.eye(len(probabilities))
    slopes = np.stack([log_prob(logits + h) - log_prob(logits - h) for h in steps], axis=1) / 2e-5
    expected = slopes / np.asarray(probabilities) @ slopes.T
    model = jt.PSTMM(*tables, ["a", "b"])
    assert_allclose(jt.kernels.fisher(model, trees), expected, atol=1e-7)
    norms = np.sqrt(np.diag(expected))
    cosines = (expected / np.outer(norms, norms))[:5, 5:]
    assert_allclose(
        jt.kernels.fisher(model, trees[:5], trees[5:], normalize=True), cosines, atol=1e-7
    )


def test_a_model_without_states_gives_the_closed_form_and_an_impossible_tree_zero():
    model = jt.LabelModel([0.25, 0.75, 0], ["a", "b", "c"])
    trees = sexpr("(a (a))", "(b)", "(a (c))")
    # Sum over labels of n m / p, less the product of the sizes.
    assert_allclose(jt.kernels.fisher(model, trees), [[12, -2, 0], [-2, 1 / 3, 0], [0, 0, 0]], 1e-6)
    assert_allclose(jt.kernels.fisher(model, trees, normalize=True)[0], [1, -1, 0], 1e-6)


def test_bad_input_is_named(monkeypatch):
    model = jt.LabelModel([0.5, 0.5], ["a", "b"])
    with pytest.raises(jt.JaxtreeError, match="expected a model or a fit"):
        jt.kernels.fisher(sexpr("(a)"), sexpr("(a)"))
    monkeypatch.setattr(scores, "BLOCK_ENTRIES", 0)
    with pytest.raises(jt.JaxtreeError, match="tree 1 has the label 'z'"):
        jt.kernels.fisher(model, sexpr("(a)", "(z)"))
    monkeypatch.setattr(scores, "MAX_SCORE_ENTRIES", 3)
    with pytest.raises(jt.JaxtreeError, match="2 trees by 2 parameters"):
        jt.kernels.fisher(model, sexpr("(a)", "(b)"))
