"""The computations behind a model's queries, on padded arrays.

What differs between kinds of model is how the nodes of a tree depend on each other. What their
parts add is the same for all, and is here.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxtree.models.data import Data, Rows
from jaxtree.packing.batch import Batch
from jaxtree.parts.discrete import DiscretePart
from jaxtree.parts.part import Part
from jaxtree.parts.tables import Log
from jaxtree.parts.transition import Steps

if TYPE_CHECKING:
    from jaxtree.models.spec import Spec

PerTree = Float[Array, " trees"]
PerState = Float[Array, "nodes states"]
PerEdge = Float[Array, "nodes parent state"]
PerNode = Int[Array, " nodes"]

Function = TypeVar("Function", bound=Callable)


def compiled(*static: str) -> Callable[[Function], Function]:
    """Compile a method of a family."""
    decorate: Any = partial(jax.jit, static_argnames=("self", *static))
    return decorate


class Mass(NamedTuple):
    """What the E-step finds: the derivative of the log-likelihood by each log-potential.

    A mixture's has a first axis of components.
    """

    tables: Log
    """The expected counts of the class's own tables."""
    nodes: Any
    """`[rows, states]`, if there are parts."""
    edges: Any
    """`[rows, parent state, state]`, if a part has a potential on edges."""


def own(part: Part, named: dict[str, Any]) -> dict[str, Any]:
    """The entries for a part's parameters, by its own names for them."""
    return {name: named[part.prefix + name] for name in part.axes() if part.prefix + name in named}


def prefixed(part: Part, named: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `own`."""
    return {part.prefix + name: value for name, value in named.items()}


@dataclass(frozen=True)
class Family(ABC):
    """The computations of the models that `spec` describes. It is static data for `jit`."""

    spec: "Spec"

    hides_nothing: ClassVar[bool] = False
    """Whether the counts are the same under any tables."""

    def check(self, batch: Batch) -> None:  # noqa: B027
        """Refuse trees that this family cannot score."""

    def check_conjugate(self, log: Log) -> None:  # noqa: B027
        """Refuse a model whose tables are not Dirichlet once everything hidden is known."""

    def unused_tables(self, log: Log) -> list[str]:
        """The tables on which the likelihood does not depend."""
        return []

    @abstractmethod
    def num_states(self, log: Log) -> int: ...

    @abstractmethod
    def steps(self, log: Log) -> tuple[Float[Array, " states"], Steps]:
        """The log-probabilities of a root's state, and of a child's."""

    @abstractmethod
    def score(self, log: Log, data: Data) -> PerTree:
        """The log-likelihood of each tree."""

    @abstractmethod
    def count(self, log: Log, data: Data, weights: Any) -> tuple[PerTree, Mass]:
        """The scores, and the derivative of their weighted sum."""

    @abstractmethod
    def count_each_tree(self, log: Log, data: Data, weights: PerTree) -> Log:
        """The weighted expected counts of every table, with a first axis of trees."""

    @abstractmethod
    def draw_mass(self, log: Log, data: Data, weights: PerTree, key: PRNGKeyArray) -> Mass:
        """The counts of one posterior draw of everything hidden. Each weight is 0 or 1."""

    @abstractmethod
    def marginals(self, log: Log, data: Data, weights: PerTree) -> tuple[PerState, PerEdge | None]:
        """Each node's posterior times its tree's weight; with `log_transitions`, each edge's."""

    @abstractmethod
    def decode(self, log: Log, data: Data, key: PRNGKeyArray | None) -> tuple[PerNode, PerTree]:
        """The best states and their joint scores; or, with a key, a draw and the likelihoods."""

    @abstractmethod
    def draw_labels(self, log: Log, batch: Batch, states: PerNode, key: PRNGKeyArray) -> PerNode:
        """New label codes for nodes in these states."""

    @abstractmethod
    def conditionals(self, log: Log, data: Data, nodes: PerNode) -> Float[Array, "nodes labels"]:
        """The log-probability of every label at these nodes, given all else that is seen."""

    @abstractmethod
    def own_conditional(self, log: Log, data: Data) -> Float[Array, " nodes"]:
        """That of each node's own label."""

    def evidence(self, log: Log, rows: Rows) -> tuple[Array | None, Array | None]:
        """The parts' log-potentials for each row: by its state, and by its parent's and its own."""
        states, edges = self.num_states(log), None
        nodes = None if rows.base is None else jnp.repeat(rows.base[:, None], states, 1)
        for part, values in zip(self.spec.parts, rows.values, strict=True):
            term = part.log_potential(own(part, log), values, states)
            if part.on_edges:
                edges = term
            else:
                nodes = term if nodes is None else nodes + term  # type: ignore[operator]
        return nodes, edges

    @compiled("conjugate")
    def statistics(
        self,
        log: Log,
        rows: Rows,
        mass: Mass,
        conjugate: tuple[Part, ...] = (),
        key: PRNGKeyArray | None = None,
    ) -> Log:
        """The counts of every table, and the statistics of the `conjugate` parts.

        With a `key`, each value that is known only in part is drawn.
        """
        found = dict(mass.tables)
        for place, (part, values) in enumerate(zip(self.spec.parts, rows.values, strict=True)):
            if isinstance(part, DiscretePart):
                part_key = None if key is None else jax.random.fold_in(key, place)
                found |= prefixed(part, part.counts(own(part, log), values, mass.nodes, part_key))
            elif part in conjugate:
                found |= prefixed(part, part.statistics(own(part, log), values, mass.nodes))
        return found

    def expected_log_potential(
        self, log: Log, rows: Rows, mass: Mass, parts: tuple[Part, ...]
    ) -> Float[Array, ""]:
        """What these parts add to the expected complete log-likelihood: EM's Q."""
        total = jnp.zeros(())
        for part, values in zip(self.spec.parts, rows.values, strict=True):
            if part in parts:
                term: Any = part.log_potential(own(part, log), values, self.num_states(log))
                weight = mass.edges if part.on_edges else mass.nodes
                total += (jnp.where(weight > 0, term, 0) * weight).sum()
        return total

    def gradient(self, log: Log, rows: Rows, mass: Mass) -> Log:
        """The derivative of the log-likelihood by everything in `log`."""
        counts = self.statistics(log, rows, mass)
        continuous = {name: log[name] for name, axes in self.spec.axes.items() if not axes.is_table}
        parts = tuple(part for part in self.spec.parts if own(part, continuous))
        expected = lambda values: self.expected_log_potential(log | values, rows, mass, parts)  # noqa: E731
        return counts | jax.grad(expected)(continuous)

    def _parts_by_tree(self, log: Log, data: Data, posterior: PerState) -> Log:
        """The counts of the parts' tables in each tree."""
        batch, (values, codes, _) = data.batch, data.rows
        found: Log = {}
        for part, tables in zip(self.spec.parts, values, strict=True):
            if isinstance(part, DiscretePart):
                if codes is not None:
                    tables = {
                        k: codes[:, None] if t is None else t[codes + 1] for k, t in tables.items()
                    }
                groups = batch.tree_index, len(batch.tree_mask)
                found |= prefixed(
                    part, part.counts(own(part, log), tables, posterior, None, groups)
                )
        return found
