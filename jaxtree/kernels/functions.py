"""The kernels as users call them."""

from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxtree.errors import JaxtreeError
from jaxtree.kernels.features import Features
from jaxtree.kernels.inputs import (
    Decay,
    check_finite,
    checked_decay,
    gram_sides,
    joined,
)
from jaxtree.kernels.registry import parts_of
from jaxtree.kernels.subpaths.shallow_pair import shallow_pair
from jaxtree.kernels.subpaths.strings import Paths
from jaxtree.kernels.subpaths.vectors import VectorFeatures
from jaxtree.kernels.traced import GramFunction
from jaxtree.trees.forest import Forest, as_forest


def subpath(
    x: Forest,
    y: Forest | None = None,
    *,
    decay: Decay = 1.0,
    normalize: bool = False,
    max_length: int | None = None,
    mismatches: int = 0,
    presence: bool = False,
    vectors: str | None = None,
) -> Float[Array, "x y"]:
    """The subpath kernel (Kimura et al. 2011) between each tree of `x` and each of `y`, or of `x`.

    Each pair of downward paths with the same labels adds `decay ** nodes`. The order of children
    is ignored, and a missing label matches nothing.

    Args:
        x, y: The trees.
        decay: Above 0. It may be traced, and the result is differentiable in it.
        normalize: Whether to divide by `sqrt(K(x, x) K(y, y))`, giving 0 where that is 0.
        max_length: The most nodes in a path.
        mismatches: Every path also counts with up to so many of its labels replaced by a wildcard,
            which weighs as any node does. Without `max_length`, such paths have up to 8 nodes.
        presence: Whether a path counts once in a tree, however often it occurs there.
        vectors: A node column, `[nodes, d]`. The bottom nodes of two paths are then compared by
            the inner product of their vectors, and the nodes above them by label. NaN counts as 0.

    Returns:
        The Gram matrix.

    >>> import jaxtree as jt
    >>> subpath(jt.parse(["(a (b (c)))", "(a (b (d)))"], format="sexpr"), decay=0.5).tolist()
    [[2.125, 1.25], [1.25, 2.125]]
    """
    return gram(
        x,
        y,
        decay=decay,
        normalize=normalize,
        max_length=max_length,
        mismatches=mismatches,
        presence=presence,
        vectors=vectors,
    )


def sibling_path(
    x: Forest,
    y: Forest | None = None,
    *,
    decay: Decay = 1.0,
    normalize: bool = False,
    max_length: int | None = None,
    presence: bool = False,
) -> Float[Array, "x y"]:
    """The subpath kernel of the left-child right-sibling trees: it sees order, at the same cost.

    A path steps from a node to its first child or to its next sibling, and is known by its labels.

    Args:
        x, y, decay, normalize, max_length, presence: As in `subpath`.

    Returns:
        The Gram matrix.
    """
    return gram(
        x,
        y,
        kernel="sibling_path",
        decay=decay,
        normalize=normalize,
        max_length=max_length,
        presence=presence,
    )


def subtree(
    x: Forest, y: Forest | None = None, *, decay: Decay = 1.0, normalize: bool = False
) -> Float[Array, "x y"]:
    """The subtree kernel (Vishwanathan and Smola), which ignores the order of children.

    Each pair of nodes whose whole subtrees are equal adds `decay ** nodes`.

    Args:
        x, y, decay, normalize: As in `subpath`.

    Returns:
        The Gram matrix.
    """
    return gram(x, y, kernel="subtree", decay=decay, normalize=normalize)


def subset_tree(
    x: Forest,
    y: Forest | None = None,
    *,
    decay: float = 1.0,
    normalize: bool = False,
    leaves: bool = False,
) -> Float[Array, "x y"]:
    """The subset tree kernel (Collins and Duffy), for ordered trees.

    Each pair of equal fragments that keep all of a node's children or none adds
    `decay ** expanded nodes`.

    Args:
        x, y, decay, normalize: As in `subpath`, but the decay cannot be traced.
        leaves: Whether each pair of leaves with equal labels adds `decay` too.

    Returns:
        The Gram matrix.
    """
    return gram(x, y, kernel="subset_tree", decay=decay, normalize=normalize, leaves=leaves)


def ordered_tree(
    x: Forest, y: Forest | None = None, *, decay: float = 1.0, normalize: bool = False
) -> Float[Array, "x y"]:
    """The labeled ordered tree kernel (Kashima and Koyanagi).

    Each pair of equal connected fragments, which may skip children, adds `decay ** nodes`.

    Args:
        x, y, decay, normalize: As in `subpath`, but the decay cannot be traced.

    Returns:
        The Gram matrix.
    """
    return gram(x, y, kernel="ordered_tree", decay=decay, normalize=normalize)


