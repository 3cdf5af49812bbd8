from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.sparse import csr_array

import jaxtree as jt
from jaxtree.mining.association import p_values
from tests.kernels.reference import forest, nodes, random_trees, sexpr

NESTED = random_trees(0, 400, most_nodes=14, labels="abcde")
TREES = forest(NESTED)


def holding(test):
    return np.array([any(map(test, nodes(tree))) for tree in NESTED])


def labels(node):
    return "".join(child[0] for child in node[1])


EDGE = holding(lambda node: node[0] == "a" and "b" in labels(node))
SIBLINGS = holding(lambda node: "cd" in labels(node))
LEAF = holding(lambda node: node == ("e", []))


@pytest.mark.parametrize("noise", ["standard_normal", "standard_cauchy"])
def test_planted_motifs_are_found_and_their_relatives_are_not(noise):
    y = 9 * EDGE - 7 * SIBLINGS + 4 * LEAF + getattr(np.random.default_rng(0), noise)(400) / 2
    found = {motif.text: motif for motif in jt.find_motifs(TREES, y)}
    planted = {"(a (b))": EDGE, "(* (c) (d))": SIBLINGS, "terminal (e)": LEAF}
    assert found.keys() == planted.keys()
    for text, has_it in planted.items():
        assert_array_equal(found[text].occurs_in(TREES), has_it)
        assert_allclose(found[text].effect, y[has_it].mean() - y[~has_it].mean())
        welch = stats.ttest_ind(y[has_it], y[~has_it], equal_var=False)
        assert_allclose(found[text].interval, welch.confidence_interval())
        assert found[text].support == has_it.sum()
    assert found["(a (b))"].tree == sexpr("(a b)")
    assert found["(a (b))"].occurs_in(sexpr("(z (a y b))", "(b a)", "(z)")).tolist() == [1, 0, 0]


def test_classes():
    (motif,) = jt.find_motifs(TREES, np.where(EDGE, "no", "yes"))
    assert (motif.text, motif.target_class, motif.effect) == ("(a (b))", "yes", -1)
    assert -1 == motif.interval[0] < motif.interval[1] < -0.9
    found = jt.find_motifs(TREES, np.select([EDGE, SIBLINGS], ["x", "y"], "z").tolist(), top=2)
    assert [(m.text, m.target_class) for m in found] == [("(a (b))", "x"), ("(* (c) (d))", "y")]


def test_p_values_are_fishers_or_no_less_than_a_permutation_tests():
    choices = np.array([np.isin(range(14), c) for k in (3, 7) for c in combinations(range(14), k)])
    holders, sizes = csr_array(choices), choices.sum(axis=1)
    for values in [np.exp(3 * np.random.default_rng(0).normal(size=14)), np.arange(14.0)]:
        chances = p_values(holders, values)
        for size in 3, 7:  # Over all choices of trees, p <= t has a chance of at most t.
            ranked = np.sort(chances[sizes == size])
            assert np.all(ranked >= np.arange(1, len(ranked) + 1) / len(ranked) - 1e-12)
    assert chances.min() < 0.01
    is_high = np.arange(14) < 5
    for has_it, chance in zip(choices[::300], p_values(holders[::300], 1.0 * is_high), strict=True):
        table = stats.contingency.crosstab(has_it, is_high).count
        sides = [stats.fisher_exact(table, side).pvalue for side in ["less", "greater"]]
        assert_allclose(chance, min(2 * min(sides), 1))


def test_shuffled_heavy_tailed_targets_rarely_give_a_motif():
    rng = np.random.default_rng(0)
    assert sum(bool(jt.find_motifs(TREES[:200], rng.pareto(1, 200))) for _ in range(20)) <= 1
    assert len(jt.find_motifs(TREES, rng.normal(size=400), top=3, significance=1)) == 3


@pytest.mark.parametrize(
    ("text", "having", "lacking"),
    [
        (
            "Neu5Ac(a2-6)Gal",
            ["Neu5Ac(a2-6)Gal(b1-4)Glc", "Neu5Ac(a2-6)Gal"],
            ["Neu5Ac(a2-3)Gal", "Neu5Ac(a2-6)GalNAc", "Neu5Ac(a2-3/6)Gal"],
        ),
        ("Man(a1-?)", ["Man(a1-3)Glc", "Man(a1-6)Gal", "Man(a1-?)Fuc"], ["Man(b1-3)Glc", "Man"]),
        (
            "terminal Gal(b1-3)GalNAc",
            ["Gal(b1-3)GalNAc", "Gal(b1-3)GalNAc(b1-4)Glc"],
            ["Fuc(a1-2)Gal(b1-3)GalNAc", "Gal(b1-3)Glc", "Gal(b1-4)GalNAc"],
        ),
        (
            "Man(a1-3)[Man(a1-6)]Man",
            ["Man(a1-3)[Man(a1-6)]Man", "Man(a1-3)[GlcNAc(b1-4)][Man(a1-6)]Man"],
            ["Man(a1-3)Man", "Man(a1-6)Man", "Man(a1-3)Man(a1-6)Man"],
        ),
    ],
)
@pytest.mark.parametrize("linkages", [False, True])
def test_glycan_motifs_are_iupac(text, having, lacking, linkages):
    trees = jt.parse((having + lacking) * 10, "iupac", linkages=linkages)
    y = ([True] * len(having) + [False] * len(lacking)) * 10
    (motif,) = jt.find_motifs(trees, y)
    assert motif.text == text
    assert_array_equal(motif.occurs_in(jt.parse((having + lacking) * 10, "iupac")), y)


def test_edge_labels_of_any_column():
    relations = np.random.default_rng(0).choice(["obj", "nsubj"], TREES.num_nodes)
    trees = replace(TREES, node_columns={"deprel": relations})
    is_it = (TREES.names == "b") & (relations == "obj") & (TREES.parents >= 0)
    y = np.bincount(TREES.tree_index, is_it) > 0
    assert jt.find_motifs(trees, y)[0].text == "(obj:b)"
    y = np.bincount(TREES.tree_index, (relations == "obj") & (TREES.parents >= 0)) > 0
    (motif,) = jt.find_motifs(trees, y)
    assert motif.text == "(obj:*)"
    assert_array_equal(motif.occurs_in(trees), y)
    assert ":" not in jt.find_motifs(trees, y, edge_labels=False)[0].text


def test_too_few_trees_have_no_motif():
    assert jt.find_motifs(sexpr("(a)", "(b)"), [0, 1]) == []


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ([1, 2], "3 trees, but target has the shape"),
        ([1, np.nan, 2], "tree 1 is not a finite number"),
        (["x", "y", None], "tree 2 is not the name of a class"),
        ([1, 1, 1], "two different values"),
        (["x"] * 3, "two different values"),
    ],
)
def test_a_bad_target_is_named(target, message):
    with pytest.raises(jt.JaxtreeError, match=message):
        jt.find_motifs(TREES[:3], target)
