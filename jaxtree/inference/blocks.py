"""Running a function over the blocks of a schedule: on all cores, or inside a trace."""

import operator
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, reduce
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from jaxtree.inference.memory_maps import make_room_to_compile
from jaxtree.inference.potentials import Potentials
from jaxtree.inference.semirings import VECTOR, Semiring
from jaxtree.inference.slots import read
from jaxtree.inference.tracing import is_traced
from jaxtree.packing.machine import CORES, machine
from jaxtree.packing.schedule import Block, Schedule

Result = TypeVar("Result")
Share = Int[Array, "2"]
"""The first block of a worker's share, and the one after its last."""


def fold_blocks(
    visit: Callable[[Block, Result], Result], schedule: Schedule, share: Share, start: Result
) -> Result:
    """Carry a result through a share of the blocks."""
    make_room_to_compile()  # This runs only while a new program is traced.

    def body(index: Array, result: Result) -> Result:
        return visit(jax.tree.map(lambda array: read(array, index), schedule.blocks), result)

    return lax.fori_loop(share[0], share[1], body, start)


def over_blocks(
    task: Callable[..., Result],
    semiring: Semiring,
    potentials: Potentials,
    schedule: Schedule,
    *arguments: Any,
) -> Result:
    """Sum `task(semiring, potentials, schedule, share, *arguments)` over shares of the blocks."""
    if is_traced(potentials, schedule, arguments):
        everything = jnp.stack([jnp.int32(0), jnp.asarray(schedule.num_blocks)])
        return task(semiring, potentials, schedule, everything, *arguments)
    num_blocks, x64 = int(schedule.num_blocks), jax.enable_x64.value
    compiled = _compiled(task, schedule.layout.lanes > VECTOR)
    workers = max(min(num_blocks, machine().threads), 1)

    def work(worker: int) -> Result:
        share = np.int32([worker, worker + 1]) * num_blocks // workers  # type: ignore[arg-type]
        with jax.enable_x64(x64):
            result = compiled(semiring, potentials, schedule, share, *arguments)
        # JAX runs one call at a time for each thread that waits on it.
        return jax.block_until_ready(result) if workers > 1 else result

    others = [_pool().submit(work, worker) for worker in range(1, workers)]
    first = work(0)
    return _sum(first, *(other.result() for other in others)) if others else first


@cache
def _compiled(task: Callable, is_wide: bool) -> Callable:
    # Every core already has blocks of its own, so XLA's splitting of single operations only adds
    # hand-overs between threads. And by default it leaves half of AVX-512's width unused.
    options: dict[str, Any] = {
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
        "xla_cpu_prefer_vector_width": 512 if is_wide else 256,
    }
    return jax.jit(task, static_argnums=0, compiler_options=options)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CORES, thread_name_prefix="jaxtree")


@jax.jit
def _sum(*results: Result) -> Result:
    return jax.tree.map(lambda *parts: reduce(operator.add, parts), *results)
