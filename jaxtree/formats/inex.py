"""The INEX XML mining trees, one a line after its class: `10:1(31($) 65(4($)))`."""

import re

from jaxtree.errors import JaxtreeError
from jaxtree.formats import sexpr
from jaxtree.formats.records import Format, Tree

_LEAF = re.compile(r"\(\s*\$\s*\)")


def parse(text: str) -> list[Tree]:
    """A tag is followed by its children in brackets; `($)` only marks a leaf."""
    category, colon, tree = text.partition(":")
    if not colon or "(" in category:
        raise JaxtreeError("expected a class, a colon and a tree, such as 3:1(2($) 4($))")
    # Moving each bracket in front of its tag gives an s-expression.
    *opening, last = _LEAF.sub(" ", tree).split("(")
    moved = []
    for piece in opening:
        before, _, tag = piece.replace(")", ") ").rstrip().rpartition(" ")
        if not tag or tag == ")":
            raise JaxtreeError("a '(' has no tag before it")
        moved.append(f"{before} ({tag} ")
    body = "".join(moved) + last
    parsed = sexpr.parse(body if opening or len(last.split()) != 1 else f"({body})")
    if len(parsed) != 1:
        raise JaxtreeError(f"expected one tree after the class, but found {len(parsed)}")
    return [Tree(parsed[0].parents, parsed[0].labels, cells={"class": category.strip()})]


FORMAT = Format(parse, endings=(".inex",))
