"""The options of `jaxtree fit` that add parts to a model."""

from collections.abc import Callable
from typing import Any

import click

import jaxtree as jt

FAMILIES = {
    "categorical": "Categorical",
    "bernoulli": "Bernoulli",
    "state": "KnownState",
    "poisson": "Poisson",
    "normal": "Normal",
    "lognormal": "LogNormal",
    "gamma": "Gamma",
}

_OPTIONS = [
    click.option(
        "--observe",
        metavar="COLUMN=FAMILY",
        multiple=True,
        help=f"Model a node column, as one of: {', '.join(FAMILIES)}. May be repeated.",
    ),
    click.option(
        "--censored",
        metavar="COLUMN=FLAG",
        multiple=True,
        help="Where the column FLAG is 1, the real value of COLUMN is larger than the one given.",
    ),
    click.option(
        "--uncensored", metavar="COLUMN=FLAG", multiple=True, help="The same, where it is 0."
    ),
    click.option("--shape", is_flag=True, help="Model the trees' shapes too."),
    click.option("--no-labels", is_flag=True, help="Do not model the nodes' labels."),
    click.option(
        "--edge-labels", metavar="COLUMN", help="Fit transitions for each label of an edge."
    ),
    click.option(
        "--branch-lengths", metavar="COLUMN", help="ptmm: change state in continuous time."
    ),
]


def part_options(command: Callable) -> Callable:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def with_parts(cls: Any, options: dict[str, Any]) -> "jt.Spec":
    """The class with the parts that these options ask for. It takes them out of `options`."""
    families, observations = _pairs(options, "observe"), {}
    flags: dict[str, dict[str, str]] = {}
    for name in ("censored", "uncensored"):
        flags |= {column: {name: flag} for column, flag in _pairs(options, name).items()}
    if unobserved := flags.keys() - families.keys():
        raise click.UsageError(f"{min(unobserved)!r} is censored, but there is no --observe for it")
    for column, name in families.items():
        if name.lower() not in FAMILIES:
            raise click.UsageError(f"--observe: {name!r} is not one of {', '.join(FAMILIES)}")
        family = getattr(jt.emissions, FAMILIES[name.lower()])
        if column in flags and not issubclass(family, jt.emissions.Emission):
            raise click.UsageError(f"a {name} column cannot be censored")
        observations[column] = family(**flags.get(column, {}))

    labels, lengths, transitions = options.pop("edge_labels"), options.pop("branch_lengths"), None
    if labels and lengths:
        raise click.UsageError("give --edge-labels or --branch-lengths, not both")
    if labels or lengths:
        kind: Any = jt.transitions.ByCategory if labels else jt.transitions.ContinuousTime
        transitions = kind(labels or lengths)
    shape, has_labels = options.pop("shape"), not options.pop("no_labels")
    return cls.using(
        observations=observations, shape=shape, transitions=transitions, labels=has_labels
    )


def _pairs(options: dict[str, Any], name: str) -> dict[str, str]:
    pairs = [text.rpartition("=")[::2] for text in options.pop(name)]
    if not all(map(all, pairs)):
        raise click.UsageError(f"--{name} takes COLUMN=VALUE")
    return dict(pairs)
