"""Python source: an `ast` node is a node, labelled by its type. The code is never run."""

import ast
import warnings

from jaxtree.errors import JaxtreeError
from jaxtree.formats.parsing.records import WARNING_FILTERS, DocumentFormat, Tree, preorder

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def parse(source: str | bytes, *, functions: bool = False) -> list[Tree]:
    """One tree for the module or, with `functions`, one for each function and method."""
    try:
        with WARNING_FILTERS, warnings.catch_warnings(action="ignore"):
            module = ast.parse(source)
    except SyntaxError as error:
        place = f", line {error.lineno}" if error.lineno else ""
        raise JaxtreeError(f"not valid Python: {error.msg}{place}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise JaxtreeError(
            f"Python cannot parse it: {error or 'it is nested too deeply'}"
        ) from None
    return trees(module, functions)


def trees(root: ast.AST, functions: bool = False) -> list[Tree]:
    """The tree of an `ast` node, or those of the functions in it under their dotted names."""
    if not functions:
        return [_tree(root, None)]
    nodes, parents = preorder(root, _children)
    names: list[str] = []
    for node, parent in zip(nodes, parents, strict=True):
        outer = names[parent] if names else ""
        names.append(
            f"{outer}.{node.name}" if isinstance(node, (*_FUNCTIONS, ast.ClassDef)) else outer
        )
    named = zip(nodes, names, strict=True)
    return [_tree(node, name[1:]) for node, name in named if isinstance(node, _FUNCTIONS)]


def _children(node: ast.AST) -> list[ast.AST]:
    return list(ast.iter_child_nodes(node)) if node._fields else []


def _tree(root: ast.AST, name: str | None) -> Tree:
    nodes, parents = preorder(root, _children)
    # An operator or a context has no place of its own, and takes its parent's.
    lines: list[int] = []
    for node, parent in zip(nodes, parents, strict=True):
        lines.append(getattr(node, "lineno", None) or (lines[parent] if lines else 1))
    return Tree(parents, [type(node).__name__ for node in nodes], name, {}, {"line": lines})


FORMAT = DocumentFormat(parse, endings=(".py",))
