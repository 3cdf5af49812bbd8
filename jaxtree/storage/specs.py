"""A model's description as JSON. Reading one only looks names up among classes that exist."""

from collections.abc import Iterator
from typing import Any

from jaxtree.errors import JaxtreeError
from jaxtree.models import markov, stateless  # noqa: F401  (defines the classes that files name)
from jaxtree.models.model import Model
from jaxtree.models.spec import Spec
from jaxtree.parts.part import Part
from jaxtree.storage.archive import Header


def spec_to_header(spec: Spec) -> Header:
    return {
        "class": spec.cls.__qualname__,
        "module": spec.cls.__module__,
        "components": spec.components,
        "axes": _axes(spec.cls),
        "labels": spec.labels,
        "shape": spec.shape,
        "observations": list(map(_part_to_json, spec.observations)),
        "transitions": spec.transitions and _part_to_json(spec.transitions),
    }


def spec_from_header(header: Header, given: Spec | None) -> Spec:
    """The description in a header. A function that it names must be in the `given` one."""
    found = [cls for cls in _descendants(Model) if _axes(cls) == header["axes"]]
    cls = _named(found, header, f"a {header['class']} with the tables {', '.join(header['axes'])}")
    observations = tuple(_part_from_json(each, given) for each in header["observations"])
    transitions = header["transitions"] and _part_from_json(header["transitions"], given)
    return Spec(
        cls, observations, header["shape"], transitions, header["labels"], header["components"]
    )


def _axes(cls: type[Model]) -> dict[str, list[str]]:
    return {name: list(axes.names) for name, axes in cls.axes.items()}


def _part_to_json(part: Part) -> Header:
    def plain(name: str, value: Any) -> Any:
        if isinstance(value, type):
            return {"distribution": _name_of(value)}
        if callable(value):
            return {"function": getattr(value, "__qualname__", type(value).__qualname__)}
        if not _is_plain(value):
            raise JaxtreeError(f"cannot save the option {name} of {part!r}: it is not plain data")
        return {"value": value}

    return _name_of(type(part)) | {"options": {k: plain(k, v) for k, v in vars(part).items()}}


def _part_from_json(stored: Header, given: Spec | None) -> Any:
    from numpyro.distributions import Distribution

    from jaxtree import emissions, transitions  # noqa: F401  (defines the classes that files name)

    cls = _named(list(_descendants(Part)), stored, f"the part {stored['class']}")
    column = stored["options"]["column"]["value"]
    parts = () if given is None else given.parts
    twin = next((p for p in parts if type(p) is cls and p.columns[0] == column), None)

    def option(name: str, entry: Header) -> Any:
        if "distribution" in entry:
            wanted = entry["distribution"]
            return _named(list(_descendants(Distribution)), wanted, f"a {wanted['class']}")
        if "function" in entry and twin is None:
            raise JaxtreeError(
                f"the column {column!r} is modelled with the function {entry['function']}, and a "
                "file holds no code; pass the description that was fitted: load(path, spec)"
            )
        return getattr(twin, name) if "function" in entry else _with_tuples(entry["value"])

    part = object.__new__(cls)
    vars(part).update({name: option(name, entry) for name, entry in stored["options"].items()})
    return part


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(k, str) and _is_plain(v) for k, v in value.items())
    is_sequence = isinstance(value, tuple | list)
    return (
        all(map(_is_plain, value)) if is_sequence else isinstance(value, str | int | float | None)
    )


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def _name_of(cls: type) -> Header:
    return {"class": cls.__qualname__, "module": cls.__module__}


def _descendants(cls: Any) -> Iterator[Any]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _descendants(subclass)


def _named(classes: list[Any], stored: Header, what: str) -> Any:
    """The class by name. Its module only breaks a tie, since a script's may differ between runs."""
    found = [cls for cls in classes if cls.__qualname__ == stored["class"]]
    if not found:
        raise JaxtreeError(f"the file holds {what}; define or import that class before loading it")
    return ([cls for cls in found if cls.__module__ == stored["module"]] or found)[-1]
