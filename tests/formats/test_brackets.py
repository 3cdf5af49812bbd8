"""The formats that are brackets or lists on a line."""

import re

import numpy as np
import pytest

import jaxtree as jt

EXAMPLE = jt.Forest.from_arrays([-1, 0, 1, 0], ["1", "2", "3", "4"])


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("sexpr", "(1 (2 3) 4)"),
        ("sexpr", "(1(2(3))(4))"),
        ("sexpr", "( (1 (2 3)\n\t(4)) )"),
        ("bracket", "{1{2{3}}{4}}"),
        ("bracket", " {1{2{3}} {4}}\n"),
        ("newick", "((3)2,4)1;"),
        ("newick", " 2 1\n((3)2,4)1;"),
        ("newick", "[&R] ( ('3':1)2[x, (y);]:2e-1 ,\n 4 : 3 ) 1"),
        ("inex", "7:1(2(3($)) 4($))"),
        ("svmlight", "7\t|BT|\t(1 (2 (3 ($ -)))(4 ($ -)))\t|ET|"),
        ("treeminer", "5 5 7 1 2 3 -1 -1 4 -1"),
        ("treeminer", "7 5 5 6 1 2 3 -1 -1 4"),
    ],
)
def test_every_spelling_gives_the_same_tree(format, text):
    assert jt.parse([text], format) == EXAMPLE
    assert jt.parse(f"{text}\n", format) == EXAMPLE


@pytest.mark.parametrize(
    ("format", "text", "cause"),
    [
        ("sexpr", "(a (b)", "1 '(' never closed"),
        ("sexpr", "(a))", "')' closes nothing"),
        ("sexpr", "title (a)", "'title' stands outside"),
        ("sexpr", "(a) (b)", "one tree, but found 2"),
        ("sexpr", " ", "empty"),
        ("sexpr", "(NP (-LRB- () (NN tea) (-RRB- )))", "brackets seem to stand as words"),
        ("sexpr", "(NP (PU )) (NN tea) (PU ())", "brackets seem to stand as words"),
        ("newick", "(a);(b);", "text follows"),
        ("newick", "((a,(b)x#H1),(x#H1,c));", "'#H1' has several parents"),
        ("newick", "(a]);", "out of place"),
        ("bracket", "{a{b}", "1 '{' never closed"),
        ("bracket", "{a}}", "'}' closes nothing"),
        ("bracket", "{a{b}c}", "'c' does not follow"),
        ("newick", "((a,b);", "1 '(' never closed"),
        ("newick", "(a,b));", "')' closes nothing"),
        ("newick", "(a,b)(c);", "follows a ')'"),
        ("newick", "a,b;", "outside the tree"),
        ("newick", "a(b,c);", "'a' stands before"),
        ("newick", "(a:x);", "'x' is not a number"),
        ("newick", "('a'b);", "out of place"),
        ("newick", "'a;", "never closed"),
        ("newick", "(a)[b;", "never closed"),
        ("newick", "My trees", "not a tree"),
        ("inex", "1(2($))", "expected a class"),
        ("inex", "1:2($) 3($)", "outside any bracket"),
        ("inex", "1:2((3))", "no tag"),
        ("svmlight", "1 (a b)", "no |BT|"),
        ("svmlight", "1 |BT| (a b)", "no |ET|"),
        ("svmlight", "1 |BT:x| (a) |ET| |BT:y| (b) |ET|", "choose a column from x, y"),
        ("treeminer", "0 0 9 1 2 -1", "length is '9', but 3"),
        ("treeminer", "0 0 3 1 -1 -1", "above the root"),
        ("treeminer", "0 0 3 1 -1 2", "after the root"),
    ],
)
def test_bad_text_is_refused_with_its_place_and_cause(format, text, cause):
    with pytest.raises(jt.JaxtreeError, match=f"^string 0: .*{re.escape(cause)}"):
        jt.parse([text], format)


def test_an_unclosed_bracket_spoils_only_its_own_tree():
    trees = jt.parse("(a b)\n\n(c (d\n  e)\n(f\n  g) (h)\n", "sexpr", on_error="skip")
    assert trees == jt.parse(["(a b)", "(f g)", "(h)"])
    assert [record.place for record in trees.skipped] == ["the text, line 3"]
    assert trees.ids.tolist() == ["0", "2", "3"]


def test_treebank_words_stay_as_they_are():
    words = ["1\\/2", "2\xa01/2", '"', "#", ";", "NA", "001"]
    assert jt.parse([f"(x {' '.join(words)})"]).names.tolist() == ["x", *words]


def test_inside_a_tree_no_line_is_a_comment():
    assert jt.parse("# :-(\n(a\n#b)\n# :-)\n(c)") == jt.parse(["(a #b)", "(c)"])


def test_a_tree_on_the_line_of_a_tag_is_not_dropped_as_a_comment():
    with pytest.raises(jt.JaxtreeError, match="line 2: '<S>' stands outside"):
        jt.parse("(a)\n<S> (b) </S>")


def test_labels_that_differ_only_after_eight_bytes_stay_distinct():
    words = ["a", "a\0", "b", "c", "12345678", "123456789", "12345678x", "\u4e2d" * 3, "a"]
    assert jt.parse([f"({' '.join(words)})"]).names.tolist() == words


def test_an_unlabelled_bracket_around_several_trees_is_a_node():
    assert jt.parse(["((a) (b))"]).names.tolist() == [None, "a", "b"]


def test_newick_keeps_lengths_and_comments_through_a_round_trip():
    first = jt.parse(["('it''s':0.5[&&NHX:S=x],O'Brien,:1e-7);"], "newick")
    for trees in [first, jt.parse(jt.to_strings(first, "newick"), "newick")]:
        assert trees.names.tolist() == [None, "it's", "O'Brien", None]
        lengths = trees.node_columns["branch_length"]
        np.testing.assert_array_equal(lengths, [np.nan, 0.5, np.nan, 1e-7])
        assert trees.node_columns["comment"].tolist() == ["", "&&NHX:S=x", "", ""]


def test_a_named_tree_and_the_class_are_taken():
    line = "NUM |BS:q| How ? |ES| |BT:x| (a) |ET| |BT:y| (b(c)) |ET|"
    for column in ["y", 1]:
        trees = jt.parse([line], "svmlight", column=column)
        assert trees == jt.parse(["(b c)"])
        assert trees.columns["class"].tolist() == ["NUM"]


def test_a_treeminer_line_that_fits_both_layouts_follows_the_others():
    both = "4 4 4 3 1 2 -1"
    assert jt.parse([both, "0 9 9 1 5"], "treeminer").sizes.tolist() == [2, 1]
    assert jt.parse([both, "9 9 1 5"], "treeminer").sizes.tolist() == [3, 1]


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("sexpr", "# a title\n*x*x*x*\n*x* Copyright (C) *x*\n\n(1 (2 3) 4)"),
        ("sexpr", "<DOC>\n<S ID=1>\n(1 (2 3) 4)\n</S>\n%% :-(\n;; note\n"),
        ("svmlight", "#title\n# 1 |BT| (old) |ET|\n#class |BT| (1 (2 3) 4) |ET| 1:2 # note"),
    ],
)
def test_comments_above_the_trees(format, text):
    assert jt.parse(text, format) == EXAMPLE


def test_a_name_that_two_trees_of_a_line_share_is_ambiguous():
    pair = ["1 |<||BT:t| (a) |ET||,||BT:t| (b) |ET||>|"]
    with pytest.raises(jt.JaxtreeError, match="several trees are named 't'"):
        jt.parse(pair, "svmlight", column="t")
