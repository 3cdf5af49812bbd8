"""Table 8 of Ueda, Aoki and Mamitsuka (2004): real glycans against relabelled ones.

The paper's 2004 extract of KEGG is not available. Give a table with the columns `glycan` and
`glycan_type`, or leave it out to use the glycans that ship with jaxtree.
"""

import argparse
from collections import Counter

import numpy as np
from matplotlib.figure import Figure
from protocol import MEASURES, print_table, summarise, trial
from sklearn.model_selection import GroupKFold

import jaxtree as jt


def branched_glycans(table, kind, linkages=False):
    if table is None:
        return jt.datasets.glycans(kind, linkages=linkages)[:500]
    trees = jt.read(table, "iupac", column="glycan", on_error="skip", linkages=linkages)
    trees = trees[trees.columns["glycan_type"] == kind]
    return trees[np.unique(trees.tree_index[has_elder(trees)])]


def has_elder(trees):
    return (trees.parents >= 0) & (trees.parents != np.arange(trees.num_nodes) - 1)


def has_tie(linked):
    """Whether two siblings hang on the same uncertain carbon, so that labels may order them."""
    carbons = [name.rpartition("-")[2] for name in linked.names]
    places = list(zip(linked.parents, carbons, strict=True))
    counts = Counter(places)
    tied = [parent >= 0 and counts[parent, carbon] > 1 for parent, carbon in places]
    return np.bincount(linked.tree_index, tied) > 0


def cross_validate(trees, groups, repeats, folds, **options):
    for repeat in range(repeats):
        splits = GroupKFold(5, shuffle=True, random_state=repeat).split(trees, groups=groups)
        for fold, (train, test) in enumerate(list(splits)[:folds]):
            seed = 5 * repeat + fold
            chosen = np.random.default_rng(seed).permutation(train)[:200]
            yield trial(trees[chosen], trees[test], seed, **options)


def draw_curves(axes, kind, curves):
    grid = np.linspace(0, 1, 201)
    for method in curves[0]:
        mean = np.mean([np.interp(grid, *each[method][:2]) for each in curves], axis=0)
        axes.plot([0, *grid], [0, *mean], label=method)
    axes.set(title=f"{kind}-glycans", xlabel="false positive rate", ylabel="true positive rate")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?")
    parser.add_argument("--quick", action="store_true", help="two short folds of N-glycans")
    parser.add_argument("--bayes", action="store_true", help="add the posterior predictive")
    parser.add_argument("--grouped", action="store_true", help="keep equal trees in one fold")
    parser.add_argument(
        "--untied", action="store_true", help="leave out glycans with tied siblings"
    )
    parser.add_argument("--plot", metavar="FILE", help="save the mean ROC curves")
    given = parser.parse_args()

    figure = Figure(figsize=(10, 4.5), layout="constrained")
    for kind, axes in zip("N" if given.quick else "NO", figure.subplots(1, 2), strict=False):
        trees = branched_glycans(given.table, kind)
        if given.untied:
            trees = trees[~has_tie(branched_glycans(given.table, kind, linkages=True))]
        groups = jt.to_strings(trees, "sexpr") if given.grouped else np.arange(len(trees))
        sizes = (1, 2) if given.quick else (5, 5)
        runs = cross_validate(trees, groups, *sizes, quick=given.quick, bayes=given.bayes)
        curves, trials = zip(*runs, strict=True)
        rows = [[method, *cells] for method, cells in summarise(trials).items()]
        print_table(f"{len(trees)} {kind}-glycans (t value)", ["method", *MEASURES], rows)
        draw_curves(axes, kind, curves)
    axes.legend(loc="lower right", fontsize="small")
    if given.plot:
        figure.savefig(given.plot, dpi=90)


if __name__ == "__main__":
    main()
