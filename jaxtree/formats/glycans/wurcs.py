"""WURCS 2.0, one glycan a line: `WURCS=2.0/counts/[kinds of residue]/residues/bonds`."""

import re
from string import ascii_letters

from jaxtree.errors import JaxtreeError
from jaxtree.formats.glycans import glycan
from jaxtree.formats.records import Format, Tree, excerpt

_RECORD = re.compile(
    r"(?:(\S+)\s+)?WURCS=2\.0/([0-9]+,[0-9]+,[0-9]+)(\+?)/\[(\S+)\]/([0-9]+(?:-[0-9]+)*)/(\S*)"
)
_END = re.compile(r"([a-zA-Z]+)([0-9]{1,2}|\?)(?:[nudtezx][0-9]?)?")
_PHOSPHOCHOLINE = re.compile(r"([^^]+)_([0-9])\*OP\^XOCCNC/7C/7C/3O/3=O")
_ANOMER = re.compile(r"[^-_]*-([0-9?])([a-z])")
_AGLYCONE = re.compile(r"_[0-9?]@[0-9]*")
_BRIDGES = {"OPO*/3O/3=O": "P", "OSO*/3=O/3=O": "S"}


def parse(text: str, *, linkages: bool = False) -> list[Tree]:
    """A word before `WURCS=` is the glycan's id. glycowork gives each residue's name."""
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
    residues = {_letters(position): kinds[number] for position, number in enumerate(numbers)}
    linked = [_edge(bond, residues) for bond in bonds]
    bridges = {edge.child: bridge for edge, bridge in linked}
    names = {key: _name(residue) + bridges.get(key, "") for key, residue in residues.items()}
    return [glycan.from_edges(names, [edge for edge, _ in linked], linkages)._replace(id=name)]


def _letters(position: int) -> str:
    """a to z, A to Z, then aa, ab and so on."""
    letters = ""
    while position >= 0:
        position, digit = divmod(position, len(ascii_letters))
        letters, position = ascii_letters[digit] + letters, position - 1
    return letters


def _edge(bond: str, residues: dict[str, str]) -> tuple[glycan.Edge, str]:
    """The bond, and what a bridge in it adds to the child's name."""
    sides, _, bridge = bond.partition("*")
    ends = [_end(side, bond, residues) for side in sides.split("-")]
    if len(ends) != 2:
        raise glycan.not_a_tree(f"a bond that does not join two residues ({excerpt(bond)})")
    # The child bonds through its anomeric carbon. If both do, or neither, it is the later residue.
    ends.sort(key=lambda end: (end[2] != "", len(end[0]), end[0].swapcase()))
    (parent, position, _), (child, carbon, anomer) = ends
    edge = glycan.Edge(parent, child, f"{anomer or '?'}{carbon}-{position}")
    return edge, bridge and carbon.replace("?", "O") + _BRIDGES.get(bridge, f"*{bridge}")


def _end(side: str, bond: str, residues: dict[str, str]) -> tuple[str, str, str]:
    """A residue, its possible carbons, and its anomer if the bond is at the anomeric carbon."""
    choices = [_END.fullmatch(choice) for choice in side.split("|")]
    found = [choice for choice in choices if choice and choice[1] in residues]
    if len(found) < len(choices):
        raise JaxtreeError(f"{excerpt(bond)} is not a plain bond between the record's residues")
    if len({choice[1] for choice in found}) > 1:
        raise glycan.not_a_tree("a piece with no known parent")
    residue, carbons = found[0][1], "/".join(choice[2] for choice in found)
    anomer = _ANOMER.match(residues[residue])
    if not anomer or anomer[1] != carbons:
        return residue, carbons, ""
    return residue, carbons, anomer[2] if anomer[2] in "ab" else "?"


def _name(residue: str) -> str:
    """The IUPAC name or, where none is known, the residue's own code without its anomer."""
    if choline := _PHOSPHOCHOLINE.fullmatch(residue):
        return f"{_name(choline[1])}{choline[2]}PCho"
    name = glycan.iupac_name(f"WURCS=2.0/1,1,0/[{residue}]/1/")
    # For a residue that it does not know, glycowork drops the stereochemistry and the substituents.
    is_guess = name in ("Hex", "HexA", "dHex") and not re.fullmatch(r"[a-zA-Z]+(-[^*]*)?", residue)
    return name if name and not is_guess else re.sub(r"^([^-_]*-[0-9?])[ab]", r"\1x", residue)


FORMAT = Format(parse, endings=(".wurcs",))
