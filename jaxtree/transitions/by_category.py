"""A table for each edge label."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import jax
import numpy as np
from jaxtyping import Array, Int

from jaxtree.errors import JaxtreeError
from jaxtree.packing.columns import Category, Column, Text, category_codes
from jaxtree.parts.axes import Axes
from jaxtree.parts.observation import categories_in, checked_categories
from jaxtree.parts.part import Nodes
from jaxtree.parts.tables import Log, namespace
from jaxtree.parts.transition import Steps, Transition
from jaxtree.trees.vocabulary import UNKNOWN


@dataclass(frozen=True, eq=False)
class ByCategory(Transition):
    """Each table of the model's steps gets a first axis, over the labels of the edge above a node.

    Args:
        column: The node column with those labels. A root's is ignored.
        categories: The possible labels. By default they are those in the training trees, sorted,
            and then a catch-all for edges whose label is unseen or missing.
    """

    categories: Sequence[Category] | None = None

    def __post_init__(self) -> None:
        vars(self)["categories"] = checked_categories("categories", self.categories)

    def __repr__(self) -> str:
        return f"ByCategory({self.column!r})"

    def bind(self, data: Iterable[Column], allow_unseen: bool) -> Self:
        if self.categories is not None:
            return self
        found = (name for name in categories_in(data) if name != UNKNOWN)
        return self.replace(categories=(*found, UNKNOWN))

    def step_tables(self, declared: dict[str, Axes]) -> dict[str, Axes]:
        if self.categories is None:
            raise JaxtreeError(
                f"the categories of {self.column!r} are not known; list them, or give the trees"
            )
        names = tuple(self.categories)
        return {name: axes.stacked("edge", len(names), names) for name, axes in declared.items()}

    def steps(self, own: Callable[[Log], Steps], tables: Log, num_states: int) -> Steps:
        return jax.vmap(own)(tables)

    def encode(self, nodes: Nodes, num_states: int) -> tuple[Int[Array, " rows"], dict]:
        column, names = nodes.columns[self.column], tuple(self.categories or ())
        if (column.hashes.shape[1] if isinstance(column, Text) else column.ndim) > 1:
            raise JaxtreeError(f"the column {self.column!r} must hold one label for each edge")
        codes = category_codes(column, names)[:, 0]
        wrong = {(self.column, "one of the categories"): (codes < 0) & nodes.has_parent}
        codes = namespace(codes).where(codes < 0, np.int32(len(names) - 1), codes)
        return codes, {} if names[-1] == UNKNOWN else wrong

    def log_potential(self, log: Log, values: Int[Array, " rows"], num_states: int) -> None:
        return None

    def category(self, values: Int[Array, " rows"]) -> Int[Array, " rows"]:
        return values
