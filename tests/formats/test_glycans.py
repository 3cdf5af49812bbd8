import collections
import itertools
import random
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxtree as jt
from jaxtree.formats import sources
from jaxtree.formats.glycans import residues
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


def kcf(nodes, edges):
    rows = [f" {number} {name} 0 0" for number, name in enumerate(nodes.split(), 1)]
    bonds = [f" {number} {edge}" for number, edge in enumerate(edges, 1)]
    return "\n".join([f"NODE {len(rows)}", *rows, f"EDGE {len(bonds)}", *bonds])


@pytest.mark.parametrize("root", ["Tyr", "Cys", "DAG", "Hyp", "trp", "LipidA", "UDP", "Steroid"])
def test_a_kcf_root_that_is_no_sugar_is_no_node(root):
    records = [kcf(f"{root} Glc Gal", [edge, "3:b1 2:4"]) for edge in ("2:b1 1", "1 2:b1", "2 1")]
    assert jt.to_strings(jt.parse(records, "kcf"), "iupac") == ["Gal(b1-4)Glc"] * 3


@pytest.mark.parametrize(
    ("nodes", "edges", "expected"),
    [
        ("Gly Ser Xyl", ["2 1", "3:b1 2"], "Xyl"),
        ("P Glc", ["2:a1 1"], "Glc1P"),
        ("Man P EtN", ["2 1:6", "3 2"], "Man6PEtN"),
        ("GalA Lys", ["2 1:6"], "GalA6Lys"),
        ("NeuAc Ac", ["2 1:4"], "Neu4Ac5Ac"),
        ("GlcN S S", ["2 1:6", "3 1:2"], "GlcNS6S"),
        ("Unk Unk", ["2:a1 1:3"], "Unk(a1-3)Unk"),
    ],
)
def test_other_kcf_nodes_that_are_no_sugars(nodes, edges, expected):
    assert jt.to_strings(jt.parse([kcf(nodes, edges)], "kcf"), "iupac") == [expected]


SIALIC = "a-dgro-dgal-NON-2:6|1:a|2:keto|3:d"


@pytest.mark.parametrize(
    ("name", "wurcs", "sugar", "groups"),
    [
        ("Kdn", "Aad21122h-2a_2-6", SIALIC, ""),
        ("Neu4Ac5Gc", "Aad21122h-2a_2-6_4*OCC/3=O_5*NCCO/3=O", SIALIC, "5dn-glycolyl 4oacetyl"),
        ("9dNeu5Ac", "Aad21122m-2a_2-6_5*NCC/3=O", f"{SIALIC}|9:d", "5dn-acetyl"),
        (
            "Leg5Ac7Ac",
            "Aad21122m-2a_2-6_5*NCC/3=O_7*NCC/3=O",
            f"{SIALIC}|9:d",
            "5dn-acetyl 7dn-acetyl",
        ),
        (
            "Pse",
            "Aad22111m-2a_2-6_5*N_7*N",
            "a-lgro-lman-NON-2:6|1:a|2:keto|3:d|9:d",
            "5damino 7damino",
        ),
        ("Glc-onic", "A2122h", "o-dglc-HEX-0:0|1:a", ""),
        ("GlcA", "a2122A-1b_1-5", "b-dglc-HEX-1:5|6:a", ""),
        ("L-ManA", "a2211A-1a_1-5", "a-lman-HEX-1:5|6:a", ""),
        ("Rha", "a2211m-1a_1-5", "a-lman-HEX-1:5|6:d", ""),
        ("D-Fuc", "u2112m", "x-dgal-HEX-x:x|6:d", ""),
        ("All", "a2222h-1b_1-5", "b-dall-HEX-1:5", ""),
        ("L-All", "a1111h-1b_1-5", "b-lall-HEX-1:5", ""),
        ("Fruf", "ha122h-2b_2-5", "b-dara-HEX-2:5|2:keto", ""),
        ("LDManHep", "a11221h-1a_1-5", "a-lgro-dman-HEP-1:5", ""),
        ("HexNAc", "axxxxh-1x_1-?_2*NCC/3=O", "x-HEX-1:x", "2dn-acetyl"),
        ("GalNAc-ol", "h2112h_2*NCC/3=O", "o-dgal-HEX-0:0|1:aldi", "2dn-acetyl"),
        ("GalOS", "a2112h-1b_1-5_?*OSO/3=O/3=O", "b-dgal-HEX-1:5", "-1osulfate"),
        ("Man6PEtN", "a1122h-1a_1-5_6*OP^XOCCN/3O/3=O", "a-dman-HEX-1:5", "6ophospho-ethanolamine"),
        ("D-Apif", "a26h-1b_1-4_3*CO", "b-dery-TET-1:4", "3hhydroxymethyl"),
        (
            "MurNAc",
            "a2122h-1b_1-5_2*NCC/3=O_3*OC^RCO/4=O/3C",
            "b-dglc-HEX-1:5",
            "2dn-acetyl 3o(r)-carboxyethyl",
        ),
        ("L-4dThrHexA4en", "a21eEA-1a_1-5", "a-lthr-HEX-1:5|4:d|4,5:en|6:a", ""),
        # These have no name here. One has an unknown hand, and one a ring of seven atoms.
        ("a4344h-1x_1-5", "a4344h-1b_1-5", "b-xglc-HEX-1:5", ""),
        ("a2122h-1x_1-6_3*OC", "a2122h-1a_1-6_3*OC", "a-dglc-HEX-1:6", "3omethyl"),
        ("A2122A", "A2122A", "o-dglc-HEX-0:0|1:a|6:a", ""),
    ],
)
def test_a_residue_has_one_name_in_wurcs_and_glycoct(name, wurcs, sugar, groups):
    found = re.findall(r"(-?[0-9])([odh])(\S+)", groups)
    rows = [f"{i}s:{group}" for i, (*_, group) in enumerate(found, 2)]
    bonds = [f"{i}:1{atom}({at}+1){i}n" for i, (at, atom, _) in enumerate(found, 2)]
    trees = jt.parse([" ".join(["RES", f"1b:{sugar}", *rows, "LIN", *bonds])], "glycoct")
    assert trees.names.tolist() == [name]
    assert jt.parse([f"WURCS=2.0/1,1,0/[{wurcs}]/1/"], "wurcs") == trees
    assert jt.parse([f"{name}(a1-3){name}"], "iupac").names.tolist() == [name, name]


