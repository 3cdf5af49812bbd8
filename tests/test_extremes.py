"""Inputs that are valid but extreme give the right value, or are refused at once."""

import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxtree as jt
from jaxtree.fitting import data
from jaxtree.models import piecewise
from tests.reference import path, random_forest, random_model

TRUTH = random_model(jt.PSTMM, 2, seed=3, concentration=0.3)
TREES = TRUTH.sample_labels(jax.random.key(0), random_forest([12] * 150))
START = random_model(jt.PSTMM, 2, seed=1)


@pytest.mark.parametrize("fitter", [jt.fit_em, jt.fit_map])
@pytest.mark.parametrize("weight", [1e-9, 1e-30, 1e9])
def test_the_scale_of_the_weights_does_not_change_a_maximum_likelihood_fit(fitter, weight):
    plain, scaled = (fitter(START, TREES, prior=1, weights=np.full(150, w)) for w in (1, weight))
    assert scaled.converged
    assert_allclose(scaled.history[-1] / weight, plain.history[-1], rtol=2e-4)
    assert_allclose(scaled.model.log_prob(TREES).sum(), plain.history[-1], rtol=2e-4)


def test_a_table_that_no_step_uses_is_not_fitted():
    class Forgetful(jt.PSTMM):
        @staticmethod
        def sibling_step(log):
            return log.first_child[:, None]

    class Mended(Forgetful):
        sibling = None

    for cls in (Forgetful, jt.Mixture.of(Forgetful, 2)):
        with pytest.raises(jt.JaxtreeError, match="uses the table 'sibling'"):
            jt.fit_em(cls, TREES, num_states=2)
    start = Mended(START.root, START.first_child, START.emission, START.vocabulary)
    assert jt.fit_em(start, TREES).model.num_parameters == 1 + 2 + 4


def test_entries_below_the_range_of_float32(tmp_path):
    model = jt.PTMM([1, 1e-60], [[1, 1e-200], [0, 1]], np.eye(2), ["a", "b"])
    trees, exact = jt.parse(["(b)", "(a b)", "(b a)"]), [*np.log([1e-60, 1e-200]), -np.inf]
    jt.save(model, tmp_path / "model")
    mixture = jt.Mixture([0.5, 0.5], [model, model])
    for each in (model, model.replace(), jt.load(tmp_path / "model"), mixture.components[1]):
        assert_allclose(each.log_prob(trees), exact, rtol=1e-6)
    assert_allclose(jax.jit(jt.PTMM.log_prob)(model, jt.pack(trees))[:3], exact, rtol=1e-6)
    rare = jt.LabelModel.using(shape=True)([1], ["a"], has_children=[1 - 1e-12], has_younger=[0])
    assert_allclose(rare.replace().log_prob(path("a")), [np.log(1e-12)], rtol=1e-5)


def test_long_sums_do_not_drift():
    size, chances = 3_000_000, [0.3, 0.7]
    tree = jt.Forest.from_arrays(np.append(-1, np.zeros(size - 1, int)), np.zeros(size, int), ["a"])
    model = jt.LabelModel(chances, ["a", "b"])
    assert_allclose(model.log_prob(tree), [size * np.log(0.3)], rtol=3e-6)
    assert_allclose(model.size_corrected_score(tree), [size * np.log(0.6)], rtol=1e-5)


def test_results_that_are_too_large_are_refused_at_once():
    model = random_model(jt.PSTMM, 100, [f"w{i}" for i in range(5000)])
    trees = jt.Forest.from_arrays(np.full(300_000, -1), np.zeros(300_000, int), model.vocabulary)
    for query in (model.tree_counts, model.label_conditionals, model.edge_posterior):
        with pytest.raises(jt.JaxtreeError, match="past the limit"):
            query(trees)


