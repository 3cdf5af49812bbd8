"""Compare PSTMM, OTMM and PTMM on a treebank, with a prior that its genres share."""

import argparse

import arviz as az
import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.diagnostics import summary
from numpyro.infer import MCMC, NUTS, init_to_value

import jaxtree as jt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("treebank", help="a Parallel UD treebank in CoNLL-U; see docs/data.md")
parser.add_argument("--quick", action="store_true", help="two models, and very short chains")
given = parser.parse_args()
classes = [jt.OTMM, jt.PTMM] if given.quick else [jt.PSTMM, jt.OTMM, jt.PTMM]
length, depth = (20, 3) if given.quick else (200, 5)

sentences = jt.read(given.treebank, "conllu")
shape = {"num_states": 4, "vocabulary": sentences.labels_present()}
# An id starts with n for news, and with w for Wikipedia.
genres = [sentences[[name.startswith(genre) for name in sentences.ids]][:100] for genre in "nw"]


def hierarchy(cls):
    centre = jt.bayes.sample_model("centre", cls, **shape)
    closeness = numpyro.sample("closeness", dist.LogNormal(4.0, 1.0))
    prior = {name: 0.1 + closeness * table for name, table in centre.tables._asdict().items()}
    scores = [
        jt.bayes.sample_model(f"genre{index}", cls, **shape, prior=prior).log_prob(trees)
        for index, trees in enumerate(genres)
    ]
    # One site for all the sentences, since ArviZ leaves out one entry of one site at a time.
    numpyro.factor("sentences", jnp.concatenate(scores))


results = {}
for cls in classes:
    pooled = jt.fit_em(cls, jt.concatenate(genres), **shape, prior=1.5, restarts=5).model
    start = {"closeness": 50.0}
    for name in ("centre", "genre0", "genre1"):
        start |= jt.bayes.site_values(name, pooled)
    kernel = NUTS(hierarchy, init_strategy=init_to_value(values=start), max_tree_depth=depth)
    mcmc = MCMC(kernel, num_warmup=length, num_samples=length, progress_bar=False)
    mcmc.run(jax.random.key(0), cls)
    results[cls.__name__] = az.from_numpyro(mcmc, log_likelihood=True)
    # These chains are short. Lengthen them before trusting a figure with few effective draws.
    own = summary(mcmc.get_samples(group_by_chain=True))["closeness"]
    print(f"{cls.__name__}: closeness {own['mean']:.0f}, from {own['n_eff']:.0f} effective draws")
print(az.compare(results).to_string())
