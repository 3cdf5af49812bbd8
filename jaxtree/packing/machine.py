"""The back end: the sizes of block that suit it, and whether this process can use it."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple, TypeVar

import jax

from jaxtree.errors import JaxtreeError

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


Result = TypeVar("Result")


class Machine(NamedTuple):
    threads: int
    block_nodes: int
    widths: dict[int, int]
    """The numbers of lanes. Each is the default past so many nodes."""
    step_overhead: int
    """The fixed cost of a step, in lanes."""


# Larger blocks would share more, but their messages would no longer stay in the cache.
CPU = Machine(CORES, 64_000, {1: 0, 4: 120, 16: 220, 64: 1_200, 128: 70_000}, 30)
# Each step launches kernels, so steps should be few and wide.
ACCELERATOR = Machine(1, 1_000_000, CPU.widths | {1024: 100_000}, 2_000)


_first_process: int | None = None


def refuse_forked_child() -> None:
    """Call before using JAX. A child that was forked after a use would wait for ever on JAX's
    threads, which it does not have."""
    global _first_process
    _first_process = _first_process or os.getpid()
    if _first_process != os.getpid():
        raise JaxtreeError(
            "this process was forked from one that had already used JAX, which cannot run here; "
            'start workers with multiprocessing.get_context("spawn")'
        )


def machine() -> Machine:
    refuse_forked_child()
    return CPU if jax.default_backend() == "cpu" else ACCELERATOR


def in_parallel(function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    """`function` of each item, on all cores. The calling thread is one of the workers."""
    workers = min(CORES, len(items))
    if workers < 2:
        return list(map(function, items))

    def work(worker: int) -> list[Result]:
        return list(map(function, items[worker::workers]))

    others = _pool().map(work, range(1, workers))
    shares = [work(0), *others]
    return [shares[index % workers][index // workers] for index in range(len(items))]


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CORES, thread_name_prefix="jaxtree")
