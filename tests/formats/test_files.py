"""Files and tables as people save them."""

import bz2
import gzip
import io
import lzma
import subprocess
import sys

import pytest

import jaxtree as jt

TABLE = "ID,Tree,class\n001,(NA null),NA\nb,(001 (a b)),-1\n"
TREES = jt.parse(["(NA null)", "(001 (a b))"])


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        *(TABLE.replace(",", separator) for separator in ["\t", ";", "|", ", "]),
        *(TABLE.replace("\n", end) for end in ["\r\n", "\r", "\n\n", "\n,,\n", ",,\n"]),
        "\ufeff" + TABLE,
        "sep=,\n" + TABLE,
        'My "trees", 2024\n\n' + TABLE,
        "Tree\n" + TABLE,
        TABLE.rstrip(),
        TABLE.replace("Tree", " TREE "),
        TABLE.replace("(NA null)", '"(NA\nnull)"'),
        TABLE.replace("b,(", "ID,Tree,class\nb,("),
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    trees = jt.read(tmp_path / "t.csv", "sexpr", column="Tree")
    assert trees == TREES
    assert trees.ids.tolist() == ["001", "b"]
    assert list(trees.columns) == ["ID", "class"]
    assert trees.columns["class"].tolist() == ["NA", "-1"]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (TABLE, {}, "name the column of trees; .*'ID', 'Tree', 'class'"),
        (TABLE, {"column": "glycan"}, "no column 'glycan'; .*'Tree'"),
        (TABLE, {"column": 3}, "no column at position 3"),
        (TABLE, {"column": "tree", "id_column": "name"}, "no id column 'name'"),
        (TABLE + "c,,1\n", {"column": "tree"}, "line 4: it is empty"),
        (TABLE + "c,(a),1,2\n", {"column": "tree"}, "line 4: the row has 4 cells"),
        (TABLE + 'c,(a),"1\nd,(b),2\n', {"column": "tree"}, "line 4: a cell is badly quoted"),
        ("tree,tree\n(a),(b)\n", {"column": "tree"}, "2 columns are named"),
        (TABLE, {"column": "tree", "linkages": True}, "no option 'linkages'"),
        (TABLE, {"column": "tree", "on_error": "ignore"}, "'raise' or 'skip'"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, text, options, cause):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(jt.JaxtreeError, match=cause):
        jt.read(tmp_path / "t.csv", "sexpr", **options)


def test_skipping_lists_each_row_and_keeps_the_others_aligned(tmp_path):
    (tmp_path / "t.tsv").write_text("x\t(a\ny\t(b)\nz\t\n")
    trees = jt.read(tmp_path / "t.tsv", "sexpr", column=1, on_error="skip")
    assert (trees.ids.tolist(), trees.columns["0"].tolist()) == (["1"], ["y"])
    assert [record.place[-6:] for record in trees.skipped] == ["line 1", "line 3"]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_must_be_named(tmp_path, encoding):
    (tmp_path / "t.sexpr").write_text("(caf\xe9)", encoding)
    with pytest.raises(jt.JaxtreeError, match=r"t\.sexpr: line 1 .* encoding"):
        jt.read(tmp_path / "t.sexpr")
    assert jt.read(tmp_path / "t.sexpr", encoding=encoding).names[0] == "caf\xe9"


@pytest.mark.parametrize(("ending", "module"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_compressed_files(tmp_path, monkeypatch, ending, module):
    path = tmp_path / f"t.nwk.{ending}"
    jt.write(TREES, path)
    assert module.decompress(path.read_bytes()) == b"(null)NA;\n((b)a)001;\n"
    assert jt.read(path) == TREES
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(jt.JaxtreeError, match="cannot read"):
        jt.read(path, on_error="skip")
    monkeypatch.setattr("jaxtree.formats.sources.MAX_FILE_SIZE", 1000)
    path.write_bytes(module.compress(b" " * 1001))
    with pytest.raises(jt.JaxtreeError, match="limit of 1,000 bytes"):
        jt.read(path)


def test_a_record_past_the_limit_is_refused():
    with pytest.raises(jt.JaxtreeError, match="limit of 64,000,000 characters"):
        jt.parse(["(" * 64_000_001])
    with pytest.raises(jt.JaxtreeError, match="limit of 5,000,000 brackets"):
        jt.parse(["(" * 5_000_001])


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(TABLE.encode())))
    assert jt.read("-", "sexpr", column="tree") == TREES


