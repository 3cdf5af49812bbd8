"""IUPAC as people paste it, and what only looks like it."""

import random
import re

import numpy as np
import pytest

import jaxtree as jt
from jaxtree.formats.glycans import iupac, names

ALPHA, BETA, ARROW = "\u03b1", "\u03b2", "\u2192"


def read(*strings, **options):
    return jt.parse(strings, "iupac", linkages=True, **options)


def condensed(text):
    (written,) = jt.to_strings(read(text), "iupac")
    return written


@pytest.mark.parametrize(
    "text",
    [
        "Neu5Aca2-3Galb1-4(Fuca1-3)GlcNAc6S",
        "NeuAca2-3Galb1-4(Fuca1-3)(6S)GlcNAcb",
        "Fuca1-3(NeuNAca2-3Galb1-4)[6OSO3]GlcNAcb-Sp8",
        "Neu5Aca2-3Galb1-4(Fuca1-3)(6-O-Su)GlcNAc-b-Sp0",
        "DNeup5Aca2-3DGalpb1-4[LFucpa1-3]DGlcpNAc[6S]b1-OH",
        "Neu5Ac(a2,3)Gal(b1,4)[Fuc(a1,3)]GlcNAc6S",
        "Neu5Ac(alpha2-3)Gal(beta 1-4)[Fuc(a1->3)]GlcNAc6S",
        "Neu5Aca3Galb4(Fuca3)6SGlcNAcb-R",
        " Neu5Ac (a2-3) Gal (b1-4) [Fuc (a1-3)] GlcNAc6S\t",
        f"Neu5Ac{ALPHA}(2-3)Gal{BETA}(1-4)[Fuc{ALPHA}(1-3)]GlcNAc6S",
        f"Neu5Ac{ALPHA}2,3Gal{BETA}1,4(Fuc{ALPHA}1,3)GlcNAc6S{BETA}1-",
        f"Neu5Ac-{ALPHA}2\u20133-Gal-{BETA}1\u20134-(Fuc-{ALPHA}1\u20133)-GlcNAc6S",
        f"a-D-Neup5Ac-(2{ARROW}3)-b-D-Galp-(1{ARROW}4)[a-L-Fucp-(1{ARROW}3)]-D-GlcNAc6S",
    ],
)
def test_every_spelling_gives_the_tree_of_the_condensed_one(text):
    expected = ["GlcNAc6S", "Fuc(a1-3)", "Gal(b1-4)", "Neu5Ac(a2-3)"]
    trees = read(text)
    assert (trees.names.tolist(), trees.parents.tolist()) == (expected, [-1, 0, 0, 2])


@pytest.mark.parametrize(
    "end",
    [
        *["(a1-", "(a1-)", "(a1-3)", "(a1-Sp8", "(a1-O(CH2)3NH2", "(a1-O)Ser", "(a1-O)Ser/Thr"],
        *["(b1-N)Asn", "(b1-1)Cer", "(a1-?)Thr", "(b1-3)R", "a", "a1-", "a-Sp14", "a1-O-Ser"],
        *["b1-1'Cer", "b-N(LT)AVL", "-Sp8", "Sp8", "-2AB", "b-2AB", "-Asn", "-R", "b1-4-MDPLys"],
    ],
)
def test_what_the_root_hangs_from_is_no_part_of_the_tree(end):
    trees = read(f"Gal(b1-3)GalNAc{end}", f"Galb1-3GalNAc{end}", f"GalNAc{end}")
    assert trees.names.tolist() == ["GalNAc", "Gal(b1-3)"] * 2 + ["GalNAc"]
    assert trees.node_columns["linkage"].tolist() == ["", "b1-3", "", "b1-3", ""]


