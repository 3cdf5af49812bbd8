"""The kernels by listing every feature of every tree. A tree is `(label, [children])`."""

from collections import Counter
from itertools import combinations, product

import numpy as np

import jaxtree as jt


def random_trees(seed, count=12, most_nodes=9, labels="aab", missing=0.0, depth_bias=0.3):
    rng = np.random.default_rng(seed)
    trees = []
    for _ in range(count):
        nodes = []
        for _ in range(rng.integers(1, most_nodes + 1)):
            node = (None if rng.random() < missing else labels[rng.integers(len(labels))], [])
            if nodes:
                parent = -1 if rng.random() < depth_bias else rng.integers(len(nodes))
                nodes[parent][1].append(node)
            nodes.append(node)
        trees.append(nodes[0])
    return trees


def forest(trees):
    parents, labels = [], []

    def add(tree, parent):
        parents.append(parent)
        labels.append(tree[0])
        node = len(parents) - 1
        for child in tree[1]:
            add(child, node)

    for tree in trees:
        add(tree, -1)
    return jt.Forest.from_arrays(parents, labels)


def path(length, label="a"):
    return jt.Forest.from_arrays(np.arange(length) - 1, np.zeros(length, int), [label])


def sexpr(*strings):
    return jt.parse(strings, format="sexpr")


def nodes(tree):
    yield tree
    for child in tree[1]:
        yield from nodes(child)


def subpaths(node, max_length=None, mismatches=0):
    def paths(node):
        if node[0] is not None:
            yield (node[0],)
            yield from ((node[0], *rest) for child in node[1] for rest in paths(child))

    for labels in paths(node):
        for count in range(mismatches + 1):
            if len(labels) <= (max_length or (8 if count else np.inf)):
                for wild in combinations(range(len(labels)), count):
                    yield tuple(0 if i in wild else x for i, x in enumerate(labels)), len(labels)


def subtrees(node):
    def canonical(node):
        return node[0], sorted(map(canonical, node[1]))

    if all(label is not None for label, _ in nodes(node)):
        yield repr(canonical(node)), len(list(nodes(node)))


def subset_trees(node, leaves=False):
    label, children = node
    if label is None or any(child[0] is None for child in children):
        return
    if children or leaves:
        for parts in product(*([(child[0], 0), *subset_trees(child)] for child in children)):
            yield (label, *(part for part, _ in parts)), 1 + sum(size for _, size in parts)


def ordered_trees(node):
    label, children = node
    if label is not None:
        for parts in product(*([(None, 0), *ordered_trees(child)] for child in children)):
            kept = tuple(part for part, size in parts if size)
            yield (label, kept), 1 + sum(size for _, size in parts)


def partial_tree(x, y, decay, gap_decay, terminal_factor):
    """Moschitti's definition, over every pair of subsequences of children."""

    def shared(u, v):
        if u[0] is None or u[0] != v[0]:
            return 0
        if not u[1] or not v[1]:
            return decay * gap_decay**2 * terminal_factor
        total = gap_decay**2
        for length in range(1, len(u[1]) + 1):
            for i, j in product(*(combinations(range(len(w[1])), length) for w in (u, v))):
                skipped = i[-1] - i[0] + j[-1] - j[0] + 2 - 2 * length
                below = [shared(u[1][a], v[1][b]) for a, b in zip(i, j, strict=True)]
                total += gap_decay**skipped * np.prod(below)
        return decay * total

    return sum(shared(u, v) for u in nodes(x) for v in nodes(y))


FEATURES = {
    "subpath": subpaths,
    "subtree": subtrees,
    "subset_tree": subset_trees,
    "ordered_tree": ordered_trees,
}


def binary(siblings):
    """The left-child right-sibling form: a list of one tree, or of none."""
    return [(label, binary(children) + binary(siblings[1:])) for label, children in siblings[:1]]


def enumerated(kernel, xs, ys=None, decay=1.0, normalize=False, **options):
    presence = options.pop("presence", False)

    def counted(tree):
        listed = FEATURES.get(kernel, subpaths)
        tree = binary([tree])[0] if kernel == "sibling_path" else tree
        features = [f for node in nodes(tree) for f in listed(node, **options)]
        return Counter(set(features) if presence else features)

    def value(x, y):
        return sum(count * y[feature] * decay ** feature[1] for feature, count in x.items())

    def entry(x, y):
        scale = np.sqrt(value(x, x) * value(y, y)) if normalize else 1
        return value(x, y) / scale if scale else 0.0

    columns = [counted(y) for y in (xs if ys is None else ys)]
    return np.array([[entry(x, y) for y in columns] for x in map(counted, xs)], float)
