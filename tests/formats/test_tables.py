"""Workbooks, our own tables read back, and tables with a row for each node."""

import csv
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxtree as jt
from jaxtree.formats.tables import formulas

AWKWARD = ["+", "-", "'+", "''-", "'-1", "-1", "=1+1", " @x", "'a", "001", "NA", "#N/A", "1e5"]


@given(st.text("'=+-@ 1a", max_size=5))
def test_reading_undoes_exactly_the_guard(text):
    cell = formulas.guarded(text)
    assert formulas.unguarded(cell) == text
    assert not cell.lstrip().startswith(tuple("=+-@")) or cell[1:].isdigit()


@pytest.mark.parametrize("ending", ["csv", "tsv.gz", "xlsx"])
def test_our_tables_read_back(tmp_path, ending):
    cells = [cell for cell in AWKWARD if ending != "xlsx" or cell == cell.strip()]
    trees = jt.Forest.from_arrays([-1] * len(cells), cells, ids=cells, columns={"=c": cells})
    jt.write(trees, path := tmp_path / f"t.{ending}", "newick")
    again = jt.read(path, "newick", column="tree")
    assert again == trees
    assert again.ids.tolist() == again.columns["=c"].tolist() == cells


def test_in_a_workbook_text_is_text_and_numbers_are_numbers(tmp_path):
    columns = {"text": ["=1+1", "001", "#N/A"], "score": [-1.5, np.nan, -np.inf]}
    jt.write(jt.Forest.from_arrays([-1] * 3, list("abc"), columns=columns), tmp_path / "t.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet["C"][1:]] == [
        (text, "s") for text in columns["text"]
    ]
    assert [cell.value for cell in sheet["D"][1:]] == [-1.5, None, "-inf"]


@pytest.mark.parametrize(
    ("name", "format", "label", "cause"),
    [
        ("t.xlsx", None, "a" * 40_000, "row 2: a workbook cannot hold"),
        ("t.xlsx", None, "\x01", "row 2: a workbook cannot hold"),
        ("t.xls", None, "a", "ending"),
        ("t.xlsx.gz", None, "a", "ending"),
        ("t.json", "sexpr", "a", "cannot hold sexpr"),
        ("t.nwk", "sexpr", "a", "cannot hold sexpr"),
    ],
    ids=range(6),
)
def test_no_file_gets_bytes_that_its_name_belies(tmp_path, name, format, label, cause):
    with pytest.raises(jt.JaxtreeError, match=cause):
        jt.write(jt.Forest.from_arrays([-1], [label]), tmp_path / name, format)
    assert not list(tmp_path.iterdir())


