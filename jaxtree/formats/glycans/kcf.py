"""KEGG Chemical Function entries: a NODE table and an EDGE table, ended by `///`."""

import re
from functools import partial

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.formats.glycans import glycan
from jaxtree.formats.glycans.names import AGLYCONE, STEM, STEMS, standard
from jaxtree.formats.glycans.residues import GROUPS
from jaxtree.formats.parsing.buffers import BufferFormat
from jaxtree.formats.parsing.records import excerpt
from jaxtree.formats.parsing.spans import Spans

_SUBSTITUENTS = [*GROUPS.values(), "Pyr", "Cho", "PC", "EtN", "EtnP", "PE"]
_AGLYCONE = re.compile(rf"{AGLYCONE}|(?i:R)")
_END = re.compile(r"([0-9]+)(?::([ab?]?)([0-9]{1,2}(?:[/|][0-9]{1,2})*|\??))?")
_NAMES = [
    *(stem + ending for stem in STEMS for ending in ("", "f", "A", "N", "NAc", "NGc")),
    *("Neu5Ac", "Neu5Gc", "NeuAc", "NeuGc", *_SUBSTITUENTS),
]
# By their lower case, in which RINGS writes them.
_SPELLINGS = {(hand + name).lower(): hand + name for hand in ("D", "L", "") for name in _NAMES}


def cut(text: bytes, is_last: bool) -> Spans:
    """`///` ends an entry."""
    marks = np.array([mark.start() for mark in re.finditer(b"///", text)], np.intp)
    data = np.frombuffer(text, np.uint8)
    entries = Spans(data, np.append(0, marks + 3), np.append(marks, len(text))).trimmed()
    return entries.take(entries.filled())


def read(text: str) -> glycan.Graph:
    """Sulfates and the like join their sugar's label; the protein or lipid is left out."""
    sections = _sections(text)
    if "BRACKET" in sections:
        raise glycan.not_a_tree("a repeat (BRACKET)")
    nodes = _table(sections, "NODE", 2)
    names = {number: standard(_SPELLINGS.get(name.lower(), name)) for number, name, *_ in nodes}
    if len(names) < len(nodes):
        raise JaxtreeError("two nodes have the same number")
    if "*" in names.values():
        raise glycan.not_a_tree("a repeat (*)")
    edges = [_edge(row, names) for row in _table(sections, "EDGE", 3)]
    entry = sections.get("ENTRY", [[]])[0]
    return glycan.Graph(*_sugars_only(names, edges), entry[0] if len(entry) > 1 else None)


def _sections(text: str) -> dict[str, list[list[str]]]:
    sections: dict[str, list[list[str]]] = {}
    rows: list[list[str]] = []
    for line in text.strip().removesuffix("///").split("\n"):
        if not (words := line.split()):
            continue
        if words[0] in ("ENTRY", "NODE", "EDGE", "BRACKET") or line[0].isalpha():
            if words[0] in ("NODE", "EDGE") and words[0] in sections:
                raise JaxtreeError(f"there are two {words[0]} tables; end each entry with ///")
            rows = sections[words.pop(0)] = []
        rows.append(words)
    return sections


def _table(sections: dict[str, list[list[str]]], name: str, width: int) -> list[list[str]]:
    if name not in sections:
        raise JaxtreeError(f"there is no {name} table")
    count, *rows = sections[name]
    if count != [str(len(rows))]:
        raise JaxtreeError(f"{name} announces {excerpt(' '.join(count))} rows but has {len(rows)}")
    if short := [row for row in rows if len(row) < width]:
        raise JaxtreeError(f"the {name} row {excerpt(' '.join(short[0]))} is cut short")
    return rows


def _edge(row: list[str], names: dict[str, str]) -> glycan.Edge:
    ends = []
    for word in row[1:3]:
        if not (end := _END.fullmatch(word)) or end[1] not in names:
            raise JaxtreeError(f"edge {excerpt(row[0])} has the end {excerpt(word)}, not a node")
        ends.append((end[1], end[2] or "", (end[3] or "?").replace("|", "/")))
    # The child is usually first. An anomer marks it for sure, as does a lone substituent.
    (first, first_anomer, first_carbon), (second, second_anomer, second_carbon) = ends
    hangs = names[second] in _SUBSTITUENTS and first_carbon not in "1?"
    hangs |= bool(_AGLYCONE.fullmatch(names[first])) and second_carbon in "1?"
    if not first_anomer and (second_anomer or hangs):
        ends.reverse()
    (child, anomer, carbon), (parent, _, position) = ends
    return glycan.Edge(parent, child, f"{anomer or '?'}{carbon}-{position}")


def _sugars_only(
    names: dict[str, str], edges: list[glycan.Edge]
) -> tuple[dict[str, str], list[glycan.Edge]]:
    """The sugars and their bonds, with every other node left out or joined to a sugar's name."""
    above = {edge.child: edge for edge in edges}
    placed = {edge.parent for edge in edges if not edge.bond.endswith("-?")}
    sugars: dict[str, str] = {}
    # For each substituent: its sugar, the carbon, and the names from there out, such as PEtN.
    groups: dict[str, tuple[str, str, str]] = {}
    bonds = []
    for key in glycan.walk(list(names), edges)[0]:
        parent, _, bond = above.get(key, ("", key, "??-?"))
        own, _, at = bond.partition("-")
        if not _is_sugar(names[key], has_carbons=own != "??" or key in placed):
            if parent in sugars:
                groups[key] = (parent, at, names[key])
            elif parent in groups:
                groups[key] = (*groups[parent][:2], groups[parent][2] + names[key])
            continue
        # A bridge, as in Man1P(a1-6)Glc, is part of the child's name, as is a group at the root.
        bridge = names[parent] if names.get(parent) in _SUBSTITUENTS else ""
        parent, at, bridge = groups.get(parent, (parent, at, bridge))
        sugars[key] = names[key] + (bridge and own[1:].replace("?", "O") + bridge)
        if parent in sugars:
            bonds.append(glycan.Edge(parent, key, f"{own}-{at}"))
    inner = {edge.parent for edge in edges}
    for key, (sugar, at, group) in groups.items():
        if key not in inner:
            sugars[sugar] += at.replace("?", "O") + group
    return {key: standard(sugars[key]) for key in names if key in sugars}, bonds


def _is_sugar(name: str, has_carbons: bool) -> bool:
    """A name that no list holds is a sugar's if its bonds name its carbons."""
    is_other = name in _SUBSTITUENTS or _AGLYCONE.fullmatch(name)
    return not is_other and (has_carbons or bool(STEM.search(name)))


FORMAT = BufferFormat(partial(glycan.parse_graphs, read), cut, endings=(".kcf",))
