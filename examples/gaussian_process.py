"""Gaussian-process classification of glycans in NumPyro, with a prior on the kernel's decay.

The task is to tell N-glycans from O-glycans when most of their sugars are unidentified.
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

import jaxtree as jt

JITTER = 1e-3
"""Keeps the covariance positive definite although some trees are equal."""


def model(gram_of, classes):
    """The first trees of `gram_of` have the given classes; the others are to be predicted."""
    decay = numpyro.sample("decay", dist.LogNormal(jnp.log(0.5), 0.7))
    scale = numpyro.sample("scale", dist.HalfNormal(5.0))
    gram = gram_of(decay)
    root = jnp.linalg.cholesky(gram + JITTER * jnp.eye(len(gram)))
    logits = scale * root @ numpyro.sample("noise", dist.Normal().expand([len(gram)]).to_event())
    numpyro.sample("classes", dist.Bernoulli(logits=logits[: len(classes)]), obs=classes)
    numpyro.deterministic("predicted", jax.nn.sigmoid(logits[len(classes) :]))


def glycans(count, rng):
    """Equally many N- and O-glycans, shuffled, with two in three labels replaced by "?"."""
    kinds = [jt.datasets.glycans(kind) for kind in "ON"]
    trees = jt.concatenate(kind[rng.permutation(len(kind))[: count // 2]] for kind in kinds)
    labels = np.where(rng.random(trees.num_nodes) < 2 / 3, "?", trees.names)
    order = rng.permutation(count)
    return jt.Forest.from_arrays(trees.parents, labels)[order], order // (count // 2)


def main(quick):
    count, draws = (40, 50) if quick else (100, 250)
    trees, classes = glycans(count, np.random.default_rng(0))
    known, held_out = np.split(classes, [count * 3 // 4])

    # The trees are indexed once, here. Inside the model only the decay changes.
    gram_of = jt.kernels.gram_function(trees, normalize=True)
    mcmc = MCMC(NUTS(model), num_warmup=draws, num_samples=draws, progress_bar=False)
    mcmc.run(jax.random.key(0), gram_of, known)

    samples = mcmc.get_samples()
    low, median, high = np.quantile(samples["decay"], [0.05, 0.5, 0.95])
    print(f"decay: {median:.2f} (90% between {low:.2f} and {high:.2f})")
    print(f"divergent draws: {mcmc.get_extra_fields()['diverging'].sum()} of {draws}")
    is_right = (samples["predicted"].mean(axis=0) > 0.5) == held_out
    print(f"held-out accuracy: {is_right.mean():.1%} of {len(held_out)} trees")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer trees and draws")
    main(parser.parse_args().quick)
