"""The family of models with a hidden state at every node: from their parts to the recursion."""

from typing import Any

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
from jaxtree.models.data import Data, Extra, Rows
from jaxtree.models.family import Family, Mass, PerEdge, PerNode, PerState, PerTree, compiled
from jaxtree.packing.batch import Batch
from jaxtree.packing.schedule import Schedule
from jaxtree.parts.arrays import add_up, look_up, uniform
from jaxtree.parts.discrete import draw_outcomes, split_counts
from jaxtree.parts.tables import Log
from jaxtree.parts.transition import Steps


class HiddenStates(Family):
    """A model with a `root` table, and with steps that its class makes from its log tables."""

    def check_conjugate(self, log: Log) -> None:
        def bend(point: Log) -> Array:
            """The steps' second difference along a line, which is 0 if they are linear."""
            steps = [self._steps(jax.tree.map(lambda t, k=k: k * t, point)) for k in (0, 1, 2)]
            bends = jax.tree.map(lambda a, b, c: jnp.nan_to_num(abs(a - 2 * b + c)).max(), *steps)
            return jnp.maximum(*bends)

        rng = np.random.default_rng(0)
        if jax.jit(bend)({k: -rng.random(t.shape) for k, t in self._own(log).items()}) > 1e-4:
            raise JaxtreeError(
                "for Gibbs sampling each entry of a step must be a sum of entries of the log "
                "tables; where probabilities add, stack the alternatives on a first axis instead"
            )

    def unused_tables(self, log: Log) -> list[str]:
        tables = self._own(log)
        program = jax.make_jaxpr(self._steps)(tables).jaxpr
        read = [value for step in program.eqns for value in step.invars] + list(program.outvars)
        inputs = zip(sorted(tables), program.invars, strict=True)
        return [k for k, var in inputs if k != "root" and not any(var is each for each in read)]

    def num_states(self, log: Log) -> int:
        return log["root"].shape[-1]

    def steps(self, log: Log) -> tuple[Float[Array, " states"], Steps]:
        return log["root"], self._steps(log)

    def score(self, log: Log, data: Data) -> PerTree:
        by_node, schedule = _route(data)
        return likelihood.score(self._potentials(log, data.rows, data.extra, by_node), schedule)

    def count(self, log: Log, data: Data, weights: PerTree) -> tuple[PerTree, Mass]:
        by_node, schedule = _route(data)
        potentials = self._potentials(log, data.rows, data.extra, by_node)
        scores, counts = likelihood.count(potentials, schedule, weights)
        if data.rows.codes is None:  # each node is a row already, and its mass is too large to copy
            tables = self._table_counts(log, counts.root, counts.matrix)
            return scores, Mass(tables, counts.evidence, counts.edges)
        return scores, self._mass(log, data.rows, counts, by_node)

    def count_each_tree(self, log: Log, data: Data, weights: PerTree) -> Log:
        potentials, batch = self._by_node(log, data), data.batch
        counts = likelihood.count_each_tree(potentials, batch.unshared, weights, batch.tree_index)
        return self._split_by_tree(log, counts, data)

    def draw_mass(self, log: Log, data: Data, weights: PerTree, key: PRNGKeyArray) -> Mass:
        for_states, for_choices = jax.random.split(key)
        return self._tally(log, data, weights, self.decode(log, data, for_states)[0], for_choices)

    def marginals(self, log: Log, data: Data, weights: PerTree) -> tuple[PerState, PerEdge | None]:
        counts = likelihood.count(self._by_node(log, data), data.batch.unshared, weights)[1]
        return counts.evidence, counts.edges

    def decode(self, log: Log, data: Data, key: PRNGKeyArray | None) -> tuple[PerNode, PerTree]:
        batch, codes = data.batch, data.rows.codes if data.extra.is_empty else None
        potentials = self._potentials(log, data.rows, data.extra, codes is None)
        fixed, rows = jax.lax.stop_gradient(potentials), None if codes is None else codes + 1
        uniforms = None if key is None else uniform(key, batch, potentials.root.dtype)
        scores, states = decode(fixed, batch.unshared, batch.parents, uniforms, rows)
        if key is None and is_traced(potentials):
            scores += _gradient_of_best(self._by_node(log, data), batch, states)
        return states, scores

    def draw_labels(self, log: Log, batch: Batch, states: PerNode, key: PRNGKeyArray) -> PerNode:
        return draw_outcomes(key, log["emission"], states)

    def conditionals(self, log: Log, data: Data, nodes: PerNode) -> Float[Array, "nodes labels"]:
        return _predict_labels(log["emission"], self._without_label(log, data), nodes)

    def own_conditional(self, log: Log, data: Data) -> Float[Array, " nodes"]:
        return _predict_own(log["emission"], self._without_label(log, data), data.batch.labels)

    def _own(self, log: Log) -> Log:
        """The class's tables, but for that of the labels, which is a part."""
        return {k: log[k] for k in self.spec.declared if k in log and k != "emission"}

    def _steps(self, log: Log) -> Steps:
        if self.spec.transitions is None:
            return self._class_steps(log)
        tables = {name: log[name] for name in self.spec.step_tables}
        states = self.num_states(log)
        return self.spec.transitions.steps(lambda t: self._class_steps(log | t), tables, states)

    def _class_steps(self, log: Log) -> Steps:
        cls, states = self.spec.cls, self.num_states(log)
        tables = cls.Tables(*map(self._own(log).get, cls.axes))
        first, later = cls.first_child_step(tables), cls.sibling_step(tables)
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

    def _matrix(self, log: Log) -> Array:
        def total(step: Array, axis: int) -> Array:
            return step.squeeze(axis) if step.shape[axis] == 1 else log_sum(step, axis=axis)

        first, later = self._steps(log)
        return stack(total(first, -3), total(later, -4))

    def _by_node(self, log: Log, data: Data) -> Potentials:
        return self._potentials(log, data.rows, data.extra, True)

    @compiled("by_node")
    def _potentials(self, log: Log, rows: Rows, extra: Extra, by_node: bool) -> Potentials:
        """With `by_node`, the evidence has an entry for each node, and else for each row."""
        transitions = self.spec.transitions
        category = transitions.category(rows.values[-1]) if transitions else None
        terms = *self.evidence(log, rows), category
        if by_node and (codes := rows.codes) is not None:
            terms = jax.tree.map(lambda term: look_up(term, codes + 1), terms)
        nodes, edges, category = terms
        nodes, edges = _plus(nodes, extra.log_emissions), _plus(edges, extra.log_transitions)
        return Potentials(log["root"], self._matrix(log), nodes, edges, category)

    @compiled("by_node")
    def _mass(self, log: Log, rows: Rows, counts: Potentials, by_node: bool) -> Mass:
        def by_row(like: Array | None, mass: Any) -> Array | None:
            if like is None or not by_node:
                return None if like is None else mass
            return add_up(mass, rows.codes + 1, len(like))  # type: ignore

        nodes, edges = map(by_row, self.evidence(log, rows), (counts.evidence, counts.edges))
        return Mass(self._table_counts(log, counts.root, counts.matrix), nodes, edges)

    @compiled()
    def _table_counts(self, log: Log, root: Array, matrix: Array) -> Log:
        """A count is a derivative by a log table, so the chain rule credits the entries."""
        credit = jax.vjp(lambda log: (log["root"], self._matrix(log)), self._own(log))[1]
        return credit((root, matrix))[0]

    @compiled()
    def _split_by_tree(self, log: Log, counts: Potentials, data: Data) -> Log:
        batch = data.batch
        at_roots = jnp.where(batch.parents[:, None] < 0, counts.evidence, 0)
        root = jax.ops.segment_sum(at_roots, batch.tree_index, len(batch.tree_mask))
        tables = jax.vmap(self._table_counts, (None, 0, 0))(log, root, counts.matrix)
        return tables | self._parts_by_tree(log, data, counts.evidence)

    @compiled()
    def _tally(
        self, log: Log, data: Data, weights: PerTree, states: PerNode, key: PRNGKeyArray
    ) -> Mass:
        (batch, rows, _), potentials = data, self._by_node(log, data)
        is_used, is_root = batch.node_mask & (weights[batch.tree_index] > 0), batch.parents < 0

        def tally(like: Array | None, index: tuple, counted: Array) -> Array | None:
            if like is None:
                return None
            ones = (is_used & counted).astype(jnp.int32)
            return jnp.zeros(like.shape, jnp.int32).at[index].add(ones).astype(like.dtype)

        def choose(key: PRNGKeyArray, step: Array, count: Array, axis: int) -> Array:
            if step.shape[axis] == 1:
                return count.reshape(step.shape)
            odds = jnp.moveaxis(shares(step, axis=axis), axis, 0)
            return jnp.moveaxis(split_counts(key, count.reshape(odds.shape[1:]), odds), 0, axis)

        matrix = tally(potentials.matrix, _step_index(potentials, batch, states), ~is_root)
        later, first = jnp.split(matrix, [potentials.num_sibling_rows], axis=-2)  # type: ignore[arg-type]
        steps, credit = jax.vjp(self.steps, self._own(log))
        drawn = tuple(map(choose, jax.random.split(key), steps[1], (first, later), (-3, -4)))
        (tables,) = credit((tally(potentials.root, (states,), is_root), drawn))

        row = jnp.arange(len(states)) if rows.codes is None else rows.codes + 1
        nodes, edges = self.evidence(log, rows)
        edges = tally(edges, (row, states[batch.parents], states), ~is_root)
        return Mass(tables, tally(nodes, (row, states), is_used), edges)

    def _without_label(self, log: Log, data: Data) -> PerState:
        """The log-probability of each node's state given all but its label, up to a constant."""
        batch = data.batch
        outside = leave_one_out(self._by_node(log, data), batch.unshared, batch.parents)
        if self.spec.has_only_labels and data.extra.log_emissions is None:
            return outside
        unlabelled = log | {"emission": jnp.zeros_like(log["emission"])}
        return outside + self._by_node(unlabelled, data).evidence


