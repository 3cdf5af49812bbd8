"""Trees on disk, on several devices and in several processes give the results of a forest."""

import json
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtree as jt
from tests.reference import path, random_forest, random_model

# Later parts bring new labels, and one tree is larger than a shard.
PARTS = [random_forest([7] * 30, "cb"), path("ab" * 70), random_forest([3, 9] * 20, "dab", seed=1)]
TREES = jt.concatenate(PARTS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus") / "shards"
    jt.write_shards(iter(PARTS), folder, nodes=110)
    return folder


def test_the_trees_come_back_in_order(folder):
    shards = jt.Shards(folder)
    assert (len(shards), shards.num_nodes) == (len(TREES), TREES.num_nodes)
    assert jt.concatenate(shards) == TREES
    assert [part.num_nodes for part in shards] == [105, 105, 140, 108, 108, 24]


@pytest.mark.parametrize("cls", [jt.PSTMM, jt.Mixture.of(jt.LabelPairModel, 2)])
def test_scores(folder, cls):
    shards = jt.Shards(folder, resident=True)
    for labels in (list("dcba"), ["b", "<unknown>", "a"]):
        model = random_model(cls, labels=labels)
        assert_allclose(model.log_prob(shards), model.log_prob(TREES), rtol=1e-6)
    other = random_model(jt.LabelModel, labels=labels)
    assert_allclose(model.log_odds(shards, other), model.log_odds(TREES, other), rtol=1e-5)


@pytest.mark.filterwarnings("ignore::jaxtree.ConvergenceWarning")
@pytest.mark.parametrize("fitter", [jt.fit_em, jt.fit_vb])
@pytest.mark.usefixtures("float64")
def test_fits(folder, fitter):
    options = {"num_states": 2, "weights": np.arange(len(TREES)) % 3, "max_iter": 20}
    streamed, held = (fitter(jt.PSTMM, trees, **options) for trees in (jt.Shards(folder), TREES))
    assert_allclose(streamed.history, held.history, rtol=1e-9)
    assert streamed.model.vocabulary == held.model.vocabulary
    assert_allclose(streamed.model.sibling, held.model.sibling, atol=1e-6)
    if fitter is jt.fit_vb:
        assert_allclose(held.log_prob(jt.Shards(folder)), held.log_prob(TREES))


def test_what_cannot_be_done_is_said(folder):
    shards, model = jt.Shards(folder), random_model(jt.PSTMM, labels="abcd")
    without_d = model.replace(emission=[[0.2, 0.3, 0.5, 0]] * 2)
    for message, call in {
        "only fit_em and fit_vb": lambda: jt.fit_map(model, shards),
        "iterate over Shards": lambda: model.viterbi(shards),
        "has the label 'd'": lambda: random_model(jt.PSTMM).log_prob(shards),
        r"tree 3\d is impossible": lambda: jt.fit_em(without_d, shards),
        "already there": lambda: jt.write_shards(TREES, folder),
        "cannot read": lambda: jt.Shards(folder.parent),
    }.items():
        with pytest.raises(jt.JaxtreeError, match=message):
            call()


def test_a_failed_write_leaves_nothing(tmp_path):
    with pytest.raises(jt.JaxtreeError, match="expected a Forest"):
        jt.write_shards([TREES, "(a b)"], tmp_path / "shards", nodes=110)
    assert not list(tmp_path.iterdir())


def test_a_misplaced_or_altered_shard_is_refused(tmp_path):
    shards = jt.write_shards(TREES, tmp_path / "shards", nodes=110)
    first, second = sorted((tmp_path / "shards").glob("shard-*"))[:2]
    arrays = dict(np.load(first))
    for name in arrays.keys() - {"header"}:
        np.savez(first, **arrays | {name: arrays[name] + np.int32(10**6)})
        with pytest.raises(jt.JaxtreeError, match="out of range"):
            list(shards)
    second.replace(first)
    with pytest.raises(jt.JaxtreeError, match="another place"):
        list(shards)


def test_node_columns_come_back(tmp_path):
    cells = ["é", None, 1, 1.0, True, "1", frozenset("ab"), {2, 3}, ("x", None), [0.5, 2.0]]
    columns = {
        "number": np.append(np.nan, np.arange(9.0)),
        "vector": np.arange(20, dtype=np.float32).reshape(10, 2),
        "header": np.fromiter(cells, object),
    }
    first, second = replace(path("ab" * 5), node_columns=columns), path("ab")
    shards = jt.write_shards([first, second], tmp_path / "shards", nodes=10)
    back, without = shards
    for name, values in columns.items():
        assert back.node_columns[name].dtype == values.dtype
        assert without.node_columns[name].tolist() == [None, None]
    assert np.array_equal(back.node_columns["vector"], columns["vector"])
    assert [(type(c), c) for c in back.node_columns["header"]] == [(type(c), c) for c in cells]

    def add(batch, trees, total):
        total += np.nansum(batch.node_columns["number"]) if trees.start == 0 else 0

    assert shards.sum(add, 1, shards.labels_present(), ("number",)) == 36
    other = replace(first, node_columns=columns | {"number": np.zeros(10)})
    assert jt.write_shards(other, tmp_path / "other").index.hashes[0] != shards.index.hashes[0]


def test_the_cache_may_be_absent_stale_or_damaged(folder, tmp_path):
    shards = jt.Shards(shutil.copytree(folder, tmp_path / "shards"))
    caches, model = sorted(tmp_path.glob("shards/cache/*")), random_model(jt.PSTMM, labels="abcd")
    caches[1].replace(caches[0])
    caches[2].write_bytes(caches[2].read_bytes()[:500])
    arrays = dict(np.load(caches[3]))
    np.savez(caches[3], **arrays | {"children": arrays["children"] + np.int32(10**6)})
    assert_allclose(model.log_prob(shards), model.log_prob(TREES), rtol=1e-6)


def _in_child(folder, model, answers):
    answers.put(jt.concatenate(jt.Shards(folder)) == TREES)
    for call in (model.log_prob, lambda trees: jt.fit_em(jt.PTMM, trees, num_states=2)):
        try:
            call(TREES)
        except jt.JaxtreeError as error:
            answers.put('get_context("spawn")' in str(error))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_reads_but_is_told_not_to_compute(folder):
    model, context = random_model(jt.PSTMM, labels="abcd"), multiprocessing.get_context("fork")
    model.log_prob(TREES)
    answers = context.Queue()
    child = context.Process(target=_in_child, args=(folder, model, answers))
    child.start()
    try:
        assert [answers.get(timeout=60) for _ in range(3)] == [True] * 3
    finally:
        child.kill()


def test_released_shards_open():
    shards = jt.Shards(Path(__file__).parent / "released" / "v1-shards")
    trees, model = jt.parse(["(a (b c) a)", "(c)"], "sexpr"), random_model(jt.PSTMM)
    assert_allclose(model.log_prob(shards), model.log_prob(trees), rtol=1e-6)


OLD_CPU = {"NPY_DISABLE_CPU_FEATURES": " ".join(np._core._multiarray_umath.__cpu_dispatch__)}
WORKER = """
import json, sys, warnings
import jax
import jaxtree as jt

folder, address, count, rank = sys.argv[1:]
jax.config.update("jax_num_cpu_devices", 4 // int(count))
jax.config.update("jax_enable_x64", True)
if int(count) > 1:
    jax.distributed.initialize(
        address, int(count), int(rank), coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )
warnings.simplefilter("ignore")
shards = jt.Shards(folder, resident=True)
fit = jt.fit_em(jt.PSTMM, shards, num_states=2, max_iter=10)
scores = fit.model.log_prob(shards).tolist()
held = {number: batch.labels.device.id for number, batch in shards._held.items()}
try:
    refused = not jt.fit_em(jt.PSTMM, shards, num_states=2, max_iter=1, seed=int(rank))
except jt.JaxtreeError:
    refused = True
print(json.dumps([fit.history.tolist(), scores, held, refused]))
"""


@pytest.mark.filterwarnings("ignore::jaxtree.ConvergenceWarning")
@pytest.mark.parametrize("processes", [pytest.param(1, marks=pytest.mark.slow), 2])
@pytest.mark.usefixtures("float64")
def test_four_devices(folder, processes):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    environment = {k: v for k, v in os.environ.items() if "proxy" not in k.lower()}
    workers = [
        subprocess.Popen(
            [sys.executable, "-c", WORKER, folder, address, str(processes), str(rank)],
            stdout=subprocess.PIPE,
            # NumPy then rounds as on two machines with different CPUs.
            env=environment | {"JAX_PLATFORMS": "cpu"} | (OLD_CPU if rank else {}),
        )
        for rank in range(processes)
    ]
    try:
        fit = jt.fit_em(jt.PSTMM, TREES, num_states=2, max_iter=10)
        outputs = [worker.communicate(timeout=180)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    places = []
    for output in outputs:
        history, scores, held, refused = json.loads(output.splitlines()[-1])
        assert_allclose(history, fit.history, rtol=1e-9)
        assert_allclose(scores, fit.model.log_prob(TREES), rtol=1e-7)
        assert refused == (processes > 1)
        places += held.items()
    assert sorted(number for number, _ in places) == list("012345")
    assert len({device for _, device in places}) == 4