@pytest.mark.parametrize(
    "name",
    [
        *["NeuNAc", "(6S)(4S)Gal", "GlcN2S", "KDN", "D-Allp", "GlcNAc6Xyz", "Erwiniose", "Ara1-3S"],
        *["2-deoxy-Glc", "myo-Ino", "4uHexA", "MeGlcA", "HSO3-3GlcA", "Neu5Ac/Neu5Gc", "gal"],
    ],
)
def test_a_condensed_string_keeps_its_own_spelling(name):
    assert read(f"{name}(a1-3){name}").names.tolist() == [name, f"{name}(a1-3)"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("GlcAb1-3(4S)GalNAc", "GlcA(b1-3)GalNAc4S"),
        ("6S(3S)Galb1-4[6OSO3]Glc", "Gal3S6S(b1-4)Glc6S"),
        ("[6OSO3]Gal(b1-4)(6S)Glc", "Gal6S(b1-4)(6S)Glc"),
        ("Neu5,9Ac2a2-3/6Gal?1-?KDNa", "Neu5Ac9Ac(a2-3/6)Gal(?1-?)Kdn"),
        ("Neu5Ac(9Ac)a2-11NeuGc", "Neu5Ac9Ac(a2-11)Neu5Gc"),
        ("6-H2PO3Mana1-2GlcN(Gc)b-Sp8", "Man6P(a1-2)GlcNGc"),
        ("LIdopA[2S]a1-4DGlcpNS[3S,6S]a1-OH", "IdoA2S(a1-4)GlcNS3S6S"),
        ("DFucpa1-2LGalpa1-2DFrufb", "D-Fuc(a1-2)L-Gal(a1-2)Fruf"),
        (
            "Rhaa1-2Ribb1-46dTala1-3GalA6Alab1-3Rha",
            "Rha(a1-2)Rib(b1-4)6dTal(a1-3)GalA6Ala(b1-3)Rha",
        ),
        ("Kdoa4Galb3GalNAcol", "Kdo(a2-4)Gal(b1-3)GalNAc-ol"),
        ("DNeup5Ac[9A]a2-4GlcNH2a1-4Glc6A", "Neu5Ac9Ac(a2-4)GlcN(a1-4)Glc6A"),
        ("DGlcpNAc", "GlcNAc"),
    ],
)
def test_other_notations_get_the_standard_spelling(text, expected):
    assert condensed(text) == expected


