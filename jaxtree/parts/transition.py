"""A part that changes how a child's state follows from its parent's and its elder sibling's."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from jaxtyping import Array, Float, Int

from jaxtree.parts.axes import Axes
from jaxtree.parts.part import Part, Values
from jaxtree.parts.tables import Log

Steps = tuple[
    Float[Array, "*category alternatives parent state"],
    Float[Array, "*category alternatives #parent #elder state"],
]
"""The log-probabilities of an eldest and of a later child's state. Alternatives add up."""


@dataclass(frozen=True, eq=False)
class Transition(Part):
    """Transitions that depend on a node column, which describes the edge above each node."""

    column: str

    on_edges = True

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    @abstractmethod
    def step_tables(self, declared: dict[str, Axes]) -> dict[str, Axes]:
        """What becomes of the tables that the model's class declares for its steps."""

    @abstractmethod
    def steps(self, own: Callable[[Log], Steps], tables: Log, num_states: int) -> Steps:
        """The steps, from those tables and from the class's `own` rule."""

    def category(self, values: Values) -> Int[Array, " rows"] | None:
        """Which of the steps leads into each row, if they have an axis of categories."""
        return None
