"""IUPAC-condensed glycans, root last: `Man(a1-3)[Man(a1-6)]Man(b1-4)GlcNAc`."""

import re
from functools import lru_cache
from itertools import pairwise

from jaxtree.errors import JaxtreeError
from jaxtree.formats import nesting
from jaxtree.formats.glycans import glycan
from jaxtree.formats.records import Format, Tree, excerpt
from jaxtree.trees.forest import Forest

_CARBONS = r"(?:[0-9]{1,2}|\?)(?:/(?:[0-9]{1,2}|\?))*"
_BOND = re.compile(rf"\(([ab?]?{_CARBONS}-{_CARBONS})\)")
_OPEN_BOND = re.compile(r"\([ab?]?[0-9?]?-(?:[A-Za-z][\w-]*)?\)?\Z")
_NAME = re.compile(r"(?:[\w\-+.,/'?=:]++|\([0-9?][\w/,]*\))++", re.ASCII)
# Left in a name by the short form, `Galb4Glc`, or the extended one, `b-D-Galp-(1-4)-D-Glcp`.
_OTHER_FORM = re.compile(r"[ab?][0-9]-[0-9?/]+[A-Za-z]{3}|(?:[A-Z][a-z]{2}|[AG]c)[ab][0-9]|^-|-$")
_TYPESET = str.maketrans("\u03b1\u03b2\u2192\u2013\u2212\u2011", "ab----")


def parse(text: str, *, linkages: bool = False) -> list[Tree]:
    """`linkages` puts each sugar's bond to its parent in its label."""
    text = text.strip() if text.isascii() else text.strip().translate(_TYPESET)
    if "{" in text:
        raise glycan.not_a_tree("a piece in braces, with no known parent")
    parts = _BOND.split(text)
    # A bond that is open at the root, or leads to an array's spacer, is not a node.
    if len(parts) > 1 and not parts[-1]:
        del parts[-2:]
    elif "(" in parts[-1]:
        parts[-1] = _OPEN_BOND.sub("", parts[-1])
    names: list[str] = []
    children = []
    # The sugars that wait for their parent: in this branch, and in each branch around it.
    waiting: list[int] = []
    outer = []
    for part in parts[::2]:
        brackets, name = _sugar(part)
        for bracket in brackets:
            if bracket == "[":
                outer.append(waiting)
                waiting = []
            elif not outer:
                raise nesting.unopened("]")
            else:
                outer[-1] += waiting
                waiting = outer.pop()
        children.append(waiting)
        waiting = [len(names)]
        names.append(name)
    if outer:
        raise nesting.unclosed(len(outer), "[")
    return [glycan.ordered(names, [*parts[1::2], ""], children, linkages)]


def write(forest: Forest) -> list[str]:
    """Bonds come from the labels, or from the glycan that was read; otherwise they are unknown."""
    labels, parents = forest.names.tolist(), forest.parents.tolist()
    bonds = forest.node_columns.get(glycan.LINKAGE, [None] * forest.num_nodes)
    texts = []
    for tree, (start, end) in enumerate(pairwise(forest.offsets.tolist())):
        try:
            sugars = [_with_bond(labels[i], bonds[i], parents[i] < 0) for i in range(start, end)]
            family = [parent - start if parent >= 0 else -1 for parent in parents[start:end]]
            text = _spell(sugars, family)
            (reread,) = parse(text, linkages=True)
            if (reread.parents, reread.labels) != (family, sugars):
                raise JaxtreeError(
                    "it would not read back the same, since bonds order the children; "
                    "keep them with linkages, or write another format"
                )
        except JaxtreeError as error:
            raise JaxtreeError(f"{forest.describe(tree)} cannot be IUPAC: {error}") from None
        texts.append(text)
    return texts


@lru_cache(maxsize=8192)
def _sugar(part: str) -> tuple[str, str]:
    name = part.lstrip("[]")
    if not name:
        raise JaxtreeError("a bond has no sugar on one side")
    if name.count("(") != name.count(")") or name.count("[") != name.count("]"):
        raise JaxtreeError(f"unbalanced brackets in {excerpt(name)}")
    if _OTHER_FORM.search(name) or not _NAME.fullmatch(name):
        raise JaxtreeError(f"{excerpt(name)} is not a sugar; write glycans as in Gal(b1-4)Glc")
    return part[: len(part) - len(name)], name


def _with_bond(label: str | None, bond: str | None, is_root: bool) -> str:
    if label is None:
        raise JaxtreeError("a label is missing")
    return label if is_root or _BOND.search(label) else f"{label}({bond or '?1-?'})"


def _spell(sugars: list[str], parents: list[int]) -> str:
    pieces = []
    for node, entering in nesting.walk(parents):
        is_branch = parents[node] != node - 1
        pieces.append("[" * is_branch if entering else sugars[node] + "]" * is_branch)
    return "".join(pieces)


FORMAT = Format(parse, write=write, endings=(".iupac",))
