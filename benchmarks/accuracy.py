"""How well the estimators predict with no settings: `python -m benchmarks.accuracy`.

Set TREC_WORDS to the file that word_vectors.py writes, for the row with word vectors.
"""

import os
from collections import Counter

import numpy as np
from scipy.sparse import csr_array
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import jaxtree as jt
from benchmarks import tasks
from benchmarks.harness import print_table, run_parts, seconds
from jaxtree.sklearn import KernelClassifier, KernelRegressor, MarkovClassifier


def target(trees):
    return trees.columns["target"]


def describe(estimator):
    chosen = estimator.best_params_
    names = " + ".join("vectors" if "vectors" in k else k["kernel"] for k in chosen["kernel"])
    outer = chosen["outer"] + (f" {chosen['gamma']:g}" if chosen["gamma"] else "")
    return f"{names}; decay {chosen['decay']:g}; {outer}; alpha {chosen['alpha']:g}"


def calibration_error(confidence, is_right):
    """The mean gap between confidence and accuracy, in ten bins of equal size."""
    bins = np.array_split(np.argsort(confidence), 10)
    return sum(abs(confidence[own].sum() - is_right[own].sum()) for own in bins) / len(is_right)


def accuracy_row(name, splits, make=KernelClassifier):
    confidence, is_right, choices = [], [], Counter()
    for train, test in splits:
        fitted = make().fit(train, target(train))
        probabilities = fitted.predict_proba(test)
        confidence.append(probabilities.max(axis=1))
        is_right.append(fitted.classes_[probabilities.argmax(axis=1)] == target(test))
        choices[describe(fitted) if make is KernelClassifier else ""] += 1
    confidence, is_right = np.concatenate(confidence), np.concatenate(is_right)
    return [
        name,
        f"{is_right.mean():.2%} of {len(is_right):,}",
        f"{calibration_error(confidence, is_right):.3f}",
        f"{np.sum(confidence[~is_right] > 0.99)} of {np.sum(~is_right):,}",
        choices.most_common(1)[0][0],
    ]


HEADER = ["data", "accuracy", "calibration error", "errors above 0.99", "chosen"]


def accuracy():
    loads = {"leukemia": tasks.leukemia, "CSLOGS": tasks.cslogs, "INEX 2005": tasks.inex}
    loads["TREC"] = tasks.trec
    if words := os.environ.get("TREC_WORDS"):
        loads["TREC with word vectors"] = lambda: tasks.trec(words)
    print_table("KernelClassifier", HEADER, [accuracy_row(n, load()) for n, load in loads.items()])


def markov():
    row = accuracy_row("INEX 2005", tasks.inex(), MarkovClassifier)
    print_table("MarkovClassifier", HEADER, [row])


def motif_counts(train, test):
    """glycowork's known, exhaustive and terminal motifs, for both sets."""
    from glycowork.motif.annotate import annotate_dataset

    strings = [*train.columns["glycan"], *test.columns["glycan"]]
    table = annotate_dataset(
        strings, feature_set=["known", "exhaustive", "terminal"], condense=True
    )
    counts = csr_array(table.to_numpy(np.float32))
    return counts[: len(train)], counts[len(train) :]


def class_scores(fitted, inputs, truth):
    probabilities, classes = fitted.predict_proba(inputs), fitted.classes_
    predicted = classes[probabilities.argmax(axis=1)]
    scored = [1] if len(classes) == 2 else np.flatnonzero(np.isin(classes, truth))
    areas = [
        metrics.average_precision_score(truth == classes[c], probabilities[:, c]) for c in scored
    ]
    f1 = metrics.f1_score(truth, predicted, average="macro")
    return [f"{x:.3f}" for x in [f1, metrics.matthews_corrcoef(truth, predicted), np.mean(areas)]]


def glycan_classes():
    rows = []
    splits = {"immunogenicity": tasks.immunogenicity()}
    splits |= {rank: tasks.taxonomy(rank) for rank in ["kingdom", "phylum"]}
    for name, [(train, test)] in splits.items():
        ours, (known, new) = KernelClassifier().fit(train, target(train)), motif_counts(train, test)
        forest = RandomForestClassifier(300, random_state=0).fit(known, target(train))
        sizes = f"{len(train):,}, {len(test):,}, {len(ours.classes_)}"
        rows.append([name, sizes, describe(ours), *class_scores(ours, test, target(test))])
        rows.append(["", "", "forest on motifs", *class_scores(forest, new, target(test))])
    print_table("Glycans", ["task", "train, test, classes", "method", "F1", "MCC", "AUPRC"], rows)


def lectins():
    rows = []
    for train, test in tasks.lectins():
        ours, (known, new) = KernelRegressor().fit(train, target(train)), motif_counts(train, test)
        forest = RandomForestRegressor(300, random_state=0).fit(known.toarray(), target(train))
        predicted, spreads = ours.predict(test, return_std=True)
        covered = np.mean(np.abs(predicted - target(test)) < 1.96 * spreads)
        rows.append([ours.score(test, target(test)), forest.score(new, target(test)), covered])
    named = zip([*tasks.LECTINS, "mean"], [*rows, np.mean(rows, axis=0)], strict=True)
    header = ["lectin", "KernelRegressor", "forest on motifs", "within 1.96 std"]
    print_table("Binding, R²", header, [[name, *(f"{x:.3f}" for x in row)] for name, row in named])


def motifs():
    rows = []
    for name in tasks.LECTINS:
        trees = tasks.binding(name)
        first = jt.find_motifs(trees, target(trees))[0]
        time = seconds(lambda trees=trees: jt.find_motifs(trees, target(trees)), 0.1)
        rows.append([name, f"{len(trees):,}", f"`{first.text}`", f"{time:.2f}"])
    print_table("The first motif", ["lectin", "glycans", "motif", "seconds"], rows)


def shuffled():
    rows, rng = [], np.random.default_rng(0)
    for name in tasks.LECTINS[:4]:
        trees = tasks.binding(name)
        signal = target(trees)
        kinds = [signal, signal > np.quantile(signal, 0.9)]
        runs = [
            [jt.find_motifs(trees, rng.permutation(y), top=1) for _ in range(50)] for y in kinds
        ]
        rows.append([name, *(sum(map(len, found)) for found in runs)])
    print_table("Of 50 shuffled targets, those with a motif", ["lectin", "signal", "binder"], rows)


if __name__ == "__main__":
    run_parts(__doc__, accuracy, markov, glycan_classes, lectins, motifs, shuffled)
