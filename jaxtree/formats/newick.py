"""Newick trees, with quoted labels, comments and branch lengths: `((a:0.1,b:0.2)c,d);`."""

import re
from itertools import pairwise
from math import isnan, nan

from jaxtree.errors import JaxtreeError
from jaxtree.formats import nesting
from jaxtree.formats.records import Format, Records, Tree, excerpt, numbered
from jaxtree.trees.forest import Forest

LENGTH, COMMENT = "branch_length", "comment"

# A quote opens a label only at its start: the one in `O'Brien` is a letter.
_QUOTED = r"(?<![^\s(),;\]])'(?:[^'\\]++|''|\\.?)*+(?:'|\Z)"
_REMARK = r"\[[^\]]*+\]?"
_TREE = re.compile(rf"(?=.)(?:[^;'\[]++|{_QUOTED}|{_REMARK}|')*+;?", re.DOTALL)
_PIECE = re.compile(rf"([(),])((?:[^(),'\[]++|{_QUOTED}|{_REMARK}|')*+)")
_PART = re.compile(rf"({_QUOTED})|({_REMARK})|([^'\[]+|')")
_CLOSED_QUOTE = re.compile(r"'((?:[^'\\]++|''|\\.)*+)'")
_ESCAPE = re.compile(r"'(')|\\(['\\])")
_NEEDS_ESCAPE = re.compile(r"'|\\(?=['\\]|\Z)")
_PLAIN = re.compile(r"(?!end\Z|[=+\-@])[^\s()\[\]':;,\ufeff]+", re.IGNORECASE)


def split(text: str) -> Records:
    """A semicolon ends a tree. The `end;` of a tree block cut from a NEXUS file is not one."""
    for line, record in numbered(_TREE.findall(text)):
        if record.lower() != "end;" and not re.fullmatch(r"(?:\[[^\]]*\]\s*)++", record):
            yield line, record


def parse(text: str) -> list[Tree]:
    """A node without a name has a missing label. Line breaks may fall anywhere."""
    text = text.replace("\n", "").replace("\r", "").strip()
    (_, first), *pieces = _PIECE.findall("," + text.removesuffix(";"))
    if not pieces and not text.endswith(";"):
        raise JaxtreeError(f"{excerpt(text)} is not a tree: it has no brackets and no ';'")
    parents, notes = [-1], [first]
    node = 0
    for mark, note in pieces:
        if mark == "(":
            if node != len(notes) - 1 or notes[node]:
                _check_opening(notes[node], node, node == len(notes) - 1)
        elif (node := parents[node]) < 0:
            raise (
                nesting.unopened(")") if mark == ")" else JaxtreeError("a ',' is outside the tree")
            )
        elif mark == ")":
            notes[node] = note
            continue
        parents.append(node)
        node = len(notes)
        notes.append(note)
    if node:
        marks = [mark for mark, _ in pieces]
        raise nesting.unclosed(marks.count("(") - marks.count(")"), "(")
    labels, lengths, comments = zip(*map(_node, notes), strict=True)
    return [Tree(parents, labels, None, {}, {LENGTH: lengths, COMMENT: comments})]


def write(forest: Forest) -> list[str]:
    """Branch lengths and comments are written if the forest has them."""
    notes = nesting.spelled(forest, _spell).tolist()
    for node, length in enumerate(forest.node_columns.get(LENGTH, ())):
        if length is not None and not isnan(length):
            notes[node] += f":{float(length)!r}"
    for node, comment in enumerate(forest.node_columns.get(COMMENT, ())):
        if comment:
            notes[node] += "[" + re.sub(r"[\]\n\r]", " ", str(comment)) + "]"
    parents = [*forest.parents.tolist(), -1]
    pieces = []
    for node, entering in nesting.walk(parents[:-1]):
        is_inner = parents[node + 1] == node
        if entering:
            pieces.append("," * (0 <= parents[node] < node - 1) + "(" * is_inner)
        else:
            pieces.append(")" * is_inner + notes[node])
    bounds = pairwise((2 * forest.offsets).tolist())
    return ["".join(pieces[start:end]) + ";" for start, end in bounds]


def _check_opening(note: str, node: int, is_new: bool) -> None:
    if not is_new:
        raise JaxtreeError("a '(' follows a ')' with no ',' or ';' between them")
    label, length, _ = _node(note)
    # PHYLIP may put the number of trees before the first one.
    is_count = node == 0 and label is not None and label.isdigit()
    if (label is not None and not is_count) or not isnan(length):
        advice = "; NEXUS files are not read" if note.upper().startswith("#NEXUS") else ""
        raise JaxtreeError(f"{excerpt(note.strip())} stands before a '('{advice}")


def _node(note: str) -> tuple[str | None, float, str]:
    """The label, branch length and comment in the text that follows a node's children."""
    quoted, comment = None, ""
    if "'" in note or "[" in note:
        quoted, note, comment = _take_apart(note)
    label, colon, length = note.partition(":")
    label = label.strip()
    if ";" in note or "]" in note or (label and quoted is not None):
        raise JaxtreeError(f"{excerpt(note.strip())} is out of place; labels like it need quotes")
    try:
        return label or quoted, float(length) if colon else nan, comment
    except ValueError:
        if length.strip():
            raise JaxtreeError(f"the branch length {excerpt(length)} is not a number") from None
        return label or quoted, nan, comment


def _take_apart(note: str) -> tuple[str | None, str, str]:
    label, comments = None, []
    rest: list[str] = []
    for quoted, comment, plain in _PART.findall(note):
        if comment and not comment.endswith("]"):
            raise JaxtreeError(f"the comment {excerpt(comment)} is never closed")
        if comment:
            comments.append(comment[1:-1])
        elif plain or label is not None or any(map(str.strip, rest)):
            rest.append(plain or quoted)
        elif closed := _CLOSED_QUOTE.fullmatch(quoted):
            label = _ESCAPE.sub(lambda escape: escape[0][1], closed[1])
        else:
            raise JaxtreeError(f"the quote in {excerpt(quoted)} is never closed")
    return label, "".join(rest), " ".join(comments)


def _spell(label: str | None) -> str:
    if label is None or _PLAIN.fullmatch(label):
        return label or ""
    if "\n" in label or "\r" in label:
        raise JaxtreeError(f"Newick cannot hold the line break in the label {excerpt(label)}")
    return "'" + _NEEDS_ESCAPE.sub(r"\g<0>\g<0>", label) + "'"


FORMAT = Format(parse, split, write, endings=(".nwk", ".newick", ".nhx", ".nw", ".treefile"))
