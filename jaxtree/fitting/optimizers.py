"""The optax optimisers that the gradient fitters can drive."""

from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxtree.errors import JaxtreeError


def _rprop() -> optax.GradientTransformation:
    """optax 0.2.9 applies each Rprop step one update late, but its state holds the right one."""
    late = optax.scale_by_rprop(0.1, max_step_size=1.0)

    def update(gradient: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        state = late.update(gradient, state)[1]
        return jax.tree.map(jnp.negative, state.prev_updates), state

    return optax.GradientTransformation(late.init, update)


RPROP = _rprop()


@lru_cache(64)  # the same object each time, so that its compiled steps are found again
def _adapted(optimizer: Any) -> optax.GradientTransformationExtraArgs:
    """It takes the loss as an argument, and runs where JAX promotes strictly, as Adam does not."""

    def update(*arguments: Any, **extra: Any) -> Any:
        with jax.numpy_dtype_promotion("standard"):
            return optax.with_extra_args_support(optimizer).update(*arguments, **extra)

    return optax.GradientTransformationExtraArgs(optimizer.init, update)


def check_optimizer(optimizer: Any, fitter: str, has_exact_loss: bool) -> Any:
    """Refuse an optimiser that needs more than the fitter can give, by tracing one step of it."""
    if not isinstance(optimizer, optax.GradientTransformation):
        raise JaxtreeError(f"optimizer must be like optax.adam(0.1), not {optimizer!r}")
    optimizer = _adapted(optimizer)

    def step(point: dict[str, jax.Array]) -> Any:
        extra: dict[str, Any] = {"value": point["x"].sum()}
        if has_exact_loss:
            extra |= {"grad": point, "value_fn": lambda point: point["x"].sum()}
        return optimizer.update(point, optimizer.init(point), point, **extra)

    try:
        jax.eval_shape(step, {"x": jax.ShapeDtypeStruct((2, 2), jnp.result_type(float))})
    except (TypeError, AttributeError, ValueError) as error:
        raise JaxtreeError(
            f"{fitter} cannot drive this optimizer ({error}). One that keeps two copies of the "
            "parameters, such as lookahead, suits no fitter; one with a line search, such as "
            "L-BFGS, needs the exact loss of fit_map"
        ) from error
    return optimizer
