"""XML, parsed by lxml. No DTD or external entity is ever loaded."""

from typing import Any

from jaxtree.errors import JaxtreeError
from jaxtree.formats.markup import Builder
from jaxtree.formats.parsing.records import DocumentFormat, Tree


def parse(
    document: str | bytes,
    *,
    attributes: bool = False,
    text: bool = False,
    element: str | None = None,
) -> list[Tree]:
    """The options are those of `Builder`."""
    from lxml import etree

    builder: Any = Builder(attributes, text, element)
    parser = etree.XMLParser(target=builder, resolve_entities="internal", load_dtd=False)
    try:
        # Unlike the parser of whole documents, the one that is fed has no limit on depth.
        for start in range(0, len(document), 2**20):
            parser.feed(document[start : start + 2**20])
        parser.close()
    except (etree.LxmlError, ValueError) as error:
        raise JaxtreeError(f"not well-formed XML: {getattr(error, 'msg', error)}") from None
    # With a target, lxml only logs what breaks the rules of namespaces.
    for fault in parser.feed_error_log.filter_from_errors():
        raise JaxtreeError(f"not well-formed XML: {fault.message}, line {fault.line}")
    return builder.found()


FORMAT = DocumentFormat(parse, endings=(".xml", ".xhtml", ".svg", ".phyloxml"))