def test_queries_that_go_a_piece_at_a_time(monkeypatch):
    labels = np.where(np.arange(TREES[:4].num_nodes) % 3, TREES[:4].labels, -1)
    trees = replace(TREES[:4], labels=labels)
    expected = np.where(labels < 0, np.asarray(TRUTH.label_conditionals(trees)).argmax(1), labels)
    extra = np.random.default_rng(0).normal(size=(trees.num_nodes, 2))
    counts = TRUTH.tree_counts(trees, log_emissions=extra)
    monkeypatch.setattr(piecewise, "_ENTRIES_AT_ONCE", 9)
    for piece, whole in zip(TRUTH.tree_counts(trees, log_emissions=extra), counts, strict=True):
        assert_allclose(piece, whole, atol=1e-5)
    assert len(set(expected[labels < 0])) > 1
    assert TRUTH.fill_missing(trees).labels.tolist() == expected.tolist()


def test_counting_gives_the_mode_that_em_reaches():
    options = {"weights": np.arange(150) % 3, "vocabulary": list("abcd")}
    counted = jt.fit_em(jt.LabelPairModel, TREES, **options)
    climbed = jt.fit_em(random_model(jt.LabelPairModel, labels="abcd"), TREES, **options)
    assert_allclose(counted.model.child, climbed.model.child, atol=1e-6)
    assert_allclose(counted.history[-1], climbed.history[-1], rtol=1e-6)


def test_processes_may_round_differently_but_not_be_at_other_steps():
    log = {"table": np.log(np.random.default_rng(0).dirichlet(np.ones(5000), 40))}
    rounded = {"table": np.nextafter(log["table"], 0)}
    assert abs(data._mark(log) - data._mark(rounded)) < 1e-9
    assert abs(data._mark(log) - data._mark({"table": log["table"][::-1]})) > 1e-3


def test_a_posterior_does_not_compile_for_every_size():
    posterior, compiled = jt.fit_vb(START, TREES, num_samples=2), []

    def count(event, seconds, **_):
        compiled.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    posterior.posterior(TREES[:4]), posterior.log_prob(TREES[:4])
    jax.monitoring.register_event_duration_secs_listener(count)
    try:
        jax.jit(lambda x: x + 1)(0)
        for size in (5, 6, 7):
            posterior.posterior(TREES[:size]), posterior.log_prob(TREES[:size])
    finally:
        jax.monitoring.unregister_event_duration_listener(count)
    assert len(compiled) == 1


@pytest.mark.parametrize(
    ("fitter", "optimizer"),
    [
        (jt.fit_svi, optax.lbfgs()),
        (jt.fit_svi, optax.lookahead(optax.adam(0.1), 5, 0.5)),
        (jt.fit_map, optax.lookahead(optax.adam(0.1), 5, 0.5)),
    ],
)
def test_optimizers_that_cannot_be_driven(fitter, optimizer):
    with pytest.raises(jt.JaxtreeError, match="cannot drive this optimizer"):
        fitter(jt.LabelModel, TREES, optimizer=optimizer)


def test_minibatches_under_strict_promotion():
    with jax.numpy_dtype_promotion("strict"):
        posterior = jt.fit_svi(jt.LabelModel, TREES, batch_size=50, num_steps=200, num_samples=20)
    assert_allclose(posterior.model.emission[:3], np.bincount(TREES.labels) / 1800, atol=0.03)


def test_results_come_back_where_the_model_is(tmp_path):
    script = """
import sys, jax, jaxtree as jt
jax.config.update("jax_num_cpu_devices", 2)
trees, second = jt.parse(["(a b)", "(b)"]), jax.devices()[1]
model = jax.device_put(jt.LabelModel([0.25, 0.75], ["a", "b"]), second)
shards = jt.write_shards(trees, sys.argv[1], nodes=2)
results = [model.log_prob(trees), model.log_prob(shards), model.log_odds(trees, model)]
assert [result.device for result in results] == [second] * 3
assert results[0].tolist() == results[1].tolist()
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "shards"], check=True)