def _route(data: Data) -> tuple[bool, Schedule]:
    """Equal subtrees can be shared only if nodes that look alike have the same evidence."""
    if data.extra.is_empty and data.rows.codes is not None and data.batch.shared is not None:
        return False, data.batch.shared
    return True, data.batch.unshared


def _plus(term: Array | None, extra: Array | None) -> Array:
    if term is None or extra is None:
        return term if extra is None else extra  # type: ignore[return-value]
    return term + extra.astype(term.dtype)


def _step_index(potentials: Potentials, batch: Batch, states: PerNode) -> tuple[PerNode, ...]:
    """The entry of the matrix that leads to each node's state."""
    elder = jnp.where(batch.elders < 0, -1, states[batch.elders])
    category = () if potentials.category is None else (potentials.category,)
    return *category, *potentials.row(states[batch.parents], elder), states


@jax.jit
def _gradient_of_best(potentials: Potentials, batch: Batch, states: PerNode) -> PerTree:
    """Zero, with the derivative of each tree's joint score at these states."""
    nodes, step = jnp.arange(len(states)), potentials.matrix[_step_index(potentials, batch, states)]
    if potentials.edges is not None:
        step += potentials.edges[nodes, states[batch.parents], states]
    terms = jnp.where(batch.parents < 0, potentials.root[states], step)
    terms += potentials.evidence[nodes, states]
    terms = jnp.where(batch.node_mask & jnp.isfinite(terms), terms, 0)
    zeros = terms - jax.lax.stop_gradient(terms)
    return jax.ops.segment_sum(zeros, batch.tree_index, len(batch.tree_mask))


def _normalised(states: PerState) -> PerState:
    total = log_sum(states, axis=1)[:, None]
    return states - jnp.where(total == -jnp.inf, 0, total)


@jax.jit
def _predict_labels(log_emission: Array, states: PerState, nodes: PerNode) -> Array:
    chances = jnp.exp(_normalised(states[nodes]))
    return safe_log(jnp.matmul(chances, jnp.exp(log_emission), precision="highest"))


@jax.jit
def _predict_own(log_emission: Array, states: PerState, labels: PerNode) -> Array:
    return log_sum(_normalised(states) + log_emission.T[labels], axis=1)
