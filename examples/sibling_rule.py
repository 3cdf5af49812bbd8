"""A model of your own: a coin decides whether a later child follows its parent or its elder."""

import sys

import jax.numpy as jnp

import jaxtree as jt


class Switching(jt.Model):
    root = jt.table("state")
    first_child = jt.table("parent state")
    follow = jt.table("elder state")
    coin = jt.table("parent side", side=2)
    emission = jt.table("state label")

    @staticmethod
    def sibling_step(log):
        # Two alternatives, each [parent, elder, state]. Their probabilities are added.
        from_parent = log.coin[:, 0, None, None] + log.first_child[:, None]
        from_elder = log.coin[:, 1, None, None] + log.follow[None]
        return jnp.stack(jnp.broadcast_arrays(from_parent, from_elder))


glycans = jt.datasets.glycans("O")
train, test = glycans[:200], glycans[200:1200]
length = 20 if "--quick" in sys.argv else 200

fit = jt.fit_em(Switching, train, num_states=3)
posterior = jt.fit_nuts(
    fit.model, train, num_chains=2, num_warmup=length, num_samples=length, max_tree_depth=6
)
print(f"held-out log-probability, EM:   {fit.model.log_prob(test).mean():.3f}")
print(f"held-out log-probability, NUTS: {posterior.log_prob(test).mean():.3f}")
print("chance of following the elder, by the parent's state:", posterior.draws.coin.mean(0)[:, 1])
