"""Zaki's TreeMiner lines: `[class] id id length`, then labels in preorder with -1 for a step up."""

from typing import Any

from jaxtree.errors import JaxtreeError
from jaxtree.formats.records import Format, Tree, excerpt


def parse(text: str, *, classes: bool = False) -> list[Tree]:
    """`classes` says whether the line starts with a class. The last steps up may be left out."""
    fields = text.split()
    head, items = fields[: 3 + classes], fields[3 + classes :]
    if not items:
        raise JaxtreeError(f"expected {'class ' * classes}id id length, and then the items")
    if head[-1] != str(len(items)):
        raise JaxtreeError(f"the length is {excerpt(head[-1])}, but {len(items)} items follow")
    parents: list[int] = []
    labels: list[str] = []
    current = -1
    for item in items:
        if item == "-1":
            if current < 0:
                raise JaxtreeError("a -1 steps above the root")
            current = parents[current]
        else:
            parents.append(current)
            current = len(labels)
            labels.append(item)
    if parents.count(-1) > 1:
        raise JaxtreeError("the items go on after the root has ended")
    return [Tree(parents, labels, head[-3], {"class": head[0]} if classes else {})]


def settle(records: list[str]) -> dict[str, Any]:
    """Whether lines start with a class: one line may fit both layouts, so the first ones vote."""
    rows = [row for record in records[:100] if len(row := record.split()) > 3]

    def votes(start: int) -> tuple[int, int]:
        fitting = [row for row in rows if row[start + 2] == str(len(row) - start - 3) != "0"]
        return len(fitting), sum(row[start] == row[start + 1] for row in fitting)

    return {"classes": votes(1) > votes(0)}


FORMAT = Format(parse, endings=(".asc", ".treeminer"), settle=settle)
