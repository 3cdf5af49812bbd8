"""What a model must do whatever its parts, against enumeration with SciPy's densities."""

import pickle
from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

import jaxtree as jt
from tests.parts.cases import SPECS, forest, log_joint, log_prob, random_model

TREES = forest([1, 2, 3, 4, 5, 4])

pytestmark = pytest.mark.usefixtures("float64")


@pytest.fixture(params=SPECS)
def model(request, float64):
    return random_model(SPECS[request.param])


# These two take long to compile, so some checks leave them to the slow suite.
mostly_quick = pytest.mark.parametrize(
    "model",
    [pytest.param(k, marks=[pytest.mark.slow] * (k in ("stepped", "mixture"))) for k in SPECS],
    indirect=True,
)


def own_evidence(model, scale):
    rng, shape = np.random.default_rng(1), (TREES.num_nodes, model.num_states)
    edges = rng.normal(0, scale, (*shape, model.num_states))
    return {"log_emissions": rng.normal(0, scale, shape), "log_transitions": edges}


def enumerated(model, extra):
    """The scores, the best scores, and the marginals of nodes and of edges."""
    scores, best, nodes, edges = [], [], [], []
    for tree, start in zip(TREES, TREES.offsets, strict=False):
        joint = log_joint(model, tree, **{name: each[start:] for name, each in extra.items()})
        scores.append(logsumexp(joint))
        best.append(joint.max())
        posterior, axes = softmax(joint).sum(0), list(range(tree.num_nodes))
        for node, parent in enumerate(tree.parents.tolist()):
            nodes.append(np.einsum(posterior, axes, [node]))
            pair = np.einsum(posterior, axes, [parent, node]) if node else 0
            edges.append(pair + np.zeros((model.num_states,) * 2))
    return scores, best, nodes, edges


def test_queries_equal_enumeration(model):
    extra = own_evidence(model, 1)
    scores, best, nodes, edges = enumerated(model, extra)
    assert_allclose(model.log_prob(TREES, **extra), scores, rtol=1e-9)
    assert_allclose(model.viterbi(TREES, **extra)[1], best, rtol=1e-9)
    assert_allclose(model.posterior(TREES, **extra), nodes, atol=1e-9)
    assert_allclose(model.edge_posterior(TREES, **extra), edges, atol=1e-9)


@mostly_quick
def test_float32_with_potentials_hundreds_of_nats_apart(model):
    extra = own_evidence(model, 300)
    scores, _, _, edges = enumerated(model, extra)
    with jax.enable_x64(False):
        model = jax.tree.map(np.asarray, model).replace()
        assert_allclose(model.log_prob(TREES, **extra), scores, rtol=1e-5)
        assert_allclose(model.edge_posterior(TREES, **extra), edges, atol=1e-3)


@mostly_quick
def test_every_way_to_pass_trees_gives_the_same_scores(model, tmp_path):
    expected, copies = log_prob(model, TREES), np.arange(90) % len(TREES)
    assert_allclose(model.log_prob(TREES[copies]), expected[copies], rtol=1e-9)
    for batch in (jt.pack(TREES, ["a", "b", "c"]), model.pack(TREES)):
        assert_allclose(model.log_prob(batch)[: len(TREES)], expected, rtol=1e-9)
    shards = jt.write_shards(TREES, tmp_path / "shards", nodes=10)
    assert_allclose(model.log_prob(shards), expected, rtol=1e-9)


@mostly_quick
def test_the_gradient_under_jit_equals_differences_of_the_enumeration(model):
    trees = replace(
        TREES, node_columns={**TREES.node_columns, "counts": TREES.node_columns["count"]}
    )
    gradient = jax.jit(jax.grad(lambda m, b: m.log_prob(b).sum()))(model, jt.pack(trees))
    other = random_model(model.spec, seed=1)
    direction = jax.tree.map(np.subtract, other, model)

    def moved(step):
        return log_prob(jax.tree.map(lambda x, d: x + step * d, model, direction), trees).sum()

    along = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient, direction)))
    assert_allclose(along, (moved(1e-6) - moved(-1e-6)) / 2e-6, rtol=1e-6)


