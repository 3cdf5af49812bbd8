import random
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxtree as jt
from tests.formats.glycan_records import RECORDS


@pytest.mark.parametrize("format", RECORDS)
def test_one_glycan_gives_one_tree(format):
    assert jt.parse([RECORDS[format]], format) == jt.parse(["(GalNAc Gal3S Neu5Ac)"])
    trees = jt.parse(f"{RECORDS[format]}\n" * 2, format, linkages=True)
    assert trees.names.tolist() == ["GalNAc", "Gal3S(b1-3)", "Neu5Ac(a2-6)"] * 2


def test_a_phosphate_bridge_is_part_of_the_child():
    records = {
        "wurcs": "WURCS=2.0/2,2,1/[u2122h][a1122h-1a_1-5]/1-2/a6-b1*OPO*/3O/3=O",
        "glycoct": "RES 1b:x-dglc-HEX-1:5 2s:phosphate 3b:a-dman-HEX-1:5 "
        "LIN 1:1o(6+1)2n 2:2n(1+1)3o",
        "kcf": "NODE 3\n 1 Glc\n 2 P\n 3 Man\nEDGE 2\n 1 2 1:6\n 2 3:a1 2",
    }
    for format, record in records.items():
        assert jt.to_strings(jt.parse([record], format), "iupac") == ["Man1P(a1-6)Glc"]


@pytest.mark.parametrize(
    ("branches", "expected"),
    [
        (["A(a1-?)", "B(a1-6)", "C(a1-3/6)", "D(a1-3)", "E(a1-11)"], "(R D C B E A)"),
        (["A(a1-2)A(a1-?)", "Z(a1-?)"], "(R Z (A A))"),
        (["A(a1-2)A(a1-2)A(a1-?)", "Z(a1-2)[Z(a1-3)]Z(a1-?)"], "(R (Z Z Z) (A (A A)))"),
        (["B(a1-2)A(a1-?)", "A(b1-4)A(b1-?)"], "(R (A A) (A B))"),
    ],
)
def test_children_go_by_carbon_then_shape_then_label(branches, expected):
    spellings = ["".join(f"[{b}]" for b in order) + "R" for order in (branches, branches[::-1])]
    assert jt.parse(spellings, "iupac") == jt.parse([expected] * 2)


def test_bonds_and_written_positions_are_kept():
    trees = jt.parse(["Glc", "Man(\u03b11\u21926)[(6S)Gal(b1-3)]Man(b1-Sp8"], "iupac")
    assert trees.names.tolist() == ["Glc", "Man", "(6S)Gal", "Man"]
    assert trees.node_columns["linkage"].tolist() == ["", "", "b1-3", "a1-6"]
    assert trees.input_index.tolist() == [0, 3, 2, 1]


def changed(format, old, new):
    assert old in RECORDS[format]
    return format, RECORDS[format].replace(old, new)


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (("iupac", "{Fuc(a1-?)}Gal(b1-4)Glc"), "not a tree: it has a piece in braces"),
        (("iupac", "[Gal(b1-4)Glc"), "never closed"),
        (("iupac", "Gal(b1-4Glc"), "unbalanced"),
        (("iupac", "Galb1-4Glc"), "not a sugar"),
        (("iupac", "Galb4Glc"), "not a sugar"),
        (("iupac", "b-D-Galp-(1-4)-D-Glcp"), "not a sugar"),
        (("iupac", "(a b)"), "not a sugar"),
        (("iupac", "Gal(b1-4)(b1-4)Glc"), "no sugar"),
        (changed("wurcs", "a6-c2", "a6-c2~n"), "repeat"),
        (changed("wurcs", "a6-c2", "c2-a6|b6}"), "no known parent"),
        (changed("wurcs", "3,3,2", "3,4,2"), "counts"),
        (("wurcs", "WURCS=2.0/1,2,2/[a2122h-1a_1-5]/1-1/a1-b4_a4-b1"), "cycle"),
        (("wurcs", "WURCS=2.0/1,2,0+/[uxxxxh]/1-1/"), "composition"),
        (changed("glycoct", "6n\n", "6n\n6:5o(4+1)1d"), "cycle"),
        (changed("glycoct", "6n\n", "6n\nUND\nUND1:100.0:100.0"), "no known parent"),
        (changed("glycoct", "4:1o(3+1)5d\n", ""), "no known parent"),
        (changed("kcf", "///", "BRACKET 1 0 0\n///"), "repeat"),
        (changed("kcf", "NODE        5", "NODE 6"), "announces"),
    ],
)
def test_what_is_not_a_tree_is_refused_by_name(record, cause):
    with pytest.raises(jt.JaxtreeError, match=cause):
        jt.parse([record[1]], record[0])


