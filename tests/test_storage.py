import json
import os
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtree as jt
from tests.reference import random_forest, random_model

TREES = random_forest([4, 6, 3])
MODEL = random_model(jt.PSTMM)
RELEASED = Path(__file__).parent / "released"


def test_results_round_trip(tmp_path):
    fit, posterior = jt.fit_em(MODEL, TREES), jt.fit_vb(MODEL, TREES, num_samples=3)
    jt.save(fit, tmp_path / "fit")
    jt.save(posterior, tmp_path / "posterior")
    loaded = jt.load(tmp_path / "fit")
    assert np.array_equal(loaded.history, fit.history)
    assert loaded.converged
    assert np.array_equal(loaded.model.log_prob(TREES), fit.model.log_prob(TREES))
    loaded = jt.load(tmp_path / "posterior")
    assert loaded.elbo == posterior.elbo
    assert np.array_equal(loaded.log_prob(TREES), posterior.log_prob(TREES))
    assert np.array_equal(loaded.log_likelihood, posterior.draw_log_probs(TREES))


@pytest.mark.parametrize(
    ("name", "scores"), json.loads((RELEASED / "scores.json").read_text()).items()
)
def test_released_files_open(name, scores):
    loaded = jt.load(RELEASED / name)
    scorer = loaded.model if isinstance(loaded, jt.Fit) else loaded
    trees = jt.parse(["(a (b c) a)", "(c)"], "sexpr")
    assert_allclose(scorer.log_prob(trees), scores, rtol=1e-5)


def test_released_posteriors_keep_their_weights_if_they_have_any():
    assert jt.load(RELEASED / "v1-weighted.npz").weights.tolist() == [2, 1]
    assert jt.load(RELEASED / "v1-posterior.npz").weights is None


def test_what_holds_more_than_a_model_is_not_saved_as_one(tmp_path):
    chosen = jt.select_states(jt.LabelModel, TREES, [1], folds=2)
    with pytest.raises(jt.JaxtreeError, match="cannot save a Selection"):
        jt.save(chosen, tmp_path / "model")


def test_odd_labels_no_emissions_and_another_precision(tmp_path):
    odd = MODEL.replace(vocabulary=["", "a\x00", "é\n\ud800"])
    jt.save(odd, tmp_path / "model")
    with jax.enable_x64(True):
        loaded = jt.load(tmp_path / "model")
        assert loaded.root.dtype == np.float64
    assert loaded.vocabulary == odd.vocabulary
    assert np.array_equal(loaded.sibling, odd.sibling)
    jt.save(MODEL.replace(emission=None), tmp_path / "model")
    assert jt.load(tmp_path / "model").emission is None


def test_a_cut_or_altered_file_is_refused_or_unchanged(tmp_path):
    file = tmp_path / "model"
    jt.save(MODEL, file)
    whole, refused = file.read_bytes(), 0
    for place in range(0, len(whole), 3):
        file.write_bytes(whole[:place])
        with pytest.raises(jt.JaxtreeError, match="model"):
            jt.load(file)
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 0x15]) + whole[place + 1 :])
        try:
            loaded = jt.load(file)
        except jt.JaxtreeError:
            refused += 1
        else:  # the archive's dates and spare fields mean nothing
            assert loaded.vocabulary == MODEL.vocabulary
            assert all(map(np.array_equal, loaded.tables, MODEL.tables))
    assert refused > len(whole) / 6


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    jt.save(MODEL, tmp_path / "model")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(jt.JaxtreeError, match="No space left"):
        jt.save(random_model(jt.OTMM), tmp_path / "model")
    assert [file.name for file in tmp_path.iterdir()] == ["model"]
    assert isinstance(jt.load(tmp_path / "model"), jt.PSTMM)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 99}, "upgrade jaxtree"),
        ({"class": "system", "module": "os"}, "define or import"),
    ],
)
def test_a_header_that_cannot_be_followed(tmp_path, change, message):
    jt.save(MODEL, tmp_path / "model.npz")
    arrays = dict(np.load(tmp_path / "model.npz"))
    header = json.dumps(json.loads(arrays["header"].tobytes()) | change).encode()
    np.savez(tmp_path / "model.npz", **arrays | {"header": np.frombuffer(header, np.uint8)})
    with pytest.raises(jt.JaxtreeError, match=message):
        jt.load(tmp_path / "model.npz")
