"""A number at each node in place of a label: Gaussian emissions through `log_emissions`."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

import jaxtree as jt

# Simulate: the shapes of real glycans, two states, and noise around a mean for each state.
sticky = [[0.9, 0.1], [0.2, 0.8]]
truth = jt.OTMM([0.5, 0.5], sticky, sticky, emission=None)
trees = jt.datasets.glycans("N")[:100]
states = truth.sample_states(jax.random.key(0), trees)
values = np.random.default_rng(0).normal(np.array([-1.0, 2.0])[states], 0.7)


def gaussian_trees(batch, values):
    ordered = dist.ImproperUniform(dist.constraints.ordered_vector, (), (2,))
    means = numpyro.sample("means", ordered)  # the order tells the states apart
    noise = numpyro.sample("noise", dist.HalfNormal(2.0))
    model = jt.bayes.sample_model("m", jt.OTMM, num_states=2, vocabulary=None)
    evidence = dist.Normal(means, noise).log_prob(jnp.asarray(values)[:, None])
    jt.bayes.factor("trees", model, batch, log_emissions=evidence)


length = 100 if "--quick" in sys.argv else 500
mcmc = MCMC(NUTS(gaussian_trees), num_warmup=length, num_samples=length, progress_bar=False)
mcmc.run(jax.random.key(1), jt.pack(trees), values)
draws = mcmc.get_samples()
print("means, truly -1 and 2:", draws["means"].mean(0))
print("noise, truly 0.7:", draws["noise"].mean(0))
print(f"sibling, truly {sticky}:", draws["m.sibling"].mean(0).tolist())
