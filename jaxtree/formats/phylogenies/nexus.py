"""The trees of a NEXUS file: Newick inside `begin trees;`, with a table of names for the tips."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.formats.parsing.buffers import Buffer
from jaxtree.formats.phylogenies import quotes

_COMMENT = r"\[(?:[^\[\]]++|\[[^\[\]]*+\])*+\]"  # PAUP* puts comments within comments
_SKIPPED = rf"(?:\s++|{_COMMENT})*+"
_WORD = re.compile(rf"{_SKIPPED}({quotes.QUOTED}|[,;]|[^\s,;\[]+)", re.DOTALL)
_COMMAND = re.compile(rf"(?:{_SKIPPED}#nexus)?{_SKIPPED}(\w*){_SKIPPED}(\w*)", re.IGNORECASE)
_TREE_NAME = re.compile(rf"{_SKIPPED}\*?{_SKIPPED}({quotes.QUOTED}|[^=\[(]*+){_SKIPPED}=")
_HEADER = re.compile(rf"{_SKIPPED}#nexus", re.IGNORECASE)
_NO_TREE = re.compile(rf"{_SKIPPED}(?:end;)?", re.IGNORECASE)
_HIDDEN_TREE = re.compile(r"^[ \t]*[ur]?tree[ \t][^\n(]*=[^\n(]*\(", re.IGNORECASE | re.MULTILINE)


def unwrap(buffers: Iterator[Buffer]) -> Iterator[Buffer]:
    """The Newick trees among a file's commands, if it is NEXUS, or else its records."""
    if (first := next(buffers, None)) is None:
        return
    buffers = chain([first], buffers)
    command, block = _command(first.record(0))
    if _HEADER.match(first.record(0)) or (command, block) in (
        ("begin", "trees"),
        ("begin", "taxa"),
    ):
        yield from _trees(buffers)
        return
    for buffer in buffers:
        # A block cut from a NEXUS file keeps its `end;`, and a comment may follow the last tree.
        doubtful = {*np.flatnonzero(np.diff(buffer.offsets) == len("end;\n")), len(buffer) - 1}
        others = [index for index in doubtful if _NO_TREE.fullmatch(buffer.record(index))]
        yield buffer.take(np.delete(np.arange(len(buffer)), others)) if others else buffer


def _trees(buffers: Iterator[Buffer]) -> Iterator[Buffer]:
    block, has_trees = "", False
    taxa: dict[str, str] = {}
    tips: dict[str, str] = {}
    for buffer in buffers:
        trees: list[tuple[str, int, str | None]] = []
        for text, line in zip(buffer.texts(), buffer.lines.tolist(), strict=True):
            command, argument = _command(text)
            if command in ("begin", "translate") and trees:
                yield _buffer(trees, tips)
                trees = []
            if command == "begin":
                block, tips = argument, taxa
            elif command in ("end", "endblock"):
                block = ""
            elif command == "taxlabels":
                # Without a translate table, a tip may be a taxon's number.
                names = [quotes.unquoted(word) for word in _words(text)]
                taxa = {str(i): name for i, name in enumerate(names, 1)} | {n: n for n in names}
            elif block == "trees" and command == "translate":
                tips = {name: name for name in taxa.values()} | _translation(_words(text), line)
            elif block == "trees" and command in ("tree", "utree", "rtree"):
                name = _TREE_NAME.match(text, _COMMAND.match(text).end(1))  # type: ignore[union-attr]
                newick = text[name.end() :] if name else text
                trees.append((newick, line, quotes.unquoted(name[1].strip()) if name else None))
            elif _HIDDEN_TREE.search(re.sub(_COMMENT, "", text)) or (
                block == "trees" and text.lstrip().startswith("(")
            ):
                # A lost `;` or a stray quote has joined a tree to another command: a bad record.
                trees.append((text, line, None))
            has_trees |= bool(trees)
        if trees:
            yield _buffer(trees, tips)
    if not has_trees:
        raise JaxtreeError(
            "it is NEXUS, but has no tree in a block that starts with `begin trees;`"
        )


def _buffer(trees: list[tuple[str, int, str | None]], tips: dict[str, str]) -> Buffer:
    texts, lines, ids = zip(*trees, strict=True)
    return replace(Buffer.of(texts, lines), ids=np.array(ids, object), context={"tips": tips})


def _command(text: str) -> tuple[str, str]:
    """The first two words, in lower case."""
    command, argument = _COMMAND.match(text).groups()  # type: ignore[union-attr]
    return command.lower(), argument.lower()


def _words(text: str) -> list[str]:
    """What follows a command's name, without comments or the `;`."""
    return [word for word in _WORD.findall(text)[1:] if word != ";"]


def _translation(words: list[str], line: int) -> dict[str, str]:
    entries: list[list[str]] = [[]]
    for word in words:
        if word == ",":
            entries.append([])
        else:
            entries[-1].append(quotes.unquoted(word))
    table: dict[str, str] = {}
    for key, *names in filter(None, entries):
        if len(names) != 1 or key in table:
            count = (
                "twice"
                if key in table
                else f"with {len(names)} names; a name with spaces needs quotes"
            )
            raise JaxtreeError(f"line {line}: the translate table lists {key!r} {count}")
        table[key] = names[0]
    return table
