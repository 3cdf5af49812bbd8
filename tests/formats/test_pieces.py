"""Where a file is cut into blocks, and which records share a buffer, changes nothing."""

import random

import numpy as np
import pytest

import jaxtree as jt
from tests.formats.test_phylogenies import NEXUS
from tests.formats.test_properties import SAMPLES, damaged

BUFFERED = ["sexpr", "bracket", "newick", "conllu", "inex", "svmlight"]


def everything(trees):
    columns = {**trees.columns, **trees.node_columns, "ids": trees.ids, "names": trees.names}
    columns |= {"parents": trees.parents, "input_index": trees.input_index}
    cells = {name: repr(column.tolist()) for name, column in columns.items()}
    return cells | {"vocabulary": trees.vocabulary, "skipped": trees.skipped}


@pytest.mark.parametrize("format", [*BUFFERED, "treeminer", "nexus", "table"])
def test_small_blocks_give_the_same_forest(tmp_path, monkeypatch, format):
    rng, options = random.Random(0), {"format": format, "on_error": "skip"}
    if format == "nexus":
        text = NEXUS["MrBayes"] + "tree t = ((1,\n2),3);\ntree u = (4);\n" * 20
    elif format == "table":
        text = "tree,n\n" + '"(a\n\u4e2d)",1\n(b,2\n\n(c),3\n' * 20
        options |= {"format": "sexpr", "column": "tree"}
    else:
        sample = SAMPLES[format]
        text = "\n\n".join(
            [sample, *(rng.choice([sample, damaged(sample, rng)]) for _ in range(40))]
        )
    (path := tmp_path / "trees").write_text(text, "utf-8", newline="\r\n")
    whole = jt.read(path, **options)
    assert len(whole) > 5 and whole.skipped
    monkeypatch.setattr("jaxtree.formats.sources.BLOCK_SIZE", 23)
    monkeypatch.setattr("jaxtree.formats.tables.delimited.BATCH_SIZE", 20)
    assert everything(jt.read(path, **options)) == everything(whole)
    pieces = list(jt.read_pieces(path, nodes=5, **options))
    assert len(pieces) > 1
    assert everything(jt.concatenate(pieces)) == everything(whole)


@pytest.mark.parametrize("format", BUFFERED)
def test_a_bad_record_does_not_touch_its_neighbours(format):
    rng = random.Random(1)
    good = SAMPLES[format] if format == "conllu" else SAMPLES[format].rsplit("\n", 1)[0]
    texts = [damaged(good, rng) for _ in range(150)]
    together = jt.parse([good, *texts], format, on_error="skip")
    alone = [jt.parse([good, text], format, on_error="skip") for text in texts]
    assert [reason for _, reason in together.skipped] == [r for t in alone for _, r in t.skipped]
    expected = jt.concatenate(trees[1:] for trees in alone)
    assert len(expected) > 5 and together[1:] == expected
    for name, cells in expected.node_columns.items():
        np.testing.assert_array_equal(together[1:].node_columns[name], cells)


@pytest.mark.parametrize("format", ["sexpr", "newick", "xml", "kcf"])
def test_small_files_are_parsed_together_as_they_are_alone(tmp_path, monkeypatch, format):
    rng, sample = random.Random(2), SAMPLES[format]
    for number in range(30):
        text = rng.choice([sample, sample, sample.split("\n(")[0], damaged(sample, rng), "", "\0"])
        (tmp_path / f"{number}.{format}").write_text(text, "utf-8")
    together = jt.read(tmp_path, on_error="skip")
    assert len(together) > 5 and together.skipped
    monkeypatch.setattr("jaxtree.formats.reader.Reader.small_file", lambda *_: None)
    assert everything(jt.read(tmp_path, on_error="skip")) == everything(together)


def test_an_unclosed_bracket_holds_back_no_more_than_the_limit(monkeypatch):
    monkeypatch.setattr("jaxtree.formats.sources.BLOCK_SIZE", 20)
    monkeypatch.setattr("jaxtree.formats.blocks.MAX_RECORD_LENGTH", 100)
    trees = jt.parse("(a)\n(b\n" + "(c\n d)\n" * 100, on_error="skip")
    assert trees == jt.parse(["(a)", *["(c d)"] * 100]) and len(trees.skipped) == 1
    with pytest.raises(jt.JaxtreeError, match="line 2: the record is past the limit"):
        jt.parse("(a)\n(b\n" + " d\n" * 200, on_error="skip")


def test_the_first_bad_record_is_the_one_reported():
    with pytest.raises(jt.JaxtreeError, match="line 2: the branch length"):
        jt.parse("(a);\n(a:x);\n((a);\n", "newick")


def test_a_skipped_tree_leaves_no_label_behind():
    assert jt.parse(["(a)", "(b) (c)", "(d"], on_error="skip").vocabulary == ("a",)


def test_an_empty_file_is_one_empty_piece(tmp_path):
    (tmp_path / "t.nwk").touch()
    assert [len(piece) for piece in jt.read_pieces(tmp_path / "t.nwk")] == [0]


def test_a_wrong_encoding_is_found_on_its_line(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxtree.formats.sources.BLOCK_SIZE", 10)
    (tmp_path / "t.sexpr").write_bytes(b"(a)\n" * 11 + b"(\xe9)\n")
    with pytest.raises(jt.JaxtreeError, match="line 12 is not in the encoding"):
        jt.read(tmp_path / "t.sexpr")