def test_no_two_residues_share_a_name():
    skeletons = [
        f"{start}{''.join(centres)}{end}"
        for start in ("a", "h", "A", "ha", "Aad")
        for size in (2, 3, 4, 5)
        for centres in itertools.product("12d"[: 3 if size < 5 else 2], repeat=size)
        for end in "hmA"
    ]
    found = collections.defaultdict(list)
    for skeleton, group in itertools.product(skeletons, ["", "_2*N", "_5*N", "_5*N_7*N", "_3*OC"]):
        anomeric = skeleton.find("a") + 1
        rings = [f"-{anomeric}x_{anomeric}-{anomeric + size}" for size in (3, 4)]
        for code in (skeleton + ring + group for ring in (rings if anomeric else [""])):
            found[residues.name(code)].append(code)
    assert [codes for codes in found.values() if len(codes) > 1] == []
    assert sum(name != codes[0] for name, codes in found.items()) > 1000


def test_a_glycoct_residue_with_no_wurcs_code_keeps_its_own():
    record = "RES 1b:a-dglc-HEX-1:5 2s:nitrate LIN 1:1o(6+1)2n"
    assert jt.parse([record], "glycoct").names[0] == "dglc-HEX-1:5_6o:nitrate"


@pytest.mark.parametrize("format", RECORDS)
def test_a_file_of_several_blocks_keeps_its_records_and_lines(format, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_SIZE", 64)
    good = RECORDS[format].strip() + "\n"
    (tmp_path / "g").write_text(good * 9 + good.replace("-", "!").replace(":a", "!") + good * 9)
    trees = jt.read(tmp_path / "g", format, on_error="skip")
    assert trees == jt.parse([good] * 18, format)
    assert [record.place.split()[-1] for record in trees.skipped] == [str(good.count("\n") * 9 + 1)]


def test_iupac_is_not_written_if_it_would_read_differently():
    assert jt.to_strings(jt.parse(["(Glc Fuc Gal)"]), "iupac") == ["Fuc(?1-?)[Gal(?1-?)]Glc"]
    with pytest.raises(jt.JaxtreeError, match=r"tree 0 .* would not read back"):
        jt.to_strings(jt.parse(["(Glc Gal Fuc)"]), "iupac")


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
