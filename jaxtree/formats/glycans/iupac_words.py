"""What a stretch of IUPAC text says: its brackets, and its sugars with their bonds."""

import re
import unicodedata
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from jaxtree.errors import JaxtreeError
from jaxtree.formats.glycans import names
from jaxtree.formats.glycans.names import AGLYCONE, ENCLOSED, NAME, STEM
from jaxtree.formats.parsing.records import excerpt

MAX_NAME_LENGTH = 200
NO_SUGAR = "a bond has no sugar on one side"

_TYPESET = str.maketrans(
    "\u03b1\u03b2\xdf\u2192\u2194\u2010\u2012\u2013\u2014\u2212|", "abb-------/"
)
_SPELT_OUT = re.compile(r"(a)lpha|(b)eta|<?(-)>")

_CARBONS = r"(?:[0-9]{1,2}|\?)(?:/(?:[0-9]{1,2}|\?))*+"
# With no bracket to end it, a carbon may run into the next name, as in Galb1-46dTal.
_BARE_CARBONS = r"(?:1[01]|[1-9?])(?:/[1-9?])*+"
CONDENSED_BOND = re.compile(rf"\(([ab?]?{_CARBONS}-{_CARBONS})\)")
_OWN_AND_AT = rf"(?P<own>{_CARBONS})[-,](?P<at>{_CARBONS})"
_OTHER_BONDS = {
    "(b1,4), b(1-4)": rf" ?-?(?P<outer>[ab])?-? ?\((?P<anomer>[abAB?]??)[ -]?{_OWN_AND_AT}\)",
    "(b4)": rf" ?\((?P<anomer>[ab?])-?(?P<at>{_CARBONS})\)",
    "b1-4, b1,4": rf" ?-?(?P<anomer>[ab?])[ -]?(?P<own>[1-9?])[-,](?P<at>{_BARE_CARBONS})",
    "1-4": rf"(?P<own>[12])-(?P<at>{_BARE_CARBONS})(?=[()\[\]]|-?[A-Z]+[a-z]{{2}}|\Z)",
    "b4": rf"(?P<anomer>[ab?])-?(?P<at>{_BARE_CARBONS})(?!A[AB]\Z)(?=[()\[\]A-Z]|dHex)",
}
_OTHER_FORMS = [re.compile(pattern) for pattern in _OTHER_BONDS.values()]

_BRACKETS = re.compile(rf"(?:(?!{ENCLOSED})[()\[\]]|[\s-])*+")
# A name outside the grammar: SugarBase has a few, and a residue's own code is one.
_UNLISTED = re.compile(
    rf"(?:[\w+/?*^=:>-]|(?<=[0-9]),(?=[0-9])|{ENCLOSED}){{1,{MAX_NAME_LENGTH}}}+", re.ASCII
)
_WURCS_CODE = re.compile(r"[aAhuom][aOUd]?[1-8xdefzEFZ]{2,}[hmA](?:-[1-9?]x)?(?:_\S+)?")
_WORD = re.compile(r"(?:[DL]-|[0-9]d)*[A-Z][A-Za-z]*+(?:[0-9][A-Z][A-Za-z]++)*(?:-ol)?")
# Before a name: the count of a repeat, or a bond of another form.
_NO_PREFIX = re.compile(r"^(?:[_nNmx](?![a-z])|[a-ce-tv-z]-?$|[0-9,-]+$)|[ab?][0-9?]|Lac|[+*^=:>]")
# After a name: a count, an anomer, a loose dash, or a bond of another form.
_NO_SUFFIX = re.compile(r"Lac|(?<=[a-z])(?:[2-9n]|[0-9]{2})$|[ab-]$|[ab?][0-9?]?-|[+*^=:>]")
_OTHER_THING = re.compile(rf"[nNmx]|(?i:n/?a|nan|null|none|Lac.*|Le[abxy])|{AGLYCONE}")

# After an anomer, what holds no sugar or bond is a spacer; without one, it must be a known kind.
_SPACER = rf"(?:{AGLYCONE}|(?!.*(?:{STEM.pattern}|[0-9?]-[0-9?]))[A-Za-z][\w/?'()=.-]*)"
_OPEN_END = re.compile(
    rf" ?-?(?:[ab]-?)?\((?:[ab?]?[1-9?]?-(?:[ONS]?\)-?)?{_SPACER}?\)?|[ab][12]?\)?)"
    rf"|-?[ab?][1-9?]?(?:-{_SPACER}?|{AGLYCONE})?|[12]-{_SPACER}?|-(?:{AGLYCONE}|R)|[_#]?Sp[0-9]+"
)
_AFTER_LAST_BOND = re.compile(rf"['\u2032]?{AGLYCONE}|MDPLys|R")
_GLYCAM_NAME = re.compile("[DL][A-Z][A-Za-z]{2}[pf]")
_TAGGED = re.compile(rf"-{AGLYCONE}\Z")


class Place(IntEnum):
    """Where a stretch stands: inside a record, or at its end, after a bond of some form or none."""

    INSIDE = 0
    ALONE = 1
    AFTER_CONDENSED = 2
    AFTER_OTHER = 3


class Word(NamedTuple):
    """A sugar with its bond to the parent, or a bracket, which has only a name."""

    name: str
    bond: str = ""


class Phrase(NamedTuple):
    """The words of a stretch, and the place of a root that follows it."""

    words: tuple[Word, ...]
    then: Place = Place.AFTER_OTHER


def phrase(text: str, place: Place) -> Phrase:
    """Read a stretch of a record that starts and ends between sugars.

    A sugar with a condensed bond keeps its own spelling, as does a root after such a bond or on
    its own. Any other gets the standard spelling.
    """
    return (_remembered if len(text) < MAX_NAME_LENGTH else _phrase)(text, place)


