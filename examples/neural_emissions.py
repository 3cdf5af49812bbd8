"""A neural network as the emission: each state draws points along a curve of its own."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

import jaxtree as jt


def init(key, num_states):
    first, bias, second = jax.random.normal(key, (3, 12, num_states))
    return {"first": first[:, 0], "bias": bias[:, 0], "second": second / 4}


def log_prob(params, points):  # [nodes, 2] to [nodes, states]
    curves = jnp.tanh(points[:, :1] * params["first"] + params["bias"]) @ params["second"]
    return norm.logpdf(points[:, 1:], curves, 0.3)


shapes, rng = jt.datasets.glycans("N")[:100], np.random.default_rng(0)
states = jt.PTMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], None).sample_states(
    jax.random.key(0), shapes
)
x = rng.uniform(-2, 2, shapes.num_nodes)
points = np.column_stack([x, rng.normal(np.where(states, np.sin(2 * x), x**2 / 2 - 1), 0.3)])
trees = jt.Forest.from_arrays(shapes.parents, [None] * len(x), node_columns={"point": points})
spec = jt.PTMM.using(observations={"point": jt.emissions.Function(log_prob, init)})
agreement = (jt.fit_em(spec, trees, num_states=2).model.viterbi(trees)[0] == states).mean()
print(f"states found, up to their numbering: {max(agreement, 1 - agreement):.0%}")
