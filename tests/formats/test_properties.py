"""Round trips, damaged input, and extreme shapes."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxtree as jt
from jaxtree.formats.registry import FORMATS
from tests.formats.glycan_records import RECORDS

SAMPLES = {
    "sexpr": "( (a (b\\ c d)\n ()))\n(e)",
    "bracket": "{a{b\\}}{}}\n{c}",
    "newick": "[&R]('a''b':1e-2[c],(,d)e:3);\n(f);",
    "nexus": '("a,b":1{0},c)0.9[&posterior=1]:2;',
    "xml": '<!DOCTYPE a [<!ENTITY e "<b/>">]><a xmlns:n="u:n" n:k="1">x&e;<![CDATA[y]]></a>',
    "html": "<!doctype html><p class=a>x<br><table><td>&amp;</table>",
    "conllu": "# sent_id = a\n1-2" + "\t_" * 9 + "\n1\ta\ta\tX\t_\t_\t2\tx\t_\t_\n"
    "2\tb\tb\tY\t_\t_\t0\tx\t_\t_\n",
    "treeminer": "1 2 2 7 0 5 2 -1 6 -1 -1",
    "svmlight": "1 |BT:x| (a (b ($ -))) |ET|",
    "inex": "1:2(3($) 4(5($)))",
    "python": "def f(x):\n  return [x + 1]\n",
    **RECORDS,
}


@st.composite
def forests(draw, labels):
    size = draw(st.integers(0, 12))
    parents = [draw(st.integers(-1, node - 1)) for node in range(size)]
    return jt.Forest.from_arrays(parents, [draw(labels) for _ in parents])


AWKWARD = st.text("ab (){}[]\\'\",:;#_?\t\xa0\u2028\ufeff1=\u4e2d", max_size=4)
LABELS = st.none() | AWKWARD | st.sampled_from(["end", "\\_", "\\?", "NA", "#H1", "a{1}"])


@pytest.mark.parametrize("format", ["sexpr", "bracket", "newick"])
@given(data=st.data())
def test_written_trees_read_back_the_same(format, data):
    breaks = st.nothing() if format == "newick" else st.just("a\n#b")
    trees = data.draw(forests(LABELS | breaks))
    strings = jt.to_strings(trees, format)
    assert jt.parse(strings, format) == trees
    assert jt.parse("\n".join(strings), format) == trees


def damaged(text, rng):
    for _ in range(rng.randint(1, 3)):
        start, source = rng.randint(0, len(text)), rng.randint(0, len(text))
        piece = rng.choice(["", text[source : source + rng.randint(1, 20)], *"0123456(?\\\n\xb2"])
        text = text[:start] + piece + text[start + rng.choice([0, 1, 1, 1, 8]) :]
    return text


@pytest.mark.parametrize("format", FORMATS)
def test_damaged_text_gives_trees_or_a_listed_reason(format):
    rng = random.Random(0)
    assert len(jt.parse(SAMPLES[format], format))
    texts = [damaged(SAMPLES[format], rng) for _ in range(1500)]
    trees = jt.parse(texts, format, on_error="skip")
    assert len(trees) + len(trees.skipped) == len(texts)
    for text in texts[:200]:
        assert (jt.parse(text, format, on_error="skip").sizes > 0).all()


def test_a_damaged_table_gives_trees_or_an_error(tmp_path):
    rng, outcomes = random.Random(0), set()
    for _ in range(300):
        (tmp_path / "t.csv").write_text(damaged('id,tree,x\n1,"(a,b)",;\n2,(c),"q""r"\n', rng))
        try:
            outcomes.add(type(jt.read(tmp_path / "t.csv", "sexpr", column=rng.choice(["tree", 1]))))
        except jt.JaxtreeError:
            outcomes.add(jt.JaxtreeError)
    assert outcomes == {jt.Forest, jt.JaxtreeError}


DEEP = 200_000


@pytest.mark.parametrize("format", ["sexpr", "bracket", "newick", "iupac"])
def test_a_very_deep_tree_is_written_and_read(format):
    path = jt.Forest.from_arrays(np.arange(DEEP) - 1, ["a"] * DEEP)
    assert jt.parse(jt.to_strings(path, format)[0], format) == path


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("xml", "<a>" * DEEP + "</a>" * DEEP),
        ("inex", "1:" + "2(" * DEEP + "$" + ")" * DEEP),
        ("treeminer", f"0 0 {DEEP}" + " 1" * DEEP),
    ],
    ids=["xml", "inex", "treeminer"],
)
def test_a_very_deep_tree_is_read(format, text):
    np.testing.assert_array_equal(jt.parse(text, format).parents, np.arange(DEEP) - 1)


def test_very_deep_tuples_are_converted():
    nested = "a"
    for _ in range(DEEP):
        nested = ("a", nested)
    np.testing.assert_array_equal(jt.from_objects(nested).parents, np.arange(DEEP + 1) - 1)
