"""Prediction tasks. Each is a list of `(train, test)`, with the target in `columns["target"]`."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

import jaxtree as jt
from benchmarks import corpora
from benchmarks.harness import data_folder

LECTINS = ["SNA", "ConA", "AAL", "PNA", "WGA", "RCA-1", "UEA-I", "LCA", "ECL", "SBA"]


def leukemia():
    trees = _with_class(corpora.leukemia())
    folds = trees.columns["fold"]
    return [(trees[folds != fold], trees[folds == fold]) for fold in range(10)]


def inex():
    return [(_with_class(corpora.inex()), _with_class(corpora.inex("test")))]


def cslogs():
    return [(_with_class(corpora.cslogs()), _with_class(corpora.cslogs("us2430")))]


def trec(words=None):
    """`words` is the file that word_vectors.py writes. Nodes other than words have zero vectors."""
    parts = [_with_class(corpora.trec(split)) for split in ["train", "test"]]
    if words:
        with np.load(words) as file:
            by_word = dict(zip(file["words"].tolist(), file["vectors"], strict=True))
        for position, trees in enumerate(parts):
            table = np.zeros((len(trees.vocabulary), 384), np.float32)
            for code, label in enumerate(trees.vocabulary):
                if label.startswith("LEX##"):
                    table[code] = by_word.get(label[5:].rpartition("::")[0], 0)
            parts[position] = replace(trees, node_columns={"word": table[trees.labels]})
    return [tuple(parts)]


def immunogenicity():
    """GlycanML's split. Its validation glycans are left out of both sides."""
    table = pd.read_csv(data_folder() / "glycanml-immunogenicity/glycan_immunogenicity.csv")
    parts = (table[table[split] == 1] for split in ["train", "test"])
    return [tuple(_glycans(part["glycan"], part["immunogenicity"].astype(int)) for part in parts)]


def taxonomy(rank):
    """The glycans that are known from one kingdom or phylum only, if that has ten or more."""
    table = pd.read_csv(data_folder() / "glycan-taxonomy/glyco_targets_species_seq_all_V3.csv.gz")
    groups = table.dropna(subset=rank).groupby(table.columns[0])[rank]
    classes = groups.first()[groups.nunique() == 1]
    classes = classes[classes.map(classes.value_counts()) >= 10]
    return [_split(_glycans(classes.index, classes))]


def binding(lectin):
    """Glycans with their array signals, from the lectin's fullest row of glycowork's table."""
    rows = _arrays()[_arrays()["protein"] == lectin].drop(columns=["protein", "target"])
    signal = rows.iloc[rows.notna().sum(axis=1).argmax()].dropna().astype(float)
    return _glycans(signal.index, signal)


def lectins():
    return [_split(binding(lectin)) for lectin in LECTINS]


@cache
def _arrays():
    from glycowork.glycan_data.loader import glycan_binding

    return glycan_binding


def _glycans(strings, targets):
    """Those that are trees. `columns["glycan"]` keeps the strings."""
    trees = jt.parse(list(strings), "iupac", on_error="skip")
    kept = trees.ids.astype(int)
    columns = {"glycan": np.array(strings, object)[kept], "target": np.array(targets)[kept]}
    return replace(trees, columns=columns)


def _split(trees):
    """A random fifth is for testing."""
    order = np.random.default_rng(0).permutation(len(trees))
    return trees[order[len(trees) // 5 :]], trees[order[: len(trees) // 5]]


def _with_class(trees):
    return replace(trees, columns={**trees.columns, "target": trees.columns["class"].astype(str)})
