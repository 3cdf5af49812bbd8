"""Huge trees, overflow, recompiling and bad input."""

import tracemalloc
from fractions import Fraction
from math import comb

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxtree as jt
from jaxtree.kernels.subpaths import strings, suffix_array
from tests.kernels.reference import FEATURES, forest, path, random_trees, sexpr


def star(leaves):
    return jt.Forest.from_arrays([-1] + [0] * leaves, ["r"] + ["a"] * leaves)


def test_a_long_path_gives_its_closed_form():
    n = 100_000
    trees, lengths = path(n), np.arange(1, n + 1)
    assert_allclose(jt.kernels.subpath(trees), n * (n + 1) * (2 * n + 1) // 6, rtol=2e-7)
    expected = np.sum(0.999**lengths * (n + 1.0 - lengths) ** 2)
    assert_allclose(jt.kernels.subpath(trees, decay=0.999), expected, rtol=2e-7)
    shorter = jt.kernels.SubpathIndex(trees).gram(path(100))
    assert_allclose(shorter, np.sum((n + 1 - lengths[:100]) * (101 - lengths[:100])), rtol=2e-7)
    assert jt.kernels.subtree(trees).item() == n


@pytest.mark.parametrize(("kernel", "root"), [("subpath", 1 + 1e10), ("subtree", 1)])
def test_counts_pass_32_bits(kernel, root):
    assert_allclose(jt.kernels.gram(star(100_000), kernel=kernel), 1e10 + root, rtol=2e-7)


def test_the_sort_for_forests_too_large_to_pack_gives_the_same_array(monkeypatch):
    trees = forest(random_trees(0, most_nodes=20, missing=0.1))
    arrays = strings.Paths().strings(trees, strings.compact_labels(trees.labels)).padded()
    nodes, ranks, jumps = np.arange(len(arrays[1])), arrays[1], np.maximum(arrays[0], 0)
    packed = jax.jit(lambda *x: suffix_array._sort_pairs(*x))(nodes, ranks, jumps)
    monkeypatch.setattr(suffix_array, "PACKED_BITS", 4)
    assert_array_equal(
        jax.jit(lambda *x: suffix_array._sort_pairs(*x))(nodes, ranks, jumps), packed
    )


def exact_ordered_stars(m, n):
    return comb(m + n, m) + m * n


def exact_subset_combs(m, n):
    return (m == n) * 2**m + m * n


def exact_paths(m, n):
    return sum(1000**k * (m + 1 - k) * (n + 1 - k) for k in range(1, min(m, n) + 1))


def comb_tree(teeth):
    return sexpr("(r " + "(a (b)) " * teeth + ")")


@pytest.mark.parametrize(
    ("kernel", "decay", "make", "sizes", "exact"),
    [
        ("ordered_tree", 1, star, [600, 590, 2], exact_ordered_stars),
        ("subset_tree", 1, comb_tree, [1100, 1100, 2], exact_subset_combs),
        ("subpath", 1000, path, [120, 119, 2], exact_paths),
    ],
)
def test_overflow_is_refused_raw_and_exact_normalised(kernel, decay, make, sizes, exact):
    trees, options = jt.concatenate(map(make, sizes)), {"kernel": kernel, "decay": decay}
    squares = [
        [Fraction(exact(m, n) ** 2, exact(m, m) * exact(n, n)) for n in sizes] for m in sizes
    ]
    expected = np.sqrt(np.array(squares, float))
    assert_allclose(jt.kernels.gram(trees, normalize=True, **options), expected, 1e-6, 1e-30)
    pairs = jt.kernels.paired(trees[:2], trees[1:], normalize=True, **options)
    assert_allclose(pairs, np.diag(expected, 1), 1e-6, 1e-30)
    for call in [jt.kernels.gram, jt.kernels.diagonal, lambda x, **o: jt.kernels.gram(x, x, **o)]:
        with pytest.raises(jt.JaxtreeError, match="overflow float32; pass normalize=True"):
            call(trees, **options)
    assert_allclose(
        jt.kernels.gram(trees[2], trees, **options)[0], [float(exact(2, n)) for n in sizes], 1e-6
    )


def test_one_pair_is_exact_where_its_norms_overflow():
    assert jt.kernels.subpath(path(9), path(9), decay=1e60, normalize=True) == 1
    with pytest.raises(jt.JaxtreeError, match="overflow"):
        jt.kernels.subpath(path(9), path(9), decay=1e10)


def test_new_trees_and_decays_do_not_compile_again():
    compiled = []

    def listen(event, duration, **_):
        compiled.extend([event] * event.endswith("backend_compile_duration"))

    def use(seed):
        trees = forest(random_trees(seed, count=3 + seed))
        for kernel in FEATURES:
            jt.kernels.gram(trees, kernel=kernel, decay=1 / (1 + seed), normalize=True)
        jt.kernels.SubpathIndex(trees, normalize=True, max_length=seed + 1).gram(trees[:2])

    use(0)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        for seed in range(1, 10):
            use(seed)
        assert not compiled
        jax.jit(lambda x: x + 1)(1)
        assert compiled
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_memory_beyond_the_result_is_small():
    trees = forest(random_trees(0, count=200, labels="abcdefgh"))[np.arange(5000) % 200]
    tracemalloc.start()
    gram = jt.kernels.subpath(trees, normalize=True)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert gram.nbytes < peak < 1.3 * gram.nbytes


@pytest.mark.parametrize("kernel", FEATURES)
def test_a_gram_matrix_past_the_limit_is_refused(kernel):
    with pytest.raises(jt.JaxtreeError, match=r"50,000 by 50,000 trees.*SubpathIndex"):
        jt.kernels.gram(path(1)[np.zeros(50_000, int)], kernel=kernel)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: jt.kernels.subpath(x, decay=0), "decay must be"),
        (lambda x: jt.kernels.subtree(x, decay=np.nan), "decay must be"),
        (lambda x: jt.kernels.ordered_tree(x, decay=[0.5]), "decay must be"),
        (lambda x: jt.kernels.subpath(x, max_length=0), "max_length must be"),
        (lambda x: jt.kernels.subpath(x, mismatches=0.5), "mismatches must be"),
        (lambda x: jt.kernels.subpath(x, ["(a)"]), "y: expected a Forest, not a list"),
        (lambda x: jt.kernels.gram(x, kernel="rbf"), "no kernel 'rbf'"),
        (lambda x: jt.kernels.gram(x, kernel="subtree", leaves=True), "no option 'leaves'"),
        (lambda x: jt.kernels.paired(x, x[:0]), "x has 1 trees but y has 0"),
        (lambda x: jt.kernels.subpath(x, mismatches=5, max_length=99), "ways to place"),
        (lambda x: jt.kernels.subpath(x, mismatches=2, max_length=80), "past the limit"),
        (lambda x: jt.kernels.ordered_tree(x), "20,000 nodes have more than"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(jt.JaxtreeError, match=message):
        call(path(20_000))
