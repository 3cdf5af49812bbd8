"""Public samples, against their published counts and against other libraries."""

import gzip
import io
import json
import re

import conllu
import dendropy
import nltk
import numpy as np
import pytest
from Bio import Phylo

import jaxtree as jt
from jaxtree.trees.topology import depths

SKIP = {"on_error": "skip"}


def text_of(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        return file.read()


@pytest.mark.parametrize(
    ("name", "format", "column", "counts"),
    [
        ("glycan-leukemia/trees", "svmlight", None, (442, 4722, 56, 12, 0)),
        ("inex2005/*train*", "inex", None, (4820, 124359, 354, 3, 0)),
        ("cslogs/us1924.asc.gz", None, None, (8074, 64863, 9061, 123, 0)),
        ("sst/train.txt.gz", "sexpr", None, (8544, 480840, 18262, 30, 0)),
        ("trec-qc/TREC_10*", None, "grct", (500, 8781, 1073, 8, 0)),
        ("trec-qc/TREC_10*", None, "loct", (500, 2927, 994, 6, 0)),
        ("ud-pud/*.gz", None, None, (1000, 21180, 17, 9, 0)),
    ],
)
def test_published_counts(data, name, format, column, counts):
    trees = jt.read(next(data.glob(name)), format, column=column, **SKIP)
    found = len(trees), trees.num_nodes, len(trees.vocabulary), depths(trees.parents).max()
    assert (*found, len(trees.skipped)) == counts


@pytest.mark.parametrize(
    ("name", "format", "column", "num_trees", "reasons"),
    [
        ("bracket/join_test_data_129.txt", "bracket", None, 129, ""),
        ("conllu/valid", None, None, 10, ""),
        ("treeminer", None, None, 78, ""),
        ("xml/w3c/japanese", None, None, 6, ""),
    ],
)
def test_format_samples(data, name, format, column, num_trees, reasons):
    trees = jt.read(data / "formats" / name, format, column=column, **SKIP)
    assert len(trees) == num_trees
    found = "".join(record.reason for record in trees.skipped)
    assert re.search(reasons, found) if reasons else not found


def test_newick_agrees_with_biopython(data):
    def nested(clade):
        return (None, *map(nested, clade.clades))

    for path in (data / "formats/newick").glob("[!L]*"):
        ours = jt.read(path, "newick")
        # Biopython takes `end;` for a tree, and an apostrophe inside a label for a quote.
        text = text_of(path).replace("end;", "").replace(" \n", " ")
        text = re.sub(r"\\'|(?<=\w)'(?=[\w-])", "^", text)
        roots = [tree.root for tree in Phylo.parse(io.StringIO(text), "newick")]
        np.testing.assert_array_equal(ours.parents, jt.from_objects(map(nested, roots)).parents)
        clades = [clade for root in roots for clade in root.find_clades()]
        lengths = np.array([clade.branch_length for clade in clades], float)
        np.testing.assert_array_equal(ours.node_columns["branch_length"], lengths)
        for name, clade in zip(ours.names, clades, strict=True):
            if clade.confidence is None:
                assert name == (clade.name and clade.name.replace("^", "'"))
        assert jt.parse(jt.to_strings(ours, "newick"), "newick") == ours


@pytest.mark.parametrize("name", ["beast_mcc.tree", "mcmctree_output.tree"])
def test_nexus_agrees_with_dendropy(data, name):
    ours = jt.read(path := data / "formats/nexus" / name)
    text = text_of(path).replace("UTREE", "TREE")  # which DendroPy does not know
    nodes = dendropy.Tree.get(data=text, schema="nexus", preserve_underscores=True).nodes()
    assert ours.parents.tolist() == [-1, *(nodes.index(node.parent_node) for node in nodes[1:])]
    assert ours.names.tolist() == [node.taxon and node.taxon.label for node in nodes]
    for column, values in [
        ("branch_length", [node.edge.length for node in nodes]),
        ("support", [node.annotations.get_value("posterior") for node in nodes]),
    ]:
        np.testing.assert_array_equal(ours.node_columns[column], np.array(values, float))


@pytest.mark.parametrize(
    ("name", "num_nodes"),
    [("craft-11597317.tree", 7961 - 101), ("13.HAMILTON.mrg", 3075), ("27.HAMILTON.mrg", 848)],
)
def test_penn_brackets_agree_with_nltk(data, name, num_nodes):
    path = data / "formats/ptb" / name
    theirs = [nltk.Tree.fromstring(line) for line in text_of(path).splitlines()]
    trees = jt.read(path)
    assert trees.num_nodes == num_nodes
    assert trees == jt.from_objects(theirs) == jt.parse("\n".join(t.pformat(30) for t in theirs))


def test_conllu_agrees_with_its_library(data):
    def nested(node):
        return (node.token["deprel"], *map(nested, node.children))

    path = data / "ud-pud/en_pud-ud-test.conllu.gz"
    theirs = jt.from_objects(map(nested, conllu.parse_tree(text_of(path))))
    assert jt.read(path, column="deprel") == theirs
    ours, converted = jt.read(path)[:100], jt.from_objects(conllu.parse_tree(text_of(path))[:100])
    assert ours == converted and ours.ids.tolist() == converted.ids.tolist()
    for name, cells in ours.node_columns.items():
        assert cells.tolist() == converted.node_columns[name].tolist(), name


def test_the_bracket_parser_cases(data):
    def cases(name):
        rows = text_of(data / f"formats/bracket/parser_{name}_test_data.txt").split("\n")
        return [(rows[i + 1], rows[i + 2]) for i, row in enumerate(rows) if row.startswith("#")]

    for text, labels in cases("labels"):
        assert ",".join(jt.parse([text], "bracket").names) == labels.replace("\\", "")
    for text, size in cases("size"):
        assert jt.parse([text], "bracket").num_nodes == int(size)
    pairs = json.loads(text_of(data / "formats/bracket/apted_correctness_test_cases.json"))
    strings = [pair[key] for pair in pairs for key in ("t1", "t2")]
    assert jt.to_strings(jt.parse(strings, "bracket"), "bracket") == strings


def test_the_xml_namespace_suite(data):
    folder = data / "formats/xml/w3c/eduni/namespaces/1.0"
    cases = re.findall(r'URI="(.*?)".*?TYPE="(.*?)"', text_of(folder / "rmt-ns10.xml"))
    assert len(cases) == 48
    for name, kind in cases:
        if kind != "error":
            assert len(jt.read(folder / name, **SKIP)) == (kind != "not-wf"), name
