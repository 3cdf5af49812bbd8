"""From the arguments of a model's constructor to checked parameters, and from those to logs."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.inference.tracing import is_traced
from jaxtree.models.spec import Spec
from jaxtree.parts.axes import Axes
from jaxtree.parts.observation import Observed
from jaxtree.parts.tables import (
    Log,
    as_floats,
    as_table,
    check_values,
    float_type,
    log_of,
    log_table,
    underflows,
)
from jaxtree.trees.vocabulary import Vocabulary


def flattened(named: Mapping[str, Any]) -> dict[str, Any]:
    """Spell `observations={"x": {"loc": ...}}` as `"x.loc"`, and `{"x": {"loc": ...}}` too."""
    flat = {name: value for name, value in named.items() if name != "observations"}
    nested = {k: flat.pop(k) for k in list(flat) if k != "vocabulary" and type(flat[k]) is dict}
    for column, given in {**nested, **(named.get("observations") or {})}.items():
        parameters = given
        if isinstance(given, Observed):
            parameters = {name: given.parameters[name] for name in given.family.axes()}
        if not isinstance(parameters, Mapping):
            raise JaxtreeError(f"observations[{column!r}] must be a dict of parameters by name")
        flat |= {f"{column}.{name}": value for name, value in parameters.items()}
    return flat


def model_attributes(spec: Spec, arguments: tuple, named: Mapping[str, Any]) -> dict[str, Any]:
    """All that a model holds, from the arguments of its constructor."""
    order = [*spec.declared, "vocabulary"]
    given = dict(zip(order, arguments, strict=False))
    if len(arguments) > len(order) or given.keys() & named.keys():
        raise TypeError(f"{spec} takes {', '.join(order)}, each once")
    given |= flattened(named)
    labels = given.pop("vocabulary", None)
    of_labels = [given.get(name) for name, axes in spec.declared.items() if axes.has_labels]
    if (has_labels := any(table is not None for table in of_labels)) and labels is None:
        raise JaxtreeError(f"{spec} needs a vocabulary: the names of its labels")
    if has_labels or not spec.has_only_labels or given.get("emission", 0) is None:
        spec = spec.with_labels(has_labels)
    if unknown := given.keys() - spec.axes.keys() - spec.omitted.keys():
        raise TypeError(f"{spec} has no parameter {min(unknown)!r}, only {', '.join(spec.axes)}")
    if absent := [name for name in spec.axes if name not in given]:
        raise TypeError(f"{spec} needs the parameter {absent[0]!r}")

    vocabulary = Vocabulary(() if labels is None else labels)
    values = {name: _as_array(name, axes, given[name]) for name, axes in spec.axes.items()}
    states, tiny = spec.family.num_states(values), {}
    for name, shape in spec.shapes(states, len(vocabulary)).items():
        axes, needs = spec.axes[name], f"{states} states and {len(vocabulary)} labels need"
        _check(name, axes, shape, values[name], needs)
        if not is_traced(values[name]) and underflows(axes, values[name]):
            tiny[name] = log_of(as_table(axes, values[name]))
    with jax.ensure_compile_time_eval():
        values, tiny = jax.tree.map(_on_device, (values, tiny))
    return spec.omitted | values | {"vocabulary": vocabulary, "spec": spec, "_tiny": tiny}


def checked_parameter(name: str, axes: Axes, shape: tuple[int, ...], given: Any) -> Any:
    """One parameter as floats, refused unless it has this shape and is within its support."""
    values = as_floats(name, given)
    _check(name, axes, shape, values, "it needs")
    return values


@partial(jax.jit, static_argnums=0)
def log_parameters(spec: Spec, parameters: dict[str, Any], tiny: Log) -> Log:
    """Each table as its logarithm. `tiny` has the logs of tables with entries that underflow."""
    log = dict(parameters)
    for name, axes in spec.axes.items():
        if axes.is_table:
            table = as_table(axes, parameters[name])
            log[name] = log_table(table)
            if name in tiny:
                is_lost = table < jnp.finfo(table.dtype).tiny
                log[name] = jnp.where(is_lost, jax.lax.stop_gradient(tiny[name]), log[name])
    return log


def _check(name: str, axes: Axes, shape: tuple[int, ...], values: Any, needs: str) -> None:
    if values.shape != shape:
        raise JaxtreeError(f"{name} has the shape {values.shape}, but {needs} {shape}")
    if not is_traced(values):
        check_values(name, axes, values)


def _as_array(name: str, axes: Axes, given: Any) -> Any:
    # A large table in JAX's own precision is not worth a float64 copy.
    is_ready = not is_traced(given) and getattr(given, "dtype", None) == float_type()
    values = np.array(given) if is_ready else as_floats(name, given)
    if values.ndim != len(axes.names):
        expected = ", ".join(axes.names)
        raise JaxtreeError(f"{name} has the shape {values.shape}, but needs [{expected}]")
    return values


def _on_device(values: Any) -> Any:
    return values if is_traced(values) else jax.device_put(values)
