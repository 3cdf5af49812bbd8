"""The search for the highest mode, and fits that run together."""

import threading
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtree as jt
from jaxtree.fitting import progress, sample, selection
from jaxtree.fitting.problem import Problem
from jaxtree.fitting.states import States
from jaxtree.fitting.together import together
from jaxtree.models.data import Extra
from jaxtree.packing.machine import machine
from tests.reference import random_forest

GLYCANS = jt.datasets.glycans("N")[:100]


def problem_of(spec, trees, num_states, prior=None, weights=None, frozen=None, extra=()):
    given = num_states, None, prior, weights, frozen, 0, Extra(*extra)
    return Problem.of(spec, trees, *given, for_mode=True)


def ends(spec, trees, restarts, **options):
    return jt.fit_em(spec, trees, restarts=restarts, **options).restart_objectives / len(trees)


def test_every_search_matches_the_best_of_many_climbs():
    searched = ends(jt.PTMM, GLYCANS, 3, num_states=6)
    plain = ends(jt.PTMM, GLYCANS, 8, num_states=6, search=False)
    assert searched.min() > plain.max() - 0.2
    assert searched.min() > plain.mean() + 0.5


def test_a_mixture_finds_all_its_clusters():
    rng = np.random.default_rng(0)
    shapes, cluster = random_forest([10] * 80), np.arange(80) % 8
    labels = 2 * cluster[shapes.tree_index] + rng.integers(2, size=800)
    trees = jt.Forest.from_arrays(shapes.parents, list(map(str, labels)))
    best = np.log(1 / 8) + 10 * np.log(1 / 2)
    mixture = jt.Mixture.of(jt.LabelModel, 8)
    assert ends(mixture, trees, 4, prior=1).min() >= best
    assert ends(mixture, trees, 4, prior=1, search=False).min() < best - 0.5


def test_measurements_find_a_state_for_each_cluster():
    rng = np.random.default_rng(0)
    shapes, means = random_forest([8] * 60), np.array([0, 1, 2, 3, 20])
    x = rng.normal(rng.choice(means, 480), 0.1)
    spec = jt.PTMM.using(observations={"x": jt.emissions.Normal()}, labels=False)
    for seed in range(2):
        fit = jt.fit_em(spec, replace(shapes, node_columns={"x": x}), num_states=5, seed=seed)
        assert_allclose(np.sort(fit.model.observations["x"].distribution.mean), means, atol=0.1)


def test_a_merge_gives_the_counts_of_the_merged_assignment():
    states = States(problem_of(jt.PTMM, GLYCANS, 4))
    parents, labels = np.random.default_rng(0).integers(4, size=(2, 200))
    children = (parents + labels) % 4

    def counts(renamed):
        child, emission = np.zeros((2, 4, 4))
        np.add.at(child, (renamed[parents], renamed[children]), 1)
        np.add.at(emission, (renamed[children], labels), 1)
        return {"root": child.sum(1), "child": child, "emission": emission}

    merged = states.merged(counts(np.arange(4)), 0, 1, 4)
    for name, expected in counts(np.array([0, 0, 2, 1])).items():
        assert_allclose(merged[name], expected, atol=1e-4)


class LeftToRight(jt.PTMM):
    @staticmethod
    def sibling_step(log):
        return (log.child + jnp.log(jnp.tri(len(log.child))))[:, None]


class ThreeStates(jt.PTMM):
    @staticmethod
    def sibling_step(log):
        return (log.child + jnp.zeros((3, 3)))[:, None]


class Renamed(jt.PSTMM):
    pass


def test_states_with_a_meaning_are_not_merged():
    trees = GLYCANS[:5]
    known = replace(trees, node_columns={"s": np.zeros(trees.num_nodes)})

    def merges(spec, trees=trees, **options):
        return States(problem_of(spec, trees, 3, **options)).with_room(6) is not None

    assert merges(Renamed, prior={"root": 2})
    assert not merges(LeftToRight)
    assert not merges(ThreeStates)
    assert not merges(jt.PTMM, prior={"child": 1 + np.eye(3)})
    assert not merges(jt.PTMM, frozen={"root": [1, 0, 0]})
    assert not merges(jt.PTMM, extra=[np.zeros((trees.num_nodes, 3))])
    assert not merges(jt.PTMM.using(observations={"s": jt.emissions.KnownState()}), known)
    assert States(problem_of(jt.PTMM, trees, 400)).with_room(513) is None


