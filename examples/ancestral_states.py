"""How fast a trait changes along a phylogeny, and what it was in the ancestors."""

from dataclasses import replace

import jax
import numpy as np

import jaxtree as jt

# A random phylogeny of 256 species. For your own: jt.read("tree.nwk"), which has this column.
rng, nodes = np.random.default_rng(0), np.arange(511)
lengths = {"branch_length": rng.exponential(0.3, len(nodes))}
tree = jt.Forest.from_arrays((nodes - 1) // 2, [None] * len(nodes), node_columns=lengths)
spec = jt.PTMM.using(
    observations={"habitat": jt.emissions.KnownState(["land", "water"])},
    transitions=jt.transitions.ContinuousTime("branch_length"),
    labels=False,
)
truth = spec(root=[0.5, 0.5], rates=[[-0.2, 0.2], [0.6, -0.6]]).sample(jax.random.key(0), tree)
is_tip = ~np.isin(nodes, tree.parents)
habitat = np.where(is_tip, truth.node_columns["habitat"], None)
living = replace(tree, node_columns={**tree.node_columns, "habitat": habitat})

model = jt.fit_em(spec, living, num_states=2).model
print("rates to water and to land, truly 0.2 and 0.6:", model.rates[0, 1], model.rates[1, 0])
is_right = model.posterior(living).argmax(1) == truth.node_columns["state"]
print(f"ancestors restored: {is_right[~is_tip].mean():.0%}")
