"""Telling concrete arrays from those that a JAX transformation is tracing."""

from typing import Any

import jax


def is_traced(*values: Any) -> bool:
    """Whether any array in these pytrees is being traced by `jit`, `vmap` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))
