from dataclasses import replace

import jax
import numpy as np
import pytest

import jaxtree as jt
from jaxtree.mining.background import LabelPairs
from jaxtree.mining.shapes import placements, shapes
from tests.reference import random_forest, random_model

LABELS = "abcdefghij"


def patterns_of(trees, **options):
    return jt.find_patterns(
        jt.fit_em(jt.PSTMM, trees, num_states=10, tol=1e-4).model, trees, **options
    )


def runs(tree):
    """The labels of every three adjacent siblings, with the nodes."""
    for parent in range(tree.num_nodes):
        children = np.flatnonzero(tree.parents == parent)
        for start in range(len(children) - 2):
            yield tuple(tree.names[children[start : start + 3]]), children[start : start + 3]


def test_planted_triples_are_found_with_their_support():
    rng, trees = np.random.default_rng(0), random_forest([20] * 1000, LABELS)
    triples, labels = rng.integers(10, size=(5, 3)), trees.labels.copy()
    for tree, offset in zip(trees, trees.offsets, strict=False):
        if places := [nodes for _, nodes in runs(tree)]:
            labels[offset + places[rng.integers(len(places))]] = triples[rng.integers(5)]
    trees = replace(trees, labels=labels)
    found = patterns_of(trees)
    planted = {tuple(LABELS[code] for code in triple) for triple in triples}
    assert len(planted & {names for pattern in found for names, _ in runs(pattern.tree)}) >= 4
    assert len(found) <= 7
    for pattern in found:
        assert np.array_equal(np.flatnonzero(pattern.occurs_in(trees[::-1])[::-1]), pattern.trees)
    assert [p.enrichment for p in found] == sorted((p.enrichment for p in found), reverse=True)

    best = found[0]
    ((names, _),) = runs(best.tree)
    assert best.trees.tolist() == [i for i, tree in enumerate(trees) if names in dict(runs(tree))]
    assert (trees.names[best.nodes[:, 1:]] == names).all()
    assert f"in {best.support} trees" in repr(best)


def test_the_trimannosyl_core_leads_in_n_glycans():
    found = patterns_of(jt.datasets.glycans("N")[:500], top=3)
    assert any("(Man (Man) (Man))" in repr(pattern) for pattern in found)


@pytest.mark.parametrize("cls", [jt.LabelModel, jt.LabelPairModel])
def test_nothing_is_found_where_siblings_are_independent(cls):
    source = random_model(cls, labels=LABELS)
    assert patterns_of(source.sample_labels(jax.random.key(0), random_forest([20] * 1000))) == []


def test_expected_occurrences_match_simulation():
    source = random_model(jt.LabelPairModel, labels="ab")
    trees = source.sample_labels(jax.random.key(0), random_forest([30] * 4000))
    background = LabelPairs(trees)
    for shape, placed in zip(shapes(), placements(shapes(), trees), strict=True):
        assert (trees.parents[placed[:, 1:]] == placed[:, shape.parents[1:]]).all()
        fragments = background.codes[placed] * (shape.labels >= 0)
        distinct, counts = np.unique(fragments, axis=0, return_counts=True)
        expected = background.expected(shape, placed[:, 0], distinct)
        assert (abs(counts - expected) < 6 * np.sqrt(expected) + 3).all()


def test_lone_nodes_and_no_trees():
    for trees in (random_forest([1, 1]), random_forest([])):
        assert jt.find_patterns(random_model(jt.PSTMM), trees) == []
