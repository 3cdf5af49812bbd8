"""The evaluation of Ueda, Aoki and Mamitsuka (2004), shared by the scripts that repeat it.

Each method is trained on positives alone, then tells held-out positives from negatives that have
the same shapes and the same parent-to-child label frequencies.
"""

import warnings

import jax
import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

import jaxtree as jt

SIZE = 10  # states, or components
MEASURES = ["AUC", "accuracy", "precision at recall 0.3"]

# Short chains in different modes are what the predictive is meant to average over.
warnings.filterwarnings("ignore", ".*R-hat")


def relabelled(trees, seed):
    pairs = jt.fit_em(jt.LabelPairModel, trees, prior=1).model
    return pairs.sample_labels(jax.random.key(seed), trees)


def scores_of_methods(train, test, seed, *, quick=False, bayes=False):
    """Each method's score for the test trees. One vocabulary, with a catch-all, serves them all."""
    shared = {"vocabulary": train.labels_present().with_unknown(), "seed": seed}
    effort = {"tol": 1e-3} if quick else {}

    def fit(cls, **options):
        return jt.fit_em(cls, train, **shared, **effort, **options).model

    pairs = fit(jt.LabelPairModel)
    paper = fit(jt.PSTMM, num_states=SIZE, prior=1, accelerate=False, restarts=1, max_iter=10_000)
    label_pair_mixture = fit(jt.Mixture.of(jt.LabelPairModel, SIZE))
    scores = {
        "PSTMM, defaults, log-odds": fit(jt.PSTMM, num_states=SIZE).log_odds(test, pairs),
        "PSTMM, the paper's method": paper.size_corrected_score(test),
        "MLPM, log-odds": label_pair_mixture.log_odds(test, pairs),
        "MLPM": label_pair_mixture.size_corrected_score(test),
        "LPM": pairs.size_corrected_score(test),
        "MLM": fit(jt.Mixture.of(jt.LabelModel, SIZE)).size_corrected_score(test),
        "LM": fit(jt.LabelModel).size_corrected_score(test),
    }
    if bayes:
        # Both sides get the Bayesian default prior, or rare labels alone would decide the odds.
        chains = {"num_chains": 4, "num_warmup": 100, "num_samples": 20, "thinning": 5}
        posterior = jt.fit_gibbs(jt.PSTMM, train, num_states=SIZE, **shared, **chains)
        background = jt.fit_vb(jt.LabelPairModel, train, **shared)
        odds = posterior.log_prob(test) - background.log_prob(test)
        scores["PSTMM, Gibbs predictive, log-odds"] = odds
    return scores


def trial(train, positives, seed, **options):
    """For each method, its ROC curve and its three measures in percent."""
    test = jt.concatenate([positives, relabelled(positives, seed)])
    truth = np.arange(len(test)) < len(positives)
    curves, measures = {}, {}
    for method, scores in scores_of_methods(train, test, seed, **options).items():
        finite = np.maximum(scores, -1e30)
        false, true, _ = curves[method] = roc_curve(truth, finite, drop_intermediate=False)
        at = np.searchsorted(true, 0.3)
        accuracy, precision = (1 + (true - false).max()) / 2, true[at] / (true[at] + false[at])
        measures[method] = 100 * np.array([roc_auc_score(truth, finite), accuracy, precision])
    return curves, measures


def summarise(trials):
    """Each method's mean measures as text, with the paired t value by which the first beats it."""
    results = {method: np.array([each[method] for each in trials]) for method in trials[0]}
    first, cells = next(iter(results.values())), {}
    for method, values in results.items():
        gaps = first - values
        t = gaps.mean(0) / np.maximum(gaps.std(0, ddof=1) / np.sqrt(len(gaps)), 1e-9)
        notes = [""] * 3 if values is first else [f" ({value:.1f})" for value in t]
        cells[method] = [
            f"{mean:.1f}{note}" for mean, note in zip(values.mean(0), notes, strict=True)
        ]
    return cells


def print_table(title, header, rows):
    print(f"\n{title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(row) + " |", flush=True)