@pytest.mark.parametrize(
    ("cause", "texts"),
    {
        "a composition": ["Hex5HexNAc4", "H5N4F1", "Man9GlcNAc2", "HexNAc(4)Hex(5)", "Man5"],
        "Oxford": ["FA2G2S1", "F(6)A2[3]G(4)1", "M5", "G0F"],
        "a linear code": ["NNa3Ab4Gb", "Ab4GNb2Ma3(Ma6)Mb4GNb4GN;Asn"],
        "a missing value": ["NA", "nan", "NULL", "#N/A", "None", "-"],
        "GlyTouCan": ["G00033MO"],
        "format wurcs": ["WURCS=2.0/1,1,0/[a2122h-1x_1-5]/1/"],
        "a repeat": [
            "[Gal(b1-4)GlcNAc(b1-3)]nGal(b1-4)Glc",
            "[Gal(b1-4)GlcNAc(b1-3)]n",
            "(Galb1-4GlcNAcb1-3)2Galb1-4Glc",
            "[Glc(a1-4)]2-5Glc",
            "[Glc(a1-4)]36dTal",
            "[Glc(a1-4)]n2-deoxy-Glc",
            "[4)Glc(b1-]n",
        ],
        "a piece in braces": ["{Fuc(a1-?)}Gal(b1-4)Glc"],
        "never closed": ["[Gal(b1-4)Glc", "(Galb1-4Glc"],
        "closes nothing": ["Gal(b1-4)]Glc", "Gal(b1-4)][Fuc(a1-3)Glc", "Galb1-4)Glc"],
        "unbalanced": ["Gal(b1-4Glc", "Gal(b1-Glc", "(Gala1-2[Gala1-3)Gala1-4]Glc"],
        "no sugar on one side": ["Gal(b1-4)(b1-4)Glc", "Gal(b1-4)[Fuc(a1-3)]"],
        "two anomers": ["Galb(a1-4)Glc"],
        "only one end": ["Galb1Glc"],
        "not a sugar": [
            *["glycan", "GM1", "Ser", "(a b)", "Gal-Glc", "GalbGlc", "LacNAc(b1-3)Gal"],
            *["Gal(b1-4)GalNeu5Ac", "Gal(b1-4)Man5", "Gal(b1-4)NA", "Gal(b1-4)Asn(b1-4)Glc"],
            *["Gal(b1-4)Glc,N", "Gal(b1-4)Glc N", "Gal(b1-4)Glc\nGal(b1-4)Glc", "Gal(b1-4)Glc-Foo"],
        ],
    }.items(),
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_glycan_is_refused_by_what_it_is(cause, texts):
    trees = read("Gal", *texts, "Glc", on_error="skip")
    assert trees.names.tolist() == ["Gal", "Glc"]
    assert [record.reason for record in trees.skipped if cause not in record.reason] == []


def test_a_bad_line_is_named_and_its_neighbours_are_kept(tmp_path):
    lines = ["Galb1-4Glc", "", "H5N4", "[Gal(b1-4)Glc", "Gal(b1-4)]Glc", "NeuAc", "Gal(b1-4)[]"]
    (tmp_path / "g.iupac").write_text("\r\n".join(lines))
    trees = jt.read(tmp_path / "g.iupac", on_error="skip")
    assert jt.to_strings(trees, "iupac") == ["Gal(b1-4)Glc", "NeuAc"]
    assert [record.place[-1] for record in trees.skipped] == ["3", "4", "5", "7"]
    with pytest.raises(jt.JaxtreeError, match=r"g\.iupac, line 3: 'H5N4' is a composition"):
        jt.read(tmp_path / "g.iupac")


def test_branches_may_nest_with_no_sugar_between():
    trees = read("[Gal(b1-3)[Fuc(a1-2)]][[Man(a1-4)][Xyl(b1-6)]]Glc")
    assert trees.parents.tolist() == [-1, 0, 0, 0, 0]


def test_the_order_of_children_is_that_of_its_definition():
    rng = random.Random(0)
    bonds = ["a1-?", "b1-?", "a1-?", "a1-3/6", "a1-6/3", "a1-3", "a1-11"]

    def glycan(depth):
        """The text, the key that sorts it among siblings, and its labels in preorder."""
        name, bond = rng.choice(["Gal", "Man"]), rng.choice(bonds[: rng.choice([2, 3, 7])])
        children = [glycan(depth - 1) for _ in range(rng.choice([2, 2, 2, 0, 1, 3]) * (depth > 0))]
        text = "".join(f"[{child[0]}]" for child in children) + f"{name}({bond})"
        below = [node for child in sorted(children, key=lambda c: c[1]) for node in child[2]]
        nodes = [(len(below) + 1, name, bond), *below]
        carbons = sorted(99 if c == "?" else int(c) for c in bond[3:].split("/"))
        return text, (carbons, *zip(*nodes, strict=True)), nodes

    made = [glycan(rng.randint(1, 4)) for _ in range(400)]
    expected = [f"{name}({bond})" for *_, nodes in made for _, name, bond in [(0, "", ""), *nodes]]
    trees = read(*(f"{text}Glc" for text, *_ in made))
    assert trees.names.tolist() == [label.replace("()", "Glc") for label in expected]


def test_a_wide_tie_and_a_deep_one_are_sorted():
    chain = "Man(a1-2)" * 20_000
    wide = "[Man(a1-?)][Gal(a1-?)]" * 20_000 + "Glc"
    trees = read(f"[Man(a1-2){chain}Man(a1-?)][Gal(a1-2){chain}Man(a1-?)]Glc", wide)
    assert trees[0].names[20_002] == "Gal(a1-2)"
    assert trees[1].names.tolist() == ["Glc", *["Gal(a1-?)"] * 20_000, *["Man(a1-?)"] * 20_000]


def test_where_the_text_is_cut_changes_nothing(monkeypatch):
    rng = random.Random(0)
    pieces = re.split(
        " ",
        f"Gal Glc NeuAc Ara Rha NAc 6S (6S) [3OSO3] ,9Ac2 D 6d (a1-3) (b1,4) (a2-3/6) a1-3 b1-4 "
        f"{BETA}1-4 {ALPHA}(2-3) a3 b - ( ) [ ] -Sp8 Ser n 1 -ol Galb1-4 Gal(b1-4) (Fuca1-3) Man",
    )
    texts = ["".join(rng.choices(pieces, k=rng.randint(1, 6))) + "Glc" for _ in range(8000)]
    cut = read(*texts, on_error="skip")
    monkeypatch.setattr(iupac, "_cuts", lambda buffer: buffer.offsets[1:])
    whole = read(*texts, on_error="skip")
    assert [texts[int(i)] for i in set(cut.ids) ^ set(whole.ids)] == []
    assert cut == whole
    assert np.count_nonzero(cut.sizes > 1) > 200


@pytest.mark.parametrize("unit", ["Gal", "6S", "(6S)", "H5", "A2", "Ab4", "(", " ", "Hex5 ", "N"])
def test_a_huge_word_is_refused(unit):
    with pytest.raises(jt.JaxtreeError):
        read("Glc" + unit * 30_000 + "!", unit * 30_000 + "!")


def test_the_parts_of_a_name():
    assert names.sugar("L-6dGalfNAc4S6PEtN-ol") == names.Sugar(
        "Gal", "L-", "6d", "f", "NAc", (("4", "S"), ("6", "PEtN")), ending="-ol"
    )
    assert [names.sugar(name).anomeric_carbon for name in ("Gal", "NeuGc", "Fruf")] == [1, 2, 2]
    assert [names.sugar(name) for name in ("Galb", "nGal", "Hex5", "Manual")] == [None] * 4
