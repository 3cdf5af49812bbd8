"""Drawing new values for given trees, and whole new trees, from a model."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from jaxtree.errors import JaxtreeError, check_count
from jaxtree.models.family import own
from jaxtree.models.query import Outline, Query
from jaxtree.parts.tables import Log
from jaxtree.trees.forest import Forest
from jaxtree.trees.vocabulary import MISSING

if TYPE_CHECKING:
    from jaxtree.models.model import Model

MAX_SAMPLED_NODES = 2**26

PerNode = Int[np.ndarray, " nodes"]


def on_shapes(model: "Model", key: PRNGKeyArray, trees: Forest, only_labels: bool) -> Forest:
    """New values for the nodes of these trees."""
    query, logs = _query(model, trees), _component_logs(model)
    family = replace(model.spec.component, observations=(), labels=False).family
    for_states, for_components, for_values = jax.random.split(key, 3)
    states, scores = zip(*(family.decode(log, query.data, for_states) for log in logs), strict=True)
    joint = np.stack(scores, 1)[: len(trees)] + _log_weights(model)
    if (impossible := np.flatnonzero(joint.max(1) == -np.inf)).size:
        raise JaxtreeError(f"the shape of {trees.describe(impossible[0])} is impossible")
    component = (joint + _rng(for_components).gumbel(size=joint.shape)).argmax(1)
    chosen = _of_component(states, component[trees.tree_index])
    return _filled(model, for_values, trees, query, component, chosen, only_labels)


def whole_trees(model: "Model", key: PRNGKeyArray, count: int, max_nodes: int) -> Forest:
    """New trees, grown a generation of eldest children and next siblings at a time."""
    if not model.spec.shape:
        raise JaxtreeError("only a model with shape=True makes whole trees; give it a Forest")
    if model.spec.transitions:
        raise JaxtreeError(
            f"the model takes the column {model.spec.transitions.column!r} as given, so it "
            "cannot make whole trees; give it a Forest"
        )
    for_shapes, for_values = jax.random.split(key)
    rng, limit = _rng(for_shapes), check_count("max_nodes", max_nodes)
    if check_count("the number of trees", count, 0) > MAX_SAMPLED_NODES:
        raise JaxtreeError(f"{count:,} trees are past the limit of {MAX_SAMPLED_NODES:,} nodes")
    component = _choose(rng, np.exp(_log_weights(model))[None].repeat(count, 0))
    parents, states = _grow(rng, _growth_tables(model), component, limit)
    shapes = Forest.from_arrays(parents, np.full(len(parents), MISSING), ())
    states, trees = states[shapes.input_index], replace(shapes, input_index=np.arange(len(parents)))
    return _filled(model, for_values, trees, _query(model, trees), component, states, False)


def _growth_tables(model: "Model") -> list[np.ndarray]:
    """For each component, the chances of states, of a child and of a younger sibling."""

    def tables(log: Log) -> list[np.ndarray]:
        root, steps = model.spec.component.family.steps(log)
        first, later = (np.exp(np.asarray(step, np.float64)).sum(0) for step in steps)
        shape = (
            np.exp(np.asarray(log[name], np.float64)) for name in ("has_children", "has_younger")
        )
        return [np.exp(root), first, later, *(table[:, 1] for table in shape)]

    return [np.stack(each) for each in zip(*map(tables, _component_logs(model)), strict=True)]


def _grow(
    rng: np.random.Generator,
    tables: list[np.ndarray],
    component: Int[np.ndarray, " trees"],
    limit: int,
) -> tuple[PerNode, PerNode]:
    """The parents and the states of all the nodes, elder siblings first."""
    root, first, later, has_children, has_younger = tables
    tree, state = np.arange(len(component)), _choose(rng, root[component])
    parent, above = np.full_like(tree, -1), np.zeros_like(tree)
    parents, states, sizes, total = [parent], [state], np.ones_like(tree), 0
    while len(tree):
        own, total = component[tree], total + len(tree)
        if total > MAX_SAMPLED_NODES:
            raise JaxtreeError(f"the trees passed the limit of {MAX_SAMPLED_NODES:,} nodes in all")
        down = np.flatnonzero(rng.random(len(tree)) < has_children[own, state])
        on = np.flatnonzero((rng.random(len(tree)) < has_younger[own, state]) & (parent >= 0))
        siblings = later[own[on], above[on] % later.shape[1], state[on] % later.shape[2]]
        rows = np.concatenate([first[own[down], state[down]], siblings])
        parent = np.append(total - len(tree) + down, parent[on])
        tree, above = np.append(tree[down], tree[on]), np.append(state[down], above[on])
        state = _choose(rng, rows)
        parents.append(parent)
        states.append(state)
        np.add.at(sizes, tree, 1)
        if sizes[tree].max(initial=0) > limit:
            raise JaxtreeError(
                f"a tree grew past max_nodes={limit:,}; raise that, unless the model's trees may "
                "grow without end"
            )
    return np.concatenate(parents), np.concatenate(states)


def _filled(
    model: "Model",
    key: PRNGKeyArray,
    trees: Forest,
    query: Query,
    component: Int[np.ndarray, " trees"],
    states: PerNode,
    only_labels: bool,
) -> Forest:
    """The trees with values drawn in these states. Of the old node columns only the edges' stay."""
    spec, logs, of_node = model.spec.component, _component_logs(model), component[trees.tree_index]
    padded: Any = np.pad(states, (0, len(query.batch.labels) - len(states))).astype(np.int32)
    for_labels, *keys = jax.random.split(key, len(spec.observations) + 1)
    labels = np.full_like(trees.labels, MISSING)
    if spec.labels:
        each = [spec.family.draw_labels(log, query.batch, padded, for_labels) for log in logs]
        labels = _of_component(each, of_node)
    edges = spec.transitions.columns if spec.transitions else ()
    node_columns = {name: trees.node_columns[name] for name in edges}
    columns = dict(trees.columns)
    if not only_labels:
        node_columns["state"] = states
        columns |= {"component": component} if model.spec.components else {}
        for part, part_key in zip(spec.observations, keys, strict=True):
            drawn = [
                part.sample(part_key, own(part, log), padded, model.num_states) for log in logs
            ]
            node_columns |= {k: _of_component([d[k] for d in drawn], of_node) for k in drawn[0]}
    return replace(
        trees,
        labels=labels,
        vocabulary=model.vocabulary,
        columns=columns,
        node_columns=node_columns,
    )


def _query(model: "Model", trees: Forest) -> Query:
    spec = replace(model.spec.component, observations=(), labels=False)
    blind = Outline(spec, model.vocabulary, model.num_states)
    return Query(blind, trees, unshared=True, needs_evidence=False)


def _component_logs(model: "Model") -> list[Log]:
    log, size = jax.device_get(model.log_parameters()), model.spec.components
    return [{name: each[k] for name, each in log.items()} for k in range(size)] if size else [log]


def _log_weights(model: "Model") -> Float[np.ndarray, " components"]:
    return np.asarray(model.log_parameters()["weights"]) if model.spec.components else np.zeros(1)


def _of_component(each: Any, component: PerNode) -> np.ndarray:
    return np.stack(each)[component, np.arange(len(component))]


def _choose(rng: np.random.Generator, rows: Float[np.ndarray, "n options"]) -> PerNode:
    totals = rows.cumsum(1, np.float64)
    return (totals <= rng.random((len(rows), 1)) * totals[:, -1:]).sum(1)


def _rng(key: PRNGKeyArray) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(key)).tolist())