def test_the_papers_em_does_not_search():
    options = {"num_states": 6, "prior": 1, "accelerate": False, "tol": 0.01}
    paper, plain = (jt.fit_em(jt.PTMM, GLYCANS, search=s, **options) for s in (True, False))
    assert np.array_equal(paper.history, plain.history)


def test_a_stopped_search_goes_on(tmp_path, monkeypatch):
    options, write = {"num_states": 6, "checkpoint": tmp_path / "state"}, progress.write_archive

    def write_and_stop(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(progress, "write_archive", write_and_stop)
        jt.fit_em(jt.PTMM, GLYCANS, **options)
    with pytest.raises(jt.JaxtreeError, match="other trees, options"):
        jt.fit_em(jt.PTMM, GLYCANS, search=False, **options)
    resumed = jt.fit_em(jt.PTMM, GLYCANS, **options)
    assert np.array_equal(resumed.history, jt.fit_em(jt.PTMM, GLYCANS, num_states=6).history)


def test_a_sample_fits_its_room_and_follows_the_weights(monkeypatch, tmp_path):
    monkeypatch.setattr(sample, "_LEAST_NODES", 220)

    def drawn(trees, weights=None):
        problem = problem_of(jt.PTMM, trees, 3, weights=weights)
        return sample.on_a_sample(problem, np.random.default_rng(0)).source

    trees, weights = random_forest([5] * 200), np.append(1e3, np.arange(199) % 2)
    source = drawn(trees, weights)
    assert 180 < source.trees.num_nodes < 220
    assert source.trees.ids[0] == "0"
    assert weights[source.trees.ids.astype(int)].min() == 1
    assert_allclose(source.weights[0] / source.weights[1:].sum(), 1e3 / 99, rtol=0.4)
    assert drawn(jt.write_shards(trees, tmp_path / "s", nodes=400), weights).trees == source.trees
    large = random_forest([1000])
    assert np.array_equal(drawn(large).trees.parents, large.parents[:219])


def test_one_run_of_merges_serves_every_number_of_states():
    chosen = jt.select_states(jt.PTMM, GLYCANS, [6, 3], folds=2)
    assert [fit.model.num_states for fit in chosen.fits] == [6, 3]
    assert chosen.model.num_states == 6
    plain = ends(jt.PTMM, GLYCANS, 6, num_states=3, search=False)
    assert chosen.fits[1].history[-1] / len(GLYCANS) > plain.max() - 0.2


def test_errors_include_what_differs_between_runs():
    """The worse model is equally far behind on all the trees of one run."""
    behind = np.array([1.0, 2.0, 6.0])
    runs = np.stack([np.zeros((3, 300)), -behind[:, None] * np.ones(300)], 1)
    assert_allclose(selection._over_repeats(runs)[1], [0, behind.std(ddof=1)])
    fold = np.arange(300) % 3
    errors = selection._over_folds(np.stack([0 * fold, -behind[fold]]), fold, np.ones(300))[1]
    assert_allclose(errors, [0, behind.std(ddof=1) / 3**0.5])


@pytest.mark.skipif(machine().threads < 2, reason="needs two cores")
def test_tasks_run_together_in_the_callers_precision_and_stop_together():
    meeting = threading.Barrier(2, timeout=30)

    def task(number):
        meeting.wait()
        if number == "fails":
            raise jt.JaxtreeError("failed")
        if number == "endless":
            progress.Progress("", False, None, "").iterate("", 0, lambda *_: 0)
        return number, jax.enable_x64.value

    with jax.enable_x64(True):
        assert list(together(task, [0, 1])) == [(0, True), (1, True)]
    for tasks in (["fails", "endless"], ["endless", "fails"]):
        with pytest.raises(jt.JaxtreeError, match="failed"):
            list(together(task, tasks))
