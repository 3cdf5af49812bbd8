"""`posterior_from` on the models that users write: with evidence, plates and parts."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, Predictive

import jaxtree as jt
from tests.parts import cases
from tests.reference import random_forest

pytestmark = pytest.mark.filterwarnings("ignore::jaxtree.ConvergenceWarning")

KEY, TREES = jax.random.key(0), random_forest([4, 5, 3], "ab")
VALUES = np.random.default_rng(0).normal(size=TREES.num_nodes) * 3


def evidence(loc):
    return dist.Normal(loc).log_prob(VALUES[:, None])


def gaussian(batch):
    loc = numpyro.sample("loc", dist.Normal(jnp.zeros(2), 3).to_event())
    model = jt.bayes.sample_model("m", jt.PTMM, num_states=2, vocabulary=None)
    jt.bayes.factor("trees", model, batch, log_emissions=evidence(loc))


def test_the_evidence_of_the_factor_is_not_forgotten(tmp_path):
    batch = jt.pack(TREES)
    mcmc = MCMC(NUTS(gaussian, max_tree_depth=2), num_warmup=10, num_samples=4, progress_bar=False)
    mcmc.run(KEY, batch)
    samples = mcmc.get_samples()
    models = [
        jt.PTMM(*pair, None) for pair in zip(samples["m.root"], samples["m.child"], strict=True)
    ]
    given = np.array(list(map(evidence, samples["loc"])))
    scores = [m.log_prob(TREES, log_emissions=e) for m, e in zip(models, given, strict=True)]
    states = np.mean(
        [m.posterior(TREES, log_emissions=e) for m, e in zip(models, given, strict=True)], 0
    )

    posterior = jt.bayes.posterior_from("m", jt.PTMM, mcmc, vocabulary=None, trees=batch)
    assert_allclose(posterior.log_likelihood, scores, rtol=1e-5)
    assert_allclose(posterior.posterior(TREES), states, atol=1e-5)
    jt.save(posterior, tmp_path / "posterior")
    from_dict = jt.bayes.posterior_from("m", jt.PTMM, samples, vocabulary=None, trees=TREES)
    for other in (from_dict, jt.load(tmp_path / "posterior")):
        assert_allclose(other.log_likelihood, scores, rtol=1e-5)
        assert_allclose(other.posterior(TREES, log_emissions=given), states, atol=1e-5)
        with pytest.raises(jt.JaxtreeError, match="need them too"):
            other.posterior(TREES)
    with pytest.raises(jt.JaxtreeError, match="need them too"):
        posterior.log_prob(TREES[:2])
    del samples["trees.log_prob"]
    with pytest.raises(jt.JaxtreeError, match="no record"):
        jt.bayes.posterior_from("m", jt.PTMM, samples, vocabulary=None, trees=TREES)


def test_a_plate_is_neither_draws_nor_chains():
    def groups():
        with numpyro.plate("group", 2):
            prior = {"child": 1.0, "root": 1.0}
            frozen = {"root": [0.5, 0.5]}
            jt.bayes.sample_model(
                "m", jt.LabelPairModel, vocabulary=["a", "b"], prior=prior, frozen=frozen
            )

    samples = Predictive(groups, num_samples=6)(KEY)
    by_chain = {site: values.reshape(2, 3, *values.shape[1:]) for site, values in samples.items()}
    for given, chains in [(samples, 1), (by_chain, 2)]:
        with pytest.raises(jt.JaxtreeError, match="group="):
            jt.bayes.posterior_from("m", jt.LabelPairModel, given, vocabulary=["a", "b"])
        second = jt.bayes.posterior_from(
            "m", jt.LabelPairModel, given, vocabulary=["a", "b"], group=1
        )
        assert second.num_chains == chains
        assert_allclose(second.draws.child, samples["m.child"][:, 1])
    with pytest.raises(jt.JaxtreeError, match="does not choose"):
        jt.bayes.posterior_from("m", jt.LabelPairModel, samples, vocabulary=["a", "b"], group=2)


@pytest.mark.parametrize(
    "name",
    ["mixture", *(pytest.param(k, marks=pytest.mark.slow) for k in cases.SPECS if k != "mixture")],
)
def test_the_factor_takes_parts(name):
    truth, trees = cases.random_model(cases.SPECS[name]), cases.forest([3, 4, 2])

    def model(batch):
        sizes = {"num_states": truth.num_states, "vocabulary": truth.vocabulary}
        jt.bayes.factor(
            "trees", jt.bayes.sample_model("m", truth.spec, trees=trees, **sizes), batch
        )

    fixed = handlers.substitute(model, jt.bayes.site_values("m", truth))
    sites = handlers.trace(fixed).get_trace(truth.pack(trees))
    assert_allclose(sites["trees"]["fn"].log_factor, cases.log_prob(truth, trees), rtol=1e-4)
    samples = Predictive(model, num_samples=2)(KEY, trees)
    posterior = jt.bayes.posterior_from("m", truth.spec, samples, vocabulary=truth.vocabulary)
    assert posterior.draws.parameters.keys() == truth.parameters.keys()
