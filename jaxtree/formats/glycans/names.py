"""The grammar of a sugar's name, and the one spelling that its other spellings stand for."""

import re
from functools import lru_cache
from typing import NamedTuple

_KETOSES = "Fru|Tag|Sor|Psi|Xul|Xlu|Rul|Sed|Neu|Kdn|KDN|Kdo|KDO|Ko|Dha|Pse|Leg|Aci|Fus|Sia|NulO"
_OTHERS = (
    "Glc|Gal|Man|Gul|Alt|All|Tal|Ido|Fuc|Rha|Qui|Ara|Lyx|Xyl|Rib|Api|Ery|Thre|Oli|Tyv|Abe|Par|Dig"
    "|Col|Asc|Cym|Bac|Mur|Pau|Yer|Per|Vio|Pne|Aco|Ace|Ins|Ino|Sug|Tet|Pen|Hex|Hep|Oct|Non"
)
STEMS = f"{_OTHERS}|{_KETOSES}".split("|")
"""The symbols of monosaccharides, and of classes of them such as `Hex`."""

_USUALLY_L = {"Fuc", "Rha", "Ido", "Ara", "Alt", "Sor", "Api", "Col"}

_STEM = f"(?:{_OTHERS}|{_KETOSES})"
# The last letter may be a ring or an anomer, as in Galf or Galb, but Mannitol holds no stem.
STEM = re.compile(rf"{_STEM}(?=[pf]?[ab]?(?![a-z]))")
_CONFIGURATION = "Gro|Ery|Thr|Rib|Ara|Xyl|Lyx|All|Alt|Glc|Man|Gul|Ido|Gal|Tal"
_AT = r"[1-9?](?:/[1-9])*"
_NOT_A_GROUP = rf"{STEM.pattern}|(?<![0-9ON])(?<!Ala)Lac|Le[xy]?(?![c-z])|Tn|Ulos|Sp[0-9]"
# A final a or b is an anomer, as in Neu5Aca, except in the few groups that end so.
_GROUP = (
    rf"(?:[AG]c(?!h)|NH2|NHex|Ala|Gra|Dhpa|Hb|AEP|PE(?!t)|(?!{_NOT_A_GROUP})[A-Z][a-z]{{0,2}}[c-z]"
    r"|[ANOPC]|S(?!p[0-9])|(?<=[0-9C])[FI]|(?<=[SON])H)++"
)
ENCLOSED = rf"[(\[](?![^)\]]{{0,40}}{STEM.pattern})(?:[1-9?][0-9,/-]*+[A-Z][\w,/-]*+|[AG]c)[)\]]"
"""Substituents in brackets, which are no branch: `(6S)`, `[3OSO3]`, `[2Me,4Me]`."""

_BEFORE = rf"{ENCLOSED}|[1-9]-?(?:O-?)?(?:SO3|H2PO3|Su|S|P|N?Ac|Me)(?![a-ce-z])-?"
_AFTER = (
    rf"{ENCLOSED}|[1-9](?:,[1-9])+{_GROUP}(?:[2-6](?![A-Z,]))?|(?:{_AT})?{_GROUP}"
    r"|[1-9](?:en|ulo|,[1-9]lactone)"
)
_ANHYDRO = "[1-9](?:,[1-9])?-[Aa]nhydro-?"
_PARTS = {
    "before": f"(?:{_BEFORE})*+",  # (6S), 6S or 9-O-Ac-
    "anhydro": f"(?:{_ANHYDRO})?",
    "hand": r"(?:[DL]-|(?:[DL]{2}|D/L|\?)-|[DL]{1,2}(?=[A-Z0-9]|manHep))?",
    "prefix": rf"(?:{_ANHYDRO}|[0-9](?:,[1-9])*[de]|dd?|c(?=Neu))*+",
    "stem": rf"(?:(?:{_CONFIGURATION}){{1,2}}(?:Pen|Hex|Hep|Oct|Non)|HepGlc|manHep|{_STEM})",
    "ring": "[pf]?+",
    "after": f"(?:{_AFTER})*+",  # NAc, 6S, 5,9Ac2 or [3S,6S]
    "ending": r"(?:-?(?:(?:it)?ol|[Uu]los(?:onic|aric)|onic|aric|uronic))?+",
}
NAME = re.compile("".join(f"(?P<{part}>{pattern})" for part, pattern in _PARTS.items()))
"""A name in any spelling."""

_SUBSTITUENT = re.compile(
    r"(?P<at>[1-9?](?:[,/][1-9])*)?-?(?P<group>(?:O-)?(?:H2PO3|O?[SP]O[34]|[A-Za-z]+))"
    r"(?:(?<=[A-Za-z])[2-6](?![A-Za-z,/-]))?"
)
_GROUP_SPELLINGS = {
    **dict.fromkeys(["SO3", "SO4", "Su"], "S"),
    **dict.fromkeys(["H2PO3", "PO3", "PO4"], "P"),
    **dict.fromkeys(["PE", "PEtn", "EtnP"], "PEtN"),
    "PC": "PCho",
}
_STEM_SPELLINGS = {"KDN": "Kdn", "KDO": "Kdo", "manHep": "ManHep"}

