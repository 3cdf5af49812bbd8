"""A few glycans from each kingdom borrow strength through a shared, learned prior."""

import sys

import jax
import numpyro
import numpyro.distributions as dist
import optax
from numpyro.infer import SVI, Trace_ELBO, init_to_value
from numpyro.infer.autoguide import AutoNormal

import jaxtree as jt

quick = "--quick" in sys.argv
glycans = jt.datasets.glycans("N")
kingdoms = ["Animalia", "Plantae", "Fungi"][: 2 if quick else 3]
groups = [glycans[glycans.columns["kingdom"] == kingdom] for kingdom in kingdoms]
train, test = [group[:8] for group in groups], [group[8:] for group in groups]
pooled = jt.fit_vb(jt.PSTMM, jt.concatenate(train), num_states=4).model
batches = [jt.pack(group, pooled.vocabulary) for group in train]
like_pooled = {"num_states": 4, "vocabulary": pooled.vocabulary}


def hierarchy():
    centre = jt.bayes.sample_model("centre", jt.PSTMM, **like_pooled, prior=0.5)
    closeness = numpyro.sample("closeness", dist.Gamma(2.0, 0.1))
    prior = {name: 0.01 + closeness * table for name, table in centre.tables._asdict().items()}
    for index, batch in enumerate(batches):
        model = jt.bayes.sample_model(f"group{index}", jt.PSTMM, **like_pooled, prior=prior)
        jt.bayes.factor(f"trees{index}", model, batch)


start = {"closeness": 20.0}
for name in ["centre", *(f"group{index}" for index in range(len(batches)))]:
    start |= jt.bayes.site_values(name, pooled)
guide = AutoNormal(hierarchy, init_loc_fn=init_to_value(values=start))
svi = SVI(hierarchy, guide, optax.adam(0.03), Trace_ELBO())
fitted = svi.run(jax.random.key(0), 300 if quick else 3000, progress_bar=False).params
draws = guide.sample_posterior(jax.random.key(1), fitted, sample_shape=(100,))

print(f"closeness: {draws['closeness'].mean():.1f}\nheld-out log-probability\n  shared    alone")
for index, (own, unseen) in enumerate(zip(train, test, strict=True)):
    shared = jt.bayes.posterior_from(f"group{index}", jt.PSTMM, draws, vocabulary=pooled.vocabulary)
    alone = jt.fit_vb(jt.PSTMM, own, **like_pooled)
    print(f"{shared.log_prob(unseen).mean():8.2f} {alone.log_prob(unseen).mean():8.2f}", end="  ")
    print(kingdoms[index])
