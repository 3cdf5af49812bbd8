"""A fit that is stopped goes on from its checkpoint, and ends at the very same model."""

import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import jaxtree as jt
from jaxtree.cli import program
from jaxtree.fitting import progress
from tests.reference import random_forest

pytestmark = pytest.mark.filterwarnings("ignore::jaxtree.ConvergenceWarning")

RELEASED = Path(__file__).parent / "released"
RESULTS = json.loads((RELEASED / "v1-results.json").read_text())
TREES = random_forest([6] * 15)
MIXTURE = jt.Mixture.of(jt.LabelModel, 2)
FITTERS = {
    jt.fit_em: {"restarts": 2, "max_iter": 30, "tol": 0},
    jt.fit_map: {"restarts": 2, "max_iter": 15},
    jt.fit_vb: {"restarts": 2, "max_iter": 15, "tol": 0},
    jt.fit_svi: {"num_steps": 20, "num_samples": 3},
    jt.fit_gibbs: {"num_chains": 2, "num_warmup": 5, "num_samples": 4, "thinning": 2},
    jt.fit_nuts: {"num_chains": 2, "num_warmup": 6, "num_samples": 5},
}


def arrays(result):
    return jax.tree.leaves([result.model, result.history, getattr(result, "draws", None)])


@pytest.mark.parametrize("fitter", FITTERS, ids=lambda fitter: fitter.__name__)
def test_a_fit_stopped_at_every_step(fitter, tmp_path, monkeypatch):
    write, stops = progress.write_archive, []

    def write_and_stop(path, kind, header, contents):
        write(path, kind, header, contents)
        if header not in stops:
            stops.append(header)
            raise KeyboardInterrupt

    monkeypatch.setattr(progress, "write_archive", write_and_stop)
    monkeypatch.setattr(progress, "_LEAST_PAUSE", 0)
    monkeypatch.setattr(progress, "_WORK_PER_WRITE", 0)
    resumed = None
    while resumed is None:
        try:
            resumed = fitter(MIXTURE, TREES, checkpoint=tmp_path / "state", **FITTERS[fitter])
        except KeyboardInterrupt:
            assert len(stops) < 100
    assert len(stops) > 8
    for ours, straight in zip(
        arrays(resumed), arrays(fitter(MIXTURE, TREES, **FITTERS[fitter])), strict=True
    ):
        assert np.array_equal(ours, straight)


def test_a_killed_command_resumes(tmp_path, monkeypatch, steps):
    """The command is killed as it puts its third checkpoint in place, and then run again."""
    monkeypatch.chdir(tmp_path)
    jt.write(jt.datasets.glycans("N")[:100], "n.iupac")
    command = ["fit", "n.iupac", "--states", "3", "--restarts", "5", "--max-iter", "20"]
    resumable = [*command, "--checkpoint", "state", "-o", "model"]
    script = """
import os, signal, sys
from jaxtree.cli import main
left = [None] * 2
def kill(event, arguments):
    if event == "os.rename" and os.path.basename(arguments[1]) == "state":
        left.pop() if left else os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill)
main()
"""
    assert subprocess.run([sys.executable, "-c", script, *resumable]).returncode == -9
    assert not Path("model").exists()
    assert program.run(resumable) == 0
    resumed = len(steps)
    assert program.run([*command, "-o", "straight"]) == 0
    assert 0 < resumed < len(steps) - resumed
    assert all(map(np.array_equal, arrays(jt.load("model")), arrays(jt.load("straight"))))
    assert {path.name for path in Path().iterdir()} == {"n.iupac", "state", "model", "straight"}


@pytest.fixture
def steps(monkeypatch):
    """The stage and the index of each step that a fit takes."""
    taken, iterate = [], progress.Progress.iterate

    def counting(self, stage, state, step, *rest, **options):
        def counted(index, state):
            following = step(index, state)
            taken.extend([(stage, index)] * (following is not None))
            return following

        return iterate(self, stage, state, counted, *rest, **options)

    monkeypatch.setattr(progress.Progress, "iterate", counting)
    return taken


