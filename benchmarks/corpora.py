"""The benchmarks' trees. A tree's class is in `columns["class"]`; docs/data.md has the sources."""

from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import scipy

import jaxtree as jt
from benchmarks.harness import data_folder


def random_trees(num_trees, size=20, num_labels=10, seed=0):
    """Uniform labels. A node's parent is uniform among earlier nodes with under five children."""
    rng = np.random.default_rng(seed)
    trees = np.arange(num_trees)
    parents, children = np.full((num_trees, size), -1), np.zeros((num_trees, size), int)
    for node in range(1, size):
        chosen = rng.integers(node, size=num_trees)
        while (full := np.flatnonzero(children[trees, chosen] == 5)).size:
            chosen[full] = rng.integers(node, size=len(full))
        children[trees, chosen] += 1
        parents[:, node] = chosen + trees * size
    labels = rng.integers(num_labels, size=num_trees * size)
    return jt.Forest.from_arrays(parents.ravel(), labels, [str(i) for i in range(num_labels)])


def one_tree(shape, size, seed=0):
    """One tree with ten uniform labels: a "path", a "star", or "bushy" with uniform parents."""
    rng, nodes = np.random.default_rng(seed), np.arange(size)
    parents = {"path": nodes - 1, "star": nodes * 0, "bushy": rng.random(size) * nodes}[shape]
    parents = np.where(nodes == 0, -1, parents).astype(int)
    return jt.Forest.from_arrays(parents, rng.integers(10, size=size), list("0123456789"))


def random_model(cls, num_states, vocabulary, seed=0):
    """Every row is uniform on its simplex."""
    rng = np.random.default_rng(seed)
    shapes = [axes.shape(name, num_states, len(vocabulary)) for name, axes in cls.axes.items()]
    return cls(*(rng.dirichlet(np.ones(shape[-1]), shape[:-1]) for shape in shapes), vocabulary)


def without_sharing(batch):
    """A batch on which scores and counts compute every node, as posteriors and draws must."""
    return replace(batch, shared=batch.unshared.recoded(batch.labels + 1))


def branched(trees):
    """The trees that have a pair of siblings."""
    is_later_child = (trees.parents >= 0) & (trees.parents != np.arange(trees.num_nodes) - 1)
    return trees[np.unique(trees.tree_index[is_later_child])]


def sugarbase(kind, linkages=False):
    """SugarBase's branched glycans of the kind "N" or "O"."""
    return _glycans("glycan-sugarbase/sugarbase_v12.tsv.gz", kind, linkages)


def n_glycans(linkages=False):
    return sugarbase("N", linkages)


def kegg(kind, linkages=False):
    """The branched glycans of the kind "N" or "O" that have a KEGG entry."""
    return _glycans("glycan-kegg-linked/kegg_linked.tsv.gz", kind, linkages)


def inex(split="train"):
    return jt.read(data_folder() / f"inex2005/inex05.{split}.elastic.tree.gz", "inex")


def trec(split="train", tree="grct"):
    name = {"train": "train_5500", "test": "TREC_10"}[split]
    return jt.read(data_folder() / f"trec-qc/{name}.coarse.klp.gz", column=tree)


def cslogs(name="us1924"):
    return jt.read(data_folder() / f"cslogs/{name}.asc.gz")


def leukemia():
    """`columns["fold"]` is the published fold, 0 to 9, in which a tree is tested."""
    folder = data_folder() / "glycan-leukemia"
    trees = jt.read(folder / "trees", "svmlight")
    folds = np.empty(len(trees), int)
    for line in (folder / "test_idx").read_text().splitlines():
        fold, numbers = line.split(":")
        folds[np.array(numbers.split(), int) - 1] = int(fold)
    return _with_column(trees, "fold", folds)


def sst(split="train"):
    """The class is the root's label, and the inner labels give it away: mask them to classify."""
    name = "dev.txt" if split == "dev" else f"{split}.txt.gz"
    trees = jt.read(data_folder() / "sst" / name, "sexpr")
    return _with_column(trees, "class", trees.names[trees.offsets[:-1]])


def treebank():
    return jt.read(data_folder() / "ud-pud/en_pud-ud-test.conllu.gz")


def python_code():
    """A million nodes: the syntax trees of functions in the installed JAX and SciPy."""
    folders = Path(jax.__file__).parent, Path(scipy.__file__).parent / "stats"
    trees = jt.concatenate(jt.read(folder, "python", functions=True) for folder in folders)
    return trees[trees.offsets[1:] <= 1_000_000].map_labels({})


def _glycans(name, kind, linkages):
    path = data_folder() / name
    trees = jt.read(path, "iupac", column="glycan", on_error="skip", linkages=linkages)
    trees = branched(trees[trees.columns["glycan_type"] == kind]).map_labels({})
    return _with_column(trees, "class", trees.columns["glycan_type"])


def _with_column(trees, name, values):
    return replace(trees, columns={**trees.columns, name: values})
