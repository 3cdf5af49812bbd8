"""KEGG Chemical Function entries: a NODE table and an EDGE table, ended by `///`."""

import re
from collections import Counter

from jaxtree.errors import JaxtreeError
from jaxtree.formats.glycans import glycan
from jaxtree.formats.records import Format, Records, Tree, excerpt, numbered

_SUBSTITUENTS = {"S", "P", "Me", "Ac", "EtnP", "PE", "PC"}
_AGLYCONE = re.compile(
    r"(?i)Asn|Ser|Thr|Ser/Thr|Hyl|Hyp|Protein|Cer|Sph|R|P?P-(?:Dol|Und)|Dol|Sp\d+"
)
_END = re.compile(r"([0-9]+)(?::([ab?]?)([0-9]{1,2}(?:[/|][0-9]{1,2})*|\??))?")
_STEMS = "Glc Gal Man Fuc Rha Qui Xyl Ara Rib Api Ido Gul All Alt Tal Fru Mur Hex Neu Kdn Kdo"
_NAMES = [
    *(stem + ending for stem in _STEMS.split() for ending in ("", "f", "A", "N", "NAc")),
    *("Neu5Ac", "Neu5Gc", *_SUBSTITUENTS),
]
# By their lower case, in which RINGS writes them.
_SPELLINGS = {name.lower(): name for name in _NAMES} | {"neuac": "Neu5Ac", "neugc": "Neu5Gc"}
_USUALLY_L = ("Fuc", "Rha", "Ido", "Ara", "Alt", "Sor")


def split(text: str) -> Records:
    """`///` ends an entry."""
    return numbered(text.split("///"))


def parse(text: str, *, linkages: bool = False) -> list[Tree]:
    """Sulfates and the like join their sugar's label; the protein or lipid is left out."""
    sections = _sections(text)
    if "BRACKET" in sections:
        raise glycan.not_a_tree("a repeat (BRACKET)")
    nodes = _table(sections, "NODE", 2)
    names = {number: _name(name) for number, name, *_ in nodes}
    if len(names) < len(nodes):
        raise JaxtreeError("two nodes have the same number")
    if "*" in names.values():
        raise glycan.not_a_tree("a repeat (*)")
    edges = [_edge(row, names) for row in _table(sections, "EDGE", 3)]
    entry = sections.get("ENTRY", [[]])[0]
    tree = glycan.from_edges(*_sugars_only(names, edges), linkages)
    return [tree._replace(id=entry[0] if len(entry) > 1 else None)]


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


def _name(name: str) -> str:
    is_handed = re.match(r"[DL][A-Z][a-z]{2}", name) or (
        name[0] in "dlDL" and name[1:].lower() in _SPELLINGS
    )
    if not is_handed:
        return _SPELLINGS.get(name.lower(), name)
    hand, sugar = name[0].upper(), _SPELLINGS.get(name[1:].lower(), name[1:])
    return sugar if hand == ("L" if sugar.startswith(_USUALLY_L) else "D") else f"{hand}-{sugar}"


def _edge(row: list[str], names: dict[str, str]) -> glycan.Edge:
    ends = []
    for word in row[1:3]:
        if not (end := _END.fullmatch(word)) or end[1] not in names:
            raise JaxtreeError(f"edge {excerpt(row[0])} has the end {excerpt(word)}, not a node")
        ends.append((end[1], end[2] or "", (end[3] or "?").replace("|", "/")))
    # The child is usually first. An anomer marks it for sure, as does a lone substituent.
    (_, first_anomer, first_carbon), (second, second_anomer, _) = ends
    hangs = names[second] in _SUBSTITUENTS and first_carbon not in "1?"
    if not first_anomer and (second_anomer or hangs):
        ends.reverse()
    (child, anomer, carbon), (parent, _, position) = ends
    return glycan.Edge(parent, child, f"{anomer or '?'}{carbon}-{position}")


def _sugars_only(
    names: dict[str, str], edges: list[glycan.Edge]
) -> tuple[dict[str, str], list[glycan.Edge]]:
    children, parents = Counter(edge.parent for edge in edges), Counter(e.child for e in edges)
    groups = {n for n, name in names.items() if name in _SUBSTITUENTS and parents[n] == 1}
    aglycones = {n for n, name in names.items() if _AGLYCONE.fullmatch(name) and not parents[n]}
    sugars = {
        number: name
        for number, name in names.items()
        if number not in groups and number not in aglycones
    }
    attached = {edge.child: edge for edge in edges}
    bonds = []
    for parent, child, bond in sorted(edges, key=lambda edge: glycan.carbons(edge.bond)):
        if child in groups:
            if not children[child] and parent in sugars:
                position = bond.partition("-")[2].replace("?", "O")
                sugars[parent] = (sugars[parent] + position + names[child]).replace("N2S", "NS")
        elif parent in groups:
            # A bridge, as in Man1P(a1-6)Glc.
            own, above = bond.partition("-")[0], attached[parent]
            sugars[child] += own[1:] + names[parent]
            bonds.append(glycan.Edge(above.parent, child, f"{own}-{above.bond.partition('-')[2]}"))
        else:
            bonds.append(glycan.Edge(parent, child, bond))
    if any(edge.parent in groups and edge.child in groups for edge in edges):
        raise JaxtreeError("a chain of substituents has no IUPAC-condensed name here")
    return sugars, [edge for edge in bonds if edge.parent not in aglycones]


FORMAT = Format(parse, split, endings=(".kcf",))
