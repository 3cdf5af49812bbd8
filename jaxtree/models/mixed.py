"""The family of mixtures: each computation of the component's family, for all the components."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxtree.inference.logspace import log_sum, shares
from jaxtree.models.data import Data, Rows
from jaxtree.models.family import Family, Mass, PerEdge, PerNode, PerState, PerTree, compiled
from jaxtree.packing.batch import Batch
from jaxtree.parts.part import Part
from jaxtree.parts.tables import Log

_NEARLY_NEVER = -1e4  # stands for log 0 where one impossible label has to be divided out again


class Mixed(Family):
    """Every parameter has a first axis of components, over which `weights` is a distribution."""

    @property
    def _inner(self) -> Family:
        return self.spec.component.family

    def check(self, batch: Batch) -> None:
        self._inner.check(batch)

    def check_conjugate(self, log: Log) -> None:
        self._inner.check_conjugate({name: each[0] for name, each in log.items()})

    def unused_tables(self, log: Log) -> list[str]:
        return self._inner.unused_tables({name: each[0] for name, each in log.items()})

    def num_states(self, log: Log) -> int:
        return self._inner.num_states(log)

    def steps(self, log: Log) -> Any:
        raise NotImplementedError("each component has steps of its own")

    def draw_labels(self, log: Log, batch: Batch, states: PerNode, key: PRNGKeyArray) -> PerNode:
        raise NotImplementedError("each component draws labels of its own")

    @compiled()
    def joint(self, log: Log, data: Data) -> Float[Array, "components trees"]:
        """The log-probability of each component together with each tree."""
        return log["weights"][:, None] + self._each(log, lambda f, own: f.score(own, data))

    @compiled()
    def score(self, log: Log, data: Data) -> PerTree:
        return jnp.where(data.batch.tree_mask, log_sum(self.joint(log, data), axis=0), 0)

    @compiled()
    def count(self, log: Log, data: Data, weights: PerTree) -> tuple[PerTree, Mass]:
        joint = self.joint(log, data)
        share = shares(joint, axis=0) * weights[None]
        mass = self._each(log, lambda f, own, w: f.count(own, data, w)[1], share)
        scores = jnp.where(data.batch.tree_mask, log_sum(joint, axis=0), 0)
        return scores, mass._replace(tables=mass.tables | {"weights": share.sum(1)})

    @compiled()
    def count_each_tree(self, log: Log, data: Data, weights: PerTree) -> Log:
        share = shares(self.joint(log, data), axis=0) * weights[None]
        counts = self._each(log, lambda f, own, w: f.count_each_tree(own, data, w), share)
        return jax.tree.map(lambda table: table.swapaxes(0, 1), counts | {"weights": share})

    @compiled()
    def draw_mass(self, log: Log, data: Data, weights: PerTree, key: PRNGKeyArray) -> Mass:
        keys = jax.random.split(key, len(log["weights"]) + 1)
        chosen = jax.random.categorical(keys[0], self.joint(log, data), axis=0)
        share = jax.nn.one_hot(chosen, len(log["weights"]), axis=0) * weights[None]
        mass = self._each(log, lambda f, own, w, k: f.draw_mass(own, data, w, k), share, keys[1:])
        return mass._replace(tables=mass.tables | {"weights": share.sum(1)})

    @compiled()
    def marginals(self, log: Log, data: Data, weights: PerTree) -> tuple[PerState, PerEdge | None]:
        share = shares(self.joint(log, data), axis=0) * weights[None]
        each = self._each(log, lambda f, own, w: f.marginals(own, data, w), share)
        return jax.tree.map(lambda marginal: marginal.sum(0), each)

    @compiled()
    def decode(self, log: Log, data: Data, key: PRNGKeyArray | None) -> tuple[PerNode, PerTree]:
        for_states, for_components = (None, None) if key is None else jax.random.split(key)
        states, scores = self._each(log, lambda f, own: f.decode(own, data, for_states))
        joint, batch = log["weights"][:, None] + scores, data.batch
        if for_components is None:
            chosen, total = joint.argmax(0), joint.max(0)
        else:
            chosen, total = jax.random.categorical(for_components, joint, 0), log_sum(joint, axis=0)
        states = states[chosen[batch.tree_index], jnp.arange(states.shape[1])]
        return states, jnp.where(batch.tree_mask, total, 0)

    @compiled()
    def conditionals(self, log: Log, data: Data, nodes: PerNode) -> Float[Array, "nodes labels"]:
        log, _, component = self._given_the_rest(log, data)
        each = self._each(log, lambda f, own: f.conditionals(own, data, nodes))
        return _or_never(log_sum(component[:, nodes, None] + each, axis=0))

    @compiled()
    def own_conditional(self, log: Log, data: Data) -> Float[Array, " nodes"]:
        _, each, component = self._given_the_rest(log, data)
        return _or_never(log_sum(component + each, axis=0))

    @compiled("conjugate")
    def statistics(
        self,
        log: Log,
        rows: Rows,
        mass: Mass,
        conjugate: tuple[Part, ...] = (),
        key: PRNGKeyArray | None = None,
    ) -> Log:
        keys = None if key is None else jax.random.split(key, len(log["weights"]))
        return self._each(
            log, lambda f, t, m, k: f.statistics(t, rows, m, conjugate, k), mass, keys
        )

    def expected_log_potential(
        self, log: Log, rows: Rows, mass: Mass, parts: tuple[Part, ...]
    ) -> Float[Array, ""]:
        return self._each(
            log, lambda f, t, m: f.expected_log_potential(t, rows, m, parts), mass
        ).sum()

    def _each(self, log: Log, call: Callable[..., Any], *mapped: Any) -> Any:
        """`call(family, parameters, *mapped)` for every component."""
        return jax.vmap(partial(call, self._inner))(log, *mapped)

    def _given_the_rest(self, log: Log, data: Data) -> tuple[Log, Array, Array]:
        """Floored tables; and given all else, the log-chance of each label and each component."""
        axes = self.spec.axes
        log = {k: jnp.maximum(v, _NEARLY_NEVER) if axes[k].is_table else v for k, v in log.items()}
        label = self._each(log, lambda f, own: f.own_conditional(own, data))
        joint = self.joint(log, data)[:, data.batch.tree_index]
        without = joint - jnp.where(data.batch.labels[None] < 0, 0, label)
        return log, label, jax.nn.log_softmax(without, axis=0)


def _or_never(log_prob: Array) -> Array:
    return jnp.where(log_prob < _NEARLY_NEVER / 2, -jnp.inf, log_prob)
