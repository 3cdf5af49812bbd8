"""The back end: the sizes of block that suit it, and whether this process can use it."""

import os
from typing import NamedTuple

import jax

from jaxtree.errors import JaxtreeError

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Machine(NamedTuple):
    threads: int
    block_nodes: int
    widths: dict[int, int]
    """The numbers of lanes. Each is the default past so many nodes."""


# Larger blocks would share more, but their messages would no longer stay in the cache.
CPU = Machine(CORES, 64_000, {1: 0, 4: 0, 16: 200, 64: 2_000, 128: 20_000})
# Each step launches kernels, so steps should be few and wide.
ACCELERATOR = Machine(1, 1_000_000, CPU.widths | {1024: 100_000})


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
