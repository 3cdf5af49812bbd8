"""Telling concrete arrays from those that a JAX transformation is tracing."""

from typing import Any

import jax
from jax.core import Tracer


def is_traced(*values: Any) -> bool:
    """Whether any array in these pytrees is being traced by `jit`, `vmap` or `grad`."""
    return any(issubclass(kind, Tracer) for kind in set(map(type, jax.tree.leaves(values))))
