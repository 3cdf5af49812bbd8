"""Classification accuracy on public data: `python -m benchmarks.accuracy`.

A "fixed" method was set in advance. A "chosen" one won a cross-validation on the training trees
alone, among the candidates below; only the winner meets the test trees.
"""

import argparse
from collections import Counter

import joblib
import numpy as np
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.svm import SVC

import jaxtree as jt
from benchmarks import corpora
from benchmarks.harness import print_table
from jaxtree.sklearn import KernelClassifier, MarkovClassifier

FORMS = [
    {"kernel": "subpath"},
    {"kernel": "subpath", "mismatches": 1},
    {"kernel": "subtree"},
    {"kernel": "subset_tree", "leaves": True},
    {"kernel": "ordered_tree"},
]


class Mean:
    """The mean of several normalised kernels, which is a kernel too."""

    def __init__(self, *kernels):
        self.kernels = kernels

    def __call__(self, x, y):
        other = None if x is y else y
        grams = (jt.kernels.gram(x, other, normalize=True, **each) for each in self.kernels)
        return sum(map(np.asarray, grams)) / len(self.kernels)

    def __repr__(self):
        return f"Mean{self.kernels}"


def leukemia_splits():
    trees = corpora.leukemia()
    folds = trees.columns["fold"]
    return [(trees[folds != fold], trees[folds == fold]) for fold in range(10)]


# Training and test trees; the fixed C; then the candidate decays and values of C, and the folds.
TASKS = {
    "leukemia": (leukemia_splits, 1, [0.25, 0.5, 1], [0.3, 1, 3, 10], 5),
    "cslogs": (
        lambda: [(corpora.cslogs(), corpora.cslogs("us2430"))],
        1,
        [0.25, 0.5],
        [0.5, 1, 2],
        3,
    ),
    "trec": (lambda: [(corpora.trec(), corpora.trec("test"))], 10, [0.125, 0.25, 0.5], [1, 10], 3),
    "inex": (
        lambda: [(corpora.inex(), corpora.inex("test"))],
        10,
        [0.125, 0.25, 0.5],
        [10, 100, 1000],
        3,
    ),
}


def classes(trees):
    return trees.columns["class"].astype(str)


def validate_kernel(trees, options, costs, folds):
    """The cross-validated accuracy of one kernel at each C, from one Gram matrix."""
    kernel = options["kernel"] if callable(options["kernel"]) else Mean(options)
    gram = kernel(trees, trees).astype(float)
    splits = StratifiedKFold(folds, shuffle=True, random_state=0)
    machines = [SVC(kernel="precomputed", C=cost) for cost in costs]
    return [cross_val_score(svc, gram, classes(trees), cv=splits).mean() for svc in machines]


def count_correct(estimator, train, test):
    return np.sum(estimator.fit(train, classes(train)).predict(test) == classes(test))


def rows_for(task, cached):
    load, fixed_cost, decays, costs, folds = TASKS[task]
    splits = load()
    for train, test in splits:
        _ = train.offsets, test.offsets  # Caching these later would change a forest's key on disk.

    def choose(train):
        """The best decay for each form of kernel; then the best of all, alone or with another."""

        def best(candidates):
            scores = [cached(validate_kernel)(train, each, costs, folds) for each in candidates]
            candidate, cost = np.unravel_index(np.argmax(scores), np.shape(scores))
            return np.max(scores), candidates[candidate], costs[cost]

        singles = [best([{**form, "decay": decay} for decay in decays]) for form in FORMS]
        singles.sort(key=lambda entry: -entry[0])
        (_, first, _), *others = singles
        mean = best([{"kernel": Mean(first, other)} for _, other, _ in others[:2]])
        score, options, cost = max(singles[0], mean, key=lambda entry: entry[0])
        return score, KernelClassifier(C=cost, **options)

    def row(how, estimators, validation=""):
        correct = sum(
            cached(count_correct)(estimator, *split)
            for estimator, split in zip(estimators, splits, strict=True)
        )
        total = sum(len(test) for _, test in splits)
        method, times = Counter(map(describe, estimators)).most_common(1)[0]
        method += f", in {times} of {len(splits)} folds" if times < len(splits) else ""
        return [
            task,
            how,
            method,
            validation,
            f"{correct / total:.2%}",
            f"{correct:,} of {total:,}",
        ]

    yield row("fixed", [KernelClassifier(C=fixed_cost) for _ in splits])
    if task == "inex":
        yield row("fixed", [MarkovClassifier(num_states=10)])
    scores, winners = zip(*(choose(train) for train, _ in splits), strict=True)
    yield row("chosen", winners, f"{np.mean(scores):.1%}")


def describe(estimator):
    return f"`{' '.join(repr(estimator).split())}`"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=TASKS)
    parser.add_argument("--cache", help="a folder in which to keep results, to resume a run")
    arguments = parser.parse_args()
    cache = joblib.Memory(arguments.cache, verbose=0).cache
    tasks = [arguments.only] if arguments.only else TASKS
    header = ["data", "settings", "method", "validation", "test", "correct"]
    print_table("Accuracy", header, [row for task in tasks for row in rows_for(task, cache)])
