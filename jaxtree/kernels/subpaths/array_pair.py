"""The subpath kernel of two trees that are themselves traced arrays."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxtree.errors import JaxtreeError, check_count
from jaxtree.kernels.features import log_weights
from jaxtree.kernels.inputs import Decay, traced_decay
from jaxtree.kernels.subpaths import suffix_array


def subpath_arrays(
    x_parents: ArrayLike,
    x_labels: ArrayLike,
    y_parents: ArrayLike,
    y_labels: ArrayLike,
    *,
    decay: Decay = 1.0,
    normalize: bool = False,
    max_length: int | None = None,
) -> Float[Array, ""]:
    """The subpath kernel of two trees given as arrays, all of which may be traced.

    A parent comes before its children, as in `Forest.parents`, and a root has the parent -1;
    otherwise the result is NaN. Labels are integer codes that mean the same in both trees. A
    negative label matches nothing, so -1 in both arrays pads a tree to a fixed size.

    >>> float(subpath_arrays([-1, 0, 1], [7, 8, 9], [-1, 0, -1], [7, 8, -1], decay=0.5))
    1.25
    """
    x, y = _as_tree("x", x_parents, x_labels), _as_tree("y", y_parents, y_labels)
    limit = len(x[0]) + len(y[0])
    if max_length is not None:
        limit = min(limit, check_count("max_length", max_length, least=1))
    return _pair(*x, *y, traced_decay(decay), limit, normalize=bool(normalize))


@partial(jax.jit, static_argnames="normalize")
def _pair(
    x_parents: Array,
    x_labels: Array,
    y_parents: Array,
    y_labels: Array,
    decay: Array,
    limit: int,
    normalize: bool,
) -> Float[Array, ""]:
    split, padding = len(x_labels), jnp.full(1, -1, jnp.int32)
    parents = jnp.concatenate([x_parents, jnp.where(y_parents < 0, -1, y_parents + split), padding])
    labels = jnp.concatenate([x_labels, y_labels, padding])
    labels = jnp.where(labels < 0, 0, jnp.searchsorted(jnp.sort(labels), labels))
    array, intervals = suffix_array.build(parents, labels, jnp.full_like(labels, limit))

    from_x = jnp.pad(jnp.cumsum(array.order < split, dtype=jnp.int32), (1, 0))
    in_x = from_x[intervals.stop] - from_x[intervals.start]
    in_y = intervals.stop - intervals.start - in_x
    is_real = intervals.longest >= intervals.shortest
    longest = jnp.maximum(intervals.longest, intervals.shortest)
    by_slot = log_weights(decay, intervals.shortest, longest, len(labels), jnp)

    def product(first: Array, second: Array) -> tuple[Array, Array]:
        """The kernel as a factor and the log of a scale, which apart cannot overflow."""
        counts = jnp.where(is_real, first.astype(decay.dtype) * second.astype(decay.dtype), 0)
        logs = jnp.where(counts > 0, by_slot, -jnp.inf)
        peak = jax.lax.stop_gradient(jnp.where(counts.any(), logs.max(), 0))
        return jnp.sum(counts * jnp.exp(logs - peak)), peak

    value, log_scale = product(in_x, in_y)
    for own in [in_x, in_y] if normalize else []:
        square, peak = product(own, own)
        value, log_scale = value / jnp.sqrt(jnp.where(square > 0, square, 1)), log_scale - peak / 2
    is_sound = [jnp.all((p >= -1) & (p < jnp.arange(len(p)))) for p in (x_parents, y_parents)]
    return jnp.where(is_sound[0] & is_sound[1], value * jnp.exp(log_scale), jnp.nan)


def _as_tree(name: str, parents: ArrayLike, labels: ArrayLike) -> tuple[Array, Array]:
    arrays = jnp.asarray(parents), jnp.asarray(labels)
    if any(a.ndim != 1 or a.dtype.kind != "i" or a.shape != arrays[0].shape for a in arrays):
        found = " and ".join(f"{a.dtype} of shape {a.shape}" for a in arrays)
        raise JaxtreeError(
            f"{name}_parents and {name}_labels must be flat arrays of signed integers, of one "
            f"length, not {found}"
        )
    return arrays[0].astype(jnp.int32), arrays[1]
