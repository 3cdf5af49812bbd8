"""Nested dicts: `{"name": "a", "children": [...]}`, or `{"a": {"b": {}, "c": {}}}`."""

from collections.abc import Mapping
from typing import Any

from jaxtree.errors import JaxtreeError
from jaxtree.formats.parsing.records import Tree, preorder
from jaxtree.trees.columns import as_column, as_names


def trees(
    root: Mapping[Any, Any], label: str | None = None, children: str | None = None
) -> list[Tree]:
    """The options name a node's keys. By default they are `label` or `name`, and `children`."""
    if label is None and children is None and len(root) == 1:
        ((key, value),) = root.items()
        if isinstance(value, Mapping) or (isinstance(value, list) and key != "children"):
            return [_by_keys(key, value)]
    return [_by_fields(root, label, children or "children")]


def _by_keys(name: Any, below: Any) -> Tree:
    def family(node: tuple[Any, Any]) -> list[tuple[Any, Any]]:
        items = [] if node[1] is None else node[1] if isinstance(node[1], list) else [node[1]]
        return [
            pair
            for item in items
            for pair in (item.items() if isinstance(item, Mapping) else [(item, None)])
        ]

    nodes, parents = preorder((name, below), family)
    return Tree(parents, _labels([name for name, _ in nodes]))


def _by_fields(root: Mapping[Any, Any], label: str | None, children: str) -> Tree:
    def family(node: Any) -> list[Any]:
        below = node.get(children) if isinstance(node, Mapping) else None
        if not isinstance(below, list | tuple | None):
            raise JaxtreeError(f"{children!r} must hold a list, not a {type(below).__name__}")
        return list(below or ())

    nodes, parents = preorder(root, family)
    keys = dict.fromkeys(key for node in nodes if isinstance(node, Mapping) for key in node)
    listing = f"the keys are {', '.join(map(repr, list(keys)[:30]))}"
    key = label or next((key for key in ("label", "name") if key in keys), None)
    facts = {
        str(other): [node.get(other) if isinstance(node, Mapping) else None for node in nodes]
        for other in keys
        if other not in (key, children)
    }
    cells = [cell for column in facts.values() for cell in column]
    if children not in keys and any(isinstance(cell, Mapping | list) and cell for cell in cells):
        raise JaxtreeError(
            f"no node has the key {children!r}; {listing}. Name one with children= or, if these "
            "are the columns of a table, use Forest.from_table"
        )
    if key not in keys and (
        label or children not in keys or any(isinstance(c, str) for c in cells)
    ):
        raise JaxtreeError(
            f"no node has the key {label or 'label'!r}; {listing}. Name one with label="
        )
    names = [node.get(key) if isinstance(node, Mapping) else node for node in nodes]
    return Tree(parents, _labels(names), facts=facts)


def _labels(names: list[Any]) -> list[str | None]:
    for name in names:
        if isinstance(name, Mapping | list | tuple):
            raise JaxtreeError(f"a label is text or a number, not a {type(name).__name__}")
    return as_names(as_column("labels", names))
