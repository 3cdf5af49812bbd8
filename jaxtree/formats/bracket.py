"""The bracket notation of tree edit distance tools: `{a{b}{c}}`."""

import re
from functools import partial
from itertools import repeat

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.formats import nesting
from jaxtree.formats.records import Format, Tree, excerpt
from jaxtree.trees.forest import Forest

_MISSING = r"\?"
_NODE = re.compile(r"\{((?:[^{}\\]+|\\.?)*+)(\}?)([^{]*)", re.DOTALL)
_ESCAPE = re.compile(r"\\([{}\\])")
_NEEDS_ESCAPE = re.compile(r"[{}]|\\(?=[{}\\]|\??\Z)")


def parse(text: str) -> list[Tree]:
    """A label is everything from an opening brace to the next brace, spaces included."""
    before, *pieces = text.split("{")
    _check_blank(before)
    escaped = "\\" in text
    trees = []
    parents: list[int] = []
    labels: list[str] = []
    current = -1
    nodes = _NODE.findall(text) if escaped else map(str.partition, pieces, repeat("}"))
    for label, closes, after in nodes:
        parents.append(current)
        if not closes:
            current = len(labels)
        labels.append(label)
        for character in after:
            if character == "}" and current >= 0:
                current = parents[current]
            elif not character.isspace():
                _check_blank(after.replace("}", "").strip() or "}")
        if current < 0:
            trees.append(Tree(parents, list(map(_read, labels)) if escaped else labels))
            parents, labels = [], []
    if parents:
        plain = _ESCAPE.sub("", text)
        raise nesting.unclosed(plain.count("{") - plain.count("}"), "{")
    return trees


def write(forest: Forest) -> list[str]:
    """Braces in labels are escaped with a backslash."""
    closers = np.array("}", object) * nesting.brackets_closed(forest)
    return nesting.joined(forest, (nesting.spelled(forest, _opening) + closers).tolist())


def _check_blank(text: str) -> None:
    if text := text.strip():
        if text[0] == "}":
            raise nesting.unopened("}")
        raise JaxtreeError(f"{excerpt(text)} does not follow a '{{', so it is no node's label")


def _read(label: str) -> str | None:
    return None if label == _MISSING else _ESCAPE.sub(r"\1", label)


def _opening(label: str | None) -> str:
    return "{" + (_MISSING if label is None else _NEEDS_ESCAPE.sub(r"\\\g<0>", label))


FORMAT = Format(
    parse, partial(nesting.balanced_lines, opener="{", closer="}"), write, endings=(".bracket",)
)
