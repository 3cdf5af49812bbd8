"""On paths a PTMM is a hidden Markov model: scoring and the E-step against dynamax and hmmlearn."""

import jax
import jax.numpy as jnp
import numpy as np
from dynamax.hidden_markov_model import hmm_filter, hmm_smoother
from hmmlearn.hmm import CategoricalHMM

import jaxtree as jt
from benchmarks import corpora
from benchmarks.harness import print_table, side_by_side

STATES, LABELS, COUNT = 10, list("0123456789"), 10_000


def _dynamax(model, codes, lengths):
    """Sequences are padded to the longest, with steps that carry no evidence."""
    is_real = np.arange(lengths.max()) < lengths[:, None]
    padded = np.full(is_real.shape, len(LABELS))
    padded[is_real] = codes
    padded, log_emission = (
        jnp.asarray(padded),
        jnp.log(jnp.pad(model.emission.T, ((0, 1), (0, 0)), constant_values=1)),
    )

    def score(sequence):
        return hmm_filter(model.root, model.child, log_emission[sequence]).marginal_loglik

    def count(sequence):
        posterior = hmm_smoother(model.root, model.child, log_emission[sequence])
        emission = jnp.zeros_like(log_emission).at[sequence].add(posterior.smoothed_probs)
        return posterior.initial_probs, posterior.trans_probs, emission

    scores = jax.jit(jax.vmap(score))
    counts = jax.jit(lambda batch: [each.sum(0) for each in jax.vmap(count)(batch)])
    return lambda: scores(padded), lambda: counts(padded)


def _hmmlearn(model, codes, lengths):
    hmm = CategoricalHMM(STATES, n_iter=1, init_params="", implementation="scaling")

    def reset():
        tables = (np.asarray(table, float) for table in model.tables)
        hmm.startprob_, hmm.transmat_, hmm.emissionprob_ = (
            t / t.sum(-1, keepdims=True) for t in tables
        )
        return hmm

    return lambda: reset().score(
        codes[:, None], lengths
    ), lambda: reset().fit(codes[:, None], lengths) and None


def main():
    rng, rows = np.random.default_rng(0), []
    model = corpora.random_model(jt.PTMM, STATES, LABELS)
    for name, lengths in {
        "100": np.full(COUNT, 100),
        "5 to 500": rng.integers(5, 501, COUNT),
    }.items():
        codes, parents = rng.integers(len(LABELS), size=lengths.sum()), np.arange(lengths.sum()) - 1
        parents[np.cumsum(lengths) - lengths] = -1
        batch = jt.pack(jt.Forest.from_arrays(parents, codes, LABELS))
        ways = {
            "jaxtree": (
                lambda b=batch: model.log_prob(b),
                lambda b=batch: model.expected_counts(b),
            ),
            "dynamax": _dynamax(model, codes, lengths),
            "hmmlearn": _hmmlearn(model, codes, lengths),
        }
        totals = [np.sum(np.asarray(score(), float)) for score, _ in ways.values()]
        np.testing.assert_allclose(totals, totals[-1], rtol=1e-5)
        for job, title in enumerate(["scoring", "E-step"]):
            t = side_by_side({way: pair[job] for way, pair in ways.items()}, rounds=2)
            ratio = min(t["dynamax"], t["hmmlearn"]) / t["jaxtree"]
            cells = [f"{value / len(codes) * 1e9:.0f}" for value in t.values()]
            rows.append([name, title, *cells, f"{ratio:.1f}"])
    print_table("10,000 sequences, ns a label", ["length", "", *ways, "the faster / jaxtree"], rows)


if __name__ == "__main__":
    main()