AGLYCONE = (
    r"(?i:(?:[ON]-)?(?:Ala|Arg|Asn|Asp|Cys|Gln|Gly|His|Hyl|Hyp|Ile|Leu|Lys|Met|Phe|Pro|Ser|Thr"
    r"|Trp|Tyr|Val)(?:/(?:Ser|Thr))?|Protein|Peptide|Cer(?:amide)?|Sph|DAG|PA|Lipid ?A?"
    r"|(?:P?P-)?(?:Dol|Und)|Sp[0-9]*|2-?A[AB]|AEAB|APTS|pNP|PAA|[BH]SA|Biotin"
    r"|[UGCA][DM]P|R?OH|OME)"
)
"""What a glycan hangs from: an amino acid, a lipid, a nucleotide, a tag or an array's spacer."""


class Sugar(NamedTuple):
    """The parts of a name. `str` of it is the standard spelling, that of SugarBase.

    Attributes:
        stem: Such as `Glc`, `Hex` or `ManHep`.
        hand: `D-` or `L-` where it is not the stem's usual one, or `LD` and the like.
        prefix: Such as `6d` or `4e`.
        ring: `f` for a furanose. A pyranose has no mark.
        head: The groups whose carbon goes without saying, such as `NAc` or `A`.
        groups: Each other substituent after its carbon, such as `("6", "S")` or `("?", "Me")`.
        anhydro: Such as `3,6-Anhydro-`.
        ending: Such as `-ol`.
    """

    stem: str
    hand: str = ""
    prefix: str = ""
    ring: str = ""
    head: str = ""
    groups: tuple[tuple[str, str], ...] = ()
    anhydro: str = ""
    ending: str = ""

    def __str__(self) -> str:
        by_carbon = sorted(self.groups, key=lambda group: group[0])
        groups = "".join(at.replace("?", "O") + group for at, group in by_carbon)
        core = self.prefix + self.stem + self.ring + self.head
        return self.anhydro + self.hand + core + groups + self.ending

    @property
    def anomeric_carbon(self) -> int:
        """The carbon that the bond to a parent starts at."""
        is_ketose = re.fullmatch(_KETOSES, self.stem) or "ulos" in self.ending.lower()
        return 2 if is_ketose else 1


def usual_hand(stem: str) -> str:
    """`D-` or `L-`, whichever a bare stem stands for."""
    return "L-" if stem in _USUALLY_L else "D-"


@lru_cache(maxsize=8192)
def sugar(name: str) -> Sugar | None:
    """The parts of a name in any spelling, or None if it is not a sugar's.

    >>> [str(sugar(name)) for name in ["NeuNAc", "DNeup5Ac[9A]", "[6OSO3]Gal", "DFucp"]]
    ['Neu5Ac', 'Neu5Ac9Ac', 'Gal6S', 'D-Fuc']
    """
    if not (parts := NAME.fullmatch(name)):
        return None
    stem = _STEM_SPELLINGS.get(parts["stem"], parts["stem"])
    hand = parts["hand"] + "-" * (len(parts["hand"]) == 1)
    head, groups = "", []
    written = f"{parts['after']} {parts['before']}".replace("NH2", "N")
    # In GLYCAM's brackets, A is an acetyl and not an acid.
    for found in _SUBSTITUENT.finditer(re.sub(r"(?<=[0-9])A(?=[,\]])", "Ac", written)):
        if found["at"]:
            group = re.sub(r"^O-?(?=[A-GI-Z])", "", found["group"])
            groups += [(at, _GROUP_SPELLINGS.get(group, group)) for at in found["at"].split(",")]
        else:
            head += re.sub("^N(?:ac|AC)$", "NAc", found["group"])
    if stem == "Neu" and "5" not in dict(groups) and (acyl := re.match("N?([AG]c)", head)):
        head, groups = head[acyl.end() :], [*groups, ("5", acyl[1])]
    if head == "N" and ("2", "S") in groups:
        head, groups = "NS", [group for group in groups if group != ("2", "S")]
    head, *unplaced = re.split("O(?=[A-Z])", head)
    return Sugar(
        stem,
        hand="" if stem in STEMS and hand == usual_hand(stem) else hand,
        prefix=parts["prefix"],
        ring=parts["ring"].replace("p", ""),
        head=head,
        groups=(*groups, *(("?", group) for group in unplaced)),
        anhydro=parts["anhydro"],
        ending=parts["ending"] and "-" + parts["ending"].lstrip("-").removeprefix("it").lower(),
    )


def standard(name: str) -> str:
    """The standard spelling of a name, or the name itself if it is not in the grammar."""
    return str(sugar(name) or name)