def _phrase(text: str, place: Place) -> Phrase:
    text = _SPELT_OUT.sub(r"\1\2\3", unicodedata.normalize("NFKC", text).translate(_TYPESET))
    text, ends_record = text.rstrip(), place != Place.INSIDE
    words: list[Word] = []
    start = 0
    while True:
        brackets = _BRACKETS.match(text, start)
        assert brackets
        words += [Word(bracket) for bracket in brackets[0] if bracket in "()[]"]
        start = brackets.end()
        # R stands for the rest of the molecule, unless it joins branches.
        may_end = ends_record and place != Place.ALONE and "]" not in brackets[0]
        if start == len(text) or (may_end and _AFTER_LAST_BOND.fullmatch(text, start)):
            return Phrase(tuple(words), place)
        if bonded := _bonded(text, start):
            word, start, place = bonded
            words.append(word)
        elif ends_record:
            return Phrase((*words, Word(_root(text[start:], place))))
        else:
            raise _not_a_sugar(text[start:])


_remembered = lru_cache(maxsize=16384)(_phrase)


def _named(text: str, start: int) -> tuple[str, str, int]:
    """The anomer before the name at `start`, as in b-D-Galp, the name if any, and its end."""
    anomer = text[start] if text[start] in "ab" else ""
    start += len(anomer) + text.startswith(("a-", "b-"), start)
    name = NAME.match(text, start, start + MAX_NAME_LENGTH)
    return (anomer, name[0], name.end()) if name else ("", "", start)


def _bonded(text: str, start: int) -> tuple[Word, int, Place] | None:
    """The sugar at `start`, where its bond ends, and the place of a root after it."""
    anomer, name, end = _named(text, start)
    if name:
        if not anomer and (bond := CONDENSED_BOND.match(text, end)):
            return Word(_own_spelling(name), bond[1]), bond.end(), Place.AFTER_CONDENSED
        for form in _OTHER_FORMS:
            if bond := form.match(text, end):
                word = Word(names.standard(name), _linkage(name, anomer, bond))
                return word, bond.end(), Place.AFTER_OTHER
    other = _UNLISTED.match(text, start)
    condensed = CONDENSED_BOND.match(text, other.end()) if other else None
    if other and condensed and _may_be_sugar(other[0]):
        return Word(other[0], condensed[1]), condensed.end(), Place.AFTER_CONDENSED
    return None


def _linkage(name: str, leading_anomer: str, bond: re.Match[str]) -> str:
    """A bond of any form as in condensed IUPAC."""
    parts = bond.groupdict()
    anomers = {
        each.lower() for each in (leading_anomer, parts.get("outer"), parts.get("anomer")) if each
    }
    if len(anomers) > 1:
        raise JaxtreeError(f"{excerpt(name + bond[0])} has two anomers")
    own = parts.get("own")
    if own is None:
        sugar = names.sugar(name)
        assert sugar
        own = str(sugar.anomeric_carbon)
        if parts["at"] == own:
            raise JaxtreeError(f"{excerpt(name + bond[0])} gives only one end of its bond")
    return f"{''.join(anomers)}{own}-{parts['at']}"


def _root(text: str, place: Place) -> str:
    """The name of the last sugar, without its anomer, its open bond or its spacer."""
    follows_condensed = place == Place.AFTER_CONDENSED
    anomer, name, end = _named(text, 0)
    if name and (end == len(text) or _OPEN_END.fullmatch(text, end)):
        is_other_form = anomer or text[end : end + 1] not in "(" or _GLYCAM_NAME.match(name)
        is_condensed = follows_condensed or (place == Place.ALONE and not is_other_form)
        return _own_spelling(name) if is_condensed else names.standard(name)
    if other := _UNLISTED.match(text):
        name, rest = _TAGGED.sub("", other[0]), text[other.end() :]
        is_bonded = _OPEN_END.fullmatch(rest) if rest else follows_condensed
        # What follows a dash may be a spacer or a part of the name.
        is_doubtful = re.search(rf"{STEM.pattern}.*-[A-Z]", name)
        if _WURCS_CODE.fullmatch(text) or (is_bonded and not is_doubtful and _may_be_sugar(name)):
            return name
    raise _not_a_sugar(text)


def _own_spelling(name: str) -> str:
    """Square brackets are GLYCAM's or the CFG's, so a name that has them is not condensed."""
    return names.standard(name) if "[" in name else name


def _may_be_sugar(name: str) -> bool:
    """Whether a name outside the grammar, but with a condensed bond, is that of one residue."""
    if _WURCS_CODE.fullmatch(name):
        return True
    if "/" in name and all(map(NAME.fullmatch, name.split("/"))):  # such as Neu5Ac/Neu5Gc
        return True
    if stem := STEM.search(name):
        known = NAME.search(name)
        start, end = known.span() if known else stem.span()
        has_second = STEM.search(name, known.end("stem") if known else end)
        return not (has_second or _NO_PREFIX.search(name[:start]) or _NO_SUFFIX.search(name, end))
    is_word = len(name) == 1 or _WORD.fullmatch(name) or re.fullmatch(f"(?i){NAME.pattern}", name)
    return bool(is_word) and not _OTHER_THING.fullmatch(name)


def _not_a_sugar(text: str) -> JaxtreeError:
    if CONDENSED_BOND.match("(" + text):
        return JaxtreeError(NO_SUGAR)
    if text.count("(") > text.count(")"):
        return JaxtreeError(f"unbalanced brackets in {excerpt(text)}")
    return JaxtreeError(f"{excerpt(text)} is not a sugar; write glycans as in Gal(b1-4)Glc")
