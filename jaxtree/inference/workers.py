"""Running a function over the blocks of a schedule: on all cores, or inside a trace."""

import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec

from jaxtree.inference.potentials import Potentials
from jaxtree.inference.semirings import VECTOR, Semiring
from jaxtree.inference.tracing import is_traced
from jaxtree.packing.machine import in_parallel, machine
from jaxtree.packing.schedule import Schedule

Result = TypeVar("Result")


def over_blocks(
    task: Callable[..., Result],
    semiring: Semiring,
    potentials: Potentials,
    schedule: Schedule,
    *arguments: Any,
) -> Result:
    """Sum `task(semiring, potentials, schedule, share, *arguments)` over shares of the blocks."""
    mesh = schedule.layout.mesh
    if is_traced(potentials, schedule, arguments):
        return _over_devices(task, semiring, potentials, schedule, *arguments)
    if mesh is not None:
        return _compiled(_over_devices, True, (0, 1))(
            task, semiring, potentials, schedule, *arguments
        )
    num_blocks, x64 = int(schedule.num_blocks), jax.enable_x64.value
    compiled = _compiled(task, schedule.layout.lanes > VECTOR)
    if (workers := min(num_blocks, machine().threads)) < 2:
        return compiled(
            semiring, potentials, schedule, np.array([0, num_blocks], np.int32), *arguments
        )

    def work(worker: int) -> Result:
        share = np.array([n * num_blocks // workers for n in (worker, worker + 1)], np.int32)
        with jax.enable_x64(x64):
            result = compiled(semiring, potentials, schedule, share, *arguments)
        # JAX runs one call at a time for each thread that waits on it.
        return jax.block_until_ready(result)

    return _sum(*in_parallel(work, range(workers)))


def _over_devices(task: Callable[..., Result], semiring: Semiring, *operands: Any) -> Result:
    """Inside a trace: a share for each device of the schedule's mesh, or else all in one."""
    mesh = operands[1].layout.mesh

    def work(potentials: Potentials, schedule: Schedule, *arguments: Any) -> Result:
        worker, workers = (lax.axis_index("devices"), mesh.size) if mesh else (0, 1)
        share = (worker + jnp.arange(2, dtype=jnp.int32)) * schedule.num_blocks // workers
        result = task(semiring, potentials, schedule, share, *arguments)
        return lax.psum(result, "devices") if mesh else result

    if mesh is None:
        return work(*operands)
    whole = PartitionSpec()
    return jax.shard_map(work, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)(
        *operands
    )


@cache
def _compiled(task: Callable, is_wide: bool, static: tuple[int, ...] = (0,)) -> Callable:
    # Every core already has blocks of its own, so XLA's splitting of single operations only adds
    # hand-overs between threads.
    options: dict[str, Any] = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
    if is_wide:  # by default half of AVX-512's width goes unused
        options["xla_cpu_prefer_vector_width"] = 512
    elif _has_option("xla_cpu_use_fusion_emitters"):
        # The older code generator takes half the time, and on few lanes its code is as good.
        options["xla_cpu_use_fusion_emitters"] = False
    return jax.jit(task, static_argnums=static, compiler_options=options)


@cache
def _has_option(name: str) -> bool:
    try:
        jax.jit(lambda: None).lower().compile({name: False})
    except jax.errors.JaxRuntimeError:
        return False
    return True


@jax.jit
def _sum(*results: Result) -> Result:
    return jax.tree.map(lambda *parts: reduce(operator.add, parts), *results)
