"""The sizes of block that suit the back end."""

import os
from typing import NamedTuple

import jax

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


def machine() -> Machine:
    return CPU if jax.default_backend() == "cpu" else ACCELERATOR
