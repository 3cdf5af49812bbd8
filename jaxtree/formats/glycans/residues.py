"""The name of a residue from its WURCS code, which GlycoCT's residues are turned into as well.

A code such as `a2122h-1b_1-5_2*NCC/3=O` has a skeleton with a letter for each carbon, the
anomeric carbon and its anomer, the ring, and each substituent after its carbon. In the skeleton,
1 and 2 are a hydroxyl to the left and to the right in the Fischer projection, x is either, d is
deoxy, a is anomeric, and an end is h (CH2OH), m (CH3) or A (COOH).
"""

import re
from functools import lru_cache

from jaxtree.formats.glycans.names import Sugar, usual_hand

CONFIGURATIONS = {
    **{"gro": "2", "ery": "22", "thr": "12"},
    **{"rib": "222", "ara": "122", "xyl": "212", "lyx": "112"},
    **{"all": "2222", "alt": "1222", "glc": "2122", "man": "1122"},
    **{"gul": "2212", "ido": "1212", "gal": "2112", "tal": "1112"},
}
"""The stereocentres of each configuration in its D form."""

MIRROR = str.maketrans("1256", "2165")

GROUPS = {
    "OCC/3=O": "Ac",
    "OCCO/3=O": "Gc",
    "OC=O": "Fo",
    "OC": "Me",
    "OCC": "Et",
    "OSO/3=O/3=O": "S",
    "OPO/3O/3=O": "P",
    "OPOPO/5O/5=O/3O/3=O": "PP",
    "OPOCCN/3O/3=O": "PEtN",
    "OPOPOCCN/5O/5=O/3O/3=O": "PPEtN",
    "OPOCCNC/7C/7C/3O/3=O": "PCho",
    "OCCCCO/6=O/3=O": "Suc",
    "N": "N",
    "NCC/3=O": "NAc",
    "NCCO/3=O": "NGc",
    "NC=O": "NFo",
    "NC": "NMe",
    "NSO/3=O/3=O": "NS",
    "NCCCCO/6=O/3=O": "NSuc",
    "S": "SH",
    "C": "CMe",
    **{halogen: halogen for halogen in ("F", "Cl", "Br", "I")},
}
"""The symbol of each substituent, by its WURCS code."""

PYRUVATE = "OCO*/3CO/6=O/3C"
LACTYL_ETHER = "OC^RCO/4=O/3C"

_D_SUGARS = {
    **{f"a{centres}h": stem.title() for stem, centres in CONFIGURATIONS.items() if centres[1:]},
    **{"a12h": "Thre", "a2112m": "Fuc", "a1122m": "Rha", "a2122m": "Qui", "ad122m": "Oli"},
    **{"a1d22m": "Tyv", "a2d12m": "Abe", "a2d22m": "Par", "ad222m": "Dig", "a26h": "Api"},
    **{"ha122h": "Fru", "ha112h": "Tag", "ha212h": "Sor", "ha222h": "Psi", "ha12h": "Xul"},
    **{"ha1222h": "Sed", "Aad1122h": "Kdo", "Aa11122h": "Ko", "Aad21122h": "Kdn"},
}
_SKELETONS = {
    **{
        code: Sugar(stem, "" if hand == usual_hand(stem) else hand)
        for skeleton, stem in _D_SUGARS.items()
        for hand, code in [("D-", skeleton), ("L-", skeleton.translate(MIRROR))]
    },
    **{"a1d21m": Sugar("Col"), "Aad112A": Sugar("Dha")},
    **{"a11221h": Sugar("ManHep", "LD"), "a11222h": Sugar("ManHep", "DD")},
    **{"axxxh": Sugar("Pen"), "axxxxh": Sugar("Hex"), "axxxxxh": Sugar("Hep")},
    **{
        f"a21{four}{five}A": Sugar("ThrHex", "L-", "4d", head="A", groups=(("4", "en"),))
        for four in "ef"
        for five in "EF"
    },
}
# These have a nitrogen at each of some carbons, and name only what is on it: Neu5Ac, Leg5Ac7Ac.
_AMINO_SUGARS = [
    ("Aad21122h", ["5"], Sugar("Neu")),
    ("Aad21122m", ["5", "7"], Sugar("Leg")),
    ("Aad21122m", ["5"], Sugar("Neu", prefix="9d")),
    ("Aad11122m", ["5", "7"], Sugar("Leg", prefix="4e")),
    ("Aad21112m", ["5", "7"], Sugar("Leg", prefix="8e")),
    ("Aad22111m", ["5", "7"], Sugar("Pse")),
    ("Aad21111m", ["5", "7"], Sugar("Aci")),
]
_CODE = re.compile(r"(?P<skeleton>\w+?)(?:-(?P<anomeric>[0-9?])[a-z])?(?:_(?P<rest>.*))?")
_OPEN_ENDS = {"h": "-ol", "A": "-onic"}

Groups = list[tuple[str, str]]


