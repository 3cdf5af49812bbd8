"""The tree objects of other libraries."""

import io

import networkx as nx
import nltk
import numpy as np
import pandas as pd
import pytest
from Bio import Phylo

import jaxtree as jt


def test_objects_of_every_kind_agree():
    graph = nx.DiGraph([(0, 1), (1, 2), (0, 3)])
    nx.set_node_attributes(graph, dict(enumerate("abcd")), "label")
    objects = [
        ("a", ("b", "c"), ("d",)),
        ["a", ["b", "c"], "d"],
        nltk.Tree.fromstring("( (a (b c) d))"),
        graph,
        {"name": "a", "children": [{"name": "b", "children": ["c"]}, {"name": "d"}]},
        {"a": {"b": {"c": {}}, "d": None}},
        {"a": [{"b": ["c"]}, "d"]},
        Phylo.read(io.StringIO("((c)b,d)a;"), "newick").root,
        nx.DiGraph([("b", "c"), ("a", "b"), ("a", "d")]),
    ]
    assert jt.from_objects(iter(objects)) == jt.parse(["(a (b c) d)"] * 9)
    assert jt.from_objects(objects[2]) == jt.from_objects(objects[0]) == jt.parse(["(a (b c) d)"])
    assert jt.from_objects(objects[-1]).input_index.tolist() == [2, 0, 1, 3]


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (("a", 1), "not a int"),
        ("(a b)", "use parse"),
        ({"type": "a", "children": []}, "'type', 'children'. Name one with label="),
        ({"name": "a", "kids": [{"name": "b"}]}, "children="),
        ({"id": [1, 2], "parent": [-1, 1]}, "from_table"),
        ({"name": "a", "children": {"name": "b"}}, "must hold a list"),
        (nx.path_graph(3), "undirected"),
        (nx.DiGraph([(0, 2), (1, 2)]), "several parents"),
        (nx.DiGraph([(0, 1), (2, 3)]), "2 roots"),
        (nx.DiGraph([(0, 1), (2, 3), (3, 2)]), "cycle"),
    ],
)
def test_objects_that_are_not_trees_are_refused(item, cause):
    with pytest.raises(jt.JaxtreeError, match=f"object 1: .*{cause}"):
        jt.from_objects([("fine",), item])


def test_a_list_that_contains_itself_is_refused(monkeypatch):
    monkeypatch.setattr("jaxtree.formats.parsing.records.MAX_OBJECT_NODES", 1000)
    loop = ["a"]
    loop.append(loop)
    with pytest.raises(jt.JaxtreeError, match="contains itself"):
        jt.from_objects([loop])


def test_the_other_keys_of_dicts_are_node_columns():
    tree = {"type": "a", "size": 2, "kids": [{"type": 7, "note": "x"}]}
    trees = jt.from_objects(tree, label="type", children="kids")
    assert trees == jt.parse("(a 7)") and trees.node_columns["note"].tolist() == [None, "x"]
    np.testing.assert_array_equal(trees.node_columns["size"], [2.0, np.nan], strict=True)


def test_biopython_trees_keep_lengths_and_supports():
    trees = jt.from_objects(Phylo.parse(io.StringIO("((a:1,b)95:2,c);\n(d);"), "newick"))
    assert trees == jt.parse(["((a,b),c);", "(d);"], "newick")
    np.testing.assert_array_equal(trees.node_columns["branch_length"][:4], [np.nan, 2, 1, np.nan])
    np.testing.assert_array_equal(trees.node_columns["support"][:3], [np.nan, 95, np.nan])


@pytest.mark.parametrize("convert", [jt.parse, jt.from_objects])
def test_a_data_frame_is_not_taken_for_its_column_names(convert):
    with pytest.raises(jt.JaxtreeError, match="its column of trees"):
        convert(pd.DataFrame({"(a)": ["(b)"]}), on_error="skip")
