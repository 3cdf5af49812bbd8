"""The INEX XML mining trees, one a line after its class: `10:1(31($) 65(4($)))`."""

import re

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.formats import sexpr
from jaxtree.formats.parsing import nesting
from jaxtree.formats.parsing.buffers import Buffer, BufferFormat, each, refuse_all_but_one
from jaxtree.formats.parsing.parts import Part
from jaxtree.trees.topology import parents_from_depths

_LEAF = re.compile(r"\(\s*\$\s*\)")


def parse(buffer: Buffer) -> Part:
    """A tag is followed by its children in brackets; `($)` only marks a leaf."""
    classes, texts = zip(*each(_class_and_tree, buffer.texts()), strict=True)
    buffer = Buffer.of(texts)
    tags, (positions, kinds, depths) = sexpr.tokens(buffer, nesting.plain(buffer))
    opens = kinds == sexpr.OPEN
    is_tag = ~(opens | (kinds == sexpr.CLOSE) | (kinds == nesting.END))
    buffer.refuse(positions[opens & ~np.roll(is_tag, 1)], "a '(' has no tag before it")
    depths = depths[is_tag]
    records = buffer.record_at(tags.starts[depths == 0])
    part = Part(parents_from_depths(depths), tags.coded(), records=records)
    refuse_all_but_one(part, len(buffer), "expected one tag outside any bracket")
    return part._replace(columns={"class": np.array(classes, object)})


def _class_and_tree(text: str) -> tuple[str, str]:
    category, colon, tree = text.partition(":")
    if not colon or "(" in category:
        raise JaxtreeError("expected a class, a colon and a tree, such as 3:1(2($) 4($))")
    return category.strip(), _LEAF.sub(" ", tree)


FORMAT = BufferFormat(parse, endings=(".inex",))
