"""SVM-light-TK and KeLP examples: a class, then trees between `|BT|` or `|BT:name|` and `|ET|`."""

import re

from jaxtree.errors import JaxtreeError
from jaxtree.formats import sexpr
from jaxtree.formats.records import Format, Records, Tree, lines

_START = re.compile(r"\|BT(?::([^|]*))?\|")
_COMMENT = re.compile(r"#(?:\s|(?!.*\|BT))")
_LEAF = re.compile(r"\(\$ -\)")


def split(text: str) -> Records:
    """A line that starts with `#` is a comment, unless that is the first letter of its class."""
    return ((number, line) for number, line in lines(text) if not _COMMENT.match(line))


def parse(text: str, *, column: str | int | None = None) -> list[Tree]:
    """`column` picks one of a line's trees, by name or by position from 0."""
    head, *rest = _START.split(text)
    if not rest:
        raise JaxtreeError("there is no |BT| to start a tree")
    if "|ET|" not in rest[-1]:
        raise JaxtreeError("there is no |ET| to end the tree")
    names = [name or str(position) for position, name in enumerate(rest[::2])]
    if column is None and len(names) > 1:
        raise JaxtreeError(f"there are several trees; choose a column from {', '.join(names)}")
    if column is None or (isinstance(column, int) and 0 <= column < len(names)):
        position = column or 0
    elif names.count(str(column)) > 1:
        raise JaxtreeError(f"several trees are named {column!r}; choose one by its position from 0")
    elif column in names:
        position = names.index(str(column))
    else:
        raise JaxtreeError(f"there is no tree named {column!r}, only {', '.join(names)}")
    parsed = sexpr.parse(_LEAF.sub("", rest[2 * position + 1].partition("|ET|")[0]))
    if len(parsed) != 1:
        raise JaxtreeError(f"expected one tree after |BT|, but found {len(parsed)}")
    category = head.partition("|")[0].strip()
    return [Tree(parsed[0].parents, parsed[0].labels, cells={"class": category})]


FORMAT = Format(parse, split, endings=(".klp", ".svmlight"))