@lru_cache(maxsize=4096)
def name(code: str) -> str:
    """The residue's IUPAC name or, where it has none here, its code without the anomer."""
    if not (parts := _CODE.fullmatch(code)):
        return code
    skeleton, anomeric = parts["skeleton"], parts["anomeric"]
    # ^X says that the stereochemistry of an atom is unknown, which goes without saying.
    pieces = sorted(filter(None, (parts["rest"] or "").replace("^X", "").split("_")), key=_place)
    if anomeric and f"{anomeric}-?" in pieces:
        # With the anomer gone, an unknown ring says no more than WURCS's u does.
        pieces.remove(f"{anomeric}-?")
        skeleton, anomeric = re.sub("^a", "u", skeleton).replace("a", "U"), None
    sugar = _sugar(skeleton, anomeric, pieces)
    return str(sugar) if sugar else "_".join([skeleton + f"-{anomeric}x" * bool(anomeric), *pieces])


def _place(piece: str) -> tuple[bool, str]:
    return "*" in piece, piece


def _sugar(skeleton: str, anomeric: str | None, pieces: list[str]) -> Sugar | None:
    rings = [piece for piece in pieces if "*" not in piece]
    groups = _groups([piece for piece in pieces if "*" in piece])
    skeleton, ring, ending = skeleton.replace("u", "a").replace("U", "a"), "", ""
    if anomeric:
        closed = {f"{anomeric}-{skeleton.find('a') + size}": size for size in (4, 5)}
        own = [piece for piece in rings if piece in closed]
        if len(own) != 1:
            return None
        rings.remove(own[0])
        ring = "f" * (closed[own[0]] == 4)
    elif "a" not in skeleton:
        if skeleton[0] not in _OPEN_ENDS or skeleton[-1] == "A":
            return None
        skeleton, ending = "a" + skeleton[1:], _OPEN_ENDS[skeleton[0]]
    is_anhydro = len(rings) == 1 and re.fullmatch("[1-9]-[1-9]", rings[0]) and ending != "-onic"
    if rings and not (is_anhydro and skeleton[int(rings[0][-1]) - 1 :][:1] != "A"):
        return None
    sugar = _substituted(skeleton, groups)
    anhydro = "".join(f"{ends.replace('-', ',')}-Anhydro-" for ends in rings)
    return sugar and sugar._replace(ring=ring, ending=ending, anhydro=anhydro)


def _groups(pieces: list[str]) -> Groups:
    """The carbon and symbol of each substituent. One with no symbol keeps `*` and its code."""
    groups = []
    for piece in pieces:
        at, _, code = piece.partition("*")
        if code == PYRUVATE and re.fullmatch("[1-9?]-[1-9?]", at):
            groups += [(carbon, "Pyr") for carbon in at.split("-")]
        else:
            is_known = code in GROUPS and re.fullmatch(r"[1-9?](?:\|[1-9])*", at)
            groups.append((at.replace("|", "/"), GROUPS[code] if is_known else f"*{code}"))
    return groups


def _substituted(skeleton: str, groups: Groups) -> Sugar | None:
    """The sugar with this skeleton, taken as an aldose or ketose, and these substituents."""
    amines = {at for at, group in groups if group.startswith("N")}
    for code, carbons, amino_sugar in _AMINO_SUGARS:
        if code == skeleton and amines >= set(carbons):
            bare = [(at, g.removeprefix("N") if at in carbons else g) for at, g in groups]
            return _with_groups(amino_sugar, [group for group in bare if group[1]])
    if not (sugar := _plain_sugar(skeleton)):
        return None
    if sugar.stem == "Api":
        return _with_groups(sugar, groups, ("3", "*CO")) if ("3", "*CO") in groups else None
    amine = next((group for at, group in groups if at == "2" and group.startswith("N")), None)
    if amine is None or skeleton[0] != "a":
        return _with_groups(sugar, groups)
    head, implied = amine, [("2", amine)]
    if amine not in ("N", "NAc", "NGc", "NS"):
        head, groups = "N", [*groups, ("2", amine[1:])]
    if skeleton == "a2122h" and ("3", f"*{LACTYL_ETHER}") in groups:
        muramic_acid = Sugar("Mur", head="" if amine == "N" else head)
        return _with_groups(muramic_acid, groups, *implied, ("3", f"*{LACTYL_ETHER}"))
    # SugarBase writes GalNAcA, but GalAN.
    head = head + sugar.head if head == "NAc" else sugar.head + head
    return _with_groups(sugar._replace(head=head), groups, *implied)


def _with_groups(sugar: Sugar, groups: Groups, *implied: tuple[str, str]) -> Sugar | None:
    """The sugar with the groups that its name does not imply, unless one has no spelling."""
    groups = [group for group in groups if group not in implied]
    if any(group[0] == "*" or (at == "?" and group[0] == "N") for at, group in groups):
        return None
    return sugar._replace(groups=(*sugar.groups, *groups))


def _plain_sugar(skeleton: str) -> Sugar | None:
    """A listed skeleton, or one that differs from it by an acid or no oxygen at the last carbon."""
    if skeleton in _SKELETONS:
        return _SKELETONS[skeleton]
    sugar = _SKELETONS.get(skeleton[:-1] + "h")
    if sugar and skeleton[-1] == "m":
        return sugar._replace(prefix=f"{len(skeleton)}d")
    return sugar._replace(head="A") if sugar and re.fullmatch("a....A", skeleton) else None
