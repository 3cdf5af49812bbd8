"""Forests from the tree objects of other libraries, which are known by their attributes."""

import ast
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.formats import conllu, dicts, markup, python
from jaxtree.formats.parsing import nesting
from jaxtree.formats.parsing.parts import Collector
from jaxtree.formats.parsing.records import INPUT_INDEX, Tree, excerpt, preorder
from jaxtree.formats.parsing.skipping import one_by_one
from jaxtree.formats.phylogenies import newick
from jaxtree.trees.forest import Forest

_TEXT = "this is text: use parse(), or write a lone node as (label,)"


def from_objects(objects: Any, *, on_error: str = "raise", **options: Any) -> Forest:
    """Convert a tree, or a list or iterator of them.

    A tree is a nested tuple `(label, child, ...)` whose leaves may be bare labels, a nested dict,
    an lxml or ElementTree element or document, an `ast` node, a tree of NLTK, `Bio.Phylo` or
    `conllu`, or a directed NetworkX graph whose edges run from parent to child.

    Args:
        objects: The trees.
        on_error: `"skip"` leaves out what is not a tree and lists it in `forest.skipped`.
        **options: `attributes`, `text` and `element` for elements, `functions` for `ast` nodes and
            `column` for `conllu`, as in `read`; `label` for graphs and dicts, the attribute or key
            that holds the label; `children` for dicts, the key that holds the children.

    Returns:
        The trees, in order.

    >>> from_objects([("a", "b", ("c", "d")), ("e",)]).sizes.tolist()
    [4, 1]
    """
    collector = Collector(on_error)
    if isinstance(objects, str | bytes):
        raise JaxtreeError(_TEXT)
    if hasattr(objects, "columns"):
        raise JaxtreeError(
            f"expected trees, not a whole {type(objects).__name__}: pass its column of trees "
            "or, if it has a row for each node, use Forest.from_table"
        )
    is_many = _converter(objects) is None and isinstance(objects, Iterable)

    def trees(item: Any) -> list[Tree]:
        if isinstance(item, str | None):
            raise JaxtreeError(_TEXT if item is not None else "None is no tree")
        convert = _converter(item) or _nested
        if unknown := options and options.keys() - list(inspect.signature(convert).parameters)[1:]:
            raise JaxtreeError(f"a {type(item).__name__} has no option {min(unknown)!r}")
        return convert(item, **options)

    piece = one_by_one(trees, objects if is_many else [objects], {}, "object {}".format)
    part = piece.part
    if "form" in part.node_columns and "head" in part.node_columns:
        columns = {name: cells.tolist() for name, cells in part.node_columns.items()}
        conllu.check_labelled(part.labels.names, options.get("column", "upos"), columns)
    collector.add(piece)
    return collector.forest()


def _converter(item: Any) -> Callable[..., list[Tree]] | None:
    if isinstance(item, ast.AST):
        return python.trees
    if hasattr(item, "getroot") or hasattr(item, "itertext"):
        return _element
    if hasattr(item, "is_directed"):
        return _graph
    if isinstance(item, Mapping):
        return dicts.trees
    if hasattr(item, "find_clades"):
        return _phylogeny
    if hasattr(item, "to_tree") or hasattr(item, "token"):
        return _sentence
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


def _phylogeny(tree: Any) -> list[Tree]:
    def support(clade: Any) -> float | None:
        # A clade of phyloXML may have several, and wraps each.
        values = getattr(clade, "confidences", None) or [clade.confidence]
        return getattr(values[0], "value", values[0])

    clades, parents = preorder(tree.root, lambda clade: clade.clades)
    facts: dict[str, Any] = {
        newick.LENGTH: np.array([clade.branch_length for clade in clades], float),
        newick.SUPPORT: np.array(list(map(support, clades)), float),
        newick.COMMENT: [getattr(clade, "comment", None) or "" for clade in clades],
    }
    name = None if tree is tree.root else tree.name
    return [Tree(parents, [clade.name for clade in clades], name, {}, facts)]


def _sentence(sentence: Any, column: str | int = "upos") -> list[Tree]:
    from conllu.exceptions import ParseException
    from conllu.serializer import serialize_field

    try:
        root = sentence.to_tree() if hasattr(sentence, "to_tree") else sentence
    except ParseException as error:
        raise JaxtreeError(f"the sentence is not a tree: {error}") from None
    nodes, parents = preorder(root, lambda node: node.children)
    # The library's own word 0 joins several roots, as ours does, but has a form and a relation.
    tokens = [node.token if node.token["id"] else {"id": 0, "head": -1} for node in nodes]
    if hasattr(sentence, "to_tree") and sum(token["id"] > 0 for token in tokens) < sum(
        isinstance(t["id"], int) for t in sentence
    ):
        raise JaxtreeError("some words do not lead to the root, so the sentence is not a tree")
    facts: dict[str, Any] = {}
    for name in dict.fromkeys(name for token in tokens for name in token):
        cells = [token.get(name) for token in tokens]
        texts = (conllu.known(name, serialize_field(cell)) if cell else None for cell in cells)
        facts[name] = cells if name in ("id", "head") else list(texts)
    labels = [
        None if cell is None else str(cell)
        for cell in facts[conllu.label_column(tuple(facts), column)]
    ]
    facts[INPUT_INDEX] = np.argsort(np.argsort(facts["id"]))
    notes = {key: value for key, value in (root.metadata or {}).items() if value is not None}
    return [Tree(parents, labels, notes.pop("sent_id", None), notes, facts)]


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
