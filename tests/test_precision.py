"""float32 against float64, on long chains and on tables that underflow."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtree as jt
from tests.reference import path, random_forest, random_model, star

SHARP = [[0.99, 0.01], [0.01, 0.99]]
ONWARD = [[0.5, 0.5], [0, 1]]
EYE = np.eye(2)


def chain_model(transition, emission, root=None):
    states = len(transition)
    root = np.full(states, 1 / states) if root is None else root
    return jt.PSTMM(root, transition, [transition] * states, emission, ["a", "b"])


@pytest.mark.parametrize(
    ("transition", "emission", "root", "labels", "extra", "expected"),
    [
        (ONWARD, SHARP, None, "b" * 23 + "a" * 23, None, -106.838156),
        (EYE, SHARP, [1, 0], "b" * 21, None, -96.708574),
        ([[1, 1e-36], [1e-36, 1]], EYE, None, "ab", None, -83.586211),
        ([[1, 2**-140], [2**-140, 1]], EYE, None, "ab", None, -141 * np.log(2)),
        (EYE, None, None, "ab", [[0, -200], [-100, 0]], -100.693147),
        (ONWARD, [[0.5, 0.5], [1, 0]], None, "ab", None, -2.772589),
    ],
)
def test_cases_that_underflow(transition, emission, root, labels, extra, expected):
    def score(model):
        return model.log_prob(path(labels), log_emissions=extra)[0]

    model = chain_model(transition, emission, root)
    assert score(model).dtype == np.float32
    assert_allclose(score(model), expected, rtol=1e-6)
    value, gradient = jax.value_and_grad(score)(model)
    assert_allclose(value, expected, rtol=1e-6)
    assert all(np.isfinite(table).all() for table in jax.tree.leaves(gradient))


def assert_as_in_float64(model, trees, extra=None):
    def results(model):
        queries = model.log_prob, model.posterior, model.expected_counts
        return jax.tree.map(np.asarray, [query(trees, log_emissions=extra) for query in queries])

    scores, posterior, counts = results(model)
    with jax.enable_x64(True):
        exact_scores, exact_posterior, exact_counts = results(model.replace())
    assert (scores.dtype, exact_scores.dtype) == (np.float32, np.float64)
    assert np.isfinite(exact_scores).all()
    assert_allclose(scores, exact_scores, rtol=1e-5)
    assert_allclose(posterior, exact_posterior, atol=1e-3)
    for count, exact in zip(counts, exact_counts, strict=True):
        assert_allclose(count, exact, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("shape", [path, star])
@pytest.mark.parametrize("labels", ["ab", "a"], ids=["random", "constant"])
@pytest.mark.parametrize("seed", range(2))
def test_a_hundred_thousand_nodes(shape, labels, seed):
    trees = shape(np.random.default_rng(seed).choice(list(labels), 100_000))
    assert_as_in_float64(random_model(jt.PSTMM, 4, "ab", seed), trees)


def hard_transitions(kind, rng):
    dense = rng.dirichlet(np.ones(4), 4)
    table = {
        "left-to-right": np.triu(dense),
        "block": dense * np.kron(EYE, np.ones((2, 2))),
        "identity": np.eye(4),
        "tiny": dense * 10.0 ** rng.choice([0, -10, -25, -36], (4, 4)) + np.eye(4) / 10,
        "dense": dense,
    }[kind]
    return table / table.sum(1, keepdims=True)


@pytest.mark.parametrize("shape", [path, star, lambda labels: random_forest([len(labels)], "ab")])
@pytest.mark.parametrize("kind", ["left-to-right", "block", "identity", "tiny", "dense"])
@pytest.mark.parametrize("spread", [0, 300])
def test_hard_tables_and_evidence(shape, kind, spread):
    rng = np.random.default_rng(0)
    model = chain_model(hard_transitions(kind, rng), rng.dirichlet([0.5, 0.5], 4))
    extra = -spread * rng.random((4000, 4), np.float32) if spread else None
    assert_as_in_float64(model, shape(rng.choice(["a", "b"], 4000)), extra)


def test_a_model_without_states_sums_exactly():
    assert_as_in_float64(random_model(jt.LabelPairModel, labels="ab"), path("a" * 100_000))


@pytest.mark.parametrize("gap", range(0, 70, 4))
@pytest.mark.parametrize("call", [lambda f: f, jax.jit], ids=["direct", "jit"])
def test_evidence_for_a_forbidden_step_never_lets_it_in(gap, call):
    """Somewhere in this range, the floor on transitions stops being harmless."""
    model, batch = chain_model(EYE, None, [1, 0]), jt.pack(path("ab"))
    extra = np.zeros((len(batch.labels), 2))
    extra[1, 0] = -gap
    assert_allclose(call(jt.PSTMM.log_prob)(model, batch, log_emissions=extra)[0], -gap, atol=2e-6)
