"""A tree model inside a user's NumPyro model, under NumPyro's own tools."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, autoguide, log_likelihood
from numpyro.infer.util import log_density
from scipy import stats

import jaxtree as jt
from tests.bayes.exact import log_evidence
from tests.bayes.test_fitters import TRAIN, assert_exact_predictive, start_of
from tests.reference import CLASSES, random_forest, random_model

KEY = jax.random.key(0)
BATCH = jt.pack(TRAIN)


def tree_model(batch, cls=jt.PSTMM, prior=1.0, **options):
    states = 2 if cls.has_states() else None
    model = jt.bayes.sample_model(
        "m", cls, num_states=states, vocabulary=batch.vocabulary, prior=prior
    )
    jt.bayes.factor("trees", model, batch, **options)


@pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: cls.__name__)
def test_site_values_give_back_the_model_and_its_scores(cls):
    model = start_of(cls)
    fixed = handlers.substitute(tree_model, jt.bayes.site_values("m", model))
    sites = handlers.trace(fixed).get_trace(BATCH, cls, weights=[2, 1])
    for name, table in model.tables._asdict().items():
        assert_allclose(sites[f"m.{name}"]["value"], table, atol=1e-6)
    assert_allclose(sites["trees"]["fn"].log_factor, model.log_prob(TRAIN) * np.array([2, 1]), 1e-5)


@pytest.mark.parametrize("alpha", [2.0, 0.1, 0.01])
def test_the_prior_is_dirichlet_on_its_support(alpha):
    def prior():
        given = {
            "prior": {"emission": alpha * np.arange(1, 5)},
            "support": {"emission": [1, 0, 1, 1]},
        }
        jt.bayes.sample_model("m", jt.LabelModel, vocabulary=list("abcd"), **given)

    rows = np.asarray(Predictive(prior, num_samples=4000)(KEY)["m.emission"])
    assert not rows[:, 1].any()
    assert_allclose(rows.sum(1), 1, rtol=1e-5)
    edges = [0, 1e-20, 1e-5, 0.01, 0.2, 0.5, 0.9, 0.999, 1]
    for column, share in [(0, 1), (2, 3), (3, 4)]:
        expected = stats.beta(alpha * share, alpha * (8 - share)).cdf(edges[1:-1])
        assert_allclose((rows[:, column, None] < edges[1:-1]).mean(0), expected, atol=0.03)


@pytest.mark.slow
def test_vectorised_chains_and_the_pointwise_log_likelihood():
    options = {"num_chains": 4, "chain_method": "vectorized", "progress_bar": False}
    mcmc = MCMC(NUTS(tree_model), num_warmup=200, num_samples=400, **options)
    mcmc.run(KEY, BATCH)
    posterior = jt.bayes.posterior_from("m", jt.PSTMM, mcmc, vocabulary=["a", "b"], trees=BATCH)
    assert posterior.num_chains == 4
    assert_exact_predictive(posterior, start_of(jt.PSTMM), 1.0)
    pointwise = log_likelihood(tree_model, mcmc.get_samples(), BATCH)["trees"]
    assert_allclose(pointwise, posterior.log_likelihood, rtol=1e-4)


@pytest.mark.slow
def test_a_sampled_concentration_has_the_exact_posterior():
    trees = jt.parse(["(a a a a a a a b)"], "sexpr")

    def hierarchy(batch):
        tree_model(batch, jt.LabelPairModel, numpyro.sample("alpha", dist.Gamma(2.0, 1.0)))

    mcmc = MCMC(NUTS(hierarchy), num_warmup=300, num_samples=3000, progress_bar=False)
    mcmc.run(KEY, jt.pack(trees))
    grid, shapes = np.linspace(0.01, 15, 300), start_of(jt.LabelPairModel)
    density = stats.gamma(2).pdf(grid) * np.exp([log_evidence(shapes, trees, a) for a in grid])
    assert_allclose(
        mcmc.get_samples()["alpha"].mean(), np.average(grid, weights=density), atol=0.12
    )


@pytest.mark.slow
@pytest.mark.parametrize("guide", [autoguide.AutoNormal, autoguide.AutoMultivariateNormal])
def test_automatic_guides(guide):
    guide = guide(tree_model)
    svi = SVI(tree_model, guide, optax.adam(0.02), Trace_ELBO())
    result = svi.run(KEY, 1500, BATCH, progress_bar=False)
    evidence = log_evidence(start_of(jt.PSTMM), TRAIN, 1.0)
    assert evidence - 2.5 < -result.losses[-500:].mean() < evidence
    draws = Predictive(tree_model, guide=guide, params=result.params, num_samples=5)(KEY, BATCH)
    assert draws["m.sibling"].shape == (5, 2, 2, 2)


def test_scaled_minibatches_average_to_the_whole_density():
    trees = random_forest([3, 9, 4, 7, 5], "ab")
    stack, values = (
        jt.minibatches(trees, 2),
        jt.bayes.site_values("m", random_model(jt.PSTMM, 2, "ab")),
    )

    def density(index):
        return log_density(tree_model, (stack[index],), {"scale": len(stack)}, values)[0]

    whole = log_density(tree_model, (jt.pack(trees),), {}, values)[0]
    assert_allclose(jax.lax.map(density, jnp.arange(3)).mean(), whole, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": 0}, "must be positive"),
        ({"support": {"root": [0, 0]}}, "leaves a row with no entry"),
        ({"support": {"root": [1, 1, 1]}}, "support of root has the shape"),
        ({"frozen": {"root": [0.5, 0.6]}}, "root sums to 1.1"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(jt.JaxtreeError, match=message), handlers.seed(rng_seed=0):
        jt.bayes.sample_model("m", jt.PSTMM, num_states=2, vocabulary=["a"], **options)


def test_the_sites_are_reparametrised_and_promote_no_rank():
    with jax.numpy_rank_promotion("raise"):
        sites = handlers.trace(handlers.seed(tree_model, 0)).get_trace(BATCH, jt.LabelPairModel)
    assert sites["m.child.logits"]["fn"].has_rsample


@pytest.mark.slow
def test_the_laplace_approximation_has_the_curvature_of_the_density():
    guide = autoguide.AutoLaplaceApproximation(partial(tree_model, BATCH, jt.PTMM, 3.0))
    svi = SVI(guide.model, guide, optax.adam(0.02), Trace_ELBO())
    normal = guide.get_posterior(svi.run(KEY, 1000, progress_bar=False).params)

    @jax.jit
    @jax.grad
    def slope(point):
        return log_density(guide.model, (), {}, guide._unpack_latent(point))[0]

    steps = 0.01 * np.eye(len(normal.loc))
    curvature = [(slope(normal.loc - step) - slope(normal.loc + step)) / 0.02 for step in steps]
    assert_allclose(normal.precision_matrix, curvature, atol=5e-3)


@pytest.mark.parametrize(
    ("changes", "is_aligned"),
    [
        ({}, True),
        ({"m.root": np.tile([0.2, 0.8], (20, 1))}, False),
        ({"m.child": np.linspace([[0.4, 0.6], [0, 1]], [[0.6, 0.4], [0, 1]], 20)}, False),
        ({"m.emission": None}, False),
    ],
    ids=["alike", "fixed table", "zero", "no emissions"],
)
def test_draws_are_renumbered_only_if_the_states_are_alike(changes, is_aligned):
    rng = np.random.default_rng(0)
    shapes = {"m.root": 20, "m.child": (20, 2), "m.emission": (20, 2)}
    samples = {site: rng.dirichlet([1, 1], shape) for site, shape in shapes.items()} | changes
    vocabulary = None if samples["m.emission"] is None else ["a", "b"]
    draws = jt.bayes.posterior_from("m", jt.PTMM, samples, vocabulary=vocabulary).draws
    assert np.allclose(draws.child, samples["m.child"]) != is_aligned
