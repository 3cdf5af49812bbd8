"""Public glycans, against their published counts and against other notations."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import jaxtree as jt
from jaxtree.trees.topology import depths

SKIP = {"on_error": "skip"}


@pytest.mark.parametrize(
    ("name", "format", "column", "counts"),
    [
        ("glycan-glycosylation/glycosylation.tsv", "iupac", "IUPAC", (1614, 14539, 27, 12, 69)),
        ("glycan-immunogenicity/immunogenicity.tsv", "iupac", "IUPAC", (1318, 9619, 156, 10, 2)),
        ("glycan-taxonomy/*.csv.gz", "iupac", "target", (13174, 84117, 749, 23, 35)),
    ],
)
def test_published_counts(data, name, format, column, counts):
    trees = jt.read(next(data.glob(name)), format, column=column, **SKIP)
    found = len(trees), trees.num_nodes, len(trees.vocabulary), depths(trees.parents).max()
    assert (*found, len(trees.skipped)) == counts


@pytest.mark.parametrize(
    ("name", "format", "column", "num_trees", "reasons"),
    [
        ("glycoct/glycomedb", "glycoct", None, 56, "(repeat.*){4}"),
        ("glycoct/GlycoCTSample", "glycoct", None, 3, ""),
        ("iupac/cfg-array-IUPAC.csv", "iupac", "IUPAC", 600, ""),
        ("kcf", "kcf", None, 5, ""),
        ("wurcs/WURCSSample", "wurcs", None, 6, "(not a tree.*){14}"),
    ],
)
def test_format_samples(data, name, format, column, num_trees, reasons):
    trees = jt.read(data / "formats" / name, format, column=column, **SKIP)
    assert len(trees) == num_trees
    found = "".join(record.reason for record in trees.skipped)
    assert re.search(reasons, found) if reasons else not found


def test_every_row_of_sugarbase_is_accounted_for(data):
    path = data / "glycan-sugarbase/sugarbase_v12.tsv.gz"
    trees = jt.read(path, "iupac", column="glycan", **SKIP)
    assert (len(trees), trees.num_nodes, len(trees.vocabulary)) == (49797, 414394, 2267)
    causes = Counter(re.findall("braces|unbalanced", r.reason)[0] for r in trees.skipped)
    assert causes == {"braces": 659, "unbalanced": 5}


def test_wurcs_agrees_with_iupac(data):
    path = data / "formats/wurcs/glycoshape_notations.tsv.gz"
    wurcs = jt.read(path, "wurcs", column=0, linkages=True)
    iupac = jt.read(path, "iupac", column=1, linkages=True)
    assert len(wurcs) == 838
    np.testing.assert_array_equal(wurcs.parents, iupac.parents)
    # These WURCS records do not state the ring at the reducing end, and the IUPAC ones do.
    for node in np.flatnonzero(wurcs.names != iupac.names):
        assert wurcs.parents[node] < 0
        assert re.fullmatch(f"(D-)?{wurcs.names[node]}[fp]", iupac.names[node])


def test_glycoct_agrees_with_glycowork_on_plain_trees(data):
    from glycowork.motif.processing import canonicalize_iupac

    trees = jt.read(data / "formats/glycoct/glycomedb", "glycoct", linkages=True, **SKIP)
    strings = [canonicalize_iupac(Path(path).read_text()) for path in trees.columns["file"]]
    assert trees == jt.parse(strings, "iupac", linkages=True)
