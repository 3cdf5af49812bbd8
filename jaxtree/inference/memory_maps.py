"""Keeping a long process below Linux's limit on memory maps, at which XLA crashes.

A compiled program holds a few hundred maps, and JAX keeps thousands of programs.
"""

import gc
import threading
from pathlib import Path

import jax

_LIMIT, _MAPS = Path("/proc/sys/vm/max_map_count"), Path("/proc/self/maps")
_MARGIN = 10_000

_lock = threading.Lock()
_not_ours = 0


def make_room_to_compile() -> None:
    """Near the limit, drop JAX's compiled programs. Those still in use compile again."""
    global _not_ours
    try:
        limit = int(_LIMIT.read_text())
    except OSError:
        return
    with _lock:
        # Where other maps take up the margin, clearing at every call would only make it slow.
        if _count() > max(limit - _MARGIN, (limit + _not_ours) // 2):
            jax.clear_caches()
            gc.collect()
            _not_ours = _count()


def _count() -> int:
    return _MAPS.read_bytes().count(b"\n")
