"""Condensed GlycoCT: a RES section of sugars and substituents, and a LIN section of bonds."""

import re
from functools import partial
from itertools import chain

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.formats.glycans import glycan
from jaxtree.formats.glycans.glycoct_residues import Group, residue_name
from jaxtree.formats.parsing.buffers import BufferFormat
from jaxtree.formats.parsing.records import excerpt
from jaxtree.formats.parsing.spans import Spans

_START = re.compile(rb"^(?:ID:.*\n\s*)?RES\b", re.MULTILINE)
_RESIDUE = re.compile(r"([0-9]+)([bs]):(\S+)")
_POSITIONS = r"((?:-1|[0-9]{1,2})(?:\|[0-9]{1,2})*)"
_BOND = re.compile(rf"[0-9]+:([0-9]+)([a-z])\({_POSITIONS}\+{_POSITIONS}\)([0-9]+)[a-z]")
_NOT_TREES = {"REP": "a repeat", "UND": "a piece with no known parent", "ALT": "an alternative"}


def cut(text: bytes, is_last: bool) -> Spans:
    """A record starts at `RES`, or at an `ID:` line before it."""
    starts = [0]
    for match in _START.finditer(text):
        # The RES section of a repeat or of a loose piece follows a header line of its own.
        before = text[max(0, match.start() - 200) : match.start()].rstrip().rpartition(b"\n")[2]
        if not before.startswith((b"REP", b"Subtree", b"ALT", b"LEAD")):
            starts.append(match.start())
    data = np.frombuffer(text, np.uint8)
    records = Spans(data, np.array(starts), np.array([*starts[1:], len(text)])).trimmed()
    return records.take(records.filled())


def read(text: str) -> glycan.Graph:
    """Substituents join their sugar's label. A row of `*` may end the file."""
    words = text.rstrip().rstrip("*").replace(";", " ").split()
    name = words.pop(0)[3:] if words and words[0].startswith("ID:") else None
    for section, what in _NOT_TREES.items():
        if section in words:
            raise glycan.not_a_tree(f"{what} ({section})")
    if words[:1] != ["RES"]:
        raise JaxtreeError(f"expected RES, not {excerpt(text.strip())}")
    sugars, groups, bonds = _sections(words[1:])
    carried = _carried(sugars, groups, bonds)
    edges = []
    for parent, _, position, carbon, child in bonds:
        if child in sugars:
            if parent in groups:
                # A bridge, as in Man1P(a1-6)Glc, is part of the child's name.
                bridge = carried[parent][0]
                carried[parent] = [bridge._replace(sugar=child, position=carbon, atom="o")]
                parent, position = bridge.sugar, bridge.position
            anomer = sugars[child][0] if sugars[child][0] in "ab" else "?"
            edges.append(glycan.Edge(parent, child, f"{anomer}{_at(carbon)}-{_at(position)}"))
    by_sugar: dict[str, list[Group]] = {sugar: [] for sugar in sugars}
    for group in chain.from_iterable(carried.values()):
        by_sugar[group.sugar].append(group)
    names = {sugar: residue_name(sugars[sugar], tuple(by_sugar[sugar])) for sugar in sugars}
    return glycan.Graph(names, edges, name)


def _sections(words: list[str]) -> tuple[dict[str, str], dict[str, str], list[tuple[str, ...]]]:
    sugars: dict[str, str] = {}
    groups: dict[str, str] = {}
    bonds = []
    end = words.index("LIN") if "LIN" in words else len(words)
    for word in words[:end]:
        if not (residue := _RESIDUE.fullmatch(word)):
            raise JaxtreeError(f"{excerpt(word)} is neither a sugar nor a substituent")
        if residue[1] in sugars or residue[1] in groups:
            raise JaxtreeError(f"two residues have the number {residue[1]}")
        (sugars if residue[2] == "b" else groups)[residue[1]] = residue[3]
    for word in words[end + 1 :]:
        bond = _BOND.fullmatch(word)
        if not bond or not all(bond[i] in sugars or bond[i] in groups for i in (1, 5)):
            raise JaxtreeError(f"{excerpt(word)} is not a bond between two residues")
        bonds.append(bond.groups())
    return sugars, groups, bonds


def _at(position: str) -> str:
    return position.replace("-1", "?").replace("|", "/")


def _carried(
    sugars: dict[str, str], groups: dict[str, str], bonds: list[tuple[str, ...]]
) -> dict[str, list[Group]]:
    """Where each substituent is bonded. One on another substituent takes that one's place."""
    carried: dict[str, list[Group]] = {}
    for parent, atom, position, _, child in bonds:
        if child in groups and parent in sugars:
            carried.setdefault(child, []).append(Group(parent, position, atom, groups[child]))
        elif child in groups and parent in carried:
            outer = carried[parent][0]
            carried[child] = [outer._replace(name=f"{outer.name}>{groups[child]}")]
    if len(carried) < len(groups):
        raise glycan.not_a_tree("a substituent with no known parent")
    if any(len({group.sugar for group in places}) > 1 for places in carried.values()):
        raise glycan.not_a_tree("a substituent with two parents")
    return carried


FORMAT = BufferFormat(partial(glycan.parse_graphs, read), cut, endings=(".glycoct", ".gct"))
