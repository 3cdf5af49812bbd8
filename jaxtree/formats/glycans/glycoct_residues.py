"""A GlycoCT residue as a WURCS code, so that it gets the same name in both notations."""

import re
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from jaxtree.formats.glycans import residues

_SIZES = {"TRI": 3, "TET": 4, "PEN": 5, "HEX": 6, "HEP": 7, "OCT": 8, "NON": 9, "DEC": 10}
_SUGAR = re.compile(
    rf"[abxo]-(?P<stems>(?:[dlx](?:{'|'.join(residues.CONFIGURATIONS)})-)*)"
    rf"(?P<size>{'|'.join(_SIZES)})-(?P<first>[0-9x]):(?P<last>[0-9x])"
    r"(?P<changes>(?:\|(?:[1-9]:(?:d|a|keto|aldi)|[1-9],[1-9]:en))*)"
)
_RELATIVE = str.maketrans("12", "34")

_CODES = {symbol: code for code, symbol in residues.GROUPS.items()}
_ON_OXYGEN = {
    **{"acetyl": _CODES["Ac"], "glycolyl": _CODES["Gc"], "formyl": _CODES["Fo"]},
    **{"methyl": _CODES["Me"], "ethyl": _CODES["Et"], "succinate": _CODES["Suc"]},
    **{"sulfate": _CODES["S"], "phosphate": _CODES["P"], "pyrophosphate": _CODES["PP"]},
    **dict.fromkeys(["phospho-ethanolamine", "phosphate>ethanolamine"], _CODES["PEtN"]),
    **dict.fromkeys(["diphospho-ethanolamine", "pyrophosphate>ethanolamine"], _CODES["PPEtN"]),
    **{"phospho-choline": _CODES["PCho"], "(r)-carboxyethyl": residues.LACTYL_ETHER},
    **{"(s)-carboxyethyl": "OC^SCO/4=O/3C", "(x)-carboxyethyl": "OCCO/4=O/3C"},
    **{"(r)-lactate": "OCC^RC/4O/3=O", "(s)-lactate": "OCC^SC/4O/3=O"},
}
_ON_CARBON = {
    **{
        form.format(name): "N" + _ON_OXYGEN[name][1:]
        for name in ("acetyl", "glycolyl", "formyl", "methyl", "succinate", "sulfate")
        for form in ("n-{}", "amino>{}")
    },
    **{"amino": "N", "n-amidino": "NCN/3=N", "thio": "S", "methyl": "C", "hydroxymethyl": "CO"},
    **{"fluoro": "F", "flouro": "F", "chloro": "Cl", "bromo": "Br", "iodo": "I"},
}
_ON_TWO_CARBONS = {
    **{"anhydro": "", "lactone": ""},
    **dict.fromkeys(["pyruvate", "(x)-pyruvate"], f"*{residues.PYRUVATE}"),
}


class Group(NamedTuple):
    """A substituent at a carbon of a sugar, whose oxygen it keeps (`o`) or replaces (`d`).

    With the atom `h` it replaces the hydrogen. One on another is named as `phosphate>methyl`.
    """

    sugar: str
    position: str
    atom: str
    name: str


@lru_cache(maxsize=4096)
def residue_name(sugar: str, groups: tuple[Group, ...]) -> str:
    """The name that WURCS would give or, if that cannot be worked out, the residue's own codes."""
    covered = {(group.position, group.name.rpartition(">")[0]) for group in groups}
    outermost = sorted(group for group in groups if (group.position, group.name) not in covered)
    backbone, pieces = _backbone(sugar, outermost), _substituents(outermost)
    if backbone and pieces is not None:
        return residues.name("_".join([backbone, *pieces]))
    return "_".join([sugar[2:], *(f"{g.position}{g.atom}:{g.name}" for g in outermost)])


def _backbone(sugar: str, groups: list[Group]) -> str | None:
    """Such as `a2122h-1x_1-5` for `b-dglc-HEX-1:5`."""
    if not (parts := _SUGAR.fullmatch(sugar)):
        return None
    carbons = _skeleton(_SIZES[parts["size"]], parts["changes"], parts["stems"])
    if not carbons:
        return None
    for carbon, letter in enumerate(carbons):
        if any(group.atom == "h" and group.position == str(carbon + 1) for group in groups):
            if letter not in "12x":
                return None
            carbons[carbon] = {"1": "5", "2": "6", "x": "X"}[letter]
    skeleton, first, last = "".join(carbons), parts["first"], parts["last"]
    if first == "0":
        return re.sub("^a", "o", skeleton).replace("a", "O")
    anomeric = str(skeleton.find("a") + 1)
    if anomeric == "0" and first == "x":
        return skeleton
    return (
        f"{skeleton}-{anomeric}x_{anomeric}-{last.replace('x', '?')}"
        if first in (anomeric, "x")
        else None
    )


def _skeleton(size: int, changes: str, stems: str) -> list[str] | None:
    """A letter for each carbon, or None if the stems do not fit the stereocentres."""
    carbons = ["h" if "keto" in changes else "a", *"x" * (size - 2), "h"]
    # A double bond goes last, since its letter tells whether the carbon is deoxy too.
    for at, change in sorted(re.findall(r"([0-9,]+):(\w+)", changes), key=lambda c: c[1] == "en"):
        for carbon in (int(each) - 1 for each in at.split(",")):
            if carbon >= size:
                return None
            carbons[carbon] = {
                "d": "m" if carbon in (0, size - 1) else "d",
                "a": "A",
                "keto": "O" if "a" in carbons[:carbon] else "a",
                "aldi": "h" if carbon == 0 else "x",
                "en": "f" if carbons[carbon] in "dm" else "F",
            }[change]
    centres = [carbon for carbon, letter in enumerate(carbons) if letter == "x"]
    # The stem that is written last stands for the lowest carbons.
    letters = "".join(map(_centres, reversed(stems.split("-")[:-1]))) or "x" * len(centres)
    if len(letters) != len(centres):
        return None
    for carbon, letter in zip(centres, letters, strict=True):
        carbons[carbon] = letter
    return carbons


def _centres(stem: str) -> str:
    hand, centres = stem[0], residues.CONFIGURATIONS[stem[1:]]
    if hand == "x":
        return "x" if stem == "xgro" else centres.translate(_RELATIVE)
    return centres.translate(residues.MIRROR) if hand == "l" else centres


def _substituents(groups: list[Group]) -> list[str] | None:
    """Such as `6*OC` for each substituent, or None if one has no known code."""
    pieces, spans = [], defaultdict(list)
    for _, position, atom, name in groups:
        at = position.replace("-1", "?")
        if name in _ON_TWO_CARBONS:
            spans[name].append(at)
        elif atom in "ox" and name in _ON_OXYGEN:
            pieces.append(f"{at}*{_ON_OXYGEN[name]}")
        elif name in _ON_CARBON:
            pieces.append(f"{at}*{_ON_CARBON[name]}")
        else:
            return None
    if any(len(ends) != 2 for ends in spans.values()):
        return None
    return pieces + ["-".join(ends) + _ON_TWO_CARBONS[name] for name, ends in spans.items()]
