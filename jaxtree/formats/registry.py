"""The formats, by name and by file ending."""

from jaxtree.errors import JaxtreeError
from jaxtree.formats import (
    bracket,
    conllu,
    inex,
    markup,
    newick,
    python,
    sexpr,
    svmlight,
    treeminer,
)
from jaxtree.formats.glycans import glycoct, iupac, kcf, wurcs
from jaxtree.formats.records import Format

FORMATS = {
    "sexpr": sexpr.FORMAT,
    "bracket": bracket.FORMAT,
    "newick": newick.FORMAT,
    "xml": markup.XML,
    "html": markup.HTML,
    "conllu": conllu.FORMAT,
    "treeminer": treeminer.FORMAT,
    "svmlight": svmlight.FORMAT,
    "inex": inex.FORMAT,
    "python": python.FORMAT,
    "iupac": iupac.FORMAT,
    "kcf": kcf.FORMAT,
    "glycoct": glycoct.FORMAT,
    "wurcs": wurcs.FORMAT,
}
WRITABLE = [name for name, format in FORMATS.items() if format.write]
BY_ENDING = {ending: name for name, format in FORMATS.items() for ending in format.endings}


def named(name: str) -> Format:
    """The format with this name, in any letter case."""
    if not isinstance(name, str) or name.lower() not in FORMATS:
        raise JaxtreeError(f"unknown format {name!r}: choose from {', '.join(FORMATS)}")
    return FORMATS[name.lower()]


def name_for(ending: str, path: object) -> str:
    """The name of the format that a file's ending stands for."""
    if ending not in BY_ENDING:
        raise JaxtreeError(
            f"{path}: the name does not tell the format; give one of {', '.join(FORMATS)}"
        )
    return BY_ENDING[ending]
