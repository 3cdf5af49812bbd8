import lzma
from importlib.metadata import distribution
from importlib.resources import files

import numpy as np
import pytest

import jaxtree as jt
from jaxtree.datasets import derive


@pytest.mark.parametrize(("kind", "count", "root"), [("N", 4000, "GlcNAc"), ("O", 3477, "GalNAc")])
def test_the_glycans_are_branched_and_of_their_kind(kind, count, root):
    trees = jt.datasets.glycans(kind)
    assert len(trees) == count
    assert np.mean(trees.names[trees.offsets[:-1]] == root) > 0.75
    assert all("[" in text for text in jt.to_strings(trees[::20], "iupac"))
    linked = jt.datasets.glycans(kind, linkages=True)
    assert linked.map_labels(lambda label: label.partition("(")[0]) == trees != linked


def test_an_unknown_kind_is_refused():
    with pytest.raises(jt.JaxtreeError, match="'N' or 'O'"):
        jt.datasets.glycans("lipid")


@pytest.mark.slow
def test_the_script_derives_the_shipped_files():
    glycowork = distribution("glycowork")
    if glycowork.version != "1.11.0":
        pytest.skip("the shipped glycans come from glycowork 1.11.0")
    for kind in "NO":
        shipped = (files("jaxtree.datasets") / f"{kind.lower()}_glycans.tsv.xz").read_bytes()
        assert lzma.decompress(shipped).decode() == derive.table(derive.sugarbase(), kind)
