import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxtree as jt
from jaxtree.kernels import SubpathIndex
from tests.kernels.reference import enumerated, forest, random_trees, sexpr


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_length": 3},
        {"presence": True},
        {"mismatches": 1},
        {"mismatches": 2, "max_length": 3},
    ],
    ids=str,
)
@settings(max_examples=20)
@given(
    seed=st.integers(0, 999),
    decay=st.sampled_from([0.5, 1.0, 1.5]),
    normalize=st.booleans(),
    depths=st.sampled_from([(2, 20), (20, 3), (20, 20)]),
)
def test_queries_equal_enumeration(options, seed, decay, normalize, depths):
    old = random_trees(seed, 5, depths[0], "bbbbd", missing=0.03, depth_bias=0.8)
    new = random_trees(seed + 1, 4, depths[1], "abbbbbbbbcdde", missing=0.03, depth_bias=0.8)
    options = {"decay": decay, "normalize": normalize, **options}
    index, expected = (
        SubpathIndex(forest(old), **options),
        enumerated("subpath", new, old, **options),
    )
    assert_allclose(index.gram(forest(new)), expected, rtol=2e-6)
    assert_allclose((index.features(forest(new)) @ index.features().T).toarray(), expected, 1e-12)
    assert_allclose(index.gram(), enumerated("subpath", old, **options), rtol=2e-6)
    assert_allclose(index.features(forest(old)).toarray(), index.features().toarray(), rtol=1e-12)


def test_nearest_trees(monkeypatch):
    monkeypatch.setattr(jt.kernels.index, "BLOCK_ENTRIES", 4)
    old, new = random_trees(0, 20, labels="abc"), random_trees(1, 10, labels="abcd")
    expected = enumerated("subpath", new, old, decay=0.5, normalize=True)
    index = SubpathIndex(forest(old), decay=0.5)
    indices, similarities = index.nearest(forest(new), k=3)
    assert_allclose(similarities, -np.sort(-expected)[:, :3], rtol=2e-6)
    assert_allclose(similarities, np.take_along_axis(expected, indices, axis=1), rtol=2e-6)
    with pytest.raises(jt.JaxtreeError, match="holds 20 trees"):
        index.nearest(forest(new), k=21)


def test_feature_names_say_what_each_column_counts():
    index = SubpathIndex(sexpr("(a (b) (b))", "(c (b))"), max_length=2)
    columns = dict(zip(index.feature_names(), index.features().toarray().T.tolist(), strict=True))
    assert columns == {"a": [1, 0], "b": [2, 1], "c": [0, 1], "a > b": [2, 0], "c > b": [0, 1]}
    assert index.feature_names([index.num_features - 1, 0]) == ["c", "a"]
    assert "a > *" in SubpathIndex(sexpr("(a (b))", "(c (b))"), mismatches=1).feature_names()


def test_a_label_named_like_the_catch_all_is_an_ordinary_label():
    assert SubpathIndex(sexpr("(<unknown> (a))")).gram(sexpr("(z (a))")).tolist() == [[1]]


def test_empty_index_and_empty_query():
    none, some = jt.Forest.from_arrays([], []), sexpr("(a (b))")
    assert SubpathIndex(none, normalize=True).gram(some).shape == (1, 0)
    assert SubpathIndex(some, normalize=True).gram(none).shape == (0, 1)


def test_pickling_or_changing_a_result_leaves_the_index_as_it_was():
    index = SubpathIndex(forest(random_trees(0)), decay=0.4, normalize=True, mismatches=1)
    new = forest(random_trees(1))
    before = index.gram(new)
    index.features().data[:] = 0
    assert_array_equal(index.gram(new), before)
    assert_array_equal(pickle.loads(pickle.dumps(index)).gram(new), before)
