"""The family of models with a hidden state at every node: from their tables to the recursion."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxtree.errors import JaxtreeError
from jaxtree.inference import likelihood
from jaxtree.inference.decoding import decode
from jaxtree.inference.leave_one_out import leave_one_out
from jaxtree.inference.logspace import log_sum, safe_log, shares
from jaxtree.inference.potentials import Potentials, stack
from jaxtree.inference.tracing import is_traced
from jaxtree.models.arrays import look_up, quantile, uniform
from jaxtree.models.families import Family, PerNode, PerState, PerTree, method
from jaxtree.models.tables import Tables
from jaxtree.packing.batch import Batch
from jaxtree.packing.schedule import Schedule, round_up


@dataclass(frozen=True)
class HiddenStates(Family):
    """A model with `root` and `emission` tables, and these two steps from its log tables."""

    first_child_step: Callable[[Tables], Array]
    sibling_step: Callable[[Tables], Array]

    def check_conjugate(self, log: Tables) -> None:
        def bend(point: Tables) -> Array:
            steps = [self._steps(jax.tree.map(lambda t, k=k: k * t, point)) for k in (0, 1, 2)]
            bends = jax.tree.map(lambda a, b, c: jnp.nan_to_num(abs(a - 2 * b + c)).max(), *steps)
            return jnp.maximum(*bends)

        rng = np.random.default_rng(0)
        if jax.jit(bend)(jax.tree.map(lambda table: -rng.random(table.shape), log)) > 1e-4:
            raise JaxtreeError(
                "for Gibbs sampling each entry of a step must be a sum of entries of the log "
                "tables; where probabilities add, stack the alternatives on a first axis instead"
            )

    def score(self, log: Tables, batch: Batch, extra: PerState | None = None) -> PerTree:
        labels, schedule = _route(log, batch, extra)
        return likelihood.score(self._potentials(log, labels, extra), schedule)

    def count(
        self, log: Tables, batch: Batch, weights: PerTree, extra: PerState | None = None
    ) -> tuple[PerTree, Tables]:
        labels, schedule = _route(log, batch, extra)
        scores, counts = likelihood.count(self._potentials(log, labels, extra), schedule, weights)
        return scores, self._table_counts(log, labels, counts)

    def count_each_tree(self, log: Tables, batch: Batch, weights: PerTree) -> Tables:
        potentials = self._potentials(log, batch.labels, None)
        counts = likelihood.count_each_tree(potentials, batch.unshared, weights, batch.tree_index)
        return self._split_by_tree(log, counts, batch)

    def draw_counts(self, log: Tables, batch: Batch, weights: PerTree, key: PRNGKeyArray) -> Tables:
        for_states, for_choices = jax.random.split(key)
        states, _ = self.decode(log, batch, None, for_states)
        return self._tally(log, batch, weights, states, for_choices)

    def posterior(
        self, log: Tables, batch: Batch, weights: PerTree, extra: PerState | None
    ) -> PerState:
        potentials = self._potentials(log, batch.labels, extra)
        return likelihood.count(potentials, batch.unshared, weights)[1].evidence

    def decode(
        self, log: Tables, batch: Batch, extra: PerState | None, key: PRNGKeyArray | None
    ) -> tuple[PerNode, PerTree]:
        potentials = jax.lax.stop_gradient(self._potentials(log, batch.labels, extra))
        levels = None if key is None else uniform(key, batch, potentials.root.dtype)
        scores, states = decode(potentials, batch.unshared, batch.parents, batch.elders, levels)
        if key is None and is_traced(log, extra):
            scores += self._slope_of_best(log, batch, extra, states)
        return states, scores

    def draw_labels(self, log: Tables, batch: Batch, key: PRNGKeyArray) -> PerNode:
        for_states, for_labels = jax.random.split(key)
        states, _ = self.decode(log._replace(emission=None), batch, None, for_states)
        return _emit(log.emission, states, uniform(for_labels, batch))

    def conditionals(self, log: Tables, batch: Batch, own: bool) -> Float[Array, "nodes labels"]:
        states = leave_one_out(
            self._potentials(log, batch.labels, None), batch.unshared, batch.parents
        )
        return _predict(log.emission, states, batch.labels if own else None)

    def _steps(self, log: Tables) -> tuple[Array, Array]:
        """Both steps, each with a leading axis of alternatives whose probabilities add up."""
        states, first, later = len(log.root), self.first_child_step(log), self.sibling_step(log)
        if first.ndim not in (2, 3) or first.shape[-2:] != (states, states):
            raise JaxtreeError(
                f"first_child_step gave the shape {first.shape}, not [parent, state]"
            )
        if (
            later.ndim not in (3, 4)
            or later.shape[-1] != states
            or {*later.shape[-3:]} - {1, states}
        ):
            raise JaxtreeError(
                f"sibling_step gave the shape {later.shape}, not [parent, elder, state] "
                "with a length of 1 for an axis that it ignores"
            )
        if later.shape[-3:-1] == (1, 1):
            later = jnp.broadcast_to(later, (*later.shape[:-3], states, 1, states))
        return first.reshape(-1, *first.shape[-2:]), later.reshape(-1, *later.shape[-3:])

    @method
    def _potentials(
        self, log: Tables, labels: PerNode | None, extra: PerState | None
    ) -> Potentials:
        """Evidence has a row for each node if there are `labels`, and else for each label code."""
        steps = [step[0] if len(step) == 1 else log_sum(step, axis=0) for step in self._steps(log)]
        rows = (
            jnp.zeros((0, len(log.root)), log.root.dtype)
            if log.emission is None
            else log.emission.T
        )
        # Row 0 is the missing label. Rounding up lets vocabularies share compiled code.
        evidence = jnp.pad(rows, ((1, round_up(len(rows) + 1) - len(rows) - 1), (0, 0)))
        if labels is not None:
            evidence = look_up(evidence, labels + 1 if len(rows) else jnp.zeros_like(labels))
        if extra is not None:
            evidence += extra.astype(evidence.dtype)
        return Potentials(log.root, stack(*steps), evidence)

    @method
    def _table_counts(self, log: Tables, labels: PerNode | None, counts: Potentials) -> Tables:
        """A count is a derivative by a log table, so the chain rule credits the entries."""
        return jax.vjp(lambda log: self._potentials(log, labels, None), log)[1](counts)[0]

    @method
    def _split_by_tree(self, log: Tables, counts: Potentials, batch: Batch) -> Tables:
        num_trees = len(batch.tree_mask)
        at_roots = jnp.where(batch.parents[:, None] < 0, counts.evidence, 0)
        root = jax.ops.segment_sum(at_roots, batch.tree_index, num_trees)
        evidence = jnp.zeros(
            (num_trees, *self._potentials(log, None, None).evidence.shape), root.dtype
        )
        evidence = evidence.at[batch.tree_index, batch.labels + 1].add(counts.evidence)
        each = Potentials(root, counts.matrix, evidence)
        return jax.vmap(lambda counts: self._table_counts(log, None, counts))(each)

    @method
    def _slope_of_best(
        self, log: Tables, batch: Batch, extra: PerState | None, states: PerNode
    ) -> PerTree:
        """Zero, with the derivative of each tree's joint score at these states."""
        potentials = self._potentials(log, batch.labels, extra)
        step = potentials.matrix[(*potentials.row(*_context(batch, states)), states)]
        terms = jnp.where(batch.parents < 0, potentials.root[states], step)
        terms += potentials.evidence[jnp.arange(len(states)), states]
        terms = jnp.where(batch.node_mask & jnp.isfinite(terms), terms, 0)
        slopes = terms - jax.lax.stop_gradient(terms)
        return jax.ops.segment_sum(slopes, batch.tree_index, len(batch.tree_mask))

    @method
    def _tally(
        self, log: Tables, batch: Batch, weights: PerTree, states: PerNode, key: PRNGKeyArray
    ) -> Tables:
        shapes = self._potentials(log, None, None)
        used = (batch.node_mask & (weights[batch.tree_index] > 0)).astype(jnp.int32)
        is_root = batch.parents < 0

        def tally(like: Array, index: tuple, ones: Array) -> Array:
            return jnp.zeros(like.shape, jnp.int32).at[index].add(ones).astype(like.dtype)

        matrix = tally(
            shapes.matrix, (*shapes.row(*_context(batch, states)), states), used * ~is_root
        )
        root = tally(shapes.root, (states,), used * is_root)
        evidence = tally(shapes.evidence, (batch.labels + 1, states), used)
        nodes = self._table_counts(log, None, Potentials(root, jnp.zeros_like(matrix), evidence))

        def choose(key: PRNGKeyArray, step: Array, count: Array) -> Array:
            if len(step) == 1:
                return count.reshape(step.shape)
            odds = jnp.moveaxis(shares(step, axis=0), 0, -1)
            drawn = jax.random.multinomial(key, count.reshape(step.shape[1:]), odds)
            return jnp.moveaxis(drawn, -1, 0).astype(step.dtype)

        steps, credit = jax.vjp(self._steps, log)
        siblings = shapes.num_sibling_rows
        used_steps = matrix[:, siblings:], matrix[:, :siblings]
        (edges,) = credit(tuple(map(choose, jax.random.split(key), steps, used_steps)))
        return jax.tree.map(jnp.add, nodes, edges)


def _route(log: Tables, batch: Batch, extra: PerState | None) -> tuple[PerNode | None, Schedule]:
    """Equal subtrees can be shared only if labels are all the evidence."""
    if extra is None and log.emission is not None:
        return None, batch.shared
    return batch.labels, batch.unshared


def _context(batch: Batch, states: PerNode) -> tuple[PerNode, PerNode]:
    """The state of each node's parent, and of its elder sibling or -1."""
    return states[batch.parents], jnp.where(batch.elders < 0, -1, states[batch.elders])


@jax.jit
def _emit(log_emission: Array, states: PerNode, levels: Float[Array, " nodes"]) -> PerNode:
    return quantile(jnp.exp(log_emission).cumsum(1), states, levels)


@jax.jit
def _predict(log_emission: Array, states: PerState, labels: PerNode | None) -> Array:
    total = log_sum(states, axis=1)[:, None]
    states -= jnp.where(total == -jnp.inf, 0, total)
    if labels is not None:
        return log_sum(states + log_emission.T[labels], axis=1)[:, None]
    return safe_log(jnp.matmul(jnp.exp(states), jnp.exp(log_emission), precision="highest"))
