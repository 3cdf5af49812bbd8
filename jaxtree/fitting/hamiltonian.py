"""One step of NumPyro's No-U-Turn sampler, compiled once for all chains and fits of one size."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, PRNGKeyArray
from numpyro.infer import NUTS


class Tuning(NamedTuple):
    num_warmup: int
    target_accept_prob: float
    max_tree_depth: int


@partial(jax.jit, static_argnums=(0, 1, 2), static_argnames="is_new_target")
def nuts_step(
    potential: Callable[[Any, Any, Any], Array],
    static: Any,
    tuning: Tuning,
    given: Any,
    key: PRNGKeyArray | None,
    position: dict[str, Any],
    state: Any,
    is_new_target: bool = False,
) -> Any:
    """The state after `state`, on `potential(static, given, position)`; or, from a key, the first.

    With `is_new_target`, the potential has changed since the last step, as it does in Gibbs.
    """
    energy = partial(potential, static, given)
    kernel = NUTS(
        potential_fn=energy,
        target_accept_prob=tuning.target_accept_prob,
        max_tree_depth=tuning.max_tree_depth,
    )
    # The kernel cannot sample before this call. XLA drops whatever of it is not used.
    first = kernel.init(state.rng_key if key is None else key, tuning.num_warmup, position, (), {})
    if state is None:
        return first
    if is_new_target:
        state = state._replace(potential_energy=first.potential_energy, z_grad=first.z_grad)
    return kernel.sample(state, (), {})
