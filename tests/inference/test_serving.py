"""Exported scorers, derivatives in every mode, and a batch that is spread over devices."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtree as jt
from tests.reference import plain_log_prob, random_forest, random_model, star

TREES = jt.concatenate([random_forest([1, 9, 20]), star("abc" * 14)])

SERVER = """
import sys
sys.modules["jaxtree"] = None
import jax, numpy as np
scorer = jax.export.deserialize(bytearray(open("scorer", "rb").read()))
np.save("scores", [scorer.call(*row, np.int32(72)) for row in np.load("requests.npy")])
"""


def test_an_exported_scorer_runs_without_jaxtree(tmp_path):
    model = random_model(jt.PTMM)
    (tmp_path / "scorer").write_bytes(jt.export_scorer(model, 80).serialize())
    good = np.pad([TREES.parents, TREES.codes_in(model.vocabulary)], [(0, 0), (0, 8)], "wrap")
    requests = np.int32([good] * 4)
    requests[1, 0, 5], requests[2, 0, 20], requests[3, 1, 5] = 5, 3, 3
    np.save(tmp_path / "requests", requests)
    subprocess.run([sys.executable, "-c", SERVER], cwd=tmp_path, check=True)
    scores = np.load(tmp_path / "scores.npy")
    assert_allclose(scores[0, :4], plain_log_prob(model, TREES), rtol=1e-5)
    assert np.isnan(scores[1:]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", [jt.OTMM.using(shape=True), jt.LabelPairModel, jt.Mixture.of(jt.PTMM, 2)]
)
@pytest.mark.filterwarnings("ignore::jaxtree.ConvergenceWarning")
def test_other_models_export(kind):
    model = jt.fit_em(
        kind, TREES, num_states=None if kind is jt.LabelPairModel else 2, max_iter=1
    ).model
    labels = TREES.codes_in(model.vocabulary)
    scores = jt.export_scorer(model, 72).call(TREES.parents, labels, np.int32(72))
    assert_allclose(scores[:4], model.log_prob(TREES), rtol=1e-5)


def test_a_function_of_a_batch_serialises():
    names = {"name": TREES.names, "number": TREES.parents}
    trees = jt.Forest.from_arrays(TREES.parents, TREES.names, node_columns=names)
    model, batch = random_model(jt.LabelModel), jt.pack(trees)
    stored = jax.export.export(jax.jit(model.log_prob))(batch).serialize()
    scores = jax.export.deserialize(stored).call(batch)
    assert_allclose(scores[:4], model.log_prob(TREES), rtol=1e-6)


@pytest.mark.usefixtures("float64")
def test_forward_mode():
    model, rng = random_model(jt.PTMM), np.random.default_rng(0)
    at, change = rng.normal(size=(2, TREES.num_nodes, 2))

    def scores(evidence):
        return model.log_prob(TREES, log_emissions=evidence)

    expected = (scores(at + 1e-6 * change) - scores(at - 1e-6 * change)) / 2e-6
    assert_allclose(jax.jvp(scores, (at,), (change,))[1], expected, rtol=1e-6)


SPREAD = """
import jax, numpy as np
jax.config.update("jax_num_cpu_devices", 3)
import jaxtree as jt
from tests.reference import plain_log_prob, random_forest, random_model

model, trees = random_model(jt.PTMM), random_forest([30] * 500)
spread = jt.pack(trees, devices=jax.devices())
assert spread.shared.num_blocks == 3 and len(spread.labels.devices()) == 3
np.testing.assert_allclose(model.log_prob(spread)[:500], plain_log_prob(model, trees), rtol=1e-5)
gradient = jax.jit(jax.grad(lambda model: model.log_prob(spread).sum()))(model)
counts = model.expected_counts(trees)
np.testing.assert_allclose(gradient.child * model.child, counts.child, rtol=1e-4)
assert np.array_equal(model.viterbi(spread)[0][: trees.num_nodes], model.viterbi(trees)[0])
"""


@pytest.mark.slow
def test_a_batch_on_three_devices(request):
    subprocess.run([sys.executable, "-c", SPREAD], cwd=request.config.rootpath, check=True)
    with pytest.raises(jt.JaxtreeError, match="distinct devices"):
        jt.pack(TREES, devices=jax.devices() * 2)
