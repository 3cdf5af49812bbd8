"""S-expressions and Penn Treebank brackets: `(S (NP dogs) (VP bark))`."""

import re
from functools import partial

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.formats import nesting
from jaxtree.formats.records import Format, Tree, excerpt
from jaxtree.trees.forest import Forest

_EMPTY = r"\_"
# Only ASCII spaces part words: treebanks keep a word such as `2 1/2` whole with a no-break space.
_SPECIAL = r"\t-\r\x1c-\x20()"
_TOKEN = re.compile(rf"[()]|(?:[^{_SPECIAL}\\]+|\\[{_SPECIAL}\\]?)++")
# Any other backslash is an ordinary character, as in the treebank's `1\/2`.
_ESCAPE = re.compile(rf"\\([{_SPECIAL}\\])")
_NEEDS_ESCAPE = re.compile(rf"[{_SPECIAL}]|\\(?=[{_SPECIAL}\\]|_?\Z)")


def parse(text: str) -> list[Tree]:
    """A bracket is a node named by its first word, and any other word is a leaf."""
    escaped = "\\" in text
    if escaped or not text.isascii():
        tokens = _TOKEN.findall(text)
    else:
        tokens = text.replace("(", " ( ").replace(")", " ) ").split()
    trees = []
    parents: list[int] = []
    labels: list[str | None] = []
    current, unnamed = -1, False
    for token in tokens:
        if token == "(":
            parents.append(current)
            current, unnamed = len(labels), True
            labels.append(None)
        elif current < 0:
            if token == ")":
                raise nesting.unopened(")")
            raise JaxtreeError(f"{excerpt(token)} stands outside any bracket")
        elif token == ")":
            current, unnamed = parents[current], False
            if current < 0:
                trees.append(_unwrapped(parents, list(map(_read, labels)) if escaped else labels))
                parents, labels = [], []
        elif unnamed:
            labels[current], unnamed = token, False
        else:
            parents.append(current)
            labels.append(token)
    if parents:
        raise nesting.unclosed(tokens.count("(") - tokens.count(")"), "(")
    return trees


def write(forest: Forest) -> list[str]:
    """Every node gets its own bracket."""
    closed = nesting.brackets_closed(forest)
    pieces = np.where(forest.parents < 0, "(", " (").astype(object)
    pieces += nesting.spelled(forest, _spell) + np.array(")", object) * closed
    texts = nesting.joined(forest, pieces.tolist())
    # The reader drops one unlabelled bracket around a lone child, so such a root needs another.
    children = np.bincount(forest.parents + 1, minlength=forest.num_nodes + 1)[1:]
    wrapped = ((forest.labels < 0) & (children == 1))[forest.offsets[:-1]]
    return [f"( {text})" if wrap else text for text, wrap in zip(texts, wrapped, strict=True)]


def _unwrapped(parents: list[int], labels: list[str | None]) -> Tree:
    if labels[0] is None and parents.count(0) == 1:
        return Tree([parent - 1 for parent in parents[1:]], labels[1:])
    return Tree(parents, labels)


def _read(word: str | None) -> str | None:
    if word is None or "\\" not in word:
        return word
    return "" if word == _EMPTY else _ESCAPE.sub(r"\1", word)


def _spell(label: str | None) -> str:
    return "" if label is None else _NEEDS_ESCAPE.sub(r"\\\g<0>", label) or _EMPTY


FORMAT = Format(
    parse,
    partial(nesting.balanced_lines, opener="(", closer=")"),
    write,
    endings=(".sexpr", ".sexp", ".mrg", ".ptb", ".penn"),
)
