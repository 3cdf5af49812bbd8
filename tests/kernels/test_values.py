"""One contract, over every kernel."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxtree as jt
from jaxtree.kernels import product
from jaxtree.kernels.convolution import fragments
from tests.kernels.reference import FEATURES, enumerated, forest, random_trees, sexpr

VARIANTS = [
    *((kernel, {}) for kernel in FEATURES),
    ("subpath", {"max_length": 3}),
    ("subpath", {"mismatches": 1}),
    ("subpath", {"mismatches": 2, "max_length": 4}),
    ("subset_tree", {"leaves": True}),
    ("subpath", {"presence": True, "mismatches": 1}),
    ("sibling_path", {}),
]
variants = pytest.mark.parametrize(("kernel", "options"), VARIANTS, ids=str)
kernels = pytest.mark.parametrize("kernel", FEATURES)


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        ("(a (b) (c (d)))", "(a (b) (c (d)))", [2.875, 1.3125, 1.25, 3.0625]),
        ("(a (b (c)))", "(a (b (d)))", [1.25, 0, 0.5, 1.25]),
        ("(a (b) (c) (d))", "(a (b) (d))", [2, 1, 0, 2.125]),
        ("(a (b) (c))", "(a (c) (b))", [2, 1.125, 0, 2]),
    ],
)
def test_reference_table(x, y, expected):
    values = [getattr(jt.kernels, name)(sexpr(x), sexpr(y), decay=0.5) for name in FEATURES]
    assert [value.item() for value in values] == expected


def test_kelp_published_values(data):
    trees = jt.read(data / "trec-qc/TREC_10.coarse.klp.gz", column="grct")
    published = np.loadtxt(data / "trec-qc/sstk_scores.txt")
    options = {"decay": 0.4, "normalize": True, "leaves": True}
    assert len(published) == 499
    assert_allclose(np.diag(jt.kernels.subset_tree(trees, **options), 1), published, atol=2e-7)
    pairs = jt.kernels.paired(trees[:-1], trees[1:], kernel="subset_tree", **options)
    assert_allclose(pairs, published, atol=2e-7)


@variants
@settings(max_examples=15)
@given(
    seed=st.integers(0, 999),
    decay=st.sampled_from([0.3, 1.0, 1.7]),
    normalize=st.booleans(),
    missing=st.sampled_from([0, 0.2]),
)
def test_every_form_equals_enumeration(kernel, options, seed, decay, normalize, missing):
    trees = random_trees(seed, missing=missing)
    options = {"kernel": kernel, "decay": decay, **options}
    expected = enumerated(xs=trees, normalize=normalize, **options)
    both, x, y = forest(trees), forest(trees[:6]), forest(trees[6:])
    gram = jt.kernels.gram(both, normalize=normalize, **options)
    assert gram.dtype == np.float32
    assert_allclose(gram, expected, rtol=2e-6)
    assert_allclose(jt.kernels.gram(x, y, normalize=normalize, **options), expected[:6, 6:], 2e-6)
    assert_allclose(
        jt.kernels.paired(x, y, normalize=normalize, **options), np.diag(expected, 6), 2e-6
    )
    if not normalize:
        assert_allclose(jt.kernels.diagonal(both, **options), np.diag(expected), rtol=2e-6)


@given(
    seed=st.integers(0, 999),
    decay=st.sampled_from([0.3, 1.7]),
    normalize=st.booleans(),
    max_length=st.sampled_from([None, 2]),
    labels=st.sampled_from(["a", "aab", [*map(str, range(60))]]),
    depth_bias=st.sampled_from([0.3, 1]),
)
def test_one_pair_equals_enumeration(seed, labels, depth_bias, **options):
    x, y = random_trees(seed, 2, 80, labels, missing=seed % 2 / 10, depth_bias=depth_bias)
    y = y[0], [*y[1], x] if seed % 3 == 0 else y[1]
    value = jt.kernels.subpath(forest([x]), forest([y]), **options)
    assert value.dtype == np.float32
    assert_allclose(value, enumerated("subpath", [x], [y], **options), rtol=2e-6)


@variants
def test_deep_trees_in_float64(kernel, options, float64):
    trees = random_trees(1, count=5, most_nodes=40, labels="aaaaab", depth_bias=0.93)
    gram = jt.kernels.gram(forest(trees), kernel=kernel, decay=0.9, **options)
    assert_allclose(gram, enumerated(kernel, trees, decay=0.9, **options), rtol=1e-13)


@kernels
@pytest.mark.parametrize("normalize", [False, True])
def test_blocks_and_tiles_change_nothing(kernel, normalize, monkeypatch):
    monkeypatch.setattr(product, "BLOCK_ENTRIES", 64)
    monkeypatch.setattr(product, "SPARSE_COST", 30)
    monkeypatch.setattr(fragments, "TILE_PAIRS", 100)
    trees = random_trees(2, count=40, labels="abcdef", missing=0.1)
    options = {"kernel": kernel, "decay": 0.6, "normalize": normalize}
    expected, both = enumerated(xs=trees, **options), forest(trees)
    assert_allclose(jt.kernels.gram(both, **options), expected, rtol=2e-6)
    assert_allclose(jt.kernels.gram(both[:9], both[9:], **options), expected[:9, 9:], rtol=2e-6)


@variants
def test_large_gram_is_symmetric_positive_and_right(kernel, options):
    trees = random_trees(3, count=600, most_nodes=7, labels="aaaabbcdefghijklmnop")
    options = {"kernel": kernel, "decay": 0.7, **options}
    gram = np.asarray(jt.kernels.gram(forest(trees), **options))
    assert_array_equal(gram, gram.T)
    eigenvalues = np.linalg.eigvalsh(gram.astype(float))
    assert eigenvalues[0] > -1e-7 * eigenvalues[-1]
    assert_allclose(gram[::75], enumerated(xs=trees[::75], ys=trees, **options), rtol=2e-6)


@kernels
def test_order_of_children(kernel):
    def mirrored(tree):
        return tree[0], [mirrored(child) for child in reversed(tree[1])]

    trees = random_trees(4, most_nodes=15)
    x, y = forest(trees), forest(map(mirrored, trees))
    is_same = np.array_equal(
        jt.kernels.gram(x, y, kernel=kernel), jt.kernels.gram(x, kernel=kernel)
    )
    assert is_same == (kernel in ["subpath", "subtree"])


@variants
def test_other_trees_and_their_labels_change_nothing(kernel, options):
    options = {"kernel": kernel, "decay": 0.5, "normalize": True, **options}
    trees, strangers = forest(random_trees(5, labels="mn")), forest(random_trees(6, labels="anz"))
    alone = np.asarray(jt.kernels.gram(trees, **options))
    order = np.random.default_rng(0).permutation(24)
    mixed = np.asarray(jt.kernels.gram(jt.concatenate([trees, strangers])[order], **options))
    mixed = mixed[np.ix_(np.argsort(order), np.argsort(order))]
    assert_allclose(mixed[:12, :12], alone, rtol=1e-6)
    assert_allclose(mixed[:12, 12:], jt.kernels.gram(trees, strangers, **options), rtol=1e-6)


@kernels
@pytest.mark.parametrize("normalize", [False, True])
def test_nothing_to_match(kernel, normalize):
    options = {"kernel": kernel, "normalize": normalize}
    blank, none = jt.Forest.from_arrays([-1, 0], [None, None]), jt.Forest.from_arrays([], [])
    assert jt.kernels.gram(blank, **options).tolist() == [[0]]
    assert jt.kernels.paired(blank, blank, **options).tolist() == [0]
    assert jt.kernels.gram(none, **options).shape == (0, 0)
    assert jt.kernels.gram(blank, none, **options).shape == (1, 0)
    assert jt.kernels.gram(none, blank, **options).shape == (0, 1)
    assert jt.kernels.paired(none, none, **options).shape == (0,)


@kernels
def test_calls_from_several_threads(kernel):
    samples = [random_trees(seed) for seed in range(8)]

    def compute(seed):
        with jax.enable_x64(seed % 2 == 1):
            return jt.kernels.gram(forest(samples[seed]), kernel=kernel, decay=0.3)

    with ThreadPoolExecutor(4) as pool:
        for seed, gram in enumerate(pool.map(compute, range(8))):
            expected = enumerated(kernel, samples[seed], decay=0.3)
            assert_allclose(gram, expected, rtol=1e-13 if seed % 2 else 2e-6)
