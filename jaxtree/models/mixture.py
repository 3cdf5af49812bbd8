"""Mixtures, in which one component gives all the labels of a tree."""

import copyreg
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxtree.errors import JaxtreeError, check_count
from jaxtree.inference.logspace import log_sum, shares
from jaxtree.models.families import Family, PerNode, PerState, PerTree, method
from jaxtree.models.model import Model
from jaxtree.models.query import Trees
from jaxtree.models.tables import Axes, Tables
from jaxtree.packing.batch import Batch

_NEARLY_NEVER = -1e4  # stands for log 0 where one impossible label has to be divided out again


@dataclass(frozen=True)
class _Mixed(Family):
    component: type[Model]

    def check(self, batch: Batch) -> None:
        self.component.family.check(batch)

    def check_conjugate(self, log: Tables) -> None:
        self.component.family.check_conjugate(self.component.Tables(*(t[0] for t in log[1:])))

    def _each(self, log: Tables, call: Callable[..., Any], *mapped: Any) -> Any:
        """`call(family, tables, *mapped)` for every component."""
        return jax.vmap(partial(call, self.component.family))(
            self.component.Tables(*log[1:]), *mapped
        )

    @method
    def joint(self, log: Tables, batch: Batch, extra: PerState | None) -> Float[Array, "k trees"]:
        """The log-probability of each component together with each tree."""
        return log.weights[:, None] + self._each(log, lambda f, own: f.score(own, batch, extra))

    @method
    def score(self, log: Tables, batch: Batch, extra: PerState | None = None) -> PerTree:
        return jnp.where(batch.tree_mask, log_sum(self.joint(log, batch, extra), axis=0), 0)

    @method
    def count(
        self, log: Tables, batch: Batch, weights: PerTree, extra: PerState | None = None
    ) -> tuple[PerTree, Tables]:
        joint = self.joint(log, batch, extra)
        mass = shares(joint, axis=0) * weights[None]
        counts = self._each(log, lambda f, own, w: f.count(own, batch, w, extra)[1], mass)
        scores = jnp.where(batch.tree_mask, log_sum(joint, axis=0), 0)
        return scores, log._make([mass.sum(1), *counts])

    @method
    def count_each_tree(self, log: Tables, batch: Batch, weights: PerTree) -> Tables:
        mass = shares(self.joint(log, batch, _per_node(batch)), axis=0) * weights[None]
        counts = self._each(log, lambda f, own, w: f.count_each_tree(own, batch, w), mass)
        return jax.tree.map(lambda table: table.swapaxes(0, 1), log._make([mass, *counts]))

    @method
    def draw_counts(self, log: Tables, batch: Batch, weights: PerTree, key: PRNGKeyArray) -> Tables:
        keys = jax.random.split(key, len(log.weights) + 1)
        chosen = jax.random.categorical(keys[0], self.joint(log, batch, _per_node(batch)), axis=0)
        mass = jax.nn.one_hot(chosen, len(log.weights), axis=0) * weights[None]
        counts = self._each(
            log, lambda f, own, w, k: f.draw_counts(own, batch, w, k), mass, keys[1:]
        )
        return log._make([mass.sum(1), *counts])

    @method
    def posterior(
        self, log: Tables, batch: Batch, weights: PerTree, extra: PerState | None
    ) -> PerState:
        mass = shares(self.joint(log, batch, _per_node(batch, extra)), axis=0) * weights[None]
        return self._each(log, lambda f, own, w: f.posterior(own, batch, w, extra), mass).sum(0)

    @method
    def decode(
        self, log: Tables, batch: Batch, extra: PerState | None, key: PRNGKeyArray | None
    ) -> tuple[PerNode, PerTree]:
        for_states, for_components = (None, None) if key is None else jax.random.split(key)
        states, scores = self._each(log, lambda f, own: f.decode(own, batch, extra, for_states))
        joint = log.weights[:, None] + scores
        if for_components is None:
            chosen, total = joint.argmax(0), joint.max(0)
        else:
            chosen, total = jax.random.categorical(for_components, joint, 0), log_sum(joint, axis=0)
        return _of_chosen(states, chosen, batch), jnp.where(batch.tree_mask, total, 0)

    @method
    def draw_labels(self, log: Tables, batch: Batch, key: PRNGKeyArray) -> PerNode:
        for_labels, for_components = jax.random.split(key)
        chosen = jax.random.categorical(for_components, log.weights, shape=batch.tree_mask.shape)
        labels = self._each(log, lambda f, own: f.draw_labels(own, batch, for_labels))
        return _of_chosen(labels, chosen, batch)

    @partial(jax.jit, static_argnums=(0, 3))
    def conditionals(self, log: Tables, batch: Batch, own: bool) -> Float[Array, "nodes labels"]:
        log = jax.tree.map(lambda table: jnp.maximum(table, _NEARLY_NEVER), log)
        of_own = self._each(log, lambda f, tables: f.conditionals(tables, batch, True))
        joint = self.joint(log, batch, _per_node(batch))[:, batch.tree_index, None]
        without_own = joint - jnp.where(batch.labels[None, :, None] < 0, 0, of_own)
        each = of_own if own else self._each(log, lambda f, t: f.conditionals(t, batch, False))
        result = log_sum(jax.nn.log_softmax(without_own, axis=0) + each, axis=0)
        return jnp.where(result < _NEARLY_NEVER / 2, -jnp.inf, result)


