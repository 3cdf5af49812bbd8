"""Models that between them have every part, and their likelihood from SciPy by enumeration."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import linalg, special, stats

import jaxtree as jt
from jaxtree import emissions, transitions
from tests.reference import Sticky, random_forest


def network(params, x):
    return (
        -((x[:, None] - jnp.tanh(params["w"]) * params["scale"]) ** 2) / 2 - np.log(2 * np.pi) / 2
    )


def new_network(key, num_states):
    return {"w": jax.random.normal(key, (num_states,)), "scale": jnp.ones(())}


def draw_from_network(key, params, states):
    return jnp.tanh(params["w"][states]) * params["scale"] + jax.random.normal(key, states.shape)


SPECS = {
    "discrete": Sticky.using(
        observations={
            "word": emissions.Categorical(["x", "y", "z"]),
            "flag": emissions.Bernoulli(),
            "known": emissions.KnownState(),
        },
        shape=True,
        transitions=transitions.ByCategory("edge", ["u", "v"]),
    ),
    "conjugate": jt.OTMM.using(
        observations={
            "real": emissions.Normal(),
            "count": emissions.Poisson(),
            "vector": emissions.Normal("full", size=2),
            "gaps": emissions.Normal(size=2),
            "time": emissions.LogNormal(),
        }
    ),
    "stepped": jt.PTMM.using(
        observations={
            "time": emissions.Gamma(censored="lost"),
            "counts": emissions.Poisson(censored="lost"),
            "real": emissions.Function(network, new_network, draw_from_network),
            "gaps": emissions.Normal("full", size=2),
            "length": emissions.FromNumPyro(dist.Weibull, censored="lost"),
        },
        transitions=transitions.ContinuousTime("length"),
        labels=False,
    ),
    "mixture": jt.Mixture.of(
        jt.PTMM.using(
            observations={
                "time": emissions.LogNormal(censored="lost"),
                "count": emissions.Poisson(),
            },
            shape=True,
        ),
        2,
    ),
    "stateless": jt.LabelPairModel.using(observations={"real": emissions.Normal()}, shape=True),
}


def forest(sizes, seed=0):
    """Random trees with every column. A fifth of the values are missing, and some are sets."""
    shapes, rng = random_forest(sizes, seed=seed), np.random.default_rng(seed)
    n = shapes.num_nodes

    def with_gaps(values, shape=(n,)):
        return np.where(rng.random(shape) < 0.2, np.nan, values)

    def chosen(*options):
        return np.fromiter((options[i] for i in rng.integers(len(options), size=n)), object)

    columns = {
        "word": chosen("x", "y", "z", None, {"x", "z"}),
        "flag": with_gaps(rng.integers(2, size=n)),
        "known": chosen(None, None, None, 0, 1, {0, 1}),
        "edge": chosen("u", "v"),
        "real": with_gaps(rng.normal(size=n)),
        "count": with_gaps(rng.poisson(2, n)),
        "counts": chosen(0, 1, 4, None, {2, 3}),
        "vector": with_gaps(rng.normal(size=(n, 2)), (n, 1)),
        "gaps": with_gaps(rng.normal(size=(n, 2)), (n, 2)),
        "time": with_gaps(rng.gamma(3, size=n)),
        "length": rng.exponential(size=n),
    }
    columns["lost"] = (rng.random(n) < 0.3) & [not isinstance(c, set) for c in columns["counts"]]
    return jt.Forest.from_arrays(shapes.parents, shapes.names, node_columns=columns)


def random_model(spec, states=2, seed=0):
    rng, values = np.random.default_rng(seed), {}
    for name, shape in spec.shapes(states if spec.has_states() else None, 3).items():
        short = name.rpartition(".")[2]
        if spec.axes[name].is_probability:
            values[name] = rng.uniform(0.15, 0.45, shape)
        elif spec.axes[name].is_table:
            values[name] = rng.dirichlet(np.full(shape[-1], 2.0), shape[:-1])
        elif short == "covariance":
            root = rng.normal(size=shape)
            values[name] = root @ root.swapaxes(-1, -2) + np.eye(2)
        elif short == "rates":
            rates = rng.exponential(size=shape)
            values[name] = rates - np.eye(states) * rates.sum(-1, keepdims=True)
        else:
            is_real = short in ("loc", "weights")
            values[name] = rng.normal(size=shape) if is_real else rng.uniform(0.7, 3, shape)
    return spec(**values, vocabulary=list("abc") if spec.labels else None)


def _chance(family, p, state, cell, lost):
    """Of one cell in one state."""
    if isinstance(cell, set):
        return sum(_chance(family, p, state, member, lost) for member in cell)
    if cell is None or (not isinstance(cell, str) and np.isnan(cell).all()):
        return 1.0
    kind = type(family).__name__
    if kind == "Function":
        return stats.norm(np.tanh(p["weights"][1 + state]) * p["weights"][0]).pdf(cell)
    p = {name: values[state] for name, values in p.items()}
    if kind == "Normal" and np.ndim(cell):
        seen = ~np.isnan(cell)
        matrix = p["covariance"] if "covariance" in p else np.diag(p["variance"])
        return stats.multivariate_normal(p["loc"][seen], matrix[seen][:, seen]).pdf(cell[seen])
    if kind == "Categorical":
        return p["probs"]["xyz".index(cell)]
    if kind == "KnownState":
        return float(cell == state)
    law = {
        "Bernoulli": lambda: stats.bernoulli(p["probs"]),
        "Normal": lambda: stats.norm(p["loc"], p["variance"] ** 0.5),
        "LogNormal": lambda: stats.lognorm(p["variance"] ** 0.5, scale=np.exp(p["loc"])),
        "Poisson": lambda: stats.poisson(p["rate"]),
        "Gamma": lambda: stats.gamma(p["concentration"], scale=p["mean"] / p["concentration"]),
        "FromNumPyro": lambda: stats.weibull_min(p["concentration"], scale=p["scale"]),
    }[kind]()
    if lost and getattr(family, "censored", None):
        return law.sf(cell)
    return law.pmf(cell) if hasattr(law, "pmf") else law.pdf(cell)


def _step(spec, p, tree, node, parent, elder):
    """The distribution of a child's state."""
    if not spec.has_states():
        return np.ones(1)
    if "rates" in p:
        return linalg.expm(p["rates"] * tree.node_columns["length"][node])[parent]
    if spec.transitions:
        p = {
            name: p[name]["uv".index(tree.node_columns["edge"][node])] for name in spec.step_tables
        }
    if spec.cls is jt.PTMM:
        return p["child"][parent]
    if elder is None:
        return p["first_child"][parent]
    if spec.cls is Sticky:
        return p["coin"][parent] @ [p["first_child"][parent], p["follow"][elder]]
    return p["sibling"][elder] if spec.cls is jt.OTMM else p["sibling"][parent, elder]


