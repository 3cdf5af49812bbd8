from itertools import combinations
from types import SimpleNamespace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.text import Text
from sklearn.metrics import roc_auc_score

import jaxtree as jt
from benchmarks.corpora import random_trees
from jaxtree import plot

AWKWARD = "$\\nope{$ <b>&\x01 and then a label that goes on for far too long"
MODEL = jt.PSTMM(
    [0.6, 0.4],
    [[0.7, 0.3], [0.2, 0.8]],
    [[[0.9, 0.1], [0.4, 0.6]], [[0.5, 0.5], [0.1, 0.9]]],
    [[0.9, 0.1, 0], [0.1, 0.9, 0]],
    ["a", AWKWARD, "never"],
)
TREE = jt.parse(["(a (b a b) b)"]).map_labels({"b": AWKWARD})


def fills(figure):
    return figure.axes[0].collections[1].get_facecolor()


def test_no_label_of_a_large_tree_overlaps_another_or_leaves_the_picture():
    tree = random_trees(1, 200).map_labels({"1": AWKWARD, "2": None})
    figure = plot.tree(tree)
    figure.draw_without_rendering()
    assert len(figure.axes[0].texts) == 200
    boxes = [text.get_window_extent() for text in figure.axes[0].texts if text.get_text()]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)


def test_nodes_have_the_colour_of_their_state_in_the_key():
    figure = plot.tree(TREE, MODEL)
    key = [patch.get_facecolor() for patch in figure.axes[0].get_legend().get_patches()]
    np.testing.assert_allclose(fills(figure), np.array(key)[np.asarray(MODEL.viterbi(TREE)[0])])


def test_bars_are_as_wide_as_the_posterior():
    bars = plot.tree(TREE, MODEL, color="posterior").axes[0].collections[2].get_paths()
    widths = np.reshape([bar.get_extents().width for bar in bars], (5, 2))
    np.testing.assert_allclose(widths / widths.sum(1, keepdims=True), MODEL.posterior(TREE), 1e-4)


def test_a_more_surprising_node_is_darker():
    darkness = -fills(plot.tree(TREE, MODEL, color="surprise")).sum(1)
    assert darkness.argmax() == np.argmax(MODEL.surprise(TREE))
    darkness = -fills(plot.tree(TREE, color=[0, 1, np.inf, 0.5, 2])).sum(1)
    assert darkness[2] == darkness[4] > darkness[1] > darkness[3] > darkness[0]


def test_every_entry_of_the_tables_is_drawn():
    images = [image.get_array() for axes in plot.tables(MODEL).axes for image in axes.images]
    expected = [MODEL.root[None], MODEL.first_child, *MODEL.sibling, MODEL.emission]
    for image, table in zip(images, expected, strict=True):
        np.testing.assert_array_equal(image, table)


def test_the_area_under_a_curve_with_ties_is_scikit_learns():
    rng = np.random.default_rng(0)
    positive = rng.random(200) < 0.4
    scores = np.maximum(positive + rng.normal(size=200).round(), -1)
    figure = plot.roc(positive, np.where(scores == -1, -np.inf, scores))
    false, true = figure.axes[0].lines[0].get_data()
    assert np.trapezoid(true, false) == pytest.approx(roc_auc_score(positive, scores))


def test_a_gram_matrix_is_grouped_by_class():
    image = plot.gram(np.arange(9).reshape(3, 3), ["b", "a", "b"]).axes[0].images[0]
    assert image.get_array().tolist() == [[4, 3, 5], [1, 0, 2], [7, 6, 8]]


def test_the_history_is_the_fits():
    fit = jt.fit_em(jt.LabelModel, TREE)
    np.testing.assert_array_equal(plot.history(fit).axes[0].lines[0].get_ydata(), fit.history)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: plot.tree(TREE, MODEL),
        lambda: plot.tables(jt.Mixture([0.5, 0.5], [MODEL, MODEL])),
        lambda: plot.patterns([SimpleNamespace(tree=TREE, support=3, enrichment=2.5)]),
        lambda: plot.roc([True, False], {AWKWARD: [1, 0]}),
        lambda: plot.gram(np.eye(2), [AWKWARD, "a"]),
    ],
)
def test_users_text_stays_text(draw, tmp_path):
    with matplotlib.rc_context({"text.usetex": True}):
        texts = [text for text in draw().findobj(Text) if "nope" in text.get_text()]
    assert {text.get_usetex() for text in texts} == {False}
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        plot.save(draw(), tmp_path / "p.svg")
    assert "$\\nope{$ <b>&" in "".join(ElementTree.parse(tmp_path / "p.svg").getroot().itertext())


def test_a_notebook_gets_an_image():
    assert plot.tree(TREE)._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda: plot.tree(jt.parse("(a) (b)")), "one tree"),
        (lambda: plot.tree(random_trees(1, 1001)), "room for 1,000"),
        (lambda: plot.tree(TREE, color="state"), "give a model"),
        (lambda: plot.tree(TREE, color=[1, 2]), "each of the 5 nodes"),
        (lambda: plot.tree(jt.parse("(never)"), MODEL), "impossible"),
        (lambda: plot.history(MODEL), "no history"),
        (lambda: plot.roc([True, True], [1, 2]), "both"),
        (lambda: plot.roc(["N", "O"], [1, 2]), "booleans"),
        (lambda: plot.gram(np.eye(2), ["a"]), "do not fit"),
        (lambda: plot.save(plot.tree(TREE), "picture.pgf"), "png"),
    ],
)
def test_bad_input_is_refused(draw, cause):
    with pytest.raises(jt.JaxtreeError, match=cause):
        draw()
