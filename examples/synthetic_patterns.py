"""Tables 4 to 6 of Ueda, Aoki and Mamitsuka (2004): patterns planted in random trees."""

import argparse

import numpy as np
from protocol import MEASURES, print_table, summarise, trial

import jaxtree as jt

NODES, LABELS, MOST_CHILDREN, COPIES = 20, 10, 5, 5

# The labelled nodes of each pattern, as walks from its first node: `c` to any child, `n` to the
# next sibling.
PATTERNS = {
    "Q1": ["", "c", "cn"],
    "Q2": ["", "n"],
    "Q3": ["", "n", "nn"],
    "Q4": ["", "n", "nc", "ncn"],
    "Q5": ["", "nc"],
    "Q6": ["", "nc", "ncn"],
    "Q7": ["", "nn"],
}


def random_shape(rng):
    """Breadth first, each node gets one to five children until there are twenty nodes."""
    families = np.repeat(np.arange(NODES), rng.integers(1, MOST_CHILDREN + 1, NODES))
    return [-1, *families[: NODES - 1].tolist()]


def placements(walks, parents):
    """Every way to lay a pattern on a tree that is numbered breadth first."""
    ways = [{"": node} for node in range(NODES)]
    prefixes = {whole[: end + 1] for whole in walks for end in range(len(whole))}
    for walk in sorted(prefixes):
        extended = []
        for way in ways:
            last = way[walk[:-1]]
            if walk[-1] == "c":
                reached = [node for node in range(NODES) if parents[node] == last]
            else:
                reached = [last + 1] if parents[last + 1 : last + 2] == [parents[last]] else []
            extended += [way | {walk: node} for node in reached]
        ways = extended
    return [[way[walk] for walk in walks] for way in ways]


def positives(walks, count, rng):
    """Each of five labelings is laid over a random node of each tree, if it can be."""
    labelings = rng.integers(LABELS, size=(COPIES, len(walks)))
    trees = []
    for _ in range(count):
        parents, labels = random_shape(rng), rng.integers(LABELS, size=NODES)
        ways = placements(walks, parents)
        for labeling, node in zip(labelings, rng.permutation(NODES), strict=False):
            if covering := [way for way in ways if node in way]:
                labels[covering[rng.integers(len(covering))]] = labeling
        trees.append(jt.Forest.from_arrays(parents, labels, list("abcdefghij")))
    return jt.concatenate(trees)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one pattern, two short trials")
    parser.add_argument("--bayes", action="store_true", help="add the posterior predictive")
    options = vars(parser.parse_args())
    quick = options["quick"]
    names, cells = ["Q3"] if quick else list(PATTERNS), []
    for name in names:
        trials = []
        for seed in range(2 if quick else 5):
            trees = positives(PATTERNS[name], 600, np.random.default_rng([int(name[1]), seed]))
            trials.append(trial(trees[:200], trees[200:], seed, **options)[1])
        cells.append(summarise(trials))
    for index, measure in enumerate(MEASURES):
        rows = [[method, *(column[method][index] for column in cells)] for method in cells[0]]
        print_table(f"{measure} (t value)", ["method", *names], rows)


if __name__ == "__main__":
    main()
