"""Models of labels without hidden states, in which each node uses one entry of one table."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxtree.errors import JaxtreeError
from jaxtree.inference.decoding import hand_down
from jaxtree.inference.logspace import log_sum
from jaxtree.models.arrays import look_up, quantile, sum_by_tree, uniform
from jaxtree.models.families import Family, PerNode, PerState, PerTree, method
from jaxtree.models.model import Model
from jaxtree.models.tables import Tables, table
from jaxtree.packing.batch import Batch


class _Stateless(Family):
    """To the queries about states, such a model has a single state."""

    @abstractmethod
    def entries(self, log: Tables, batch: Batch) -> Tables:
        """For each table, the flat index of the entry that each node uses, or -1."""

    @abstractmethod
    def logits(self, log: Tables, batch: Batch) -> Float[Array, "nodes labels"]:
        """The log-probability of a tree with each label in each node's place, up to a constant."""

    @method
    def score(self, log: Tables, batch: Batch, extra: PerState | None = None) -> PerTree:
        def terms(values: Array, entry: PerNode) -> Array:
            return jnp.where(entry < 0, 0, look_up(values.ravel(), entry))

        own = sum(map(terms, log, self.entries(log, batch)))
        scores = sum_by_tree(own if extra is None else own + extra[:, 0], batch)
        # An impossible tree has no derivative, and so no counts.
        return jnp.where(scores == -jnp.inf, -jnp.inf, scores)

    @method
    def count(
        self, log: Tables, batch: Batch, weights: PerTree, extra: PerState | None = None
    ) -> tuple[PerTree, Tables]:
        scores, pull_back = jax.vjp(lambda log: self.score(log, batch, extra), log)
        return scores, pull_back(weights.astype(scores.dtype))[0]

    @method
    def count_each_tree(self, log: Tables, batch: Batch, weights: PerTree) -> Tables:
        mass = self.posterior(log, batch, weights, None)[:, 0]

        def tally(values: Array, entry: PerNode) -> Array:
            counts = jnp.zeros((len(weights), values.size), values.dtype)
            counts = counts.at[batch.tree_index, entry].add(jnp.where(entry < 0, 0, mass))
            return counts.reshape(-1, *values.shape)

        return jax.tree.map(tally, log, self.entries(log, batch))

    def draw_counts(self, log: Tables, batch: Batch, weights: PerTree, key: PRNGKeyArray) -> Tables:
        return self.count(log, batch, weights)[1]

    @method
    def posterior(
        self, log: Tables, batch: Batch, weights: PerTree, extra: PerState | None
    ) -> PerState:
        scores = self.score(log, batch, extra)
        mass = jnp.where(scores == -jnp.inf, 0, weights.astype(scores.dtype))
        return jnp.where(batch.node_mask, mass[batch.tree_index], 0)[:, None]

    def decode(
        self, log: Tables, batch: Batch, extra: PerState | None, key: PRNGKeyArray | None
    ) -> tuple[PerNode, PerTree]:
        return jnp.zeros_like(batch.labels), self.score(log, batch, extra)

    @partial(jax.jit, static_argnums=(0, 3))
    def conditionals(self, log: Tables, batch: Batch, own: bool) -> Float[Array, "nodes labels"]:
        logits = self.logits(log, batch)
        total = log_sum(logits, axis=1)[:, None]
        chosen = jnp.take_along_axis(logits, batch.labels[:, None], 1) if own else logits
        return chosen - jnp.where(total == -jnp.inf, 0, total)


@dataclass(frozen=True)
class _Independent(_Stateless):
    def entries(self, log: Tables, batch: Batch) -> Tables:
        return log._replace(emission=batch.labels)

    def logits(self, log: Tables, batch: Batch) -> Float[Array, "nodes labels"]:
        return jnp.broadcast_to(log.emission, (len(batch.labels), len(log.emission)))

    @method
    def draw_labels(self, log: Tables, batch: Batch, key: PRNGKeyArray) -> PerNode:
        cumulative = jnp.exp(log.emission).cumsum()[None]
        return quantile(cumulative, jnp.zeros_like(batch.labels), uniform(key, batch))


@dataclass(frozen=True)
class _Pairs(_Stateless):
    def check(self, batch: Batch) -> None:
        missing = np.flatnonzero(np.asarray(batch.node_mask) & (np.asarray(batch.labels) < 0))
        if missing.size:
            raise JaxtreeError(
                f"tree {np.asarray(batch.tree_index)[missing[0]]} has a missing label, "
                "which a LabelPairModel cannot sum out; use a PTMM"
            )

    def score(self, log: Tables, batch: Batch, extra: PerState | None = None) -> PerTree:
        # A traced batch cannot be refused, so there a missing label shows as NaN.
        missing = sum_by_tree(jnp.where(batch.labels < 0, 1, 0), batch) > 0
        return jnp.where(missing, jnp.nan, super().score(log, batch, extra))

    def entries(self, log: Tables, batch: Batch) -> Tables:
        is_root = batch.parents < 0
        pair = batch.labels[batch.parents] * len(log.root) + batch.labels
        return log._make([jnp.where(is_root, batch.labels, -1), jnp.where(is_root, -1, pair)])

    def logits(self, log: Tables, batch: Batch) -> Float[Array, "nodes labels"]:
        from_above = log.child[batch.labels[batch.parents]]
        from_above = jnp.where(batch.parents[:, None] < 0, log.root[None], from_above)
        to_children = log.child.T[batch.labels]
        return from_above + jax.ops.segment_sum(to_children, batch.parents, len(batch.parents))

    @method
    def draw_labels(self, log: Tables, batch: Batch, key: PRNGKeyArray) -> PerNode:
        cumulative = jnp.exp(jnp.concatenate([log.root[None], log.child])).cumsum(1)
        levels = uniform(key, batch)

        def choose(nodes: Array, above: Array) -> Array:
            return quantile(cumulative, above + 1, levels[nodes])

        return hand_down(batch.unshared, batch.parents, choose)


class LabelModel(Model):
    """Each label is drawn on its own (LM)."""

    emission = table("label")
    family = _Independent()


class LabelPairModel(Model):
    """Each label is drawn given its parent's (LPM). It refuses a missing label."""

    root = table("label")
    child = table("parent_label label")
    family = _Pairs()
