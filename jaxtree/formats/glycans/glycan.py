"""What the notations share: from sugars and their bonds to ordered trees."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.formats.glycans.order import sorted_preorder
from jaxtree.formats.parsing.buffers import Buffer, each
from jaxtree.formats.parsing.parts import Part
from jaxtree.formats.parsing.records import preorder
from jaxtree.formats.parsing.spans import Coded
from jaxtree.trees.topology import PerNode

LINKAGE = "linkage"
"""The node column that holds each sugar's bond to its parent, such as `b1-4`; empty at a root."""


class Edge(NamedTuple):
    """A bond such as `b1-4` between two sugars, each given by its key in the record."""

    parent: str
    child: str
    bond: str


class Graph(NamedTuple):
    """One record: the name of each sugar by its key, as written, and the bonds between them."""

    names: dict[str, str]
    edges: list[Edge]
    id: str | None = None


def ordered(parents: PerNode, names: Coded, bonds: Coded, written: PerNode, linkages: bool) -> Part:
    """The trees of sugars in any preorder, with siblings put in the order of their bonds."""
    order = sorted_preorder(parents, names, bonds, written)
    positions = np.empty(len(order) + 1, np.int32)
    positions[order], positions[-1] = np.arange(len(order)), -1
    names, bonds = (Coded(codes.take(order), values) for codes, values in (names, bonds))
    return Part(
        positions.take(parents.take(order)),
        _linked(names, bonds) if linkages else names,
        {LINKAGE: bonds.column()},
        input_index=written.take(order),
    )


def _linked(names: Coded, bonds: Coded) -> Coded:
    width = len(bonds.names)
    pairs, codes = np.unique(
        names.codes.astype(np.int64) * width + bonds.codes, return_inverse=True
    )
    labels = with_linkages(
        Coded(pairs // width, names.names).column(), Coded(pairs % width, bonds.names).column()
    )
    return Coded(codes, labels)


def with_linkages(names: Iterable[str], bonds: Iterable[str]) -> list[str]:
    """Labels such as `Gal(b1-4)`."""
    return [f"{name}({bond})" if bond else name for name, bond in zip(names, bonds, strict=True)]


def parse_graphs(read: Callable[[str], Graph], buffer: Buffer, *, linkages: bool = False) -> Part:
    """The trees of a notation that lists sugars and bonds, of which `read` takes one record."""

    def checked(text: str) -> tuple[Graph, list[str], list[int]]:
        graph = read(text)
        return graph, *walk(list(graph.names), graph.edges)

    parents: list[int] = []
    written: list[int] = []
    names: list[str] = []
    bonds, ids = [], []
    for graph, keys, above in each(checked, buffer.texts()):
        start = len(parents)
        positions = {key: position for position, key in enumerate(graph.names, start)}
        own_bonds = {edge.child: edge.bond for edge in graph.edges}
        parents += [-1, *(start + parent for parent in above[1:])]
        written += map(positions.__getitem__, keys)
        names += map(graph.names.__getitem__, keys)
        bonds += ["", *map(own_bonds.__getitem__, keys[1:])]
        ids.append(graph.id)
    part = ordered(np.array(parents), Coded.of(names), Coded.of(bonds), np.array(written), linkages)
    return part._replace(ids=ids)


def walk(keys: Sequence[str], edges: Sequence[Edge]) -> tuple[list[str], list[int]]:
    """The keys in preorder with their parents' positions, or why they do not form a tree."""
    children = {edge.child for edge in edges}
    roots = [key for key in keys if key not in children]
    if not keys:
        raise JaxtreeError("there is no sugar")
    if len(edges) >= len(keys):
        raise not_a_tree("a cycle")
    if len(children) < len(edges):
        raise not_a_tree("a sugar with two parents")
    if len(roots) > 1:
        raise not_a_tree("a piece with no known parent")
    below: dict[str, list[str]] = {key: [] for key in keys}
    for edge in edges:
        below[edge.parent].append(edge.child)
    reached, parents = preorder(roots[0], below.__getitem__)
    if len(reached) < len(keys):
        raise not_a_tree("a cycle")
    return reached, parents


def not_a_tree(what: str) -> JaxtreeError:
    """The error for a glycan that is well written but has no tree."""
    return JaxtreeError(f"the glycan is not a tree: it has {what}")
