"""XML, HTML, CoNLL-U and Python, and the objects of other libraries."""

import ast
import inspect
from xml.etree import ElementTree

import networkx as nx
import nltk
import pytest
from lxml import etree

import jaxtree as jt

XML = '<n:a xmlns:n="urn:x" z="1" k="2"><b>one <!-- no --> two</b>tail<?pi?><b><c/></b></n:a>'


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["(a b (b c))"]),
        ({"attributes": True}, ["(a @k @z b (b c))"]),
        ({"text": True}, [r"(a (b one\ two) tail (b c))"]),
        ({"text": True, "attributes": True}, [r"(a (@k 2) (@z 1) (b one\ two) tail (b c))"]),
        ({"element": "b"}, ["(b)", "(b c)"]),
    ],
)
def test_xml_text_and_elements_agree(options, expected):
    assert jt.parse([XML], "xml", **options) == jt.parse(expected)
    for root in [etree.fromstring(XML), etree.fromstring(XML).getroottree(), ElementTree.XML(XML)]:
        assert jt.from_objects(root, **options) == jt.parse(expected)


def test_an_external_entity_is_never_loaded(tmp_path):
    (tmp_path / "part.xml").write_text("<secret/>")
    (tmp_path / "all.dtd").write_text('<!ENTITY e "<secret/>">')
    for doctype in [
        f'[<!ENTITY e SYSTEM "{tmp_path}/part.xml">]',
        f'[<!ENTITY % p SYSTEM "{tmp_path}/all.dtd"> %p;]',
        f'SYSTEM "{tmp_path}/all.dtd"',
    ]:
        with pytest.raises(jt.JaxtreeError, match="not defined"):
            jt.parse([f"<!DOCTYPE a {doctype}><a>&e;</a>"], "xml")


def test_entities_cannot_expand_without_limit():
    levels = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(10))
    with pytest.raises(jt.JaxtreeError, match="amplification"):
        jt.parse([f'<!DOCTYPE a [<!ENTITY e0 "<b/>">{levels}]><a>&e10;</a>'], "xml")


@pytest.mark.parametrize(
    ("head", "encoding"),
    [
        *(("", encoding) for encoding in ["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        ('<meta charset="windows-1252">', "cp1252"),
        ('<meta charset="macintosh">', "mac_roman"),
        ('<script charset="x"></script>', "utf-8"),
    ],
)
def test_html_forgives_open_tags_and_reads_its_encoding(tmp_path, head, encoding):
    (tmp_path / "page.HTML").write_text(f"{head}<UL><li>caf\xe9<li>b<br></ul>", encoding)
    trees = jt.read(tmp_path / "page.HTML", text=True, element="ul")
    assert trees == jt.parse(["(ul (li caf\xe9) (li b br))"])


@pytest.mark.parametrize("end", ["</body></html>", "</body>", "</html><html><body>"])
def test_what_follows_the_end_of_a_page_is_in_its_body(end):
    trees = jt.parse(f"<html><body><p>a</p>{end}<div></div>b", "html", text=True)
    assert trees == jt.parse(["(html (body (p a) div b))"])


def sentence(*words):
    return "".join(
        f"{i}\t{form}\t_\t{tag}\t_\t_\t{head}\tdep\t_\t_\n" for i, form, tag, head in words
    )


def test_conllu_words_are_nodes_in_sentence_order():
    words = [("1-2", "du", "_", "_"), (1, "de", "ADP", 3), (2, "le", "_", 3)]
    text = "# sent_id = s1\n# text = du pain\n"
    text += sentence(*words, ("2.1", "x", "X", "_"), (3, "pain", "NOUN", 0))
    trees = jt.parse(f"{text}\n{text}", "conllu")
    assert trees.names.tolist() == ["NOUN", "ADP", None] * 2
    assert trees.input_index.tolist() == [2, 0, 1, 5, 3, 4]
    assert (trees.ids[0], trees.columns["text"][0]) == ("s1", "du pain")
    assert jt.parse(text, "conllu", column="FORM") == jt.parse(["(pain de le)"])


@pytest.mark.parametrize(("heads", "cause"), [((0, 3, 2), "cycle"), ((0, 7), "head '7'")])
def test_conllu_refuses_what_is_not_a_tree(heads, cause):
    with pytest.raises(jt.JaxtreeError, match=cause):
        jt.parse(sentence(*[(i, "w", "X", head) for i, head in enumerate(heads, 1)]), "conllu")


def test_python_nodes_are_those_of_ast():
    source = inspect.getsource(inspect)
    trees = jt.parse([source], "python")
    assert sorted(trees.names) == sorted(
        type(node).__name__ for node in ast.walk(ast.parse(source))
    )


def test_python_functions_know_their_file_and_lines(tmp_path):
    (tmp_path / "pkg").mkdir()
    (tmp_path / "notes.txt").write_text("not code")
    source = "# coding: latin-1\nclass A:\n  def f(self):\n    def g():\n      return '\xe9' + x\n"
    (tmp_path / "pkg/m.py").write_text(source, "latin-1")
    trees = jt.read(tmp_path, functions=True)
    assert trees.ids.tolist() == ["pkg/m.py:A.f", "pkg/m.py:A.f.g"]
    assert trees.columns["file"][1] == str(tmp_path / "pkg/m.py")
    assert trees[1] == jt.parse(
        ["(FunctionDef arguments (Return (BinOp Constant Add (Name Load))))"]
    )
    assert trees[1].node_columns["line"].tolist() == [4, 4, 5, 5, 5, 5, 5, 5]
    assert jt.from_objects(ast.parse(source), functions=True) == trees


@pytest.mark.parametrize("source", ["def f(:", "x\0", "(" * 1000, "-" * 100_000 + "1"], ids=len)
def test_bad_python_is_refused(source):
    with pytest.raises(jt.JaxtreeError, match="Python"):
        jt.parse([source], "python")


def test_objects_of_every_kind_agree():
    graph = nx.DiGraph([(0, 1), (1, 2), (0, 3)])
    nx.set_node_attributes(graph, dict(enumerate("abcd")), "label")
    objects = [
        ("a", ("b", "c"), ("d",)),
        ["a", ["b", "c"], "d"],
        nltk.Tree.fromstring("( (a (b c) d))"),
        graph,
        nx.DiGraph([("b", "c"), ("a", "b"), ("a", "d")]),
    ]
    assert jt.from_objects(iter(objects)) == jt.parse(["(a (b c) d)"] * 5)
    assert jt.from_objects(objects[2]) == jt.from_objects(objects[0]) == jt.parse(["(a (b c) d)"])
    assert jt.from_objects(objects[4]).input_index.tolist() == [2, 0, 1, 3]


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (("a", 1), "not a int"),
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
    monkeypatch.setattr("jaxtree.formats.records.MAX_OBJECT_NODES", 1000)
    loop = ["a"]
    loop.append(loop)
    with pytest.raises(jt.JaxtreeError, match="contains itself"):
        jt.from_objects([loop])
