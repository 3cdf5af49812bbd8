"""What a fit is to produce: the kind and size of model, and the values that the user gave."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from jaxtree.errors import JaxtreeError
from jaxtree.models.model import Model, model_of
from jaxtree.models.parameters import checked_parameter, flattened
from jaxtree.models.spec import Spec, spec_of
from jaxtree.parts.part import Arrays
from jaxtree.parts.tables import (
    Log,
    as_table,
    float_type,
    from_table,
    log_of,
    underflows,
)
from jaxtree.results import Fitted
from jaxtree.storage.shards import Shards
from jaxtree.trees.forest import Forest
from jaxtree.trees.vocabulary import Vocabulary

Fittable = Fitted | Spec | type[Model]
Frozen = str | Iterable[str] | Mapping[str, ArrayLike] | None


@dataclass(frozen=True, eq=False)
class Template:
    """A model that is yet to be fitted.

    Attributes:
        given: The parameters of the model to start from, or else the frozen ones, in float64.
        frozen: The names of those that stay as given.
        has_start: Whether there is a model to start from.
    """

    spec: Spec
    vocabulary: Vocabulary
    num_states: int
    given: Arrays
    frozen: frozenset[str]
    has_start: bool

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return self.spec.shapes(self.num_states, len(self.vocabulary))

    @cached_property
    def tables(self) -> Arrays:
        """Each table as given, or else uniform. A uniform one takes no memory."""

        def table(name: str) -> np.ndarray:
            axes = self.spec.axes[name]
            if name in self.given:
                return as_table(axes, self.given[name])
            shape = axes.table_shape(self.shapes[name])
            return np.broadcast_to(float(float_type().type(1 / shape[-1])), shape)

        return {name: table(name) for name, axes in self.spec.axes.items() if axes.is_table}

    @cached_property
    def support(self) -> Arrays:
        """Which entries of each table that is being fitted may be other than zero."""
        return {
            name: table > 0 if name in self.given else np.broadcast_to(True, table.shape)
            for name, table in self.tables.items()
            if name not in self.frozen
        }

    @cached_property
    def continuous(self) -> list[str]:
        """The other parameters that are being fitted."""
        return [name for name in self.shapes if name not in self.tables and name not in self.frozen]

    @cached_property
    def frozen_log(self) -> Log:
        return {
            k: log_of(self.tables[k]) if k in self.tables else self.given[k] for k in self.frozen
        }

    def model(self, fitted: Mapping[str, Any]) -> Model:
        """The model with these tables and continuous parameters, and the frozen ones."""
        rounded = {k: from_table(self.spec.axes[k], np.asarray(v)) for k, v in fitted.items()}
        rounded = {k: np.asarray(v, float_type()) for k, v in rounded.items()}
        return self.spec(**self.given | rounded, vocabulary=self.vocabulary)


def make_template(
    model: Fittable,
    trees: Forest | Shards,
    num_states: int | None,
    vocabulary: Iterable[str] | None,
    frozen: Frozen,
    allow_unseen: bool,
) -> Template:
    """Check what a fitter was given. `fit_em` documents the options."""
    given: dict[str, Any] = {}
    if has_start := isinstance(model, Fitted):
        start = _checked_start(model_of(model), num_states, vocabulary)
        spec, labels, states = start.spec, start.vocabulary, start.num_states
        given = start.exact_parameters()
    else:
        spec, labels = bound_to(spec_of(model), trees, vocabulary, allow_unseen)
        spec.shapes(num_states, len(labels))
        states = num_states or 1
    values = flattened(frozen) if isinstance(frozen, Mapping) else {}
    names = {frozen} if isinstance(frozen, str) else set(values or frozen or ())
    names = {full for name in names for full in _parameters_named(spec, name)}
    if names - values.keys() and not has_start:
        raise JaxtreeError(
            "frozen tables need values: pass a model to start from, or a dict of tables"
        )
    if names == spec.axes.keys():
        raise JaxtreeError("there is nothing to fit: every table is frozen")

    shapes = spec.shapes(states, len(labels))
    given = {k: _checked(spec, k, shapes[k], each) for k, each in (given | values).items()}
    template = Template(spec, labels, states, given, frozenset(names), has_start)
    if unused := set(spec.family.unused_tables(template.tables)) - names:
        raise JaxtreeError(
            f"no step of {spec.cls.__name__} uses the table {min(unused)!r}, so it cannot be "
            f"fitted; use it, or remove it (`{min(unused)} = None` if it is inherited)"
        )
    return template


def bound_to(
    spec: Spec, trees: Forest | Shards, vocabulary: Iterable[str] | None, allow_unseen: bool
) -> tuple[Spec, Vocabulary]:
    """The description with what it learns from the trees, and the vocabulary."""
    present = trees.labels_present()
    if not spec.labels or not (present or (vocabulary := Vocabulary(vocabulary or ()))):
        spec, vocabulary = spec.with_labels(False), ()
    elif vocabulary is None:
        vocabulary = present.with_unknown() if allow_unseen else present
    forests = trees if isinstance(trees, Shards) else [trees]
    return spec.bind(forests, allow_unseen), Vocabulary(vocabulary)


def _checked_start(model: Model, num_states: int | None, labels: Iterable[str] | None) -> Model:
    if num_states not in (None, model.num_states):
        raise JaxtreeError(f"num_states is {num_states}, but the model has {model.num_states}")
    if labels is not None and model.spec.labels and Vocabulary(labels) != model.vocabulary:
        raise JaxtreeError("the vocabulary given, or the batch's, is not the starting model's")
    return model


def _parameters_named(spec: Spec, name: str) -> list[str]:
    """The parameter of this name, or all those of the observation of this column."""
    of_column = [k for k in spec.axes if k.rpartition(".")[0] == name]
    if name not in spec.axes and not of_column:
        raise JaxtreeError(f"cannot freeze {name!r}: the parameters are {', '.join(spec.axes)}")
    return [name] if name in spec.axes else of_column


def _checked(spec: Spec, name: str, shape: tuple[int, ...], given: Any) -> np.ndarray:
    values = checked_parameter(name, spec.axes[name], shape, given)
    return (
        values
        if underflows(spec.axes[name], values)
        else values.astype(float_type()).astype(np.float64)
    )
