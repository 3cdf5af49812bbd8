"""CoNLL-U, CoNLL-U Plus and CoNLL-X: a word is a node, and children keep the sentence's order."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.formats.parsing import cutting
from jaxtree.formats.parsing.buffers import Buffer, BufferFormat
from jaxtree.formats.parsing.parts import Part
from jaxtree.formats.parsing.records import excerpt
from jaxtree.formats.parsing.spans import Coded, Spans
from jaxtree.trees.topology import highest_ancestors, to_preorder

COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_CONLL_X = {"cpostag": "upos", "postag": "xpos", "phead": "deps", "pdeprel": "misc"}
_DECLARATION = re.compile(rb"^#\s*global\.columns\s*=(.*)", re.MULTILINE)
_FIRST_WORD = re.compile(rb"^1\t.*", re.MULTILINE)
_NOT_A_WORD = re.compile(r"[0-9]+[-.][0-9]+")
_RANGE, _NO_NUMBER = -1, -2


def settle(buffers: Iterator[Buffer]) -> Iterator[Buffer]:
    """CoNLL-U Plus declares its columns in its first line, and CoNLL-X may lack the last two."""
    names: tuple[str, ...] = COLUMNS
    for position, buffer in enumerate(buffers):
        lines = _DECLARATION.findall(buffer.text) if b"global.columns" in buffer.text else []
        declared = {tuple(line.decode().lower().split()) for line in lines}
        if position == 0:
            word = _FIRST_WORD.search(buffer.text)
            names = min(
                declared, default=COLUMNS[:8] if word and word[0].count(b"\t") == 7 else names
            )
        if declared - {names}:
            raise JaxtreeError("global.columns changes from one sentence to another")
        if not {"id", "head"} <= set(names) or len(set(names)) < len(names):
            raise JaxtreeError("global.columns must name ID and HEAD, and no column twice")
        yield replace(buffer, context={"names": names, "is_first": position == 0})


def parse(
    buffer: Buffer, names: tuple[str, ...], is_first: bool, *, column: str | int = "upos"
) -> Part:
    """`column` labels the words. `_` is a missing value, except as a form."""
    label = label_column(names, column)
    lines = cutting.every_line(buffer.data)
    lines = lines.take(lines.trimmed().filled())
    is_comment = buffer.data[lines.starts] == ord("#")
    fields = dict(zip(names, _fields(buffer, lines.take(~is_comment), len(names)), strict=True))
    numbers = _numbers(fields["id"])
    fields = {name: spans.take(numbers != _RANGE) for name, spans in fields.items()}
    numbers, heads, places = (
        numbers[numbers != _RANGE],
        _numbers(fields["head"]),
        fields["id"].starts,
    )
    records, firsts, sizes = np.unique(buffer.record_at(places), True, return_counts=True)
    due = np.arange(len(places)) - np.repeat(firsts, sizes) + 1
    bad = np.flatnonzero(numbers != due)
    buffer.refuse(
        places[bad],
        lambda i: f"word {due[bad[i]]} is numbered {excerpt(fields['id'].text(bad[i]))}",
    )
    bad = np.flatnonzero((heads < 0) | (heads > np.repeat(sizes, sizes)))
    buffer.refuse(
        places[bad],
        lambda i: f"the head {excerpt(fields['head'].text(bad[i]))} is no word's number",
    )
    # Where several words depend on word 0, that becomes a node, so that a sentence is one tree.
    is_joined = np.add.reduceat(heads == 0, firsts, dtype=np.intp) > 1
    added = firsts[is_joined]
    is_root = np.insert((heads == 0) & ~np.repeat(is_joined, sizes), added, True)
    numbers, heads = np.insert(numbers, added, 0), np.insert(heads, added, -1)
    parents = np.where(is_root, -1, np.arange(len(heads)) - numbers + heads)
    buffer.refuse(
        np.insert(places, added, places[added])[~is_root[highest_ancestors(parents)]],
        "the heads form a cycle, so the sentence is not a tree",
    )
    parents, order = to_preorder(parents)
    values = {}
    for name, spans in fields.items():
        codes, words = spans.coded()
        words = [known(name, word) for word in words]
        values[name] = Coded(np.insert(codes, added, len(words))[order], [*words, None])
    if is_first and len(order):
        check_labelled(values[label].names, label, {name: values[name].names for name in names})
    facts = {name: coded.column() for name, coded in values.items()}
    facts |= {"id": numbers[order], "head": heads[order]}
    cells = {
        key: column[records] for key, column in _comments(buffer, lines.take(is_comment)).items()
    }
    ids = cells.pop("sent_id").tolist() if "sent_id" in cells else None
    return Part(parents, values[label], facts, cells, ids, order, records)


def known(name: str, word: str) -> str | None:
    """A cell of the column `name`, or None if it is missing."""
    return None if word in ("_", "") and name != "form" else word


def check_labelled(labels: Iterable[Any], name: str, columns: Mapping[str, Iterable[Any]]) -> None:
    """Refuse a column of labels in which all are missing, since a model would learn nothing."""
    if not any(labels):
        filled = [key for key, cells in columns.items() if key not in ("id", "head") and any(cells)]
        raise JaxtreeError(
            f"the column {name} is '_' in every word; name another as the column of labels, "
            f"such as xpos (those with values here are {', '.join(filled) or 'none'})"
        )


def label_column(names: tuple[str, ...], column: str | int) -> str:
    """Which of `names` the user means."""
    if isinstance(column, int) and 0 <= column < len(names):
        return names[column]
    for name in (str(column).lower(), _CONLL_X.get(str(column).lower())):
        if name in names:
            return name
    raise JaxtreeError(f"there is no column {column!r}; choose from {', '.join(names)}")


def _fields(buffer: Buffer, lines: Spans, count: int) -> list[Spans]:
    """Each column of the lines. Empty ones after the last, as a spreadsheet adds, do no harm."""
    data, starts, ends = lines
    filled_ends = lines.trimmed().ends
    tabs = np.flatnonzero(data == ord("\t"))
    first = np.searchsorted(tabs, starts)
    least, most = (np.searchsorted(tabs, limit) - first + 1 for limit in (filled_ends, ends))
    bad = np.flatnonzero((most < count) | (least > count))
    buffer.refuse(
        starts[bad],
        lambda i: (
            f"{excerpt(lines.text(bad[i]))} has {most[bad[i]]} tab-separated columns, not {count}"
        ),
    )
    stops = [tabs[first + field] for field in range(count - 1)]
    begins = [starts, *(stop + 1 for stop in stops)]
    stops.append(np.maximum(filled_ends, begins[-1]))
    return [Spans(data, *bounds) for bounds in zip(begins, stops, strict=True)]


def _numbers(spans: Spans) -> np.ndarray:
    def number(word: str) -> int:
        if word.isdecimal() and len(word) < 10:
            return int(word)
        return _RANGE if _NOT_A_WORD.fullmatch(word) else _NO_NUMBER

    codes, words = spans.coded()
    return np.array([number(word.strip()) for word in words], np.intp)[codes]


def _comments(buffer: Buffer, lines: Spans) -> dict[str, np.ndarray]:
    """Each `# key = value`, as a column with a cell for each record."""
    cells: dict[str, np.ndarray] = {}
    texts = lines.coded().column().tolist()
    for record, text in zip(buffer.record_at(lines.starts).tolist(), texts, strict=True):
        key, equals, value = text[1:].partition("=")
        if equals and (key := key.strip()) != "global.columns":
            if key not in cells:
                cells[key] = np.full(len(buffer), None)
            cells[key][record] = value.strip()
    return cells


ENDINGS = (".conllu", ".conllup", ".conll", ".conllx")
FORMAT = BufferFormat(parse, cutting.paragraphs, endings=ENDINGS, settle=settle)