def test_a_finished_checkpoint_of_a_release_needs_no_step(tmp_path, steps):
    state = shutil.copy(RELEASED / "v1-checkpoint.npz", tmp_path)
    trees = jt.parse(["(a (b c) a)", "(c)"], "sexpr")
    fit = jt.fit_em(jt.LabelModel, trees, prior=2, checkpoint=state)
    np.testing.assert_allclose(fit.model.emission, np.array([3, 2, 3, 1]) / 9, rtol=1e-6)
    assert not steps
    jt.fit_em(jt.LabelModel, trees, prior=2, checkpoint=tmp_path / "new")
    assert steps


@pytest.mark.parametrize("name", RESULTS["checkpoints"])
def test_a_half_finished_checkpoint_of_a_release_goes_on(name, tmp_path, steps):
    """It takes up its stage at the step where it stopped, and ends where that release did."""
    known, trees = RESULTS["checkpoints"][name], jt.parse(RESULTS["trees"])
    state = shutil.copy(RELEASED / f"v1-half-{name}.npz", tmp_path)
    fit = getattr(jt, name)(jt.PSTMM, trees, checkpoint=state, **known["options"])
    assert steps[0] == (known["stage"], known["done"])
    if name in ("fit_gibbs", "fit_nuts"):
        # A whole chain and half the next were stored. The rest depends on rounding.
        drawn = np.asarray(fit.draw_log_probs(trees)).sum(1)
        np.testing.assert_allclose(drawn[:6], known["draws"][:6], rtol=1e-4)
    elif name != "fit_svi":  # whose model is a mean of new draws
        np.testing.assert_allclose(fit.model.log_prob(trees), known["scores"], rtol=1e-3)
    else:
        with np.load(RELEASED / f"v1-half-{name}.npz") as old:
            stored = next(old[key] for key in old if old[key].shape == fit.history.shape)
        assert np.array_equal(fit.history[:6], stored[:6])


def test_a_checkpoint_with_the_released_default_of_two_chains_opens(tmp_path, steps):
    options, trees = (
        dict(RESULTS["checkpoints"]["fit_gibbs"]["options"]),
        jt.parse(RESULTS["trees"]),
    )
    assert options.pop("num_chains") == 2
    state = shutil.copy(RELEASED / "v1-half-fit_gibbs.npz", tmp_path)
    with pytest.raises(jt.JaxtreeError, match="other trees, options or precision"):
        jt.fit_gibbs(jt.PSTMM, trees, checkpoint=state, num_chains=4, **options)
    assert jt.fit_gibbs(jt.PSTMM, trees, checkpoint=state, **options).num_chains == 2
    assert steps == [("chain 2", 6), ("chain 2", 7)]


@pytest.mark.parametrize(
    "optimizer",
    [optax.noisy_sgd(1e-3, key=jax.random.key(0)), optax.adam(0.1, mu_dtype="bfloat16")],
    ids=["random key", "bfloat16"],
)
def test_any_state_of_an_optimizer_is_kept(optimizer, tmp_path, monkeypatch):
    def write_and_stop(*contents, write=progress.write_archive):
        write(*contents)
        raise KeyboardInterrupt

    start = jt.LabelModel([0.8, 0.1, 0.1], list("abc"))
    fit = partial(jt.fit_map, start, TREES, optimizer=optimizer, max_iter=5)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(progress, "write_archive", write_and_stop)
        fit(checkpoint=tmp_path / "state")
    assert np.array_equal(fit(checkpoint=tmp_path / "state").history, fit().history)


def test_no_other_file_is_resumed_from_or_overwritten(tmp_path):
    state, model = tmp_path / "state", tmp_path / "model"
    jt.save(jt.fit_em(MIXTURE, TREES, checkpoint=state), model)
    before = state.read_bytes(), model.read_bytes()
    for trees, change in [
        (TREES[::-1], {}),
        (TREES, {"seed": 1}),
        (TREES, {"prior": 2}),
        (TREES, {"tol": 0.1}),
        (TREES, {"weights": np.arange(15)}),
    ]:
        with pytest.raises(jt.JaxtreeError, match="other trees, options or precision"):
            jt.fit_em(MIXTURE, trees, checkpoint=state, **change)
    with pytest.raises(jt.JaxtreeError, match="holds a fit, not a checkpoint"):
        jt.fit_em(MIXTURE, TREES, checkpoint=model)
    assert before == (state.read_bytes(), model.read_bytes())