@mostly_quick
def test_each_trees_counts_add_up_to_a_derivative(model):
    each, total = model.tree_counts(TREES), model.expected_counts(TREES)
    for name, own, summed in zip(model.spec.table_names, each, total, strict=True):
        if own is None:
            continue
        assert_allclose(own.sum(0), summed, atol=1e-9, err_msg=name)
        if not model.spec.axes[name].is_probability:
            tilt = np.random.default_rng(0).normal(size=summed.shape)

            def score(step, name=name, tilt=tilt):
                table = {name: np.asarray(model.parameters[name]) * np.exp(step * tilt)}
                return log_prob(
                    model.spec.wrap(model.parameters | table, model.vocabulary), TREES[3]
                )

            slope = (score(1e-6) - score(-1e-6)) / 2e-6
            assert_allclose(np.vdot(own[3], tilt), slope[0], atol=1e-6, err_msg=name)


@mostly_quick
def test_label_conditionals_count_the_nodes_other_observations(model):
    if not model.spec.labels:
        with pytest.raises(jt.JaxtreeError, match="nothing about labels"):
            model.surprise(TREES)
        return
    tree = TREES[2]
    changed = [
        replace(tree, labels=np.array([tree.labels[0], k, tree.labels[2]])) for k in range(3)
    ]
    expected = softmax(log_prob(model, changed))
    assert_allclose(model.label_conditionals(TREES)[TREES.offsets[2] + 1], expected, atol=1e-9)
    surprise = model.surprise(TREES)[TREES.offsets[2] + 1]
    assert_allclose(surprise, -np.log(expected[tree.labels[1]]), atol=1e-9)


@pytest.mark.filterwarnings("ignore:.*reached max_iter")
def test_no_step_of_em_lowers_the_enumerated_likelihood(model):
    trees, reached = forest([4] * 12, seed=1), []
    for _ in range(4):
        fit = jt.fit_em(model, trees, prior=1, accelerate=False, max_iter=1, tol=0)
        model = fit.model
        reached.append(log_prob(model, trees).sum())
        assert_allclose(fit.history[-1], reached[-1], rtol=1e-9)
    assert (np.diff(reached) >= -1e-9).all()
    assert reached[-1] > log_prob(random_model(model.spec), trees).sum() + 10


def test_pickle_and_save(model, tmp_path):
    jt.save(model, tmp_path / "model")
    for copy in (pickle.loads(pickle.dumps(model)), jt.load(tmp_path / "model", model.spec)):
        assert copy.spec == model.spec
        assert jax.tree.all(jax.tree.map(np.array_equal, copy, model))


@mostly_quick
def test_samples_follow_the_likelihood(model):
    """The mean gradient of the log-likelihood is zero only over samples from the model itself."""
    count, edges = 3000, {name: TREES[3].node_columns[name] for name in ("edge", "length")}
    if model.spec.transitions:  # its column is given, so it cannot also be drawn
        kept = tuple(family for family in model.spec.observations if family.column != "length")
        model = random_model(replace(model.spec, observations=kept))
    is_whole = model.spec.shape and not model.spec.transitions
    template = replace(TREES[3], node_columns=edges)[np.zeros(count, int)]
    trees = model.sample(jax.random.key(0), count if is_whole else template)
    assert trees.node_columns["state"].shape == (trees.num_nodes,)
    for seed in (1, 2, 3):
        other = random_model(model.spec, seed=seed)
        given = {} if is_whole or not model.spec.shape else {"shapes": template}

        def score(step, other=other, given=given):
            moved = jax.tree.map(lambda a, b: a + step * (b - a), model, other)
            scores = np.asarray(moved.log_prob(trees))
            return scores - (log_prob(shape_only(moved), template[0]) if given else 0)

        slopes = (score(1e-5) - score(-1e-5)) / 2e-5
        assert abs(slopes.mean()) < 4 * slopes.std() / count**0.5


def shape_only(model):
    spec = replace(model.spec, observations=(), labels=False)
    return spec.wrap({name: model.parameters[name] for name in spec.axes}, model.vocabulary)
