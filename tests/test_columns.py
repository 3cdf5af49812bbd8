"""Node columns in a batch."""

import jax
import numpy as np
import pytest

import jaxtree as jt
from jaxtree.packing.batch import pack_arrays
from jaxtree.packing.columns import category_codes, pack_column


def cells(*values):
    return np.fromiter(values, object)


COLUMNS = {
    "number": [1.5, np.nan, 3, 4, 5],
    "gaps": cells(1, None, 3, 4, None),
    "text": cells("x", None, "é", {"x", "y"}, ""),
    "vector": np.arange(10.0).reshape(5, 2),
}
TREES = jt.Forest.from_arrays([-1, 0, 0, -1, 3], list("abbab"), node_columns=COLUMNS)


def test_columns_come_back_from_a_batch():
    back = jt.pack(TREES).unpack().node_columns
    assert back["text"].tolist() == COLUMNS["text"].tolist()
    np.testing.assert_array_equal(back["gaps"], [1, np.nan, 3, 4, np.nan])
    for name in ("number", "vector"):
        np.testing.assert_array_equal(back[name], COLUMNS[name])


def test_other_text_does_not_compile_again():
    traces = []
    codes = jax.jit(
        lambda b: traces.append(1) or category_codes(b.node_columns["text"], ("y", "x"))
    )
    like = jt.pack(TREES)
    assert codes(like)[:5].tolist() == [[1, -1], [-1, -1], [-2, -1], [1, 0], [-2, -1]]
    other = jt.Forest.from_arrays([-1], ["a"], node_columns={"text": ["y"], "more": [1]})
    assert codes(jt.pack(other, like=like))[0].tolist() == [0, -1]
    assert len(traces) == 1
    with pytest.raises(jt.JaxtreeError, match="'number' has another kind of value"):
        jt.pack(jt.Forest.from_arrays([-1], ["a"], node_columns={"number": ["x"]}), like=like)


def test_names_whose_hashes_begin_alike_are_told_apart():
    names = tuple(map("w{}".format, range(200_000)))
    column = pack_column(np.array(names, object), len(names))
    assert len(np.unique(column.hashes[:, 0, 0])) < len(names)
    assert np.array_equal(category_codes(column, names)[:, 0], np.arange(len(names)))


def test_a_number_is_one_category_however_it_is_written():
    for values in (np.array([2, 0]), np.array([2.0, 0.0]), cells("2", "0"), cells(2, False)):
        for categories in ((0, 2), ("0", "2")):
            assert category_codes(pack_column(values, 2), categories).tolist() == [[1], [0]]


def test_kinds_tell_columns_and_shapes_apart():
    columns = {"tag": list("xxyxxxy")}
    trees = jt.Forest.from_arrays([-1, 0, 0, 0, -1, 4, 4], ["a"] * 7, node_columns=columns)
    kinds = pack_arrays(trees, None, share=True).kinds
    alike = kinds.of_node[:7, None] == kinds.of_node[:7]
    assert np.argwhere(np.triu(alike, 1)).tolist() == [[0, 4], [1, 5]]
    assert np.array_equal(kinds.of_node[kinds.example[kinds.of_node]], kinds.of_node)


def test_a_minibatch_says_which_nodes_it_holds():
    stack = jt.minibatches(TREES, 1, seed=3)
    for index in range(2):
        batch = stack[index]
        nodes = np.asarray(stack.nodes[index])[np.asarray(batch.node_mask)]
        assert set(TREES.tree_index[nodes]) == {int(stack.trees[index, 0])}
        assert batch.unpack().node_columns["text"].tolist() == COLUMNS["text"][nodes].tolist()
