"""What a kind of model must be able to compute. `Model` turns these into the public queries."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxtree.models.tables import Tables
from jaxtree.packing.batch import Batch

PerTree = Float[Array, " trees"]
PerState = Float[Array, "nodes states"]
PerNode = Int[Array, " nodes"]

Function = TypeVar("Function", bound=Callable)


def method(function: Function) -> Function:
    """Compile a method of a family."""
    compiled: Any = jax.jit(function, static_argnums=0)
    return compiled


class Family(ABC):
    """The computations of a model class, on padded arrays.

    They take log tables, which need not be normalised, since variational Bayes uses such tables.
    `extra` is the user's `log_emissions`. A family is static data for `jit`.
    """

    def check(self, batch: Batch) -> None:  # noqa: B027
        """Refuse trees that this family cannot score."""

    def check_conjugate(self, log: Tables) -> None:  # noqa: B027
        """Refuse a model whose tables are not Dirichlet once everything hidden is known."""

    @abstractmethod
    def score(self, log: Tables, batch: Batch, extra: PerState | None = None) -> PerTree:
        """The log-likelihood of each tree."""

    @abstractmethod
    def count(
        self, log: Tables, batch: Batch, weights: PerTree, extra: PerState | None = None
    ) -> tuple[PerTree, Tables]:
        """The scores, and the weighted expected counts."""

    @abstractmethod
    def count_each_tree(self, log: Tables, batch: Batch, weights: PerTree) -> Tables:
        """The weighted expected counts, with a leading axis of trees."""

    @abstractmethod
    def draw_counts(self, log: Tables, batch: Batch, weights: PerTree, key: PRNGKeyArray) -> Tables:
        """The counts of one posterior draw of everything hidden. Each weight is 0 or 1."""

    @abstractmethod
    def posterior(
        self, log: Tables, batch: Batch, weights: PerTree, extra: PerState | None
    ) -> PerState:
        """The distribution of each node's state, times its tree's weight."""

    @abstractmethod
    def decode(
        self, log: Tables, batch: Batch, extra: PerState | None, key: PRNGKeyArray | None
    ) -> tuple[PerNode, PerTree]:
        """The best states and their joint scores; or, with a key, a draw and the likelihoods."""

    @abstractmethod
    def draw_labels(self, log: Tables, batch: Batch, key: PRNGKeyArray) -> PerNode:
        """New label codes for the shapes of the trees."""

    @abstractmethod
    def conditionals(self, log: Tables, batch: Batch, own: bool) -> Float[Array, "nodes labels"]:
        """The log-probability of every label given the other nodes', or of the node's `own`."""
