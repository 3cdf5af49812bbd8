"""XML, HTML and Python."""

import ast
import inspect
from xml.etree import ElementTree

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
    assert trees == jt.parse(["(html head (body (p a) div b))"])


@pytest.mark.parametrize(
    ("page", "body"),
    [
        ("<picture><source><source><img></picture>", "(picture source source img)"),
        ("<p>a<section>b", "(p a) (section b)"),
        ("<table><td>a</td>b</table>", "b (table (tbody (tr (td a))))"),
        ("<b>1<p>2</b>3", "(b 1) (p (b 2) 3)"),
        ("<p><template><i>a</i></template>b<!-- c -->c", "(p (template (i a)) bc)"),
        ("<svg><clipPath/><g/></svg>", "(svg clipPath g)"),
    ],
)
def test_html_gives_the_tree_of_the_standard(page, body):
    assert jt.parse([page], "html", text=True) == jt.parse(f"(html head (body {body}))")


def test_html_attributes_may_lack_a_value():
    trees = jt.parse("<input type=a checked>", "html", element="input", attributes=True, text=True)
    assert trees == jt.parse("(input @checked (@type a))")


def test_a_page_that_would_take_hours_is_refused():
    assert jt.parse("<div>" * 5000, "html").num_nodes == 5003
    with pytest.raises(jt.JaxtreeError, match="10,000 levels"):
        jt.parse("<div>" * 1_000_000, "html")
    with pytest.raises(jt.JaxtreeError, match="never closed"):
        jt.parse("<p>" + "".join(f"<b id={i}>" for i in range(100)) + "<p>x" * 10**6, "html")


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
