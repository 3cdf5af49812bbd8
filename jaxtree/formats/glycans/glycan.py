"""The one order of a glycan's sugars, whichever notation it came in."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from math import inf
from typing import NamedTuple

from jaxtree.errors import JaxtreeError
from jaxtree.formats.records import INPUT_INDEX, Tree, preorder

LINKAGE = "linkage"
"""The node column that holds each sugar's bond to its parent, such as `b1-4`; empty at a root."""

_IUPAC_NAME = re.compile(r"(?!.*[dl](?:xyl|ara|rib|lyx))d?[A-Z0-9][\w/-]*")


class Edge(NamedTuple):
    """A bond such as `b1-4` between two sugars, each given by its key in the record."""

    parent: str
    child: str
    bond: str


def ordered(names: list[str], bonds: list[str], children: list[list[int]], linkages: bool) -> Tree:
    """The tree of sugars that are listed children first, so that the root is last.

    Siblings go by the parent's carbon, then by shape (smaller first), labels and linkages.
    """
    sizes = [1] * len(names)

    def carbon_and_size(node: int) -> tuple[tuple[float, ...], int]:
        return carbons(bonds[node]), sizes[node]

    def contents(node: int) -> tuple[list[int], list[str], list[str]]:
        nodes = preorder(node, children.__getitem__)[0]
        return [sizes[i] for i in nodes], [names[i] for i in nodes], [bonds[i] for i in nodes]

    for node, family in enumerate(children):
        for child in family:
            sizes[node] += sizes[child]
        if len(family) > 1:
            family.sort(key=carbon_and_size)
            # Walking only subtrees of equal size keeps the whole sort near linear.
            if len(set(map(carbon_and_size, family))) < len(family):
                runs = [list(run) for _, run in groupby(family, carbon_and_size)]
                for run in runs:
                    run.sort(key=contents if len(run) > 1 else None)
                family[:] = [child for run in runs for child in run]

    nodes, parents = preorder(len(names) - 1, children.__getitem__)
    if linkages:
        names = with_linkages(names, bonds)
    facts: dict[str, list] = {LINKAGE: [bonds[node] for node in nodes], INPUT_INDEX: nodes}
    return Tree(parents, [names[node] for node in nodes], None, {}, facts)


def with_linkages(names: Iterable[str], bonds: Iterable[str]) -> list[str]:
    """Labels such as `Gal(b1-4)`."""
    return [f"{name}({bond})" if bond else name for name, bond in zip(names, bonds, strict=True)]


def from_edges(names: dict[str, str], edges: list[Edge], linkages: bool) -> Tree:
    """The tree of sugars given by key, or an error that says why they do not form one."""
    above = {edge.child: edge for edge in edges}
    roots = [key for key in names if key not in above]
    if not names:
        raise JaxtreeError("there is no sugar")
    if len(edges) >= len(names):
        raise not_a_tree("a cycle")
    if len(above) < len(edges):
        raise not_a_tree("a sugar with two parents")
    if len(roots) > 1:
        raise not_a_tree("a piece with no known parent")
    below: dict[str, list[str]] = {key: [] for key in names}
    for edge in edges:
        below[edge.parent].append(edge.child)
    keys = preorder(roots[0], below.__getitem__)[0][::-1]
    if len(keys) < len(names):
        raise not_a_tree("a cycle")
    listed = {key: position for position, key in enumerate(keys)}
    children = [[listed[child] for child in below[key]] for key in keys]
    bonds = [above[key].bond if key in above else "" for key in keys]
    tree = ordered([names[key] for key in keys], bonds, children, linkages)
    written = {key: position for position, key in enumerate(names)}
    index = [written[keys[node]] for node in tree.facts[INPUT_INDEX]]
    return tree._replace(facts={**tree.facts, INPUT_INDEX: index})


@lru_cache(maxsize=1024)
def carbons(bond: str) -> tuple[float, ...]:
    """The parent's carbons that a bond may be at, with `?` after every number."""
    choices = bond.partition("-")[2].split("/")
    return tuple(sorted(inf if carbon == "?" else int(carbon) for carbon in choices))


@lru_cache(maxsize=4096)
def iupac_name(record: str) -> str | None:
    """glycowork's name for the one sugar in a record, or None if it has none.

    It is never given a whole glycan, because it drops repeats and opens cycles without a word.
    """
    try:
        from glycowork.motif.processing import canonicalize_iupac
    except ImportError as error:
        raise ImportError(
            "GlycoCT and WURCS need glycowork: pip install 'jaxtree[glycan]'"
        ) from error
    try:
        name = canonicalize_iupac(record) if len(record) < 1000 else ""
    except Exception:  # It signals an unknown residue with whatever error it runs into.
        return None
    return name if _IUPAC_NAME.fullmatch(name) else None


def not_a_tree(what: str) -> JaxtreeError:
    """The error for a glycan that is well written but has no tree."""
    return JaxtreeError(f"the glycan is not a tree: it has {what}")
