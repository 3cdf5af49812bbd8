"""Packing and scheduling: whatever the layout, the result is the plain recursion's."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtree as jt
from jaxtree.packing import machine, sibling_groups
from tests.reference import path, plain_log_prob, random_forest, random_model, star

RNG = np.random.default_rng(0)
MIXED = jt.concatenate(
    [
        random_forest(RNG.integers(1, 30, 1500), "ab"),
        path(RNG.choice(list("abc"), 300)),
        star(RNG.choice(list("abc"), 200)),
        random_forest([2000], "ab")[[0, 0]],
    ]
)


@pytest.mark.parametrize("cls", [jt.PSTMM, jt.PTMM, jt.OTMM])
@pytest.mark.usefixtures("float64")
def test_both_schedules_give_the_plain_recursion(cls):
    model, nothing = random_model(cls, 3), np.zeros((MIXED.num_nodes, 3))
    weights = np.linspace(0, 2, len(MIXED))
    expected = plain_log_prob(model, MIXED)
    assert_allclose(model.log_prob(MIXED), expected, rtol=1e-12)
    assert_allclose(model.log_prob(MIXED, log_emissions=nothing), expected, rtol=1e-12)
    shared = model.expected_counts(MIXED, weights=weights)
    unshared = model.expected_counts(MIXED, weights=weights, log_emissions=nothing)
    for name, count in shared._asdict().items():
        assert_allclose(count, getattr(unshared, name), rtol=1e-10)
        table = np.array(getattr(model, name))
        change = np.exp(1e-6 * np.random.default_rng(0).normal(size=table.shape))
        up, down = (
            plain_log_prob(model.replace(**{name: table * c}), MIXED[-5:])
            for c in (change, 1 / change)
        )
        last = getattr(model.expected_counts(MIXED[-5:]), name)
        assert_allclose((last * np.log(change)).sum(), (up - down).sum() / 2, rtol=1e-5)


def test_a_score_does_not_depend_on_the_other_trees():
    model, order = random_model(jt.PSTMM, 3), np.random.default_rng(0).permutation(len(MIXED))
    together = np.asarray(model.log_prob(MIXED))
    assert_allclose(model.log_prob(MIXED[order]), together[order], rtol=2e-6)
    assert_allclose([model.log_prob(MIXED[i])[0] for i in range(10)], together[:10], rtol=2e-6)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="compares the two kinds of block")
def test_an_accelerators_wide_blocks_give_the_same_counts(monkeypatch):
    model, trees = random_model(jt.PSTMM), random_forest([20] * 6000)
    narrow = jt.pack(trees)
    monkeypatch.setattr(machine, "CPU", machine.ACCELERATOR)
    wide = jt.pack(trees)
    assert (narrow.shared.layout.lanes, wide.shared.layout.lanes) == (128, 1024)
    assert_allclose(*(model.expected_counts(batch).sibling for batch in (wide, narrow)), rtol=1e-4)


def test_equal_subtrees_are_computed_once():
    copies = random_forest([50])[np.zeros(100, int)]
    batch = jt.pack(copies)
    assert np.count_nonzero(batch.shared.code) <= 50


def test_a_hash_collision_changes_nothing(monkeypatch):
    model, trees = random_model(jt.PSTMM, 3), MIXED[:100]
    expected = model.log_prob(trees)
    monkeypatch.setattr(
        sibling_groups, "_hashes", lambda found, _: found.length * 2 + found.is_root
    )
    assert_allclose(model.log_prob(trees), expected, rtol=2e-6)


def test_similar_batches_share_shapes():
    rng, traces = np.random.default_rng(0), []
    score = jax.jit(lambda batch: traces.append(1) or batch.labels.sum())
    for seed in range(20):
        score(jt.pack(random_forest(rng.integers(5, 30, rng.integers(180, 220)), seed=seed)))
    assert len(traces) <= 3


def test_like_gives_the_same_shapes_or_an_error():
    model, like = random_model(jt.PSTMM), jt.pack(MIXED[:300], list("abc"))
    batch = jt.pack(MIXED[300:320], like=like)
    assert jax.tree.structure(batch) == jax.tree.structure(like)
    assert [*map(np.shape, jax.tree.leaves(batch))] == [*map(np.shape, jax.tree.leaves(like))]
    assert_allclose(
        model.log_prob(batch)[batch.tree_mask], model.log_prob(MIXED[300:320]), rtol=2e-6
    )
    assert batch.unpack() == MIXED[300:320]
    with pytest.raises(jt.JaxtreeError, match="do not fit"):
        jt.pack(MIXED, like=like)


def test_every_forest_within_a_capacity_fits():
    model, size, traces = random_model(jt.PSTMM), 7000, []
    score = jax.jit(lambda batch: traces.append(1) or model.log_prob(batch))
    labels = np.random.default_rng(0).choice(list("abc"), size)
    like = jt.pack(MIXED[:0], list("abc"), max_nodes=size)
    for trees in [path(labels), star(labels), random_forest([1] * size), MIXED[:400], MIXED[-4:]]:
        batch = jt.pack(trees, like=like)
        assert_allclose(score(batch)[batch.tree_mask], plain_log_prob(model, trees), rtol=1e-5)
    score(jt.pack(MIXED[:1], list("abc"), max_nodes=size))
    assert len(traces) == 1
    with pytest.raises(jt.JaxtreeError, match="do not fit"):
        jt.pack(MIXED[:3], max_nodes=size, max_trees=2)


@pytest.mark.usefixtures("float64")
def test_long_sibling_groups_side_by_side():
    """The downward pass resumes each from checkpoints, which must not overwrite each other."""
    rng = np.random.default_rng(0)
    sizes = [*rng.integers(2, 90, 300), 17, 18, 19, 33, 34, 35, 400]
    trees = jt.concatenate(star(rng.choice(list("abc"), size)) for size in sizes)
    model = random_model(jt.PSTMM, 3)
    change = np.exp(1e-6 * rng.normal(size=(3, 3, 3)))
    up, down = (
        plain_log_prob(model.replace(sibling=np.array(model.sibling) * c), trees).sum()
        for c in (change, 1 / change)
    )
    counts = model.expected_counts(trees).sibling
    assert_allclose((counts * np.log(change)).sum(), (up - down) / 2, rtol=1e-6)


def test_minibatches_take_a_traced_index():
    model, trees = random_model(jt.PSTMM), MIXED[1300:1502]
    stack = jt.minibatches(trees, 50, seed=0)
    scores = jax.lax.map(lambda i: model.log_prob(stack[i]), np.arange(len(stack)))
    real = stack.stacked.tree_mask
    assert sorted(stack.trees[real].tolist()) == list(range(len(trees)))
    assert_allclose(scores[real], model.log_prob(trees)[stack.trees[real]], rtol=2e-6)


def test_calls_from_several_threads():
    models = [random_model(jt.PSTMM, 3, seed=seed) for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda model: model.log_prob(MIXED), models))
    assert np.array_equal(together, [model.log_prob(MIXED) for model in models])
