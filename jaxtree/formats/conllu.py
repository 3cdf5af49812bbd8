"""CoNLL-U dependency trees: a word is a node, and its children keep the order of the sentence."""

import re

from jaxtree.errors import JaxtreeError
from jaxtree.formats.records import Format, Records, Tree, excerpt, numbered, preorder

COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_NOT_A_WORD = re.compile(r"[0-9]+[-.][0-9]+")


def split(text: str) -> Records:
    """A blank line ends a sentence."""
    return numbered(re.split(r"(\n[ \t]*\n)", text))


def parse(text: str, *, column: str | int = "upos") -> list[Tree]:
    """`column` labels the words; `_` there is a missing label, except as a form."""
    field = column if isinstance(column, int) else _position(column)
    if not 0 <= field < len(COLUMNS):
        raise JaxtreeError(f"there is no column {column!r}; choose from {', '.join(COLUMNS)}")
    cells = {}
    words: list[list[str]] = []
    for line in text.split("\n"):
        if line.startswith("#"):
            key, equals, value = line[1:].partition("=")
            if equals:
                cells[key.strip()] = value.strip()
        elif len(word := line.split("\t")) != len(COLUMNS):
            if line.strip():
                raise JaxtreeError(f"{excerpt(line)} has {len(word)} tab-separated columns, not 10")
        elif word[0] == str(len(words) + 1):
            words.append(word)
        elif not _NOT_A_WORD.fullmatch(word[0]):
            raise JaxtreeError(f"word {len(words) + 1} is numbered {excerpt(word[0])}")
    if cells.get("global.columns", "").lower().split() not in ([], list(COLUMNS)):
        raise JaxtreeError("global.columns differs from the ten usual columns, in their order")
    if not words:
        return []
    labels = [None if word[field] == "_" and field != 1 else word[field] for word in words]
    forms = {"form": [word[1] for word in words]}
    return [Tree(_parents(words), labels, cells.pop("sent_id", None), cells, forms)]


def _position(column: str) -> int:
    return COLUMNS.index(name) if (name := str(column).lower()) in COLUMNS else -1


def _parents(words: list[list[str]]) -> list[int]:
    positions = {word[0]: position for position, word in enumerate(words)} | {"0": -1}
    try:
        parents = [positions[word[6]] for word in words]
    except KeyError as error:
        raise JaxtreeError(f"the head {excerpt(error.args[0])} is no word's number") from None
    children: list[list[int]] = [[] for _ in range(len(words) + 1)]
    for word, parent in enumerate(parents):
        children[parent].append(word)
    if len(children[-1]) != 1:
        raise JaxtreeError(f"the sentence has {len(children[-1])} roots, so it is not a tree")
    if len(preorder(children[-1][0], children.__getitem__)[0]) < len(words):
        raise JaxtreeError("the heads form a cycle, so the sentence is not a tree")
    return parents


FORMAT = Format(parse, split, endings=(".conllu",))
