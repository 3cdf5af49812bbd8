"""Emissions from any NumPyro distribution, and from any differentiable function."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro import distributions
from numpyro.distributions import Distribution, constraints

from jaxtree.emissions.family import Emission, Measurements
from jaxtree.errors import JaxtreeError
from jaxtree.parts.axes import Axes
from jaxtree.parts.part import Arrays, Shapes, Summary
from jaxtree.parts.tables import Log


@dataclass(frozen=True, eq=False, repr=False)
class FromNumPyro(Emission):
    """Any class of NumPyro distribution, with parameters of its own in each state.

    The parameters are the arguments of the class, other than those that default to None.

    Args:
        family: The class, such as `numpyro.distributions.Weibull`.
        fixed: Numbers for the arguments that are not to be fitted, such as `{"df": 4}`.
        censored, uncensored, size: As in `Emission`.
    """

    family: type[Distribution]
    fixed: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.family, type) and issubclass(self.family, Distribution)):
            raise JaxtreeError(
                f"expected a class of NumPyro distribution, such as Weibull or BinomialProbs, "
                f"not {self.family!r}"
            )
        vars(self)["fixed"] = {k: np.asarray(v).tolist() for k, v in (self.fixed or {}).items()}
        if unknown := set(self.fixed or ()) - set(inspect.signature(self.family).parameters):
            raise JaxtreeError(f"{self.family.__name__} has no argument {min(unknown)!r}")
        for name, support in self.parameters.items():
            if constraints.is_dependent(support) or support.is_discrete:
                raise JaxtreeError(f"{name} of {self.family.__name__} must be given in `fixed`")

    def __repr__(self) -> str:
        return f"FromNumPyro({self.family.__name__}{f', {self.fixed}' if self.fixed else ''})"

    @property
    def parameters(self) -> dict[str, constraints.Constraint]:  # type: ignore[override]
        supports, fixed = self.family.arg_constraints, self.fixed or {}
        arguments = inspect.signature(self.family).parameters.values()
        names = [argument.name for argument in arguments if argument.default is not None]
        return {k: supports[k] for k in names if k in supports and k not in fixed}

    def distribution(self, **parameters: Array) -> Distribution:
        fixed = {name: np.asarray(value) for name, value in (self.fixed or {}).items()}
        return self.family(**fixed, **parameters)


@dataclass(frozen=True, eq=False, repr=False)
class Function(Emission):
    """A differentiable function of parameters, such as a neural network.

    The parameters are held as one vector, `weights`, each entry with a normal prior.
    `model.observations[column].params` has them as `init` gave them.

    Args:
        log_prob: From the parameters and values `[rows, ...]` to log-densities `[rows, states]`.
        init: From a key and the number of states to the parameters to start from: any pytree.
        draw: For `Model.sample`: from a key, the parameters and states `[rows]` to values.
        prior_scale: The standard deviation of the prior.
    """

    log_prob: Callable[[Any, Array], Array]
    init: Callable[[PRNGKeyArray, int], Any]
    draw: Callable[[PRNGKeyArray, Any, Array], Array] | None = None
    prior_scale: float = 1.0

    support: ClassVar[Any] = constraints.real
    takes_vectors = tells_states_apart = True

    def __post_init__(self) -> None:
        if self.censored or self.uncensored:
            raise JaxtreeError("a Function has no survival function, so it cannot be censored")

    def __repr__(self) -> str:
        return f"Function({getattr(self.log_prob, '__name__', type(self.log_prob).__name__)})"

    def axes(self) -> dict[str, Axes]:
        def length(num_states: int) -> int:
            leaves = jax.tree.leaves(_structure(self.init, num_states))
            return sum(math.prod(leaf.shape) for leaf in leaves)

        return {"weights": Axes(("weight",), {"weight": length}, constraints.real)}

    def shown(self, parameters: dict[str, Any], num_states: int) -> dict[str, Any]:
        return {"params": self._unravel(parameters["weights"], num_states), **parameters}

    def priors(self, mean: np.ndarray, std: np.ndarray) -> dict[str, Distribution]:
        return {"weights": distributions.Normal(0.0, self.prior_scale)}

    def initial(self, rng: np.random.Generator, summary: Summary, shapes: Shapes) -> Arrays:
        *components, num_states = shapes["states"]
        seeds = rng.integers(2**31, size=math.prod(components))
        starts = [ravel_pytree(self.init(jax.random.key(seed), num_states))[0] for seed in seeds]
        return {"weights": np.reshape(starts, shapes["weights"])}

    def first_guess(self, *_: Any) -> None:
        return None

    def log_potential(
        self, log: Log, values: Measurements, num_states: int
    ) -> Float[Array, "rows states"]:
        x = values.x[:, 0]
        terms = self.log_prob(self._unravel(log["weights"], num_states), x)
        if terms.shape != (len(x), num_states):
            raise JaxtreeError(f"{self!r} gave the shape {terms.shape}, not [rows, {num_states}]")
        return jnp.where(values.is_known.reshape(len(x), -1)[:, :1], terms, 0)

    def sample(
        self, key: PRNGKeyArray, log: Log, states: Int[Array, " nodes"], num_states: int
    ) -> Arrays:
        if self.draw is None:
            raise JaxtreeError(f"to sample {self.column!r}, give its Function a `draw`")
        params = self._unravel(log["weights"], num_states)
        return {self.column: np.asarray(self.draw(key, params, states))}

    def _unravel(self, weights: Float[Array, "*stack weights"], num_states: int) -> Any:
        leaves, structure = jax.tree.flatten(_structure(self.init, num_states))
        ends = np.cumsum([math.prod(leaf.shape) for leaf in leaves])[:-1]
        pieces = zip(jnp.split(weights, ends, axis=-1), leaves, strict=True)
        return jax.tree.unflatten(
            structure, [a.reshape(*a.shape[:-1], *like.shape) for a, like in pieces]
        )


@cache
def _structure(init: Callable, num_states: int) -> Any:
    return jax.eval_shape(lambda: init(jax.random.key(0), num_states))
