from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxtree as jt
from jaxtree.kernels.subpaths import vectors
from tests.kernels.reference import forest, path, random_trees, sexpr


def with_vectors(trees, values):
    return replace(trees, node_columns={"v": np.array(values)})


def over_pairs_of_nodes(trees, decay, max_length):
    values, gram = np.nan_to_num(trees.node_columns["v"]), np.zeros((len(trees), len(trees)))
    tree, parents, labels = trees.tree_index, trees.parents, trees.labels
    for u, v in np.ndindex(trees.num_nodes, trees.num_nodes):
        length, a, b = 1, parents[u], parents[v]
        while a >= 0 and b >= 0 and labels[a] == labels[b] >= 0 and length != max_length:
            length, a, b = length + 1, parents[a], parents[b]
        gram[tree[u], tree[v]] += (
            values[u] @ values[v] * sum(decay**k for k in range(1, length + 1))
        )
    return gram


@settings(max_examples=25)
@given(
    seed=st.integers(0, 999),
    decay=st.sampled_from([0.3, 1.0, 1.7]),
    max_length=st.sampled_from([None, None, 1, 2, 3]),
    normalize=st.booleans(),
    least_work=st.sampled_from([0, 200, 2**15]),
)
def test_equals_the_sum_over_pairs_of_nodes(seed, decay, max_length, normalize, least_work):
    rng, trees = np.random.default_rng(seed), forest(random_trees(seed, missing=0.1))
    kinds = rng.choice([1, 1, 1, 0, np.nan], (trees.num_nodes, 1))
    trees = with_vectors(trees, rng.normal(size=(trees.num_nodes, 3)) * kinds)
    expected = over_pairs_of_nodes(trees, decay, max_length)
    options = {"decay": decay, "max_length": max_length, "vectors": "v"}
    assert_allclose(jt.kernels.diagonal(trees, **options), expected.diagonal(), rtol=1e-6)
    if normalize:
        norms = np.sqrt(np.where(expected.diagonal() > 0, expected.diagonal(), 1))
        expected /= np.outer(norms, norms)
    options["normalize"], x, y = normalize, trees[:6], trees[6:]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vectors, "LEAST_BLAS_WORK", least_work)
        patch.setattr(vectors, "BLOCK_ENTRIES", 400)
        assert_allclose(jt.kernels.subpath(trees, **options), expected, 1e-6, 1e-6)
        assert_allclose(jt.kernels.subpath(x, y, **options), expected[:6, 6:], 1e-6, 1e-6)
        assert_allclose(jt.kernels.paired(x, y, **options), np.diag(expected, 6), 1e-6, 1e-6)


def test_one_hot_vectors_give_the_plain_kernel():
    trees = forest(random_trees(1, count=700, labels="aaabcdefg"))
    trees = with_vectors(trees, np.eye(7)[trees.labels])
    gram = jt.kernels.subpath(trees, decay=0.6, vectors="v")
    assert_allclose(gram, jt.kernels.subpath(trees, decay=0.6), rtol=1e-6)
    assert np.linalg.eigvalsh(np.asarray(gram, float))[0] > -1e-7 * gram.trace()


def test_long_paths_list_no_pairs_and_do_not_overflow():
    plain = jt.concatenate([path(30_000), path(29_999)])
    trees = with_vectors(plain, np.ones(plain.num_nodes))
    for options in [{"decay": 0.999}, {"decay": 3, "normalize": True}]:
        expected = jt.kernels.subpath(plain, **options)
        assert_allclose(jt.kernels.subpath(trees, vectors="v", **options), expected, rtol=1e-6)
    with pytest.raises(jt.JaxtreeError, match="overflow"):
        jt.kernels.subpath(trees, decay=3, vectors="v")


def test_a_tree_of_huge_vectors_leaves_the_others_alone():
    trees = with_vectors(sexpr("(a b)", "(a b)", "(a b)"), [1e18, 3e18, 1e-3, 2e-3, 3e-3, 1e-3])
    assert_allclose(jt.kernels.subpath(trees, vectors="v")[1, 2], 14e-6, rtol=1e-6)


def test_no_trees_and_no_vectors():
    trees = with_vectors(sexpr("(a b)"), [0, 0])
    assert jt.kernels.subpath(trees, vectors="v", normalize=True).tolist() == [[0]]
    assert jt.kernels.subpath(trees[:0], trees, vectors="v").shape == (0, 1)
    assert jt.kernels.subpath(trees[:0], vectors="v").shape == (0, 0)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([1, 2], {"vectors": "w"}, "no node column 'w'; they have v"),
        (["x", "y"], {}, "must hold numbers"),
        (np.ones((2, 2, 2)), {}, r"must be \[nodes, d\]"),
        ([1, np.inf], {}, "tree 0 has an infinite number"),
        ([1, 2], {"mismatches": 1}, "neither mismatches nor presence"),
        ([1, 2], {"y": with_vectors(sexpr("(a)"), [[1, 2]])}, "of 1 numbers, but y of 2"),
    ],
)
def test_bad_input_is_named(values, options, message):
    with pytest.raises(jt.JaxtreeError, match=message):
        jt.kernels.subpath(with_vectors(sexpr("(a b)"), values), **{"vectors": "v"} | options)
