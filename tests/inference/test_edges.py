"""Edge potentials and tables by category, against enumeration and against float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

import jaxtree as jt
from jaxtree.inference.decoding import decode
from jaxtree.inference.leave_one_out import leave_one_out
from jaxtree.inference.likelihood import count, count_each_tree, score
from jaxtree.packing.schedule import Layout, make_schedule
from tests.inference.enumeration import joints, random_potentials
from tests.reference import path, random_forest, star

TREES = jt.parse(["(a (b a b) a b)", "(b)", "(a (a (b a)) b)"], "sexpr")
BATCH = jt.pack(TREES)
ROOM, REAL = len(BATCH.parents), len(TREES)
SLOW = pytest.mark.slow
# Each pass has one way for few lanes and another for many.
CASES = [
    ("PSTMM", True, 3, 16),
    *(
        pytest.param(kind, edges, categories, lanes, marks=SLOW)
        for kind in ("PSTMM", "PTMM", "OTMM")
        for edges, categories, lanes in [(True, 0, 1), (False, 3, 64), (True, 3, 64)]
    ),
]


def enumerated(potentials, log_sum=logsumexp, stack=np.stack):
    return stack([log_sum(total) for _, total in joints(potentials, TREES)])


def assert_close(actual, expected, **tolerances):
    jax.tree.map(lambda a, b: assert_allclose(a, b, **tolerances), actual, expected)


@pytest.mark.parametrize(("kind", "edges", "categories", "lanes"), CASES)
@pytest.mark.usefixtures("float64")
def test_every_pass_agrees_with_enumeration(kind, edges, categories, lanes):
    potentials = jax.device_get(random_potentials(kind, 3, ROOM, edges, categories))
    schedule = make_schedule(TREES.parents, TREES.offsets, None, ROOM, ROOM, Layout(lanes, ROOM))
    weights, rng = np.arange(1.0, ROOM + 1) * BATCH.tree_mask, np.random.default_rng(0)
    scores, counts = count(potentials, schedule, weights)
    by_tree = count_each_tree(potentials, schedule, weights, BATCH.tree_index)
    assert_allclose(scores[:REAL], enumerated(potentials))
    for name in ("root", "evidence", "edges", "matrix"):
        if (table := getattr(potentials, name)) is not None:
            change = 1e-5 * rng.normal(size=table.shape)
            up, down = (
                enumerated(potentials._replace(**{name: table + c})) for c in (change, -change)
            )
            expected = weights[:REAL] * (up - down) / 2
            assert_allclose(np.vdot(getattr(counts, name), change), expected.sum(), rtol=1e-6)
    assert_allclose([np.vdot(own, change) for own in by_tree.matrix[:REAL]], expected, atol=1e-12)

    listed = joints(potentials, TREES)
    best, states = decode(potentials, schedule, BATCH.parents, None)
    assert_allclose(best[:REAL], [total.max() for _, total in listed])
    assert states[: TREES.num_nodes].tolist() == [s for e, t in listed for s in e[t.argmax()]]

    without_own = np.asarray(leave_one_out(potentials, schedule, BATCH.parents))
    expected = np.concatenate([np.tensordot(softmax(t), np.eye(3)[e], 1) for e, t in listed])
    assert_allclose(softmax(without_own + potentials.evidence, 1)[: TREES.num_nodes], expected)


@pytest.mark.parametrize("kind", ["OTMM", pytest.param("PTMM", marks=SLOW)])
def test_draws_follow_the_posterior(kind):
    potentials = random_potentials(kind, 2, ROOM, True, 3)
    uniforms = np.random.default_rng(0).random((4000, ROOM), np.float32)
    draw = jax.vmap(lambda u: decode(potentials, BATCH.unshared, BATCH.parents, u)[1])
    _, total = joints(jax.tree.map(np.asarray, potentials), TREES)[0]
    seen = np.bincount(draw(uniforms)[:, :6] @ 2 ** np.arange(6)[::-1], minlength=64)
    expected = 4000 * np.asarray(softmax(total))
    assert ((seen - expected) ** 2 / expected).sum() < 110  # χ² with 63 degrees of freedom


@SLOW
@pytest.mark.usefixtures("float64")
def test_second_derivatives():
    potentials = random_potentials("OTMM", 2, ROOM, True, 2)

    def hessian(scores):
        def total(x):
            changed = potentials.edges * x[0], potentials.matrix * x[1]
            return scores(potentials._replace(edges=changed[0], matrix=changed[1]))[:REAL].sum()

        return jax.jit(jax.hessian(total))(jnp.ones(2))

    assert_allclose(
        hessian(lambda p: score(p, BATCH.unshared)),
        hessian(lambda p: enumerated(p, jax.nn.logsumexp, jnp.stack)),
    )


@pytest.mark.usefixtures("float64")
def test_sharing_subtrees_changes_nothing():
    batch = jt.pack(random_forest([8] * 100, "ab"))
    by_code = random_potentials("OTMM", 3, 3, True, 2)
    rows, weights = batch.labels + 1, 1.0 * batch.tree_mask
    by_node = by_code._replace(**{n: getattr(by_code, n)[rows] for n in by_code._fields[2:]})
    scores, counts = count(by_code, batch.shared, weights)
    expected, each = count(by_node, batch.unshared, weights)
    assert_allclose(scores[batch.tree_mask], expected[batch.tree_mask])
    assert_allclose(counts.matrix, each.matrix)
    assert_allclose(counts.edges, jax.ops.segment_sum(each.edges, rows, 3))


@pytest.mark.parametrize(
    "kind", ["PTMM", *(pytest.param(k, marks=SLOW) for k in ("PSTMM", "OTMM"))]
)
@pytest.mark.parametrize(
    "trees",
    [
        random_forest([1000], "ab"),
        pytest.param(path("a" * 1500), marks=SLOW),
        pytest.param(star("a" * 1500), marks=SLOW),
    ],
)
def test_float32_on_edges_hundreds_of_nats_apart(kind, trees):
    batch, rng = jt.pack(trees), np.random.default_rng(0)
    plain = random_potentials(kind, 3, len(batch.parents), True)
    shape, identity = plain.edges.shape, np.where(np.eye(3), 0, -np.inf)
    spread = 300 * rng.random(shape) - 100
    sparse = plain.matrix.at[..., 0].set(-np.inf)
    for matrix, edges, evidence in [
        (plain.matrix, spread, plain.evidence),
        (plain.matrix, spread + np.where(rng.random(shape) < 0.5, identity, 0), plain.evidence),
        (0 * plain.matrix, np.broadcast_to(identity, shape), plain.evidence),
        (plain.matrix, spread, 150 * plain.evidence),
        (sparse, spread, plain.evidence),  # the edges favour steps that the matrix forbids
    ]:
        hard = plain._replace(matrix=matrix, edges=jnp.asarray(edges), evidence=evidence)
        scores, counts = count(hard, batch.unshared, 1.0 * batch.tree_mask)
        with jax.enable_x64(True):
            hard = jax.tree.map(lambda a: a.astype(float), hard)
            exact = jax.tree.map(np.asarray, count(hard, batch.unshared, 1.0 * batch.tree_mask))
        assert scores.dtype == np.float32 and np.isfinite(exact[0]).all()
        assert_allclose(scores, exact[0], rtol=1e-5)
        assert_close(counts, exact[1], rtol=1e-3, atol=1e-3)