def _joint(spec, p, tree, num_states):
    parents, columns, n = tree.parents.tolist(), tree.node_columns, tree.num_nodes
    siblings = [[j for j in range(n) if parents[j] == parent] for parent in parents]
    shown = np.ones((n, num_states))
    for i, s in np.ndindex(shown.shape):
        for family in spec.observations:
            own = {k.partition(".")[2]: v for k, v in p.items() if k.startswith(family.prefix)}
            lost = "lost" in columns and columns["lost"][i]
            shown[i, s] *= _chance(family, own, s, columns[family.column][i], lost)
        if spec.shape:
            shown[i, s] *= stats.bernoulli(p["has_children"][s]).pmf(i in parents)
            shown[i, s] *= stats.bernoulli(p["has_younger"][s]).pmf(i < siblings[i][-1]) if i else 1
        if spec.labels and tree.names[i] is not None:
            label, above = ("abc".index(tree.names[j]) for j in (i, max(parents[i], 0)))
            rows = p["emission"][s] if spec.has_states() else p["child"][above] if i else p["root"]
            shown[i, s] *= rows[label]
    joint = np.zeros((num_states,) * n)
    for states in itertools.product(range(num_states), repeat=n):
        chance = shown[range(n), states].prod() * (p["root"][states[0]] if spec.has_states() else 1)
        for i in range(1, n):
            elder = max((j for j in siblings[i] if j < i), default=None)
            row = _step(
                spec, p, tree, i, states[parents[i]], None if elder is None else states[elder]
            )
            chance *= row[states[i]]
        joint[states] = chance
    return joint


def log_joint(model, tree, log_emissions=None, log_transitions=None):
    """The log-probability of one tree with each component, and each state of each node."""
    p = {name: np.asarray(values, float) for name, values in model.parameters.items()}
    if not model.spec.components:
        p = {name: values[None] for name, values in p.items()} | {"weights": [1.0]}
    each = [{name: values[k] for name, values in p.items()} for k in range(len(p["weights"]))]
    with np.errstate(divide="ignore"):
        joint = np.log([q["weights"] * _joint(model.spec, q, tree, model.num_states) for q in each])
    states = np.indices(joint.shape[1:])
    for i, parent in enumerate(tree.parents):
        if log_emissions is not None:
            joint += log_emissions[i, states[i]]
        if log_transitions is not None and parent >= 0:
            joint += log_transitions[i, states[parent], states[i]]
    return joint


def log_prob(model, trees):
    return np.array([special.logsumexp(log_joint(model, tree)) for tree in trees])
