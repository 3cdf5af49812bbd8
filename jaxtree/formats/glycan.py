"""The one order of a glycan's sugars, whichever notation it came in."""

from functools import lru_cache
from itertools import groupby
from math import inf

from jaxtree.formats.records import INPUT_INDEX, Tree

LINKAGE = "linkage"
"""The node column that holds each sugar's bond to its parent, such as `b1-4`; empty at a root."""


def ordered(names: list[str], bonds: list[str], children: list[list[int]], linkages: bool) -> Tree:
    """The tree of sugars that are listed children first, so that the root is last.

    Siblings go by the parent's carbon, then by shape (smaller first), labels and linkages.
    """
    sizes = [1] * len(names)

    def carbon_and_size(node: int) -> tuple[tuple[float, ...], int]:
        return _carbons(bonds[node]), sizes[node]

    def contents(node: int) -> tuple[list[int], list[str], list[str]]:
        nodes = _preorder(children, node)[0]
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

    nodes, parents = _preorder(children, len(names) - 1)
    if linkages:
        names = [
            f"{name}({bond})" if bond else name for name, bond in zip(names, bonds, strict=True)
        ]
    facts: dict[str, list] = {LINKAGE: [bonds[node] for node in nodes], INPUT_INDEX: nodes}
    return Tree(parents, [names[node] for node in nodes], None, {}, facts)


def _preorder(children: list[list[int]], root: int) -> tuple[list[int], list[int]]:
    nodes: list[int] = []
    parents = []
    waiting = [(root, -1)]
    while waiting:
        node, parent = waiting.pop()
        for child in reversed(children[node]):
            waiting.append((child, len(nodes)))
        nodes.append(node)
        parents.append(parent)
    return nodes, parents


@lru_cache(maxsize=1024)
def _carbons(bond: str) -> tuple[float, ...]:
    carbons = bond.partition("-")[2].split("/")
    return tuple(sorted(inf if carbon == "?" else int(carbon) for carbon in carbons))
