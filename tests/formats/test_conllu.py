"""CoNLL-U and its relatives."""

import conllu
import pytest

import jaxtree as jt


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


def test_every_column_is_a_node_column():
    text = "1\t_\tl\tX\tx\tA=b|C=d\t2\tdep\t2:dep\tM=n\n2\tw\t_\tY\t_\t_\t0\troot\t_\t_\n"
    expected = {
        "id": [2, 1],
        "form": ["w", "_"],
        "lemma": [None, "l"],
        "upos": ["Y", "X"],
        "xpos": [None, "x"],
        "feats": [None, "A=b|C=d"],
        "head": [0, 2],
        "deprel": ["root", "dep"],
        "deps": [None, "2:dep"],
        "misc": [None, "M=n"],
    }
    for trees in [jt.parse(text, "conllu"), jt.from_objects(conllu.parse(text))]:
        assert {name: cells.tolist() for name, cells in trees.node_columns.items()} == expected


def test_several_roots_hang_from_word_0():
    text = "# sent_id = s\n" + sentence((1, "a", "A", 0), (2, "b", "B", 3), (3, "c", "C", 0))
    text = f"{text}\n{sentence((1, 'd', 'D', 0))}\n{text}"
    for trees in [
        jt.parse(text, "conllu"),
        jt.from_objects(conllu.parse(text)),
        jt.from_objects(conllu.parse_tree(text)),
    ]:
        assert trees == jt.parse(["((A) (C B))", "(D)", "((A) (C B))"])
        assert trees.ids.tolist() == ["s", "1", "s"]
        assert trees.node_columns["id"].tolist() == [0, 1, 3, 2, 1, 0, 1, 3, 2]
        assert trees.input_index.tolist() == [0, 1, 3, 2, 4, 5, 6, 8, 7]


def test_conllu_plus_declares_its_columns():
    text = "# global.columns = ID HEAD UPOS PARSEME:MWE\n1\t2\tA\t*\n2\t0\tB\t1\n\n1\t0\tC\t*\n"
    trees = jt.parse(text, "conllu")
    assert trees == jt.parse(["(B A)", "(C)"]) and not trees.columns
    assert jt.parse(text, "conllu", column="PARSEME:MWE") == jt.parse(["(1 *)", "(*)"])
    with pytest.raises(jt.JaxtreeError, match="changes"):
        jt.parse(text + "\n# global.columns = ID UPOS HEAD X\n1\t0\t0\t0\n", "conllu")
    with pytest.raises(jt.JaxtreeError, match="must name ID and HEAD"):
        jt.parse(text.replace("HEAD", "X"), "conllu")


@pytest.mark.parametrize("end", ["", "\t_\t_", "\t_\t_\t\t"])
def test_conll_x_with_no_coarse_tags(tmp_path, end):
    text = f"1\ta\t_\t_\tDT\t_\t2\tdet{end}\n2\tb\t_\t_\tNN\t_\t0\tROOT{end}\n"
    (path := tmp_path / "t.conll").write_text(text)
    for on_error in ["raise", "skip"]:
        with pytest.raises(jt.JaxtreeError, match=r"upos is '_' in every word.*form, xpos, deprel"):
            jt.read(path, on_error=on_error)
    with pytest.raises(jt.JaxtreeError, match="xpos"):
        jt.from_objects(conllu.parse_tree(text))
    assert jt.read(path, column="xpos") == jt.read(path, column="POSTAG") == jt.parse("(NN DT)")
