"""A function with a reverse-mode rule of its own that keeps its forward mode too.

JAX cannot differentiate loops of unknown length in reverse, and `custom_vjp` forbids `jax.jvp`. So
the tangent is a linear primitive: computing it is forward mode, and transposing it is the rule.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxtree.inference.tracing import is_traced

_tangent = Primitive("tangent")
_tangent.multiple_results = True


def differentiable(function: Callable, pull_back: Callable) -> Callable:
    """`function(inputs, fixed)`, with `pull_back(inputs, fixed, cotangents)` for reverse mode."""
    wrapped = jax.custom_jvp(function)

    @wrapped.defjvp
    def _(primals: tuple, tangents: tuple) -> tuple[Any, Any]:
        result = wrapped(*primals)
        # The result goes along only to give the tangent its shapes.
        leaves, tree = jax.tree.flatten((result, *primals, tangents[0]))
        changes = _tangent.bind(*leaves, tree=tree, function=function, pull_back=pull_back)
        return result, jax.tree.unflatten(jax.tree.structure(result), changes)

    return lambda inputs, fixed: (wrapped if is_traced(inputs) else function)(inputs, fixed)


def _forward(*leaves: Any, tree: Any, function: Callable, pull_back: Callable) -> list:
    _, inputs, fixed, changes = tree.unflatten(leaves)
    return jax.tree.leaves(jax.jvp(lambda x: function(x, fixed), (inputs,), (changes,))[1])


def _shapes(*leaves: Any, tree: Any, **_: Any) -> tuple:
    return leaves[: tree.children()[0].num_leaves]


def _transposed(cotangents: list, *leaves: Any, tree: Any, pull_back: Callable, **_: Any) -> list:
    _, inputs, fixed, _ = tree.unflatten(leaves)
    given = tree.children()[0].unflatten(map(ad.instantiate_zeros, cotangents))
    gradients = jax.tree.leaves(pull_back(inputs, fixed, given))
    padded = [None] * (len(leaves) - len(gradients)) + gradients
    return [g if ad.is_undefined_primal(a) else None for a, g in zip(leaves, padded, strict=True)]


def _mapped(leaves: tuple, axes: tuple, **options: Any) -> tuple[list, list[int]]:
    def one(rows: dict[int, Any]) -> list:
        return _tangent.bind(*(rows.get(i, leaf) for i, leaf in enumerate(leaves)), **options)

    moved = {i: jax.numpy.moveaxis(leaves[i], a, 0) for i, a in enumerate(axes) if a is not None}
    results = lax.map(one, moved)
    return results, [0] * len(results)


def _second_order(primals: tuple, tangents: tuple, **options: Any) -> tuple[list, list]:
    changes = tuple(map(ad.instantiate_zeros, tangents))
    return jax.jvp(partial(_forward, **options), tuple(primals), changes)


_tangent.def_impl(_forward)
_tangent.def_abstract_eval(_shapes)
mlir.register_lowering(_tangent, mlir.lower_fun(_forward))
ad.primitive_transposes[_tangent] = _transposed
ad.primitive_jvps[_tangent] = _second_order
batching.primitive_batchers[_tangent] = _mapped
