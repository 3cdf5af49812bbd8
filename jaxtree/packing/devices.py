"""Summing what several devices compute, in one process or in many."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxtree.errors import JaxtreeError


def mesh_of(devices: Sequence[Any]) -> Mesh:
    """These devices of this process, in a row."""
    given = list(devices) if isinstance(devices, Iterable) else []
    if not given or len(set(given) & set(jax.local_devices())) < len(given):
        raise JaxtreeError(f"devices must list distinct devices of this process, not {devices!r}")
    return Mesh(np.array(given), "devices")


def sum_over_devices(work: Callable[[int], np.ndarray], devices: Sequence[Any]) -> np.ndarray:
    """The float64 sum of `work(position)` over the devices. Each process runs its own at once."""
    if len(devices) == 1:
        return work(0)
    own = [i for i, device in enumerate(devices) if device.process_index == jax.process_index()]
    with ThreadPoolExecutor(len(own)) as pool:
        parts = list(pool.map(partial(_with_precision, jax.enable_x64.value, work), own))
    mesh = Mesh(np.array(devices), "devices")
    with jax.enable_x64(True):
        stacked = jax.make_array_from_single_device_arrays(
            (len(devices), *parts[0].shape),
            NamedSharding(mesh, PartitionSpec("devices")),
            [jax.device_put(part[None], devices[i]) for i, part in zip(own, parts, strict=True)],
        )
        return np.asarray(
            jax.jit(_total, out_shardings=NamedSharding(mesh, PartitionSpec()))(stacked)
        )


def _with_precision(x64: bool, work: Callable[[int], np.ndarray], position: int) -> np.ndarray:
    with jax.enable_x64(x64):
        return work(position)


def _total(stacked: jax.Array) -> jax.Array:
    return stacked.sum(0)
