"""Write reference.md from the docstrings of the public names."""

import inspect
import re
from functools import cached_property
from pathlib import Path

import jaxtree as jt
import jaxtree.sklearn
from jaxtree.parts.part import Part

MODULES = [
    jt,
    jt.emissions,
    jt.transitions,
    jt.bayes,
    jt.inference,
    jt.kernels,
    jaxtree.sklearn,
    jt.plot,
    jt.datasets,
]


def call_form(name, function):
    """The signature without annotations, which the source gives."""
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return name + re.sub(r"<class '(?:\w+\.)*(\w+)'>", r"\1", str(inspect.Signature(parameters)))


def entry(level, heading, thing):
    summary, _, rest = inspect.cleandoc(thing.__doc__ or "").partition("\n\n")
    return f"{'#' * level} `{heading}`\n\n{summary}\n" + (
        f"\n```text\n{rest}\n```\n" if rest else ""
    )


def class_entries(name, cls):
    has_arguments = issubclass(cls, jt.Model | jt.Shards | Part) or "sklearn" in cls.__module__
    is_abstract = cls in (jt.Model, jt.Mixture)
    yield entry(3, call_form(name, cls) if has_arguments and not is_abstract else name, cls)
    for member, value in vars(cls).items():
        thing = getattr(cls, member)
        if member.startswith("_") or not thing.__doc__:
            continue
        if isinstance(value, property | cached_property):
            yield entry(4, f"{name}.{member}", thing)
        elif inspect.isroutine(thing) and thing.__module__.startswith("jaxtree"):
            yield entry(4, call_form(f"{name}.{member}", thing), thing)


def text():
    parts = ["# Reference\n\n`python docs/reference.py` writes this page from the docstrings.\n"]
    for module in MODULES:
        parts.append(f"## {module.__name__}\n")
        for name in sorted(module.__all__):
            thing = getattr(module, name)
            if inspect.isclass(thing):
                parts += class_entries(name, thing)
            elif callable(thing):
                parts.append(entry(3, call_form(name, thing), thing))
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(text(), encoding="utf-8")
