"""Newick and NEXUS as phylogenetic programs write them."""

import numpy as np
import pytest

import jaxtree as jt

nan = np.nan
TREE = jt.parse("(('ant, red',bee)2,'it''s');", "newick")
TAXA = "Begin taxa;\n Dimensions ntax=3;\n Taxlabels 'ant, red' bee[x]\n 'it''s';\nEnd;\n"
TRANSLATE = "Translate\n 1 'it''s',\n 2 'ant, red',\n 3 bee\n;\n"
NEXUS = {
    "BEAST": f"#NEXUS\n\n{TAXA}Begin trees;\n{TRANSLATE}"
    "tree one [&lnP=-3.5,posterior=-4] = [&R] ((2[&rate=1]:1,3:1)2:1,1:2);\nEnd;\n",
    "MrBayes": f"#NEXUS\n[ID: 1; tree no = (x);]\nbegin trees;\n{TRANSLATE}"
    "   tree one = [&U] ((2:1e-02,3:1e-02)2,1);\n",
    "MEGA": f"#nexus\n{TAXA}BEGIN TREES;\n UTREE * 'one'=((1,2)2,3);\nENDBLOCK;",
    "with data": '#NEXUS\n[a [nested] note]\nbegin data; format symbols="0 1 ";\nmatrix\n'
    "a 0(01)1\nb {01}'1;\nend;\nbegin trees; title x;\n"
    "tree one = (('ant, red',bee)2,'it''s');\nend;\nbegin figtree;\n set a.b=\"c;\";\nend;\n",
}


@pytest.mark.parametrize("program", NEXUS)
@pytest.mark.parametrize("ending", ["nex", "trees", "tre", "tree"])
def test_nexus_gives_its_trees(tmp_path, program, ending):
    (path := tmp_path / f"t.{ending}").write_text(NEXUS[program])
    for trees in [jt.read(path), jt.read(path, "newick", on_error="skip")]:
        assert (trees, trees.ids.tolist(), trees.skipped) == (TREE, ["one"], ())


def test_each_block_has_its_own_table():
    block = "begin trees; translate 1 {}; tree t = (1);\nend;\n"
    trees = jt.parse("#NEXUS\n" + block.format("a") + block.format("b"), "nexus")
    assert trees == jt.parse("(a);(b);", "newick")


@pytest.mark.parametrize(
    ("commands", "cause"),
    [
        ("translate 1 a;\ntree t = (1,2);", "line 4: the tip 2 is no listed taxon"),
        ("translate 1 a b, 2 c;", "line 3: .* '1' with 2 names"),
        ("translate 1 a, 1 b;", "'1' twice"),
        ("title x\ntree t = (a);", "line 3: 'title x"),
        ("tree t = (a,b)\ntree u = (c);", r"line 3: a '\(' follows"),
        ("tree t = ((a,b", "never closed"),
        ("end;", "has no tree"),
    ],
)
def test_bad_nexus_is_refused(commands, cause):
    with pytest.raises(jt.JaxtreeError, match=cause):
        jt.parse(f"#NEXUS\nbegin trees;\n{commands}", "nexus")


def test_double_quotes_hold_a_label():
    trees = jt.parse('("ant, red":1,"b""e\'e":2,5" disk);', "newick")
    assert trees.names.tolist() == [None, "ant, red", "b\"e'e", '5" disk']


@pytest.mark.parametrize(
    ("note", "support"),
    [
        ("95:1", 95),
        (".95", 0.95),
        ("82.5/96:1", 96),
        (":1[100]", 100),
        ("[&height=2,posterior=0.5]:1", 0.5),
        ('[&prob=1.0e+00,prob_stddev=0,prob(percent)="100"]:1[&length_mean=3]', 1),
        ("x:1[&&NHX:S=y:B=70]", 70),
        ("1a[&rate_prob=3]", nan),
        ("[12 samples]", nan),
        ("Infinity", nan),
    ],
)
def test_support_values(note, support):
    trees = jt.parse(f"((1,2){note},3);", "newick")
    np.testing.assert_array_equal(trees.node_columns["support"], [nan, support, nan, nan, nan])


def test_jplace_numbers_its_edges():
    first = jt.parse("((A:0.2{0},B{x}:0.09{1}):0.7{2},C{3}){4};", "newick")
    for trees in [first, jt.parse(jt.to_strings(first, "newick"), "newick")]:
        assert trees.names.tolist() == [None, None, "A", "B{x}", "C"]
        assert trees.node_columns["edge"].tolist() == [4, 2, 0, 1, 3]
        lengths = trees.node_columns["branch_length"]
        np.testing.assert_array_equal(lengths, [nan, 0.7, 0.2, 0.09, nan])


@pytest.mark.parametrize(
    ("text", "format"),
    [
        ("(Homo sapiens:1,(b,c));", "newick"),
        ("[&R] (a b);", "newick"),
        ("('a (b)',c);", "newick"),
        ("( (S (NP a) (, ,) (: ;)))", "sexpr"),
        ("<S ID=1>\n(NN tea)", "sexpr"),
    ],
)
def test_phylogenies_and_treebanks_share_an_ending(tmp_path, text, format):
    (tmp_path / "t.tree").write_text(text)
    assert jt.read(tmp_path / "t.tree") == jt.parse(text, format)