def test_a_folder_is_read_in_order_and_names_its_trees(tmp_path):
    (tmp_path / "sub").mkdir()
    files = {"b.mrg": "(b) (c)", "a.txt": "(a)", "sub/d.mrg": "(d)", "README": "x", ".hidden": "x"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "z.bin").write_bytes(b"\xff")
    trees = jt.read(tmp_path, on_error="skip")
    assert trees.names.tolist() == ["a", "b", "c", "d"]
    assert trees.ids.tolist() == ["a.txt", "b.mrg:0", "b.mrg:1", "sub/d.mrg"]
    assert [record.place for record in trees.skipped] == [str(tmp_path / "z.bin")]
    with pytest.raises(jt.JaxtreeError, match="holds no xml file"):
        jt.read(tmp_path, "xml")


@pytest.mark.parametrize(
    ("name", "format", "cause"),
    [
        ("t.txt", None, "does not tell the format"),
        ("t.txt", "json", "unknown format"),
        ("other.txt", None, "No such file"),
        ("(a b)" * 200, "sexpr", "too long"),
    ],
    ids=range(4),
)
def test_a_wrong_name_is_explained(tmp_path, name, format, cause):
    (tmp_path / "t.txt").write_text("(a)")
    with pytest.raises(jt.JaxtreeError, match=cause):
        jt.read(tmp_path / name, format)


def test_a_written_table_reads_back_and_holds_no_formula(tmp_path):
    columns = {"class": ["-1", "=1+1"], "tree": ['a "b",\nc', "@x"]}
    trees = jt.Forest.from_arrays([-1, -1], ["a,b", None], ids=["x", "y"], columns=columns)
    jt.write(trees, tmp_path / "t.csv")
    again = jt.read(tmp_path / "t.csv", "sexpr", column="tree")
    assert again == trees
    assert again.ids.tolist() == ["x", "y"]
    assert again.columns["class"].tolist() == ["-1", "=1+1"]
    assert again.columns["input_tree"].tolist() == ['a "b",\nc', "@x"]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "t.iupac").write_text("old")
    with pytest.raises(jt.JaxtreeError, match="missing"):
        jt.write(jt.parse(["()"]), tmp_path / "t.iupac")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_reading_imports_neither_jax_nor_pandas():
    code = "import sys, jaxtree as jt; jt.datasets.glycans('O'); jt.parse('(a:1)2x;', 'newick'); "
    code += "sys.exit('jax' in sys.modules or 'pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("text", ['"Hi" he said', '"never closed', 'a "b"'])
def test_a_quote_in_plain_tsv_is_a_letter(tmp_path, text):
    (tmp_path / "t.tsv").write_text(f"text\ttree\n{text}\t(a)\nx\t(b)\n")
    assert jt.read(tmp_path / "t.tsv", "sexpr", column="tree").columns["text"].tolist() == [
        text,
        "x",
    ]


def test_quotes_in_tsv_swallow_no_row(tmp_path):
    for rows in ['(a)\t"I came.\tx\n(b)\tI saw."\ty', '(a)\t"I came.\tx\n\n(b)\tI saw.\t5"']:
        (tmp_path / "t.tsv").write_text(f"tree\ttext\tnote\n{rows}\n")
        with pytest.raises(jt.JaxtreeError, match="line 2: quotes join lines"):
            jt.read(tmp_path / "t.tsv", "sexpr", column="tree")
    (tmp_path / "t.tsv").write_text('text\ttree\n"I came.\nI saw."\t(b)\n')
    assert len(jt.read(tmp_path / "t.tsv", "sexpr", column="tree")) == 1


def test_linked_folders_are_read_once(tmp_path):
    for name in ("data", "elsewhere"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "t.mrg").write_text(f"({name})")
    (tmp_path / "data" / "link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "back").symlink_to(tmp_path / "data")
    assert jt.read(tmp_path / "data").ids.tolist() == ["link/t.mrg", "t.mrg"]
