"""SVM-light-TK and KeLP examples: a class, then trees between `|BT|` or `|BT:name|` and `|ET|`."""

import re
from functools import partial

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.formats import sexpr
from jaxtree.formats.parsing import cutting
from jaxtree.formats.parsing.buffers import Buffer, BufferFormat, each, refuse_all_but_one
from jaxtree.formats.parsing.parts import Part
from jaxtree.formats.parsing.spans import Spans

_START = re.compile(r"\|BT(?::([^|]*))?\|")
_COMMENT = re.compile(r"#(?:\s|(?!.*\|BT))")


def cut(text: bytes, is_last: bool) -> Spans:
    """A line that starts with `#` is a comment, unless that is the first letter of its class."""
    lines = cutting.lines(text, is_last)
    marked = np.flatnonzero(lines.data[lines.starts] == ord("#")).tolist()
    comments = [line for line in marked if _COMMENT.match(lines.text(line))]
    return lines.take(np.delete(np.arange(len(lines.starts)), comments))


def parse(buffer: Buffer, *, column: str | int | None = None) -> Part:
    """`column` picks one of a line's trees, by name or by position from 0."""
    classes, texts = zip(*each(partial(_class_and_tree, column), buffer.texts()), strict=True)
    part = sexpr.parse(Buffer.of(texts))
    refuse_all_but_one(part, len(buffer), "expected one tree after |BT|")
    return part._replace(columns={"class": np.array(classes, object)})


def _class_and_tree(column: str | int | None, text: str) -> tuple[str, str]:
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
    tree = rest[2 * position + 1].partition("|ET|")[0]
    return head.partition("|")[0].strip(), tree.replace("($ -)", "")


FORMAT = BufferFormat(parse, cut, endings=(".klp", ".svmlight"))
