"""WURCS 2.0, one glycan a line: `WURCS=2.0/counts/[kinds of residue]/residues/bonds`."""

import re
from functools import lru_cache, partial
from string import ascii_letters

from jaxtree.errors import JaxtreeError
from jaxtree.formats.glycans import glycan, residues
from jaxtree.formats.parsing.buffers import BufferFormat
from jaxtree.formats.parsing.records import excerpt

_RECORD = re.compile(
    r"(?:(\S+)\s+)?WURCS=2\.0/([0-9]+,[0-9]+,[0-9]+)(\+?)/\[(\S+)\]/([0-9]+(?:-[0-9]+)*)/(\S*)"
)
_END = re.compile(r"([a-zA-Z]+)([0-9]{1,2}|\?)(?:[nudtezx][0-9]?)?")
_ANOMER = re.compile(r"[^-_]*-([0-9?])([a-z])")
_AGLYCONE = re.compile(r"_[0-9?]@[0-9]*")
# A group between two sugars, and the same group on the child alone.
_BRIDGES = {"OPO*/3O/3=O": "OPO/3O/3=O", "OSO*/3=O/3=O": "OSO/3=O/3=O", "N*": "N", "S*": "S"}


def read(text: str) -> glycan.Graph:
    """A word before `WURCS=` is the glycan's id."""
    if not (record := _RECORD.fullmatch(text.strip())):
        raise JaxtreeError(f"{excerpt(text.strip())} is not a whole WURCS=2.0 record")
    name, counts, is_open, kinds_text, sequence, bonds_text = record.groups()
    kinds = {
        str(number): _AGLYCONE.sub("", kind)
        for number, kind in enumerate(kinds_text.split("]["), 1)
    }
    numbers, bonds = sequence.split("-"), bonds_text.split("_") if bonds_text else []
    if is_open:
        raise glycan.not_a_tree("a composition, with unknown bonds")
    if "~" in bonds_text:
        raise glycan.not_a_tree("a repeat")
    if "}" in bonds_text or "{" in bonds_text:
        raise glycan.not_a_tree("a piece with no known parent")
    if counts != (found := f"{len(kinds)},{len(numbers)},{len(bonds)}"):
        raise JaxtreeError(f"the record announces the counts {excerpt(counts)} but has {found}")
    if not kinds.keys() >= set(numbers):
        raise JaxtreeError(f"the sequence refers to a residue beyond the {len(kinds)} listed")
    codes = {_letters(position): kinds[number] for position, number in enumerate(numbers)}
    linked = [_edge(bond, codes) for bond in bonds]
    bridges = {edge.child: bridge for edge, bridge in linked}
    names = {key: residues.name(code + bridges.get(key, "")) for key, code in codes.items()}
    return glycan.Graph(names, [edge for edge, _ in linked], name)


@lru_cache(maxsize=4096)
def _letters(position: int) -> str:
    """a to z, A to Z, then aa, ab and so on."""
    letters = ""
    while position >= 0:
        position, digit = divmod(position, len(ascii_letters))
        letters, position = ascii_letters[digit] + letters, position - 1
    return letters


def _edge(bond: str, codes: dict[str, str]) -> tuple[glycan.Edge, str]:
    """The bond, and what a bridge in it adds to the child's code."""
    sides, _, bridge = bond.replace("^X", "").partition("*")
    ends = [_end(side, bond, codes) for side in sides.split("-")]
    if len(ends) != 2:
        raise glycan.not_a_tree(f"a bond that does not join two residues ({excerpt(bond)})")
    # The child bonds through its anomeric carbon. If both do, or neither, it is the later residue.
    ends.sort(key=lambda end: (end[2] != "", len(end[0]), end[0].swapcase()))
    (parent, position, _), (child, carbon, anomer) = ends
    edge = glycan.Edge(parent, child, f"{anomer or '?'}{carbon}-{position}")
    return edge, bridge and f"_{carbon}*{_BRIDGES.get(bridge, bridge)}"


def _end(side: str, bond: str, codes: dict[str, str]) -> tuple[str, str, str]:
    """A residue, its possible carbons, and its anomer if the bond is at the anomeric carbon."""
    residue, carbons = _side(side)
    if residue not in codes:
        raise JaxtreeError(f"{excerpt(bond)} is not a plain bond between the record's residues")
    anomer = _ANOMER.match(codes[residue])
    if not anomer or anomer[1] != carbons:
        return residue, carbons, ""
    return residue, carbons, anomer[2] if anomer[2] in "ab" else "?"


@lru_cache(maxsize=4096)
def _side(side: str) -> tuple[str, str]:
    """The residue and carbons of `a3|a6`, or no residue if the text is of another form."""
    choices = [_END.fullmatch(choice) for choice in side.split("|")]
    found = [choice for choice in choices if choice]
    if len(found) < len(choices):
        return "", ""
    if len({choice[1] for choice in found}) > 1:
        raise glycan.not_a_tree("a piece with no known parent")
    return found[0][1], "/".join(choice[2] for choice in found)


FORMAT = BufferFormat(partial(glycan.parse_graphs, read), endings=(".wurcs",))
