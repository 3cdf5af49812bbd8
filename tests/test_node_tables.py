import numpy as np
import pandas as pd
import pytest

import jaxtree as jt

CELLS = {
    "lineage": ["b", "a", "b", "a", "b"],
    "cell": [3, 1, 1, 2, 2],
    "parent": [1, None, -1, 1, 1],
    "kind": ["x", "y", None, "z", "w"],
    "hours": [0.5, 1.5, None, 3.5, 4.5],
    "divided": [True, False, None, True, True],
    "drug": ["p", None, "q", "r", "s"],
    "place": [[0, 0], [1, 1], None, [3, 3], [4, 4]],
}


@pytest.mark.parametrize("make", [dict, pd.DataFrame, lambda t: pd.DataFrame(t).convert_dtypes()])
def test_rows_become_trees(make):
    forest = jt.Forest.from_table(make(CELLS), id="cell", tree="lineage", label="kind")
    assert forest.ids.tolist() == ["b", "a"]
    assert forest.parents.tolist() == [-1, 0, 0, -1, 3]
    assert forest.names.tolist() == [None, "x", "w", "y", "z"]
    assert forest.input_index.tolist() == [2, 0, 4, 1, 3]
    facts = forest.node_columns
    assert list(facts) == ["hours", "divided", "drug", "place"]
    assert facts["drug"].tolist() == ["q", "p", "s", None, "r"]
    np.testing.assert_array_equal(facts["hours"], [np.nan, 0.5, 4.5, 1.5, 3.5], strict=True)
    np.testing.assert_array_equal(facts["divided"], [np.nan, 1, 1, 0, 1], strict=True)
    np.testing.assert_array_equal(facts["place"][:, 1], [np.nan, 0, 4, 1, 3], strict=True)


def test_without_trees_or_labels():
    vectors = np.arange(6.0).reshape(3, 2)
    forest = jt.Forest.from_table({"id": ["k", "r", "s"], "parent": ["s", "", ""], "v": vectors})
    assert forest.ids.tolist() == ["r", "s"] and forest.labels.tolist() == [-1] * 3
    np.testing.assert_array_equal(forest.node_columns["v"], vectors[[1, 2, 0]])
    assert vectors.flags.writeable
    both = jt.concatenate([jt.parse("(a)"), forest])
    np.testing.assert_array_equal(both.node_columns["v"][:2], [[np.nan] * 2, [2, 3]])
    assert len(jt.Forest.from_table({"id": [], "parent": []})) == 0


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"id": [1, 2], "parent": [-1, 7]}, "row 1: the parent '7' is no row's id"),
        ({"id": [1, 2, 1], "parent": [-1, 1, 2]}, "row 2: the id '1' is already that of row 0"),
        ({"id": [1, None], "parent": [-1, 1]}, "row 1: the id is missing"),
        ({"id": [1, -1], "parent": [-1, 1]}, "row 1: -1 cannot be an id"),
        ({"id": [4, 1, 2, 3], "parent": [2, -1, 3, 2]}, "row [23]: '[23]' is its own ancestor"),
        ({"id": [1, 2], "parent": [-1, 2]}, "row 1: '2' is its own ancestor"),
        ({"id": [2**53, 2**53 + 1, 5], "parent": [None, None, 2**53 + 1]}, "row 2: .* float"),
        ({"id": [1, 2], "parent": [-1, -1], "t": [5, 5]}, r"row 1 \(tree '5'\).* already row 0"),
        ({"id": [1, 2], "parent": [-1, 1], "t": [5, 6]}, r"row 1 \(tree '6'\): the parent"),
        ({"id": [1, 2], "parent": [-1]}, "'parent' has 1 values, but 2"),
        ({"id": [1, [2]], "parent": [-1, 1]}, "not a list"),
        ({"id": [1], "mother": [-1]}, "no column 'parent', only id, mother"),
    ],
)
def test_a_fault_names_its_row(table, message):
    with pytest.raises(jt.JaxtreeError, match=message):
        jt.Forest.from_table(table, tree="t" if "t" in table else None)


@pytest.mark.parametrize("dtype", [object, "str", "string", "category"])
@pytest.mark.parametrize("vocabulary", [None, ["a"]])
def test_pandas_blanks_are_missing_labels(dtype, vocabulary):
    labels = pd.Series([np.nan, "a"], dtype=dtype)
    assert jt.Forest.from_arrays([-1, 0], labels, vocabulary).names.tolist() == [None, "a"]
