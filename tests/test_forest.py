import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxtree as jt
from tests.reference import path, random_forest


def nested(parents, labels, node):
    return labels[node], [nested(parents, labels, i) for i, p in enumerate(parents) if p == node]


@given(st.lists(st.integers(0, 100), max_size=25), st.randoms(use_true_random=False))
def test_any_node_order_gives_preorder(choices, random):
    place = random.sample(range(len(choices)), len(choices))
    parents = [0] * len(choices)
    for node, choice in enumerate(choices):
        parent = choice % (node + 1) - 1
        parents[place[node]] = -1 if parent < 0 else place[parent]
    labels = [str(node) for node in range(len(parents))]
    forest = jt.Forest.from_arrays(parents, labels)

    def preorder(tree):
        return [tree[0], *(name for child in tree[1] for name in preorder(child))]

    given_trees = [nested(parents, labels, i) for i, p in enumerate(parents) if p < 0]
    assert [nested(tree.parents, tree.names, 0) for tree in forest] == given_trees
    assert forest.names.tolist() == [name for tree in given_trees for name in preorder(tree)]
    assert [labels[i] for i in forest.input_index] == forest.names.tolist()


def test_indexing_carries_ids_and_columns():
    forest = jt.Forest.from_arrays(
        [-1, 0, -1, -1, 3, 3], list("abcdef"), ids=["x", "y", "z"], columns={"n": [1, 2, 3]}
    )
    for index in ([2, 0], np.array([-1, 0]), slice(None, None, -2), ([2, 0], ...)):
        chosen = forest[index]
        assert chosen.names.tolist() == list("defab")
        assert chosen.parents.tolist() == [-1, 0, 0, -1, 3]
        assert (chosen.ids.tolist(), chosen.columns["n"].tolist()) == (["z", "x"], [3, 1])
    assert forest[np.array([False, True, False])] == forest[1] == forest[-2]
    assert forest[[]].shape == (0,)
    with pytest.raises(IndexError):
        forest[3]


def test_labels_are_matched_by_name():
    joined = jt.concatenate([path("ca"), path(["b", None])])
    assert joined.names.tolist() == ["c", "a", "b", None]
    assert joined.map_labels({"a": "b", "c": None}).names.tolist() == [None, "b", "b", None]
    assert joined.map_labels(str.upper).vocabulary == ("A", "B", "C")


def test_a_forest_is_cut_off_from_its_input():
    parents, codes = np.array([-1, 0], np.int32), np.array([0, 1], np.int32)
    forest = jt.Forest.from_arrays(parents, codes, ["a", "b"])
    parents[1], codes[0] = -1, 1
    assert forest == path("ab") == pickle.loads(pickle.dumps(forest))
    with pytest.raises(ValueError, match="read-only"):
        forest.labels[0] = 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([-1, 2, 1], list("abc")), "node 1 is its own ancestor"),
        (([0], ["a"]), "node 0 is its own ancestor"),
        (([-1, 2], list("ab")), "node 1 has the parent 2, which is out of range"),
        (([-1, -2], list("ab")), "node 1 has the parent -2"),
        (([-1, 0.5], list("ab")), "flat array of integers"),
        (([-1, 0], ["a"]), "2 parents but 1 labels"),
        (([-1, 0], ["a", 3]), "node 1 has the label 3"),
        (([-1, 0], ["a", "z"], ["a"]), "node 1 has the label 'z'"),
        (([-1, 0], [0, 1], ["a"]), "node 1 has the label code 1"),
        (([-1], ["a"], ["a", "a"]), "lists 'a' more than once"),
    ],
)
def test_bad_arrays(arguments, message):
    with pytest.raises(jt.JaxtreeError, match=message):
        jt.Forest.from_arrays(*arguments)


def test_sizes():
    assert random_forest([3, 1, 200]).sizes.tolist() == [3, 1, 200]
    assert path("a" * 200_000).sizes.tolist() == [200_000]


def test_a_copy_is_immutable_too():
    trees = jt.parse(["(a b)", "(c)"])
    for copied in (pickle.loads(pickle.dumps(trees)), copy.deepcopy(trees)):
        assert copied == trees
        assert not copied.labels.flags.writeable


def test_numpy_and_pandas_see_one_item_for_each_tree():
    trees = jt.parse(["(a b)", "(c)"])
    assert np.asarray(trees).shape == (2,)
    table = pd.DataFrame({"tree": trees, "label": ["a", "b"], "mixed": [1, "x"]}, index=[7, 8])
    assert jt.concatenate(table["tree"]) == trees
    for mixed in (table["mixed"], [1, "x"]):
        built = jt.Forest.from_arrays([-1, -1], table["label"], ["b", "a"], columns={"m": mixed})
        assert (built.labels.tolist(), built.columns["m"].tolist()) == ([1, 0], [1, "x"])
