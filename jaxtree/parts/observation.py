"""A part that reads one node column, and what a fitted model shows of it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any

from jaxtree.errors import JaxtreeError
from jaxtree.packing.columns import Category, Column, categories_of, category
from jaxtree.parts.part import Part


@dataclass(frozen=True, eq=False, repr=False)
class Observation(Part):
    """The distribution of a node column given the node's state. `using` sets the `column`."""

    column: str = field(default="", kw_only=True, repr=False)

    def __repr__(self) -> str:
        defaults = {each.name: each.default for each in fields(self)}
        given = {k: v for k, v in vars(self).items() if k != "column" and v != defaults.get(k)}
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in given.items())})"

    @property
    def prefix(self) -> str:
        return f"{self.column}."

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    def distribution(self, *arguments: Any, **parameters: Any) -> Any:
        """The NumPyro distribution with these parameters, each with a first axis of states."""
        raise JaxtreeError(f"{type(self).__name__} has no NumPyro distribution")

    def shown(self, parameters: dict[str, Any], num_states: int) -> dict[str, Any]:
        """The parameters as users know them."""
        return parameters


@dataclass(frozen=True)
class Observed:
    """One of `model.observations`. Its parameters and its family's options are attributes too.

    Attributes:
        family: The emission family, with the options that the training data settled.
        parameters: Its parameters by name, each with an axis of states.
    """

    family: Observation
    parameters: dict[str, Any]

    @property
    def distribution(self) -> Any:
        """The NumPyro distribution of the column, with a batch axis of states."""
        return self.family.distribution(**self.parameters)

    def __getattr__(self, name: str) -> Any:
        own = vars(self)
        found = vars(own["family"]) | own["parameters"] if own else {}
        if name not in found:
            raise AttributeError(f"there is no {name!r}, only {', '.join(found)}")
        return found[name]


def checked_categories(option: str, given: Iterable[Any] | None) -> tuple[Category, ...] | None:
    """The categories that a user listed."""
    if given is None:
        return None
    if isinstance(given, str | set | frozenset) or not isinstance(given, Iterable):
        raise JaxtreeError(f"{option} must be a list, not a {type(given).__name__}")
    categories = tuple(map(category, given))
    if not categories or len(set(map(str, categories))) < len(categories):
        raise JaxtreeError(f"{option} must list at least one value, and none twice")
    return categories


def categories_in(data: Iterable[Column]) -> tuple[Category, ...]:
    """The values that occur, sorted, with numbers before text."""
    found = {str(name): name for column in data for name in categories_of(column)}
    return tuple(sorted(found.values(), key=lambda name: (isinstance(name, str), name)))
