"""Zaki's TreeMiner lines: `[class] id id length`, then labels in preorder with -1 for a step up."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jaxtree.formats.parsing.buffers import Buffer, BufferFormat
from jaxtree.formats.parsing.parts import Part
from jaxtree.formats.parsing.records import excerpt
from jaxtree.formats.parsing.spans import Coded, is_space, runs
from jaxtree.trees.topology import parents_from_depths, ranges


def parse(buffer: Buffer, voted: bool = False, *, classes: bool = False) -> Part:
    """`classes` says that lines start with a class. The last steps up may be left out."""
    classes |= voted
    fields = runs(buffer.data, ~is_space(buffer.data))
    bounds = np.searchsorted(fields.starts, buffer.offsets)
    firsts, lines = bounds[:-1] + 3 + classes, buffer.offsets[:-1]
    counts = bounds[1:] - firsts
    buffer.refuse(
        lines[counts < 1], f"expected {'class ' * classes}id id length, and then the items"
    )
    lengths = fields.take(firsts - 1)
    wrong = np.flatnonzero(lengths.numbers()[0] != counts)
    buffer.refuse(
        lines[wrong],
        lambda i: (
            f"the length is {excerpt(lengths.text(wrong[i]))}, but {counts[wrong[i]]} items follow"
        ),
    )
    items = fields.take(ranges(firsts, counts))
    codes, names = items.coded()
    is_node = np.array([name != "-1" for name in names])[codes]
    steps = 2 * is_node - 1
    starts = np.cumsum(counts) - counts
    steps[starts[1:]] -= np.add.reduceat(steps, starts)[:-1]  # so that each line starts from 0
    depths = np.cumsum(steps)
    buffer.refuse(items.starts[depths < 0], "a -1 steps above the root")
    is_root = is_node & (depths == 1)
    is_root[starts] = False
    buffer.refuse(items.starts[is_root], "the items go on after the root has ended")
    return Part(
        parents_from_depths(depths[is_node] - 1),
        Coded(codes[is_node], names),
        columns={"class": fields.take(bounds[:-1]).coded().column()} if classes else {},
        ids=fields.take(firsts - 3).coded().column().tolist(),
    )


def settle(buffers: Iterator[Buffer]) -> Iterator[Buffer]:
    """Whether lines start with a class: one line may fit both layouts, so the first ones vote."""
    context = None
    for buffer in buffers:
        if context is None:
            rows = [buffer.record(index).split() for index in range(min(100, len(buffer)))]
            context = {"voted": _votes(rows, 1) > _votes(rows, 0)}
        yield replace(buffer, context=context)


def _votes(rows: list[list[str]], start: int) -> tuple[int, int]:
    fitting = [r for r in rows if len(r) > start + 3 and r[start + 2] == str(len(r) - start - 3)]
    return len(fitting), sum(row[start] == row[start + 1] for row in fitting)


FORMAT = BufferFormat(parse, endings=(".asc", ".treeminer"), settle=settle)
