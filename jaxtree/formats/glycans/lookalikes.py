"""What stands in a column of glycans and is not one tree in IUPAC, so that an error can name it."""

import re

from jaxtree.formats.glycans.glycan import not_a_tree
from jaxtree.formats.glycans.names import NAME, STEM
from jaxtree.formats.parsing.records import excerpt

_COUNTED = rf"\(?(?:d|[Dd]eoxy)?{STEM.pattern}(?:[N5]?[AG]c|[NA])?\)?|Sul[a-z]*|Pho[a-z]*|Ac|Me"
_COUNT = r"(?:[:( ]?[0-9]{1,2}\)?)"
_LINEAR_SUGAR = r"[A-Z]{1,2}(?:\[\w+\])?"
_KINDS = {
    "is a missing value, not a glycan": (
        r"(?i)[#<]?n/?\.?a\.?>?|nan|null|none|nil|n\.?d\.?|missing|unknown|[-.?]+"
    ),
    "is a composition, which gives no bonds": (
        rf"(?=.*[0-9])(?:(?:{_COUNTED}|[HNFSPX](?![a-z])){_COUNT}?+[ _,;+-]*+)++"
        rf"|(?=.*[HN][:(]?[0-9])(?:d?[A-Z][a-z]?{_COUNT}?+[ _,;]*+)++"
    ),
    "is in Oxford notation, which is not read": (
        r"(?:F|F?(?:\([36]\))?|NG?)[AMG][0-9]"
        r"(?:(?:[ABFGMNSX]|Ga|Sg|Lac|GalNAc|Ac)[0-9]?|[(\[][0-9,]+[)\]][0-9]?|-)*+"
    ),
    "is a linear code, which is not read": (
        rf"(?:[()]*{_LINEAR_SUGAR}[ab?][0-9?](?:/[0-9])*)++\)*{_LINEAR_SUGAR}[ab?]?(?:[;:#].*)?"
    ),
    "is a GlyTouCan accession, not a structure": r"G[0-9]{5}[A-Z]{2}",
    "is WURCS: read it in the format wurcs": r"(?:\S+\s+)?WURCS=.*",
    "is GlycoCT: read it in the format glycoct": r"(?s)RES(?:\s.*)?",
}
_REPEAT = (
    # A count after a bracket, or a bond that comes in from the unit before.
    rf"[)\]](?!{NAME.pattern})[_x\u00d7]?(?:[nmx\u2099]|[0-9\u2080-\u2089]+(?:[-~,][0-9n]+)?)"
    r"(?:[ =(\[A-Z0-9]|d[A-Z]|[ab]?-|\Z)|\A[(\[]?[-\u2192]?[0-9?]\)"
)
# A record's kind shows long before this, and the patterns stay quick.
_ENOUGH = 2000


def explain(record: str) -> str | None:
    """Why a record that the IUPAC reader refused is no glycan, if it is of a known kind."""
    text = record.strip()[:_ENOUGH]
    for verdict, pattern in _KINDS.items():
        if re.fullmatch(pattern, text.strip("{}")):
            return f"{excerpt(text)} {verdict}"
    if "{" in record:
        return str(not_a_tree("a piece in braces, with no known parent"))
    return str(not_a_tree("a repeat")) if re.search(_REPEAT, text) else None
