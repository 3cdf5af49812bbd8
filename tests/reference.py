"""Slow, plain references: enumeration over everything hidden, straight from the definitions."""

import itertools
from collections import defaultdict

import jax.numpy as jnp
import numpy as np

import jaxtree as jt


class Sticky(jt.Model):
    """A user's model: a later child follows its parent or its elder sibling, as a coin decides."""

    root = jt.table("state")
    first_child = jt.table("parent state")
    follow = jt.table("elder state")
    coin = jt.table("parent side", side=2)
    emission = jt.table("state label")

    @staticmethod
    def sibling_step(log):
        from_parent = log.coin[:, 0, None, None] + log.first_child[:, None]
        from_elder = log.coin[:, 1, None, None] + log.follow[None]
        return jnp.stack(jnp.broadcast_arrays(from_parent, from_elder))


CLASSES = [
    jt.PSTMM,
    jt.PTMM,
    jt.OTMM,
    Sticky,
    jt.LabelModel,
    jt.LabelPairModel,
    jt.Mixture.of(jt.LabelPairModel, 2),
    jt.Mixture.of(jt.OTMM, 2),
]


def random_model(cls, states=2, labels="abc", seed=0, concentration=1.0):
    rng = np.random.default_rng(seed)
    shapes = [axes.shape(name, states, len(labels)) for name, axes in cls.axes.items()]
    tables = [rng.dirichlet(np.full(shape[-1], concentration), shape[:-1]) for shape in shapes]
    return cls(*tables, list(labels))


def random_forest(sizes, labels="abc", seed=0):
    rng = np.random.default_rng(seed)
    parents = []
    for size in sizes:
        start = len(parents)
        parents += [-1] + [start + int(rng.integers(node)) for node in range(1, size)]
    return jt.Forest.from_arrays(
        parents, [labels[i] for i in rng.integers(len(labels), size=len(parents))]
    )


def path(labels):
    return jt.Forest.from_arrays(np.arange(len(labels)) - 1, list(labels))


def star(labels):
    return jt.Forest.from_arrays([-1] + [0] * (len(labels) - 1), list(labels))


def _ways(cls, label, parent_label, own, parent, elder):
    """The alternative lists of table entries that can give one node its state and label."""
    shown = [] if label < 0 else [("emission", (own, label))]
    if cls is jt.LabelModel:
        return [[] if label < 0 else [("emission", (label,))]]
    if cls is jt.LabelPairModel:
        return [[("root", (label,)) if parent is None else ("child", (parent_label, label))]]
    if parent is None:
        return [[("root", (own,)), *shown]]
    if cls is jt.PTMM:
        return [[("child", (parent, own)), *shown]]
    if elder is None:
        return [[("first_child", (parent, own)), *shown]]
    if cls is Sticky:
        return [
            [("coin", (parent, 0)), ("first_child", (parent, own)), *shown],
            [("coin", (parent, 1)), ("follow", (elder, own)), *shown],
        ]
    return [[("sibling", (parent, elder, own) if cls is jt.PSTMM else (elder, own)), *shown]]


def explanations(model, tree):
    """Every way to generate one tree: the component, the states, and the table entries used."""
    mixed = isinstance(model, jt.Mixture)
    cls = model.spec.cls
    labels, parents = tree.codes_in(model.vocabulary).tolist(), tree.parents.tolist()
    elders = [
        max((j for j in range(i) if parents[j] == p), default=None) for i, p in enumerate(parents)
    ]
    for states in itertools.product(range(model.num_states), repeat=len(labels)):
        options = [
            _ways(
                cls,
                labels[i],
                labels[p],
                states[i],
                None if p < 0 else states[p],
                None if elders[i] is None else states[elders[i]],
            )
            for i, p in enumerate(parents)
        ]
        for choice in itertools.product(*options):
            entries = [entry for way in choice for entry in way]
            if not mixed:
                yield 0, states, entries
            for k in range(len(model.weights) if mixed else 0):
                yield k, states, [("weights", (k,))] + [(n, (k, *index)) for n, index in entries]


def enumerate_tree(model, tree, extra=None):
    """The tree's probability, the joint by (component, states), the posterior and the counts."""
    tables = {name: np.asarray(t, float) for name, t in model.tables._asdict().items()}
    counts = {name: np.zeros_like(table) for name, table in tables.items()}
    posterior, joint = np.zeros((tree.num_nodes, model.num_states)), defaultdict(float)
    nodes = np.arange(tree.num_nodes)
    for component, states, entries in explanations(model, tree):
        p = np.prod([tables[name][index] for name, index in entries])
        p *= 1 if extra is None else np.exp(extra[nodes, states].sum())
        joint[component, states] += p
        posterior[nodes, states] += p
        for name, index in entries:
            counts[name][index] += p
    total = sum(joint.values())
    scale = 1 / total if total else 0
    return total, joint, posterior * scale, {name: c * scale for name, c in counts.items()}


def labelings(tree, labels):
    """One tree for every way to label the shape."""
    ways = itertools.product(labels, repeat=tree.num_nodes)
    return jt.concatenate(jt.Forest.from_arrays(tree.parents, list(way)) for way in ways)


def as_pstmm(model):
    """A PTMM or an OTMM as the PSTMM with tied tables."""
    if isinstance(model, jt.PSTMM):
        return model
    first, later = (
        (model.child, model.child[:, None])
        if isinstance(model, jt.PTMM)
        else (model.first_child, model.sibling[None])
    )
    tied = np.broadcast_to(later, (model.num_states,) * 3)
    return jt.PSTMM(model.root, first, tied, model.emission, model.vocabulary)


def plain_log_prob(model, trees):
    """The paper's U and B, one node at a time, in float64."""
    with np.errstate(divide="ignore"):
        root, first, sibling, emission = (
            np.log(np.asarray(t, float)) for t in as_pstmm(model).tables
        )
    total, back, scores = np.logaddexp.reduce, {}, []
    codes = trees.codes_in(model.vocabulary)
    for node in reversed(range(trees.num_nodes)):
        up = emission[:, codes[node]] + (total(first + back.pop(node), 1) if node in back else 0)
        if (parent := int(trees.parents[node])) < 0:
            scores.append(total(root + up))
        elif parent in back:
            back[parent] = up + total(sibling + back[parent][:, None], 2)
        else:
            back[parent] = np.tile(up, (len(up), 1))
    return np.array(scores[::-1])
