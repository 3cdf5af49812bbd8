"""Models of labels without hidden states, in which each node uses one entry of one table."""

from abc import abstractmethod
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxtree.errors import JaxtreeError
from jaxtree.inference.decoding import hand_down
from jaxtree.inference.logspace import log_sum
from jaxtree.models.data import Data
from jaxtree.models.family import Family, Mass, PerEdge, PerNode, PerState, PerTree, compiled
from jaxtree.models.model import Model
from jaxtree.packing.batch import Batch
from jaxtree.parts.arrays import look_up, quantile, sum_by_tree, uniform
from jaxtree.parts.axes import table
from jaxtree.parts.discrete import draw_outcomes
from jaxtree.parts.tables import Log, namespace
from jaxtree.parts.transition import Steps

_LABELS_AT_ONCE = 64


class Stateless(Family):
    """To its parts and to the queries about states, such a model has a single state."""

    hides_nothing = True

    @staticmethod
    @abstractmethod
    def entries(labels: Any, parents: Any, num_labels: int) -> dict[str, PerNode]:
        """For each table, the flat index of the entry that each node uses, or -1."""

    @abstractmethod
    def logits(self, log: Log, batch: Batch, labels: PerNode) -> Float[Array, "nodes labels"]:
        """A tree's log-probability with each of these in each node's place, up to a constant."""

    def num_states(self, log: Log) -> int:
        return 1

    def steps(self, log: Log) -> tuple[Float[Array, " states"], Steps]:
        return jnp.zeros(1), (jnp.zeros((1, 1, 1)), jnp.zeros((1, 1, 1, 1)))

    @compiled()
    def score(self, log: Log, data: Data) -> PerTree:
        return self._score(self._own(log), self.evidence(log, data.rows)[0], data)

    @compiled()
    def count(self, log: Log, data: Data, weights: PerTree) -> tuple[PerTree, Mass]:
        potentials = self._own(log), self.evidence(log, data.rows)[0]
        scores, pull_back = jax.vjp(partial(self._score, data=data), *potentials)
        tables, nodes = pull_back(weights.astype(scores.dtype))
        return scores, Mass(tables, nodes, None)

    @compiled()
    def count_each_tree(self, log: Log, data: Data, weights: PerTree) -> Log:
        mass, batch = self.marginals(log, data, weights)[0], data.batch
        found = self._parts_by_tree(log, data, mass)
        for name, entry in self._entries(self._own(log), batch).items():
            counts = jnp.zeros((len(weights), log[name].size), mass.dtype)
            counts = counts.at[batch.tree_index, entry].add(jnp.where(entry < 0, 0, mass[:, 0]))
            found[name] = counts.reshape(-1, *log[name].shape)
        return found

    def draw_mass(self, log: Log, data: Data, weights: PerTree, key: PRNGKeyArray) -> Mass:
        return self.count(log, data, weights)[1]

    @compiled()
    def marginals(self, log: Log, data: Data, weights: PerTree) -> tuple[PerState, PerEdge | None]:
        scores, batch = self.score(log, data), data.batch
        mass = jnp.where(scores == -jnp.inf, 0, weights.astype(scores.dtype))
        nodes = jnp.where(batch.node_mask, mass[batch.tree_index], 0)
        return nodes[:, None], jnp.where(batch.parents < 0, 0, nodes)[:, None, None]

    def decode(self, log: Log, data: Data, key: PRNGKeyArray | None) -> tuple[PerNode, PerTree]:
        return jnp.zeros_like(data.batch.labels), self.score(log, data)

    @compiled()
    def conditionals(self, log: Log, data: Data, nodes: PerNode) -> Float[Array, "nodes labels"]:
        logits = self.logits(log, data.batch, jnp.arange(_num_labels(self._own(log))))[nodes]
        total = log_sum(logits, axis=1)[:, None]
        return logits - jnp.where(total == -jnp.inf, 0, total)

    @compiled()
    def own_conditional(self, log: Log, data: Data) -> Float[Array, " nodes"]:
        # A few labels at a time, since all of them at every node can take gigabytes.
        def add(sums: tuple[Array, Array], labels: Int[Array, " few"]) -> tuple[tuple, None]:
            logits = jnp.where(labels[None] < size, self.logits(log, data.batch, labels), -jnp.inf)
            own = jnp.where(labels[None] == data.batch.labels[:, None], logits, -jnp.inf).max(1)
            total = log_sum(jnp.concatenate([sums[1][:, None], logits], 1), axis=1)
            return (jnp.maximum(sums[0], own), total), None

        size, never = _num_labels(self._own(log)), jnp.full(data.batch.labels.shape, -np.inf, float)
        few = min(size, _LABELS_AT_ONCE)
        labels = jnp.arange(-(-size // few) * few, dtype=jnp.int32).reshape(-1, few)
        own, total = jax.lax.scan(add, (never, never), labels)[0]
        return own - jnp.where(total == -jnp.inf, 0, total)

    def _own(self, log: Log) -> Log:
        return {name: log[name] for name in self.spec.declared if self.spec.labels}

    def _entries(self, tables: Log, batch: Batch) -> dict[str, PerNode]:
        return self.entries(batch.labels, batch.parents, _num_labels(tables)) if tables else {}

    def _score(self, tables: Log, evidence: Float[Array, "rows 1"] | None, data: Data) -> PerTree:
        batch, codes, (on_nodes, on_edges) = data.batch, data.rows.codes, data.extra
        terms = jnp.zeros(batch.labels.shape)
        for name, entry in self._entries(tables, batch).items():
            terms += jnp.where(entry < 0, 0, look_up(tables[name].ravel(), entry))
        if evidence is not None:
            terms += evidence[:, 0] if codes is None else look_up(evidence[:, 0], codes + 1)
        if on_nodes is not None:
            terms += on_nodes[:, 0]
        if on_edges is not None:
            terms += jnp.where(batch.parents < 0, 0, on_edges[:, 0, 0])
        scores = sum_by_tree(terms, batch)
        # An impossible tree has no derivative, and so no counts.
        return jnp.where(scores == -jnp.inf, -jnp.inf, scores)


class _Independent(Stateless):
    @staticmethod
    def entries(labels: Any, parents: Any, num_labels: int) -> dict[str, PerNode]:
        return {"emission": labels}

    def logits(self, log: Log, batch: Batch, labels: PerNode) -> Float[Array, "nodes labels"]:
        return jnp.broadcast_to(log["emission"][labels], (len(batch.labels), len(labels)))

    def draw_labels(self, log: Log, batch: Batch, states: PerNode, key: PRNGKeyArray) -> PerNode:
        return draw_outcomes(key, log["emission"][None], states)


class _Pairs(Stateless):
    def check(self, batch: Batch) -> None:
        missing = np.flatnonzero(np.asarray(batch.node_mask) & (np.asarray(batch.labels) < 0))
        if missing.size and self.spec.labels:
            raise JaxtreeError(
                f"tree {np.asarray(batch.tree_index)[missing[0]]} has a missing label, "
                "which a LabelPairModel cannot sum out; use a PTMM"
            )

    @staticmethod
    def entries(labels: Any, parents: Any, num_labels: int) -> dict[str, PerNode]:
        xp, pair = namespace(labels), labels[parents] * num_labels + labels
        return {"root": xp.where(parents < 0, labels, -1), "child": xp.where(parents < 0, -1, pair)}

    def logits(self, log: Log, batch: Batch, labels: PerNode) -> Float[Array, "nodes labels"]:
        from_above = log["child"][:, labels][batch.labels[batch.parents]]
        from_above = jnp.where(batch.parents[:, None] < 0, log["root"][None, labels], from_above)
        to_children = log["child"][labels].T[batch.labels]
        return from_above + jax.ops.segment_sum(to_children, batch.parents, len(batch.parents))

    @compiled()
    def draw_labels(self, log: Log, batch: Batch, states: PerNode, key: PRNGKeyArray) -> PerNode:
        cumulative = jnp.exp(jnp.concatenate([log["root"][None], log["child"]])).cumsum(1)
        uniforms = uniform(key, batch)

        def choose(nodes: Array, above: Array) -> Array:
            return quantile(cumulative, above + 1, uniforms[nodes])

        return hand_down(batch.unshared, batch.parents, choose)

    def _score(self, tables: Log, evidence: Float[Array, "rows 1"] | None, data: Data) -> PerTree:
        # A traced batch cannot be refused, so there a missing label shows as NaN.
        is_missing = (data.batch.labels < 0) & self.spec.labels
        has_missing = sum_by_tree(jnp.where(is_missing, 1, 0), data.batch) > 0
        return jnp.where(has_missing, jnp.nan, super()._score(tables, evidence, data))


def _num_labels(tables: Log) -> int:
    return next(iter(tables.values())).shape[-1]


class LabelModel(Model):
    """Each label is drawn on its own (LM)."""

    emission = table("label")
    family = _Independent


class LabelPairModel(Model):
    """Each label is drawn given its parent's (LPM). It refuses a missing label."""

    root = table("label")
    child = table("parent_label label")
    family = _Pairs