def test_the_sheet_with_the_column_is_read(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "t.xlsx"
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Data")
    for row in [
        ["A title"],
        [],
        [None, "ID", "Tree", "n"],
        [None, 7, "(a b)", 0.5],
        [None, 8, "(c"],
    ]:
        sheet.append(row)
    book.save(path)
    trees = jt.read(path, "sexpr", column="tree", on_error="skip")
    assert (trees, trees.ids[0], trees.columns["n"][0]) == (jt.parse("(a b)"), "7", "0.5")
    assert trees.skipped[0].place == f"{path}, sheet Data, row 5"
    book.create_sheet("More").append(["tree"])
    book.save(path)
    with pytest.raises(jt.JaxtreeError, match="Data, More all have that column"):
        jt.read(path, "sexpr", column="tree")
    assert len(jt.read(path, "sexpr", column="tree", sheet="more")) == 0
    with pytest.raises(jt.JaxtreeError, match="no sheet 'x', only Sheet, Data, More"):
        jt.read(path, "sexpr", column="tree", sheet="x")


def test_what_is_no_workbook_is_refused(tmp_path):
    for name in ["text.xlsx", "old.xls"]:
        (tmp_path / name).write_text("tree\n(a)\n")
    with zipfile.ZipFile(tmp_path / "zip.xlsx", "w") as archive:
        archive.writestr("a", "b")
    for path in tmp_path.iterdir():
        with pytest.raises(jt.JaxtreeError, match=r"Excel workbook|save it as \.xlsx"):
            jt.read(path, "sexpr", column="tree")


def test_a_long_cell_leaves_the_limit_of_the_csv_module_alone(tmp_path):
    (tmp_path / "t.csv").write_text(f"tree\n(a{' b' * 100_000})\n")
    assert jt.read(tmp_path / "t.csv", "sexpr", column="tree").num_nodes == 100_001
    assert csv.field_size_limit() == 131_072


CELLS = pd.DataFrame(
    {
        "Lineage": ["p", "q", "p", "p"],
        "cell": [2, 1, 1, 3],
        "parent": [1, None, None, 1],
        "label": ["NA", "a", None, "b"],
        "hours": [0.5, None, 2.0, 1e-3],
        "count": [1, 2, 3, 4],
        "lost": [True, False, False, True],
        "well": ["01", "02", "01", "01"],
    }
)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("t.csv", {}),
        ("t.csv", {"sep": ";", "decimal": ","}),
        ("t.txt", {"sep": "\t"}),
        ("t.xlsx", {}),
    ],
)
def test_a_file_of_nodes_gives_what_its_data_frame_does(tmp_path, name, options):
    (CELLS.to_excel if "xlsx" in name else CELLS.to_csv)(tmp_path / name, index=False, **options)
    trees = jt.read(tmp_path / name, "nodes", id_column="cell", tree="lineage")
    expected = jt.Forest.from_table(CELLS, id="cell", tree="Lineage", label="label")
    assert trees == expected and trees.ids.tolist() == ["p", "q"]
    assert trees.input_index.tolist() == [2, 0, 3, 1]
    assert trees.node_columns["cell"].tolist() == ["1", "2", "3", "1"]
    for column, cells in expected.node_columns.items():
        np.testing.assert_array_equal(trees.node_columns[column], cells, strict=True)
    assert {name: cells.tolist() for name, cells in trees.columns.items()} == {"well": ["01", "02"]}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,200.5", "\u22123"], [1200.5, -3.0]),
        (["1.200,5", "0,5"], [1200.5, 0.5]),
        (["1\xa0200,5", "1,500"], [1200.5, 1.5]),
        (["1.500", "2"], [1.5, 2.0]),
        (["1,500,000", "2"], [1_500_000, 2]),
        (["1,500", "2"], ["1,500", "2"]),
        (["1.5", "0,5"], ["1.5", "0,5"]),
        (["about 1", "NA"], ["about 1", "NA"]),
        (["9007199254740993", ""], ["9007199254740993", None]),
    ],
)
def test_numbers_are_read_unless_they_are_in_doubt(tmp_path, cells, expected):
    (tmp_path / "t.tsv").write_text("id\tparent\tx\n1\t\t{}\n2\t1\t{}\n".format(*cells), "utf-8")
    assert repr(jt.read(tmp_path / "t.tsv", "nodes").node_columns["x"].tolist()) == repr(expected)


def test_a_bad_row_of_nodes_costs_its_tree(tmp_path):
    rows = [
        "id,parent,x",
        "1.1,NA,NA",
        "1.10,1.1,2",
        "b,,1",
        "c,z,1",
        "d,c,1",
        "e,,1",
        "f,e,1,1",
        "A note",
    ]
    (path := tmp_path / "t.csv").write_text("\n".join(rows))
    with pytest.raises(jt.JaxtreeError, match=r"t\.csv, line 5: the parent 'z' is no row's id"):
        jt.read(path, parent="parent")
    trees = jt.read(path, "nodes", on_error="skip")
    assert (trees.ids.tolist(), trees.parents.tolist()) == (["1.1", "b"], [-1, 0, -1])
    np.testing.assert_array_equal(trees.node_columns["x"], [np.nan, 2, 1])
    assert [place[-6:] for place, _ in trees.skipped] == ["line 5", "line 8", "line 9"]
