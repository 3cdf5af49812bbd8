"""Kimura et al.'s experiment: the accuracy and time of three kernels, on XML and on glycans.

Their own data is not available. With JAXTREE_DATA set (see docs/data.md) this uses INEX 2005 and
the leukemia glycans; without it, the N- and O-glycans that come with jaxtree.
"""

import argparse
import os
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score

import jaxtree as jt
from jaxtree.sklearn import KernelClassifier

KERNELS = {"subpath": "Kimura", "subtree": "Vishwanathan", "ordered_tree": "Kashima"}


def tasks():
    if "JAXTREE_DATA" in os.environ:
        folder = Path(os.environ["JAXTREE_DATA"])
        xml = jt.read(folder / "inex2005/inex05.train.elastic.tree.gz", "inex")
        yield "XML", xml, xml.columns["class"]
        glycans = jt.read(folder / "glycan-leukemia/trees", "svmlight")
        yield "leukemia", glycans, glycans.columns["class"]
    else:
        n, o = jt.datasets.glycans("N"), jt.datasets.glycans("O")
        yield "N or O", jt.concatenate([n, o]), np.repeat(["N", "O"], [len(n), len(o)])


def accuracy(kernel, trees, classes, quick):
    """Ten-fold accuracy. The decay is chosen inside each training set."""
    classifier = KernelClassifier(kernel, decay=0.5, C=10)
    if not quick:
        classifier = GridSearchCV(classifier, {"decay": [0.25, 0.5, 1]}, cv=3)
    folds = StratifiedKFold(2 if quick else 10, shuffle=True, random_state=0)
    return cross_val_score(classifier, trees, classes, cv=folds, error_score="raise").mean()


def microseconds(kernel, *trees):
    """The time of one evaluation: that of a warm call, over the pairs of trees in it."""
    call = partial(jt.kernels.gram, *trees, kernel=kernel, decay=0.5, normalize=True)
    return 1e6 * min(timeit.repeat(call, number=1, repeat=3)) / (len(trees[0]) * len(trees[-1]))


def main(quick):
    print("data\tkernel\taccuracy\tµs a pair, alone\tµs a pair, in a Gram matrix")
    for name, trees, classes in tasks():
        chosen = np.random.default_rng(0).permutation(len(trees))[: 120 if quick else 500]
        trees, classes = trees[chosen], classes[chosen]
        for kernel, author in KERNELS.items():
            score = accuracy(kernel, trees, classes, quick)
            alone, together = microseconds(kernel, trees[0], trees[1]), microseconds(kernel, trees)
            print(f"{name}\t{kernel} ({author})\t{score:.1%}\t{alone:.0f}\t{together:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer trees and folds, one decay")
    main(parser.parse_args().quick)
