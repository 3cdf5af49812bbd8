from math import comb

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxtree as jt
from tests.kernels.reference import forest, partial_tree, random_trees, sexpr


@settings(max_examples=20)
@given(
    seed=st.integers(0, 999),
    decay=st.sampled_from([0.4, 1.3]),
    gap_decay=st.sampled_from([0.4, 1.0, 1.5]),
    terminal_factor=st.sampled_from([1, 5]),
)
def test_equals_enumeration(seed, **options):
    trees = random_trees(seed, count=6, most_nodes=12, missing=0.1, depth_bias=0)
    expected = np.array([[partial_tree(x, y, **options) for y in trees] for x in trees], float)
    both = forest(trees)
    assert_allclose(jt.kernels.partial_tree(both, **options), expected, rtol=2e-6)
    assert_allclose(jt.kernels.partial_tree(both[:2], both, **options), expected[:2], rtol=2e-6)
    pairs = jt.kernels.paired(both[:3], both[3:], kernel="partial_tree", **options)
    assert_allclose(pairs, np.diag(expected, 3), rtol=2e-6)


def test_a_large_gram_matrix_is_positive_and_right():
    trees = random_trees(0, count=300, most_nodes=10, depth_bias=0)
    options = {"decay": 0.7, "gap_decay": 0.6, "terminal_factor": 0.8}
    gram = np.asarray(jt.kernels.partial_tree(forest(trees), **options), float)
    assert np.linalg.eigvalsh(gram)[0] > -1e-7 * gram.trace()
    assert_allclose(gram[7], [partial_tree(trees[7], y, **options) for y in trees], rtol=2e-6)


def test_kelp_published_values(data):
    trees = jt.read(data / "trec-qc/TREC_10.coarse.klp.gz", column="grct")
    options = {"decay": 0.4, "gap_decay": 0.4, "terminal_factor": 5, "normalize": True}
    published = np.loadtxt(data / "trec-qc/ptk_scores.txt")
    assert_allclose(np.diag(jt.kernels.partial_tree(trees, **options), 1), published, atol=3e-7)


def test_overflow_is_refused_raw_and_exact_normalised():
    def exact(m, n):
        """At a decay of 1 and a gap decay of 2, for stars of m and n leaves."""

        def spans(leaves, kept):
            if kept == 1:
                return leaves
            gaps = range(leaves - kept + 1)
            return sum(2**g * comb(g + kept - 2, g) * (leaves - kept - g + 1) for g in gaps)

        return 4 + 4 * m * n + sum(4**k * spans(m, k) * spans(n, k) for k in range(1, n + 1))

    stars = sexpr("(r" + " a" * 300 + ")", "(r" + " a" * 298 + ")")
    expected = (exact(300, 298) ** 2 / (exact(300, 300) * exact(298, 298))) ** 0.5
    gram = jt.kernels.partial_tree(stars, gap_decay=2, normalize=True)
    assert_allclose(gram[0, 1], expected, rtol=1e-6)
    with pytest.raises(jt.JaxtreeError, match="overflow"):
        jt.kernels.partial_tree(stars, gap_decay=2)


@pytest.mark.parametrize("name", ["gap_decay", "terminal_factor"])
def test_a_bad_factor_is_named(name):
    with pytest.raises(jt.JaxtreeError, match=f"{name} must be one finite number above 0"):
        jt.kernels.partial_tree(sexpr("(a)"), **{name: -1})
