"""Faults that show only over many calls, in another process, or under a cap on resources."""

import gc
import gzip
import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtree as jt
from tests.reference import path, random_forest, random_model

MODEL = random_model(jt.PSTMM)
TREES = random_forest([4, 6, 3])


def python(script, *arguments, **options):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def test_a_thousand_new_inputs_compile_nothing_and_keep_nothing(caplog):
    def score(seeds):
        for seed in seeds:
            trees = random_forest([1 + seed % 17, 1 + seed % 5], ["a", f"new{seed}"], seed)
            model.log_prob(trees)
        gc.collect()
        sys._clear_type_cache()  # Python's own, which holds up to 4,096 names
        return len(jax.live_arrays()), tracemalloc.get_traced_memory()[0]

    model = MODEL.replace(vocabulary=["a", "b", "<unknown>"])
    score(range(90))
    tracemalloc.start()
    with jax.log_compiles():
        before, after = score(range(90, 100)), score(range(100, 1100))
    tracemalloc.stop()
    assert not caplog.records
    assert after[0] == before[0]
    assert after[1] - before[1] < 100_000


def test_a_saved_model_scores_the_same_in_another_process_and_precision(tmp_path):
    jt.save(MODEL, tmp_path / "model")
    script = """
import sys, jax, jaxtree as jt
trees = jt.parse(sys.argv[2:])
for x64 in (False, True):
    jax.config.update("jax_enable_x64", x64)
    print(jt.load(sys.argv[1]).log_prob(trees).tolist())
"""
    printed = python(script, tmp_path / "model", *jt.to_strings(TREES), check=True).stdout
    single, double = map(json.loads, printed.splitlines())
    assert single == MODEL.log_prob(TREES).tolist()
    assert_allclose(double, single, rtol=1e-6)


@pytest.mark.skipif(sys.platform != "linux", reason="needs setrlimit")
@pytest.mark.parametrize(("action", "status"), [("SIG_IGN", 1), ("SIG_DFL", -25)])
def test_a_full_disk_or_a_kill_during_save_leaves_the_old_file(tmp_path, action, status):
    """Past the cap on a file's size, a write fails or the process is killed."""
    jt.save(MODEL, tmp_path / "model")
    whole = (tmp_path / "model").read_bytes()
    script = f"""
import resource, signal, sys, jaxtree as jt
model = jt.load(sys.argv[1]).replace(root=[1, 0])
signal.signal(signal.SIGXFSZ, signal.{action})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
jt.save(model, sys.argv[1])
"""
    result = python(script, tmp_path / "model")
    assert result.returncode == status
    assert status < 0 or "JaxtreeError" in result.stderr
    assert (tmp_path / "model").read_bytes() == whole


@pytest.mark.skipif(sys.platform != "linux", reason="needs setrlimit")
def test_limits_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    (tmp_path / "bomb.sexpr.gz").write_bytes(gzip.compress(b"(" * 2**24) * 80)
    script = """
import os, resource, sys, numpy as np, jax, jaxtree as jt
def leaves(count, labels):
    return jt.Forest.from_arrays([-1] * count, [str(i % labels) for i in range(count)])
jax.numpy.ones(1) + 1
used = int(open("/proc/self/statm").read().split()[5]) * os.sysconf("SC_PAGE_SIZE")
resource.setrlimit(resource.RLIMIT_DATA, (used + 2**30, used + 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for call in [
    lambda: jt.fit_em(jt.PSTMM, leaves(1, 1), num_states=10_000),
    lambda: jt.fit_em(jt.LabelPairModel, leaves(50_000, 50_000)),
    lambda: jt.fit_vb(jt.PSTMM, leaves(1, 1), num_states=100, num_samples=10_000),
    lambda: jt.fit_gibbs(jt.PSTMM, leaves(1, 1), num_states=100, num_samples=10_000),
    lambda: jt.kernels.subpath(leaves(100_000, 1)),
    lambda: jt.parse("(" * 6_000_000 + ")" * 6_000_000),
    lambda: jt.parse(["(" + "a" * 70_000_000 + ")"]),
    lambda: jt.read(sys.argv[1]),
]:
    try:
        call()
    except jt.JaxtreeError as error:
        print(str(error)[:500])
"""
    result = python(script, tmp_path / "bomb.sexpr.gz")
    assert ["limit" in line for line in result.stdout.splitlines()] == [True] * 8, result


@pytest.mark.skipif(
    sys.platform != "linux" or int(Path("/proc/sys/vm/max_map_count").read_text()) > 300_000,
    reason="needs Linux, with a limit low enough to use up",
)
def test_compiling_many_models_does_not_reach_the_limit_on_memory_maps():
    """The script uses up all but 1,000 maps. Six fits need more, which would crash XLA."""
    script = """
import mmap, jaxtree as jt
trees = jt.parse(["(a b (c a b))"])
jt.fit_em(jt.PTMM, trees, num_states=2)
left = int(open("/proc/sys/vm/max_map_count").read()) - len(open("/proc/self/maps").readlines())
kept = [mmap.mmap(-1, 1) for _ in range(left - 1000)]
for states in range(3, 9):
    print(jt.fit_em(jt.PTMM, trees, num_states=states).model.num_states, end="")
"""
    assert python(script).stdout == "345678"


def test_a_tree_two_hundred_thousand_deep_is_scored():
    model = MODEL.replace(emission=[[0.5, 0.25, 0.25]] * 2)
    assert_allclose(model.log_prob(path("a" * 200_000)), 200_000 * np.log(0.5), rtol=1e-5)


@pytest.mark.parametrize("fitter", [jt.fit_vb, jt.fit_gibbs])
def test_a_sparse_prior_makes_no_tree_impossible(fitter):
    posterior = fitter(jt.LabelPairModel, TREES, prior=1e-4, num_samples=3)
    assert np.isfinite(posterior.log_prob(path("xyzab"))).all()
