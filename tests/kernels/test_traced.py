from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtree as jt
from jaxtree.kernels import product
from tests.kernels.reference import enumerated, forest, path, random_trees

TREES = [*random_trees(0, labels="aabc", missing=0.1), (None, [])]


@pytest.fixture(autouse=True)
def strict_promotion():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


def slope(function, decay, step=1e-6):
    return (function(decay=decay + step) - function(decay=decay - step)) / (2 * step)


@pytest.mark.parametrize(
    ("options", "split"),
    [
        ({"kernel": "subpath"}, None),
        ({"kernel": "subpath", "normalize": True, "mismatches": 1}, 5),
        ({"kernel": "subtree", "normalize": True}, None),
    ],
    ids=str,
)
def test_value_and_slope_in_a_traced_decay(options, split, monkeypatch):
    monkeypatch.setattr(product, "SPARSE_COST", 10)
    xs, ys = (TREES, None) if split is None else (TREES[:split], TREES[split:])
    x, y = forest(xs), ys and forest(ys)
    expected = partial(enumerated, xs=xs, ys=ys, **options)
    decays = [0.4, 1.0, 1.5]
    total = jax.value_and_grad(lambda decay: jt.kernels.gram(x, y, decay=decay, **options).sum())
    values, slopes = jax.jit(jax.vmap(total))(jnp.array(decays))
    assert_allclose(values, [expected(decay=decay).sum() for decay in decays], rtol=1e-5)
    assert_allclose(slopes, [slope(expected, decay).sum() for decay in decays], rtol=1e-4)

    function = jt.kernels.gram_function(x, y, **options)
    gram = jax.jit(lambda function, decay: function(decay))(function, 0.7)
    assert_allclose(gram, expected(decay=0.7), rtol=1e-5)


def test_a_concrete_decay_works_inside_jit():
    gram = jax.jit(lambda scale: scale * jt.kernels.subpath(forest(TREES), decay=0.5))(2.0)
    assert_allclose(gram, 2 * enumerated("subpath", TREES, decay=0.5))
    index = jt.kernels.SubpathIndex(forest(TREES), decay=0.5)
    assert_allclose(jax.jit(lambda scale: scale * index.gram(forest(TREES)))(2.0), gram)


@pytest.mark.parametrize("options", [{}, {"normalize": True, "max_length": 2}], ids=str)
def test_traced_trees(options):
    def padded(values):
        return np.pad(values, (0, 10 - len(values)), constant_values=-1)

    trees = forest(TREES)
    parents = np.stack([padded(tree.parents) for tree in trees])
    labels = np.stack([padded(1000 * tree.labels) for tree in trees])

    def pair(decay, *arrays):
        return jt.kernels.subpath_arrays(*arrays, decay=decay, **options)

    pairs = jax.jit(jax.vmap(jax.value_and_grad(pair), (None, 0, 0, 0, 0)))
    values, slopes = pairs(1.0, parents, labels, parents[::-1], labels[::-1])
    expected = partial(enumerated, "subpath", TREES, TREES[::-1], **options)
    assert_allclose(values, np.diag(expected()), rtol=1e-5)
    assert_allclose(slopes, np.diag(slope(expected, 1.0)), rtol=1e-4, atol=1e-6)

    parents[0, 0] = 3
    values, _ = pairs(1.0, parents, labels, parents, labels)
    assert np.isnan(values).tolist() == [True] + [False] * 12


def test_normalised_values_and_slopes_are_finite_past_overflow():
    trees = jt.concatenate([path(100), path(99)])
    function = jt.kernels.gram_function(trees, normalize=True)
    value, gradient = jax.value_and_grad(lambda decay: function(decay)[0, 1])(5.0)
    assert_allclose(value, jt.kernels.subpath(trees, decay=5.0, normalize=True)[0, 1], rtol=1e-4)
    assert np.isfinite(gradient)


def test_kernels_that_cannot_be_traced_say_so():
    with pytest.raises(jt.JaxtreeError, match="concrete number"):
        jax.grad(lambda decay: jt.kernels.ordered_tree(path(2), decay=decay).sum())(0.5)
    with pytest.raises(jt.JaxtreeError, match="cannot take a traced decay"):
        jt.kernels.gram_function(path(2), kernel="subset_tree")
    with pytest.raises(jt.JaxtreeError, match="y_parents and y_labels"):
        jt.kernels.subpath_arrays([-1], [0], [-1, 0], [0])
