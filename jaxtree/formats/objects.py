"""Forests from the tree objects of other libraries, none of which is imported here."""

import ast
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.formats import markup, nesting, python
from jaxtree.formats.buffers import attempt
from jaxtree.formats.parts import Collector, Part, Piece
from jaxtree.formats.records import INPUT_INDEX, Tree, excerpt, preorder
from jaxtree.trees.forest import Forest, Skipped


def from_objects(objects: Any, *, on_error: str = "raise", **options: Any) -> Forest:
    """Convert a tree, or a list or iterator of them.

    A tree is a nested tuple `(label, child, ...)` whose leaves may be bare labels, an lxml or
    ElementTree element or document, an `ast` node, an NLTK tree, or a directed NetworkX graph
    whose edges run from parent to child.

    Args:
        objects: The trees.
        on_error: `"skip"` leaves out what is not a tree and lists it in `forest.skipped`.
        **options: `attributes`, `text` and `element` for elements and `functions` for `ast` nodes,
            as in `read`; `label` for graphs, the node attribute that holds the label.

    >>> from_objects([("a", "b", ("c", "d")), ("e",)]).sizes.tolist()
    [4, 1]
    """
    collector = Collector(on_error)
    if isinstance(objects, str | bytes):
        raise JaxtreeError("this is text: use parse(), or write a lone node as (label,)")
    is_many = _converter(objects) is None and isinstance(objects, Iterable)
    items = list(objects) if is_many else [objects]

    def trees(item: Any) -> list[Tree]:
        convert = _converter(item) or _nested
        if unknown := options.keys() - list(inspect.signature(convert).parameters)[1:]:
            raise JaxtreeError(f"a {type(item).__name__} has no option {min(unknown)!r}")
        return convert(item, **options)

    good, causes = attempt(trees, items)
    part = Part.of(good)
    skipped = {index: Skipped(f"object {index}", cause) for index, cause in causes.items()}
    collector.add(
        Piece(part, np.delete(np.arange(len(items)), list(causes))[part.records], skipped)
    )
    return collector.forest()


def _converter(item: Any) -> Callable[..., list[Tree]] | None:
    if isinstance(item, ast.AST):
        return python.trees
    if hasattr(item, "getroot") or hasattr(item, "itertext"):
        return _element
    if hasattr(item, "is_directed"):
        return _graph
    return _nested if isinstance(item, tuple) or _is_nltk(item) else None


def _is_nltk(item: Any) -> bool:
    return isinstance(item, list) and hasattr(item, "label")


def _nested(root: Any) -> list[Tree]:
    def children(node: Any) -> Sequence[Any]:
        if _is_nltk(node):
            # A chunker's leaves are (word, tag) pairs.
            return [child[::-1] if type(child) is tuple else child for child in node]
        return node[1:] if isinstance(node, tuple | list) else ()

    def label(node: Any) -> str | None:
        if _is_nltk(node):
            return str(node.label())
        name = node[0] if isinstance(node, tuple | list) and node else node
        if not isinstance(name, str | None):
            raise JaxtreeError(f"a label is a string or None, not a {type(name).__name__}")
        return name

    # As in a Penn Treebank file, an unlabelled bracket around one tree is not a node.
    is_wrapped = _is_nltk(root) and root.label() == "" and len(root) == 1
    nodes, parents = preorder(root[0] if is_wrapped else root, children)
    return [Tree(parents, list(map(label, nodes)))]


def _element(
    root: Any, attributes: bool = False, text: bool = False, element: str | None = None
) -> list[Tree]:
    builder = markup.Builder(attributes, text, element)
    nodes, parents = preorder(root.getroot() if hasattr(root, "getroot") else root, list)
    for position, entering in nesting.walk(parents):
        node = nodes[position]
        # The tag of a comment or of a processing instruction is a function.
        if not callable(node.tag):
            if entering:
                builder.start(str(node.tag), node.attrib)
                builder.data(node.text or "")
            else:
                builder.end(node.tag)
        if not entering:
            builder.data(node.tail or "")
    return builder.close()


def _graph(graph: Any, label: str | None = None) -> list[Tree]:
    if not graph.is_directed():
        raise JaxtreeError("an undirected graph has no root; direct it with networkx.bfs_tree")
    if shared := [node for node, count in graph.in_degree() if count > 1]:
        raise JaxtreeError(f"node {excerpt(str(shared[0]))} has several parents: this is no tree")
    roots = [node for node, count in graph.in_degree() if count == 0]
    if len(roots) != 1:
        raise JaxtreeError(f"the graph has {len(roots)} roots: this is no tree")
    nodes, parents = preorder(roots[0], lambda node: list(graph.successors(node)))
    if len(nodes) < len(graph):
        raise JaxtreeError("the graph has a cycle: this is no tree")
    labels = [graph.nodes[node].get(label or "label") for node in nodes]
    if all(name is None for name in labels):
        if label is not None:
            raise JaxtreeError(f"no node has the attribute {label!r}")
        labels = nodes
    positions = {node: position for position, node in enumerate(graph)}
    names = [None if name is None else str(name) for name in labels]
    return [Tree(parents, names, facts={INPUT_INDEX: [positions[node] for node in nodes]})]