def _per_node(batch: Batch, extra: PerState | None = None) -> PerState:
    """Evidence for each node, even if it is nothing, keeps a query on the unshared schedule."""
    return jnp.zeros((len(batch.labels), 1)) if extra is None else extra


def _of_chosen(
    values: Int[Array, "k nodes"], chosen: Int[Array, " trees"], batch: Batch
) -> PerNode:
    return values[chosen[batch.tree_index], jnp.arange(values.shape[1])]


class Mixture(Model):
    """A mixture of models of one class, with one component for each whole tree.

    `Mixture.of(cls, num_components)` is a model class, to fit like any other. Its tables are
    `weights`, and those of `cls` with a leading axis of components.
    `Mixture(weights, components)` mixes models that you have.

    Queries about states sum over the component, except `viterbi`, which takes the best.
    """

    component: ClassVar[type[Model]]
    made_from: ClassVar[tuple[type[Model], int]]
    weights: Float[Array, " component"]

    def __new__(cls, *arguments: Any, **named: Any) -> "Mixture":
        return object.__new__(_class_for(*arguments, **named) if cls is Mixture else cls)

    def __init__(self, *arguments: Any, **named: Any) -> None:
        if len(arguments) + len(named) == 2 and not named.keys() - {"weights", "components"}:
            arguments, named = _stacked(*arguments, **named), {}
        super().__init__(*arguments, **named)

    def __reduce__(self) -> tuple:
        return _rebuild, (*self.made_from, tuple(self.tables), self.vocabulary)

    @staticmethod
    def of(cls: type[Model], num_components: int) -> type["Mixture"]:
        """The class of mixtures of so many models of class `cls`."""
        if not (isinstance(cls, type) and issubclass(cls, Model)) or "weights" in cls.axes:
            raise JaxtreeError(f"cannot mix {cls!r}: it must be a model class, and not a mixture")
        component: Any = cls
        return _mixture_class(component, check_count("num_components", num_components))

    @property
    def components(self) -> list[Model]:
        """The models that are mixed."""
        stacked = self.component.from_tables(self.tables[1:], self.vocabulary)
        return [
            jax.tree.map(lambda table, k=k: table[k], stacked) for k in range(len(self.weights))
        ]

    def responsibilities(
        self, trees: Trees, *, log_emissions: ArrayLike | None = None
    ) -> Float[Array, "trees components"]:
        """The probability that each tree came from each component: a soft clustering."""
        query, log = self._prepare(trees, log_emissions, shared=log_emissions is None)
        joint = _Mixed(self.component).joint(log, query.batch, query.extra)
        return query.per_tree(shares(joint, axis=0).T * query.batch.tree_mask[:, None])


class _MadeOnDemand(type):
    """The type of a class that pickle cannot find by name, and so makes again."""


copyreg.pickle(_MadeOnDemand, lambda cls: (Mixture.of, cls.made_from))  # type: ignore


@cache
def _mixture_class(component: type[Model], size: int) -> type[Mixture]:
    tables = {"weights": Axes((), {})} | component.axes
    members: dict[str, Any] = {
        name: Axes(("component", *axes.names), {"component": size, **axes.fixed})
        for name, axes in tables.items()
    }
    members |= {"component": component, "family": _Mixed(component), "__module__": __name__}
    members["made_from"] = component, size
    made: Any = _MadeOnDemand(f"Mixture.of({component.__name__}, {size})", (Mixture,), members)
    return made


def _class_for(weights: ArrayLike, components: Sequence[Model]) -> type[Mixture]:
    if len({jax.tree.structure(model) for model in components}) != 1:
        raise JaxtreeError("the components of a mixture must have one class and one vocabulary")
    if len({model.num_states for model in components}) != 1:
        raise JaxtreeError("the components of a mixture must have one number of states")
    return Mixture.of(type(components[0]), len(components))


def _stacked(weights: ArrayLike, components: Sequence[Model]) -> tuple:
    stacked = jax.tree.map(lambda *tables: jnp.stack(tables), *components)
    return weights, *stacked.tables, stacked.vocabulary


def _rebuild(component: type[Model], size: int, *contents: Any) -> Mixture:
    return Mixture.of(component, size).from_tables(*contents)
