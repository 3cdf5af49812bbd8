"""XML and HTML: an element is a node, labelled by its local name."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

from jaxtree.errors import JaxtreeError
from jaxtree.formats.records import Format, Tree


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

    def _add(self, parent: int, label: str) -> int:
        self._parents.append(parent)
        self._labels.append(label)
        return len(self._labels) - 1

    def _flush(self) -> None:
        if words := "".join(self._pending).split():
            self._add(self._current, " ".join(words))
        self._pending = []


class _PageBuilder(Builder):
    """As in a browser, what follows `</body>` or `</html>` still belongs to the body."""

    _opened: frozenset[str] = frozenset()

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if tag not in self._opened:
            super().start(tag, attributes)
        if tag in ("html", "body"):
            self._opened |= {tag}

    def end(self, tag: str) -> None:
        if tag not in self._opened:
            super().end(tag)

    def close(self) -> list[Tree]:
        self._flush()
        return super().close()


def parse(
    kind: str,
    document: str | bytes,
    *,
    attributes: bool = False,
    text: bool = False,
    element: str | None = None,
) -> list[Tree]:
    """The options are those of `Builder`. No DTD or external entity is ever loaded."""
    from lxml import etree

    builder: Any = (Builder if kind == "XML" else _PageBuilder)(attributes, text, element)
    parser: Any
    if kind == "XML":
        parser = etree.XMLParser(target=builder, resolve_entities="internal", load_dtd=False)
    else:
        # libxml2 would take a page that declares nothing for Latin-1.
        parser = etree.HTMLParser(target=builder, encoding="utf-8" if _is_utf8(document) else None)
    try:
        # Unlike the parser of whole documents, the one that is fed has no limit on depth.
        for start in range(0, len(document), 2**20):
            parser.feed(document[start : start + 2**20])
        trees = parser.close()
    except (etree.LxmlError, ValueError) as error:
        raise JaxtreeError(f"not well-formed {kind}: {getattr(error, 'msg', error)}") from None
    # With a target, lxml only logs what breaks the rules of namespaces. HTML forgives bad markup.
    log = parser.feed_error_log
    for fault in log.filter_from_errors() if kind == "XML" else log.filter_from_fatals():
        raise JaxtreeError(f"not well-formed {kind}: {fault.message}, line {fault.line}")
    if not trees:
        raise JaxtreeError("there is no element" + (f" named {element!r}" if element else ""))
    return trees


def _is_utf8(document: str | bytes) -> bool:
    """Text in another encoding is almost never valid UTF-8, unless it is all ASCII."""
    if isinstance(document, str) or document.isascii():
        return False
    return document.decode(errors="ignore").encode() == document


@lru_cache(maxsize=4096)
def _local(name: str) -> str:
    return name.rpartition("}")[2]


XML = Format(partial(parse, "XML"), None, endings=(".xml", ".xhtml", ".svg", ".phyloxml"))
HTML = Format(partial(parse, "HTML"), None, endings=(".html", ".htm"))
