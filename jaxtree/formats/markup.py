"""What XML and HTML have in common: an element is a node, labelled by its local name."""

from collections.abc import Mapping
from functools import lru_cache

from jaxtree.errors import JaxtreeError
from jaxtree.formats.parsing.records import Tree


class Builder:
    """Turns a parser's events into trees, without the parser building one of its own.

    Args:
        attributes: Whether each attribute is a child, `@name`, before the others.
        text: Whether each run of text, and each attribute's value, is a leaf.
        element: The local name of the elements that are roots. By default, the document's root.
    """

    def __init__(self, attributes: bool = False, text: bool = False, element: str | None = None):
        self._attributes, self._text, self._element = attributes, text, element
        self._trees: list[Tree] = []
        self._parents: list[int] = []
        self._labels: list[str] = []
        self._pending: list[str] = []
        self._current = -1

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        name = _local(tag)
        if self._current < 0:
            if self._element not in (None, name):
                return
            self._parents, self._labels = [], []
            self._trees.append(Tree(self._parents, self._labels))
        elif self._pending:
            self._flush()
        self._current = self._add(self._current, name)
        if self._attributes:
            # XML gives the order of attributes no meaning.
            for key, value in sorted((_local(key), value) for key, value in attributes.items()):
                node = self._add(self._current, "@" + key)
                if self._text and value:
                    self._add(node, value)

    def data(self, text: str) -> None:
        if self._text and self._current >= 0:
            self._pending.append(text)

    def end(self, tag: str) -> None:
        if self._pending:
            self._flush()
        if self._current >= 0:
            self._current = self._parents[self._current]

    def close(self) -> list[Tree]:
        return self._trees

    def found(self) -> list[Tree]:
        """The trees of a whole document, which must have one."""
        if not self._trees:
            raise JaxtreeError(f"there is no element named {self._element!r}")
        return self._trees

    def _add(self, parent: int, label: str) -> int:
        self._parents.append(parent)
        self._labels.append(label)
        return len(self._labels) - 1

    def _flush(self) -> None:
        if words := "".join(self._pending).split():
            self._add(self._current, " ".join(words))
        self._pending = []


@lru_cache(maxsize=4096)
def _local(name: str) -> str:
    return name.rpartition("}")[2]
