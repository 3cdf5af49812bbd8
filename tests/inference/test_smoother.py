"""The public functions on arrays."""

import jax
import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

import jaxtree as jt
from jaxtree.inference.potentials import Potentials, stack
from tests.inference.enumeration import joint

RNG = np.random.default_rng(0)
ROOT, FIRST, SIBLING, SEEN, EDGES = (
    RNG.normal(size=(*shape, 3)) for shape in [(), (3,), (3, 3), (5,), (5, 3)]
)
PARENTS = np.array([-1, 0, 1, 1, 0])


def test_nodes_in_any_order_agree_with_enumeration():
    tables = ROOT, np.asarray(stack(FIRST, SIBLING)), SEEN, EDGES
    every, total = joint(Potentials(*tables), PARENTS)
    order = np.array([2, 1, 4, 0, 3])  # siblings keep their order
    parents = np.append(np.argsort(order), -1)[PARENTS[order]]
    given = parents, ROOT, FIRST, SIBLING, SEEN[order], EDGES[order]
    posterior, is_in = jt.inference.tree_smoother(*given), np.eye(3)[every]
    edges = np.einsum("a,anq,ans->nqs", softmax(total), is_in[:, PARENTS], is_in)
    edges[0] = 0
    assert_allclose(posterior.log_likelihood, [logsumexp(total)], rtol=1e-5)
    assert_allclose(posterior.node_marginals, np.tensordot(softmax(total), is_in, 1)[order], 1e-4)
    assert_allclose(posterior.edge_marginals, edges[order], atol=1e-6)
    assert np.array_equal(jt.inference.tree_posterior_mode(*given), every[total.argmax()][order])


def test_a_path_is_a_hidden_markov_model():
    hmm, labels = CategoricalHMM(3), np.array([0, 1, 1, 2, 0, 0])
    hmm.startprob_, hmm.transmat_ = softmax(ROOT), softmax(FIRST, 1)
    hmm.emissionprob_ = softmax(SIBLING[0], 1)
    tables = np.log(hmm.startprob_), np.log(hmm.transmat_), None

    def total(seen):
        return jt.inference.tree_log_likelihood(np.arange(6) - 1, *tables, seen).sum()

    value, gradient = jax.jit(jax.value_and_grad(total))(np.log(hmm.emissionprob_.T[labels]))
    assert_allclose(value, hmm.score(labels[:, None]), rtol=1e-5)
    assert_allclose(gradient, hmm.predict_proba(labels[:, None]), atol=1e-5)


def test_draws_from_a_traced_batch():
    batch = jt.pack(jt.Forest.from_arrays(PARENTS, [None] * 5))
    given = batch, ROOT, FIRST, None, np.resize(SEEN, (len(batch.parents), 3))
    draw = jax.jit(jax.vmap(jt.inference.tree_posterior_sample, (0, *[None] * 5)))
    states = draw(jax.random.split(jax.random.key(0), 3000), *given)[:, :5]
    every, total = joint(Potentials(ROOT, np.stack([FIRST] * 2, 1), SEEN), PARENTS)
    expected = np.tensordot(softmax(total), np.eye(3)[every], 1)
    assert_allclose(np.eye(3)[states].mean(0), expected, atol=0.03)


def test_bad_arguments_are_named():
    for message, call in {
        r"log_emissions has the shape \(4, 3\)": (PARENTS, ROOT, FIRST, None, SEEN[:4]),
        "log_sibling has the shape": (PARENTS, ROOT, FIRST, FIRST, SEEN),
        "log_root holds NaN": (PARENTS, ROOT * np.nan, FIRST, None, SEEN),
        "cycle": ([1, 0], ROOT, FIRST, None, SEEN[:2]),
    }.items():
        with pytest.raises(jt.JaxtreeError, match=message):
            jt.inference.tree_smoother(*call)
    with pytest.raises(jt.JaxtreeError, match="pass a Batch"):
        jax.jit(jt.inference.tree_smoother)(PARENTS, ROOT, FIRST, None, SEEN)
