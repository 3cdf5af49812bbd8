"""The formats, by name and by file ending."""

import re
from pathlib import Path

from jaxtree.errors import JaxtreeError
from jaxtree.formats import (
    bracket,
    conllu,
    html,
    inex,
    python,
    sexpr,
    sources,
    svmlight,
    treeminer,
    xml,
)
from jaxtree.formats.glycans import glycoct, iupac, kcf, wurcs
from jaxtree.formats.parsing.buffers import BufferFormat
from jaxtree.formats.parsing.records import DocumentFormat
from jaxtree.formats.phylogenies import newick

FORMATS: dict[str, DocumentFormat | BufferFormat] = {
    "sexpr": sexpr.FORMAT,
    "bracket": bracket.FORMAT,
    "newick": newick.FORMAT,
    "nexus": newick.NEXUS,
    "xml": xml.FORMAT,
    "html": html.FORMAT,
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
NODES = "nodes"
"""The name for a table with a row for each node, which is no notation."""

WRITABLE = [name for name, format in FORMATS.items() if format.write]
BY_ENDING = {ending: name for name, format in FORMATS.items() for ending in format.endings}
# Other programs go by these endings. One that says nothing, such as .out, may hold anything.
OTHER_ENDINGS = (
    *(".xls", ".xlsm", ".xlsb", ".ods", ".numbers", ".parquet", ".feather", ".arrow"),
    *(".npy", ".npz", ".pkl", ".pickle", ".h5", ".hdf5", ".nc", ".mat", ".rds", ".rdata"),
    *(".json", ".jsonl", ".yaml", ".yml", ".toml", ".doc", ".docx", ".tex", ".md", ".dot"),
    *(".png", ".svg", ".pdf", ".jpg", ".jpeg", ".gif", ".tif", ".tiff", ".eps", ".webp"),
    *(".zip", ".tar", ".tgz", ".7z", ".zst", ".lz4", ".sqlite", ".db"),
)


def named(name: str) -> DocumentFormat | BufferFormat:
    """The format with this name, in any letter case."""
    if not isinstance(name, str) or name.lower() not in FORMATS:
        raise JaxtreeError(
            f"unknown format {name!r}: choose from {', '.join(FORMATS)} or, for a file, {NODES}"
        )
    return FORMATS[name.lower()]


def name_of_files(files: list[Path], source: Path, encoding: str | None) -> str:
    """The name of the format that the endings of a file, or of a folder's files, stand for."""
    examples = {sources.ending(file): file for file in reversed(files)}
    names = {
        "sexpr" if ending == ".tree" and _is_treebank(file, encoding) else BY_ENDING[ending]
        for ending, file in examples.items()
        if ending in BY_ENDING
    }
    if names == {"newick", "nexus"}:
        return "newick"
    if len(names) > 1:
        raise JaxtreeError(
            f"{source}: the folder mixes {' and '.join(sorted(names))}; give the format"
        )
    return names.pop() if names else name_for("", sources.describe(source))


def _is_treebank(file: Path, encoding: str | None) -> bool:
    """Treebanks and phylogenies share `.tree`. Only in a treebank does a `(` follow a word."""
    try:
        head = next(sources.texts(file, encoding)).removeprefix("\ufeff")
    except JaxtreeError:
        return False  # Reading it will give the cause.
    start = re.search(r"^[ \t]*\(", head, re.MULTILINE)
    if start is None or "[" in head[: start.start()] or "#NEXUS" in head[: start.start()].upper():
        return False
    # Up to its first comma, quote or comment, Newick opens brackets only at its very start.
    return bool(re.match(r"""[(\s]++[^(,;'"\[]++(?:\(|\Z)""", head[start.start() :]))


def name_for(ending: str, path: object) -> str:
    """The name of the format that a file's ending stands for."""
    if ending not in BY_ENDING:
        raise JaxtreeError(
            f"{path}: the name does not tell the format; give one of {', '.join(FORMATS)}"
        )
    return BY_ENDING[ending]
