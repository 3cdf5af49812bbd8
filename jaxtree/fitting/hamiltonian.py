"""One step of NumPyro's No-U-Turn sampler, compiled once for all chains and fits of one size."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, PRNGKeyArray
from numpyro.infer import NUTS

ONE_CORE = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
"""Options for a step of a chain, whose operations are too small to be worth splitting."""

_TRACING = threading.Lock()  # NumPyro has one stack of handlers for all threads


class Tuning(NamedTuple):
    num_warmup: int
    target_accept_prob: float
    max_tree_depth: int


@partial(
    jax.jit,
    static_argnums=(0, 1, 2),
    static_argnames=("is_new_target", "adapts_mass"),
    compiler_options=ONE_CORE,
)
def nuts_step(
    potential: Callable[[Any, Any, Any], Array],
    static: Any,
    tuning: Tuning,
    given: Any,
    key: PRNGKeyArray | None,
    position: dict[str, Any],
    state: Any,
    is_new_target: bool = False,
    variances: Array | None = None,
    adapts_mass: bool = True,
) -> Any:
    """The state after `state`, on `potential(static, given, position)`; or, from a key, the first.

    With `is_new_target`, the potential has changed since the last step, as it does in Gibbs.
    `variances` is the first inverse mass matrix: a diagonal, over the sites in sorted order.
    """
    energy = partial(potential, static, given)
    kernel = NUTS(
        potential_fn=energy,
        target_accept_prob=tuning.target_accept_prob,
        max_tree_depth=tuning.max_tree_depth,
        inverse_mass_matrix=variances,
        adapt_mass_matrix=adapts_mass,
    )
    key = state.rng_key if key is None else key
    with _TRACING:
        # The kernel cannot sample before this call. XLA drops whatever of it is not used.
        first = kernel.init(key, tuning.num_warmup, position, (), {})
        if state is None:
            return first
        if is_new_target:
            state = state._replace(
                z=position, potential_energy=first.potential_energy, z_grad=first.z_grad
            )
        return kernel.sample(state, (), {})