def partial_tree(
    x: Forest,
    y: Forest | None = None,
    *,
    decay: float = 1.0,
    gap_decay: float = 1.0,
    terminal_factor: float = 1.0,
    normalize: bool = False,
) -> Float[Array, "x y"]:
    """The partial tree kernel (Moschitti 2006): `ordered_tree`, with a price on skipped children.

    Each pair of equal connected fragments adds `decay ** nodes`, times the factors below.

    Args:
        x, y, decay, normalize: As in `subpath`, but the decay cannot be traced.
        gap_decay: The factor for each child skipped between two that are kept, in either tree.
            Each node at which the fragment ends adds its square.
        terminal_factor: The factor for each end of the fragment that is a leaf of either tree.
            Above 1, the kernel is positive semi-definite only if leaves have labels of their own.

    Returns:
        The Gram matrix.

    >>> import jaxtree as jt
    >>> x, y = jt.parse(["(a (b) (c) (d))", "(a (b) (d))"], format="sexpr")
    >>> partial_tree(x, y, gap_decay=0.5).item()
    1.28125
    """
    return gram(
        x,
        y,
        kernel="partial_tree",
        decay=decay,
        normalize=normalize,
        gap_decay=gap_decay,
        terminal_factor=terminal_factor,
    )


def gram(
    x: Forest,
    y: Forest | None = None,
    *,
    kernel: str = "subpath",
    decay: Decay = 1.0,
    normalize: bool = False,
    **options: Any,
) -> Float[Array, "x y"]:
    """Any of the kernels by name.

    Args:
        x, y, decay, normalize: As in `subpath`.
        kernel: The name of the kernel's function.
        options: That function's other options.

    Returns:
        The Gram matrix.
    """
    if kernel == "subpath" and (pair := _one_pair(x, y, decay, normalize, options)) is not None:
        return pair
    trees, rows, columns = gram_sides(x, y, options.get("vectors"))
    parts = parts_of(kernel, trees, options)
    if isinstance(decay, jax.core.Tracer) and isinstance(parts, Features):
        return GramFunction.of(parts, normalize, rows, columns)(decay)
    return jax.device_put(parts.gram(checked_decay(decay), normalize, rows, columns))


def gram_function(
    x: Forest,
    y: Forest | None = None,
    *,
    kernel: str = "subpath",
    normalize: bool = False,
    **options: Any,
) -> GramFunction:
    """Index the trees now, and give their Gram matrix as a function of the decay.

    The function is a pytree of arrays: pass it into `jit` or a NumPyro model, and call it there.

    Args:
        x, y, normalize, options: As in `gram`.
        kernel: "subpath" without vectors, "sibling_path" or "subtree".

    Returns:
        The function.
    """
    trees, rows, columns = gram_sides(x, y, options.get("vectors"))
    parts = parts_of(kernel, trees, options)
    if not isinstance(parts, Features):
        raise JaxtreeError("this kernel cannot take a traced decay; subtree and plain subpath can")
    return jax.device_put(GramFunction.of(parts, normalize, rows, columns))


def diagonal(
    x: Forest, *, kernel: str = "subpath", decay: float = 1.0, **options: Any
) -> Float[Array, " x"]:
    """The kernel between each tree and itself. The arguments are those of `gram`."""
    return _from_logs(
        2 * parts_of(kernel, joined(x, None), options).log_norms(checked_decay(decay))
    )


def paired(
    x: Forest,
    y: Forest,
    *,
    kernel: str = "subpath",
    decay: float = 1.0,
    normalize: bool = False,
    **options: Any,
) -> Float[Array, " x"]:
    """The kernel between `x[i]` and `y[i]`, for each `i`. The arguments are those of `gram`."""
    trees, decay = joined(x, y, options.get("vectors")), checked_decay(decay)
    if len(trees) != 2 * len(x):
        raise JaxtreeError(f"x has {len(x):,} trees but y has {len(trees) - len(x):,}")
    parts, rows, columns = parts_of(kernel, trees, options), slice(len(x)), slice(len(x), None)
    if isinstance(parts, VectorFeatures):
        values = parts.paired(decay, normalize)
        check_finite(values)
        return jax.device_put(values)
    logs = parts.log_products(decay, rows, columns)
    if normalize:
        log_norms = parts.log_norms(decay)
        logs -= np.where(np.isfinite(logs), log_norms[rows] + log_norms[columns], 0)
    return _from_logs(logs)


def _one_pair(
    x: Forest, y: Forest | None, decay: Decay, normalize: bool, options: dict[str, Any]
) -> Float[Array, "1 1"] | None:
    """The subpath kernel of two single trees, if it can do without the suffix array."""
    plain = {
        "max_length": options.get("max_length"),
        "mismatches": 0,
        "presence": False,
        "vectors": None,
    }
    if y is None or plain | options != plain or isinstance(decay, jax.core.Tracer):
        return None
    if not len(as_forest(x, "x")) == len(as_forest(y, "y")) == 1:
        return None
    value = shallow_pair(x, y, checked_decay(decay), normalize, Paths(plain["max_length"]))
    if value is None:
        return None
    check_finite(result := np.array([[value]]))
    return jax.device_put(result)


def _from_logs(logs: Float[np.ndarray, " trees"]) -> Float[Array, " trees"]:
    with np.errstate(over="ignore"):
        values = np.exp(logs)
    check_finite(values)
    return jax.device_put(values)
