"""Parsing several buffers at once. NumPy and pyarrow let other threads run while they work."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import numpy as np
import pyarrow as pa

Result = TypeVar("Result")
MAX_THREADS = 4
"""Cutting the file into buffers takes about a quarter of the time, so more would only wait."""


def in_order(tasks: Iterable[Callable[[], Result]]) -> Iterator[Result]:
    """The result of each task. Only a few tasks are taken ahead, which bounds the memory."""
    tasks, threads = iter(tasks), min(MAX_THREADS, pa.cpu_count())
    first = list(islice(tasks, 2))
    if len(first) == 2:
        # glibc gives freed memory back to the system, to fault it in again for the next buffer,
        # until it has seen a block as large as this freed (see M_MMAP_THRESHOLD in mallopt).
        np.empty(2**24, np.uint8)
    if len(first) < 2 or threads < 2:
        yield from (task() for task in chain(first, tasks))
        return
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for task in chain(first, tasks):
            running.append(pool.submit(task))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
