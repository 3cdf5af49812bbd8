"""HTML, as the tree that a browser builds. Lexbor follows the HTML Standard's algorithm."""

import codecs
from typing import Any

from jaxtree.errors import JaxtreeError
from jaxtree.formats.markup import Builder
from jaxtree.formats.parsing.records import DocumentFormat, Tree

MAX_DEPTH = 10_000
"""The most elements that may be open at once. The algorithm's time grows with the square of it."""


def parse(
    document: str | bytes,
    *,
    attributes: bool = False,
    text: bool = False,
    element: str | None = None,
) -> list[Tree]:
    """The options are those of `Builder`. A template's content stands under its element."""
    if not document.strip():
        raise JaxtreeError("there is no element")
    builder = Builder(attributes, text, element)
    waiting = [_root(_decoded(document))]  # None stands for the end of an element.
    while waiting:
        if (node := waiting.pop()) is None:
            builder.end("")
        elif not node.is_element_node:
            builder.data(node.text_content or "")
        else:
            builder.start(tag := node.tag, node.attributes if attributes else {})
            holder = node.template_fragments() if tag == "template" else ()
            waiting.append(None)
            waiting += reversed(list((holder[0] if holder else node).iter(include_text=text)))
    return builder.found()


def _decoded(document: str | bytes) -> str | bytes:
    """A page stays bytes only if the parser should follow the encoding that it declares."""
    if isinstance(document, str) or document.isascii():
        return document
    try:
        return document.decode("utf-8-sig")  # Text in another encoding is almost never valid UTF-8.
    except UnicodeError:
        has_mark = document.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        is_declared = has_mark or b"charset" in document[:1024].lower()
        return document if is_declared else document.decode("cp1252", "replace")


def _root(document: str | bytes) -> Any:
    """Parses ever longer starts of the page, to refuse early one that would take hours."""
    from selectolax.lexbor import LexborHTMLParser

    for length in (len(document) >> shift for shift in range(30, -1, -2)):
        if length < min(2**13, len(document)):
            continue
        node = root = LexborHTMLParser(document[:length], encoding=True).root
        for _ in range(MAX_DEPTH):
            node = node and node.last_child
        if node is not None:
            raise JaxtreeError(f"elements are nested past the limit of {MAX_DEPTH:,} levels")
        # Formatting tags that are left open are repeated in each later paragraph.
        if length > 2**10 and root is not None and len(root.css("*")) > 4 * length:
            raise JaxtreeError("tags that are never closed make over four elements for each byte")
    return root


FORMAT = DocumentFormat(parse, endings=(".html", ".htm"))