def test_kcf_in_lower_case_and_wurcs_with_an_aglycone():
    def names(format, text):
        return jt.parse([text], format).names.tolist()

    nodes = ["Asn", "GlcNAc", "LFuc", "NeuAc", "S", "DFuc"]
    edges = "1 2:b1 1\n2 3:a1 2:3\n3 4:a2 2:4\n4 5 2:6\n5 6:a1 3:2".replace("\n", "\n ")
    for spell in (str, str.lower, str.upper):
        rows = "".join(f" {i} {spell(name)} 0 0\n" for i, name in enumerate(nodes, 1))
        text = f"ENTRY G Glycan\nNODE 6\n{rows}EDGE 5\n {edges}\n///"
        assert names("kcf", text) == ["GlcNAc6S", "Fuc", "D-Fuc", "Neu5Ac"]
    assert names("wurcs", "WURCS=2.0/1,1,0/[a2122h-1x_1-5_1@]/1/") == ["Glc"]


def test_a_residue_with_no_iupac_name_keeps_its_own_code():
    # glycowork calls these Kdn and HexA.
    assert jt.parse(["RES 1b:a-dgro-dman-HEP-1:5"], "glycoct").names[0] == "dgro-dman-HEP-1:5"
    assert jt.parse(["WURCS=2.0/1,1,0/[a21EEA-1a_1-5]/1/"], "wurcs").names[0] == "a21EEA-1x_1-5"


def test_iupac_is_not_written_if_it_would_read_differently():
    assert jt.to_strings(jt.parse(["(Glc Fuc Gal)"]), "iupac") == ["Fuc(?1-?)[Gal(?1-?)]Glc"]
    with pytest.raises(jt.JaxtreeError, match=r"tree 0 .* would not read back"):
        jt.to_strings(jt.parse(["(Glc Gal Fuc)"]), "iupac")


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "glycowork.motif.processing", None)
    with pytest.raises(ImportError, match=r"jaxtree\[glycan\]"):
        jt.parse(["WURCS=2.0/1,1,0/[a1111h-1b_1-5_6*OC]/1/"], "wurcs", on_error="skip")


@st.composite
def shapes(draw):
    parents = [draw(st.integers(-1, node - 1)) for node in range(draw(st.integers(0, 12)))]
    return jt.Forest.from_arrays(parents, [None] * len(parents))


@given(shape=shapes(), seed=st.integers(0, 100), linkages=st.booleans())
def test_a_glycan_is_the_same_however_it_is_written(shape, seed, linkages):
    rng = random.Random(seed)
    sugars = [rng.choice(["Gal", "Man"]) for _ in shape.parents]
    bonds = [rng.choice(["(a1-3)", "(b1-3)", "(a1-3/6)", "(?1-?)"]) for _ in shape.parents]

    def spell(node):
        children = np.flatnonzero(shape.parents == node).tolist()
        rng.shuffle(children)
        return "".join(f"[{spell(child)}{bonds[child]}]" for child in children) + sugars[node]

    def read(strings):
        return jt.parse(strings, "iupac", linkages=linkages)

    trees = read(map(spell, shape.offsets[:-1]))
    assert read(map(spell, shape.offsets[:-1])) == trees
    assert read(jt.to_strings(trees, "iupac")) == trees
    assert trees.sizes.tolist() == shape.sizes.tolist()
