"""Public glycans, against their published counts and against other notations."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import jaxtree as jt
from jaxtree.formats.glycans import names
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
    # Two records have a methyl in place of the oxygen, which glycowork takes for one on it.
    strings = [re.sub("(Oli|Dig)3Me", r"\g<1>3CMe", string) for string in strings]
    assert trees == jt.parse(strings, "iupac", linkages=True)


def test_the_three_notations_of_glygen_give_equal_trees(data):
    path = data / "formats/iupac/glygen-notations.tsv.gz"
    condensed, compact, glycam = (
        jt.read(path, "iupac", column=name, linkages=True)
        for name in ("condensed", "compact", "glycam")
    )
    assert len(condensed) == 682
    assert condensed == compact == glycam


@pytest.mark.parametrize("column", [2, 3], ids=["extended", "glycam"])
def test_the_notations_of_glycoshape_give_equal_trees(data, column):
    path = data / "formats/wurcs/glycoshape_notations.tsv.gz"
    trees = jt.read(path, "iupac", column=column, linkages=True, **SKIP)
    # The extended form, like the WURCS, leaves out the ring at the reducing end.
    format, other = ("wurcs", 0) if column == 2 else ("iupac", 1)
    expected = jt.read(path, format, column=other, linkages=True)[trees.ids.astype(int)]
    assert len(trees) >= 837
    np.testing.assert_array_equal(trees.parents, expected.parents)
    assert [*map(names.standard, trees.names)] == [*map(names.standard, expected.names)]


def test_the_cfg_array_as_it_was_written(data):
    trees = jt.read(data / "formats/iupac/cfg-array-3.2.csv", "iupac", column=1, **SKIP)
    assert (len(trees), len(trees.skipped)) == (401, 5)
    assert all(
        re.fullmatch(r"[A-Z][a-z]{2}(A|NA|NAc|NGc)?([3-9](S|P|Ac|Gc))*", name)
        for name in trees.vocabulary
    )


def test_the_grammar_holds_nearly_every_name_of_sugarbase(data):
    path = data / "glycan-sugarbase/sugarbase_v12.tsv.gz"
    vocabulary = jt.read(path, "iupac", column="glycan", **SKIP).vocabulary
    known = [name for name in vocabulary if names.sugar(name)]
    assert len(vocabulary) - len(known) == 7
    compact = jt.parse([f"{name}b1-4{name}a" for name in known], "iupac")
    assert compact.names.tolist() == [names.standard(name) for name in known for _ in range(2)]
