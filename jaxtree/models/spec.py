"""A description of a model: its class and its parts, without the values of any parameter."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from jaxtree.errors import JaxtreeError, check_count
from jaxtree.models.family import Family
from jaxtree.models.mixed import Mixed
from jaxtree.packing.batch import pack_columns
from jaxtree.parts.axes import Axes
from jaxtree.parts.discrete import Labels, Shape
from jaxtree.parts.observation import Observation
from jaxtree.parts.part import Part
from jaxtree.parts.tables import tables_type
from jaxtree.parts.transition import Transition
from jaxtree.trees.forest import Forest
from jaxtree.trees.vocabulary import Vocabulary

if TYPE_CHECKING:
    from jaxtree.models.model import Model


@dataclass(frozen=True, repr=False)
class Spec:
    """What `Model.using` and `Mixture.of` give. It stands wherever a model class does.

    Calling it makes a model, as calling a class does: give the class's tables and the vocabulary,
    and by keyword the parameters of the parts.

    Attributes:
        cls: The model class, which says how states follow each other.
        observations: A family for each node column that is observed.
        shape: Whether the trees' shapes are modelled too.
        transitions: How the step into a node depends on the edge above it, if it does.
        labels: Whether the nodes' labels are observed.
        components: The number of components, for a mixture.
    """

    cls: type["Model"]
    observations: tuple[Observation, ...] = ()
    shape: bool = False
    transitions: Transition | None = None
    labels: bool = True
    components: int | None = None

    def using(
        self,
        *,
        observations: Mapping[str, Observation] | None = None,
        shape: bool | None = None,
        transitions: Transition | None = None,
        labels: bool | None = None,
    ) -> "Spec":
        """This description with more parts, as `Model.using` explains them."""
        if not isinstance(observations, Mapping | None):
            raise JaxtreeError("observations must be a dict from node columns to emission families")
        families = {family.column: family for family in self.observations}
        for column, family in (observations or {}).items():
            if not isinstance(column, str) or not isinstance(family, Observation):
                raise JaxtreeError(
                    f"observations maps {column!r} to {family!r}, but must map the name of a node "
                    "column to a family such as jaxtree.emissions.Normal()"
                )
            families[column] = family.replace(column=column)
        if not isinstance(transitions, Transition | None):
            raise JaxtreeError(
                f"{transitions!r} is not like jaxtree.transitions.ByCategory(column)"
            )
        if transitions and not self.has_states():
            raise JaxtreeError(f"{self.cls.__name__} has no states, and so no transitions")
        return replace(
            self,
            observations=tuple(families.values()),
            shape=self.shape if shape is None else bool(shape),
            transitions=transitions or self.transitions,
            labels=self.labels if labels is None else bool(labels),
        )

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        model = self.wrap({}, Vocabulary())
        model._initialise(self, arguments, named)
        return model

    def wrap(self, parameters: Mapping[str, Any], vocabulary: Vocabulary) -> Any:
        """A model of these arrays, unchecked, as gradients and stacks of draws need."""
        from jaxtree.models.mixture import Mixture

        model = object.__new__(Mixture if self.components else self.cls)
        vars(model).update(self.omitted, **parameters, vocabulary=vocabulary, spec=self)
        return model

    def from_tables(self, tables: Iterable[Any], vocabulary: Vocabulary) -> Any:
        """As `Model.from_tables`."""
        given = dict(zip(self.table_names, tables, strict=True))
        labels = any(given[k] is not None for k, axes in self.declared.items() if axes.has_labels)
        return self.with_labels(labels).wrap(given, vocabulary)

    def with_labels(self, labels: bool) -> "Spec":
        return self if labels == self.labels else replace(self, labels=labels)

    def bind(self, forests: Iterable[Forest], allow_unseen: bool) -> "Spec":
        """This description, with what its parts learn from the trees, such as categories."""

        def bound(part: Any) -> Any:
            name = part.columns[0]
            data = (pack_columns(each, [name], each.num_nodes)[name] for each in forests)
            return part.bind(data, allow_unseen)

        transitions = self.transitions and bound(self.transitions)
        observations = tuple(map(bound, self.observations))
        return replace(self, observations=observations, transitions=transitions)

    def has_states(self) -> bool:
        """Whether the nodes have hidden states."""
        return self.cls.has_states()

    @cached_property
    def family(self) -> Family:
        return Mixed(self) if self.components else self.cls.family(self)

    @cached_property
    def component(self) -> "Spec":
        """That of one component of a mixture."""
        return replace(self, components=None)

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        labels = Labels() if self.labels and self.has_states() else None
        every = labels, Shape() if self.shape else None, *self.observations, self.transitions
        return tuple(part for part in every if part is not None)

    @cached_property
    def has_only_labels(self) -> bool:
        return self.labels and not (self.observations or self.shape or self.transitions)

    @cached_property
    def observed(self) -> list[str]:
        """What the model gives a probability of."""
        columns = sorted(repr(family.column) for family in self.observations)
        return ["labels"] * self.labels + ["shape"] * self.shape + columns

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The node columns that the parts read."""
        return tuple(dict.fromkeys(name for part in self.parts for name in part.columns))

    @cached_property
    def step_tables(self) -> dict[str, Axes]:
        """The tables that a hidden model's steps are made of."""
        own = self.cls.axes.items()
        steps = {k: axes for k, axes in own if k != "root" and not axes.has_labels}
        return self.transitions.step_tables(steps) if self.transitions else steps

    @cached_property
    def declared(self) -> dict[str, Axes]:
        """The class's own tables, in the constructor's order, even those of unobserved labels."""
        found = {"weights": Axes(())} if self.components else {}
        for name, axes in self.cls.axes.items():
            if name in self.step_tables or name == "root" or axes.has_labels:
                found[name] = self.step_tables.get(name, axes)
        return self._stacked(found)

    @cached_property
    def omitted(self) -> dict[str, None]:
        return {k: None for k, axes in self.declared.items() if axes.has_labels and not self.labels}

    @cached_property
    def axes(self) -> dict[str, Axes]:
        """Every parameter."""
        found = {name: axes for name, axes in self.declared.items() if name not in self.omitted}
        for part in self.parts:
            found |= self._stacked({part.prefix + k: axes for k, axes in part.axes().items()})
        return found

    @cached_property
    def table_names(self) -> tuple[str, ...]:
        return tuple(name for name, axes in (self.declared | self.axes).items() if axes.is_table)

    @property
    def Tables(self) -> Any:
        """The named tuple with a field for each table."""
        return tables_type(self.table_names)

    def shapes(self, num_states: int | None, num_labels: int) -> dict[str, tuple[int, ...]]:
        """The shape of each parameter. A model with states must be given their number."""
        if not self.has_states() and num_states not in (None, 1):
            raise JaxtreeError(f"{self.cls.__name__} has no hidden states, so leave out num_states")
        states = check_count("num_states", num_states) if self.has_states() else 1
        return {name: axes.shape(name, states, num_labels) for name, axes in self.axes.items()}

    @property
    def __name__(self) -> str:
        options = {
            "observations": {family.column: family for family in self.observations},
            "shape": self.shape,
            "transitions": self.transitions,
        }
        given = [f"{name}={value!r}" for name, value in options.items() if value]
        given += [] if self.labels else ["labels=False"]
        name = self.cls.__name__ + (f".using({', '.join(given)})" if given else "")
        return f"Mixture.of({name}, {self.components})" if self.components else name

    def __repr__(self) -> str:
        return self.__name__

    def __instancecheck__(self, model: Any) -> bool:
        return getattr(model, "spec", None) == self

    def __reduce__(self) -> tuple:
        return Spec, tuple(getattr(self, each.name) for each in fields(self))

    def _stacked(self, found: dict[str, Axes]) -> dict[str, Axes]:
        if not self.components:
            return found
        return {name: axes.stacked("component", self.components) for name, axes in found.items()}


def spec_of(cls: Any) -> Spec:
    """The description that a model class stands for, or the description itself."""
    spec = getattr(cls, "spec", None) if isinstance(cls, type) else cls
    if not isinstance(spec, Spec) or not spec.cls.axes:
        is_mixture = getattr(cls, "__name__", "") == "Mixture"
        hint = "; use Mixture.of(cls, num_components)" if is_mixture else ""
        raise JaxtreeError(f"{cls!r} is not a model class with tables{hint}")
    return spec
