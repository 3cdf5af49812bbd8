"""Parting an input of any size into buffers of about one block."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.formats import sources
from jaxtree.formats.parsing.buffers import Buffer, BufferFormat
from jaxtree.formats.parsing.cutting import NEWLINE, Cut
from jaxtree.formats.parsing.records import MAX_RECORD_LENGTH, too_large
from jaxtree.formats.parsing.spans import count_before


def buffers(stretches: Iterable[str], format: BufferFormat) -> Iterator[Buffer]:
    """The records in the text of a file, which may come in several stretches."""
    return format.settle(format.unwrap(_whole_records(sources.whole_lines(stretches), format.cut)))


def runs(texts: Sequence[str]) -> list[slice]:
    """Consecutive texts, about a block's worth at a time."""
    lengths = np.fromiter(map(len, texts), np.intp, len(texts)) + 1
    blocks = (np.cumsum(lengths) - lengths) // sources.BLOCK_SIZE
    starts = np.flatnonzero(np.diff(blocks, prepend=-1)).tolist()
    return [slice(start, stop) for start, stop in pairwise([*starts, len(texts)])]


def _whole_records(blocks: Iterable[str], cut: Cut) -> Iterator[Buffer]:
    """The whole records of each block. One that may go on waits for the next block."""
    line, held = 1, 0
    waiting: list[bytes] = []
    for block, following in pairwise(chain(blocks, [None])):
        waiting.append(block.encode(errors="backslashreplace"))  # type: ignore[union-attr]
        is_last = following is None
        # Waiting until a long record has doubled keeps the time linear.
        if not is_last and sum(map(len, waiting)) < max(2 * held, sources.BLOCK_SIZE // 2):
            continue
        text = b"".join(waiting)
        if not text.endswith(b"\n"):
            text += b"\n"
        records = cut(text, is_last or held > MAX_RECORD_LENGTH)
        end = len(text)
        if not is_last and len(records.starts):
            end, records = records.starts[-1], records.take(slice(-1))
        lines = line + count_before(records.data == NEWLINE, np.append(records.starts, end))
        if len(records.starts):
            yield Buffer.cut(text, records, lines[:-1])
        elif held > MAX_RECORD_LENGTH:
            raise JaxtreeError(f"line {line}: {too_large()}")
        line, held, waiting = lines[-1], len(text) - end, [text[end:]]
