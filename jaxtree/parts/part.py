"""The protocol of a model's parts. Queries, fitters, files and pictures know no more of them."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxtree.packing.columns import Column
from jaxtree.parts.axes import Axes
from jaxtree.parts.tables import Log

Values = Any
"""What a part has read from the nodes: a pytree of arrays whose first axis runs over rows."""

Arrays = dict[str, Any]
"""Arrays by the names of parameters."""
Shapes = Mapping[str, tuple[int, ...]]
"""The shape of each of a part's parameters; and under "states", that of one number a state."""
Summary = Float[np.ndarray, " sums"]
"""Weighted sums over the training nodes, from which a part learns the data's scale."""


class Nodes(NamedTuple):
    """What can be seen of nodes. A row is one node, or stands for all the nodes that look alike."""

    labels: Int[Array, " rows"]
    is_real: Bool[Array, " rows"]
    has_parent: Bool[Array, " rows"]
    has_children: Bool[Array, " rows"]
    has_younger: Bool[Array, " rows"]
    columns: dict[str, Column]


@dataclass(frozen=True, eq=False)
class Part(ABC):
    """One factor of a model's likelihood. It holds options, and never the values of parameters.

    Methods know a parameter by its name within the part. A table is fitted from its counts, as
    `DiscretePart` gives them. A continuous parameter takes gradient steps in EM and Hamiltonian
    steps in Gibbs sampling, unless the part `is_conjugate`.
    """

    on_edges: ClassVar[bool] = False
    """Whether the potential has an axis for the parent's state."""
    tells_states_apart: ClassVar[bool] = False
    """Whether renumbering the states of the parameters would change the likelihood."""
    gives_states: ClassVar[bool] = False
    """Whether the part's values are `[rows, states]`, true for each state that a row may be in.
    Its summary is then the weight of the rows that are certain to be in each."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(type(self))

    def replace(self, **options: Any) -> Self:
        """A copy with some options changed."""
        changed = copy.copy(self)
        vars(changed).update(options)
        return changed

    @property
    def prefix(self) -> str:
        """What the model puts before the names of this part's parameters."""
        return ""

    @property
    def columns(self) -> tuple[str, ...]:
        """The node columns that this part reads."""
        return ()

    def axes(self) -> dict[str, Axes]:
        """The parameters."""
        return {}

    def bind(self, data: Iterable[Column], allow_unseen: bool) -> Self:
        """This part, with the options filled in that follow from its first column in `data`."""
        return self

    @abstractmethod
    def encode(self, nodes: Nodes, num_states: int) -> tuple[Values, dict[tuple[str, str], Any]]:
        """Read the nodes, which may be traced.

        Returns:
            The values. And for each column and what it must hold, the rows that do not.
        """

    @abstractmethod
    def log_potential(
        self, log: Log, values: Values, num_states: int
    ) -> Float[Array, "rows *parent state"] | None:
        """The log-probability of each row's values in each state. Padding gives 0."""

    def summarise(self, values: Values, weights: Float[np.ndarray, " rows"]) -> Summary:
        """This batch's share of the summary."""
        return np.zeros(0)

    def default_priors(
        self, summary: Summary | None, shapes: Shapes, start: Arrays, for_mode: bool
    ) -> dict[str, Any]:
        """Concentrations for tables, and NumPyro distributions for continuous parameters.

        There is no `summary` if there are no trees. `start` has the values that the user gave.
        """
        return {}

    def prior_from(self, name: str, given: Any, shapes: Shapes, start: Arrays) -> Any:
        """The prior of a continuous parameter, from the distribution that the user gave."""
        return given

    def initial(self, rng: np.random.Generator, summary: Summary, shapes: Shapes) -> Arrays:
        """Where a fit from a class starts the continuous parameters."""
        return {}

    def first_guess(
        self, rng: np.random.Generator, summary: Summary, values: Values, shape: tuple[int, ...]
    ) -> Float[np.ndarray, "*component rows states"] | None:
        """A soft assignment of rows to states, for a first M-step that tells the states apart."""
        return None

    def is_conjugate(self, summary: Summary) -> bool:
        """Whether the next three methods serve on this data, under the default priors."""
        return False

    def statistics(self, log: Log, values: Values, mass: Float[Array, "rows states"]) -> Log:
        """For each parameter a weight and a weighted sum, stacked on a last axis."""
        raise NotImplementedError

    def m_step(
        self, statistics: Arrays, current: Arrays, priors: Mapping[str, Any], is_flat: bool
    ) -> Arrays:
        """The mode in unconstrained coordinates; or if `is_flat`, the likelihood's maximum."""
        raise NotImplementedError

    def conjugate_draw(
        self, rng: np.random.Generator, statistics: Arrays, current: Arrays, priors: Mapping
    ) -> Arrays:
        """A draw of the parameters, given the states."""
        raise NotImplementedError

    def sample(
        self, key: PRNGKeyArray, log: Log, states: Int[Array, " nodes"], num_states: int
    ) -> Arrays:
        """New values for this part's columns, for nodes in these states."""
        return {}
