"""The generator of a Markov process as a NumPyro parameter: its constraint and its prior."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpyro.distributions import (
    Distribution,
    Exponential,
    TransformedDistribution,
    biject_to,
    constraints,
    transforms,
)

Generator = Float[Array, "*stack states states"]
Rates = Float[Array, "*stack moves"]
Moves = tuple[tuple[bool, ...], ...]
"""Whether each state may jump to each other."""


class GeneratorMatrix(constraints.Constraint):
    """Rows that sum to zero, with nothing negative off the diagonal."""

    event_dim = 2

    def __init__(self, moves: Moves = ()) -> None:
        self.moves = moves

    def __call__(self, matrix: Any) -> Bool[Array, "*stack"]:
        rates = matrix[..., *np.nonzero(~np.eye(matrix.shape[-1], dtype=bool))]
        is_balanced = abs(matrix.sum(-1)) <= 1e-4 * abs(matrix).sum(-1)
        return (rates >= 0).all(-1) & is_balanced.all(-1)

    def __repr__(self) -> str:
        return "the rule of a generator (rows sum to 0, and only the diagonal is negative)"

    def eq(self, other: object, static: bool = False) -> bool:
        return isinstance(other, GeneratorMatrix) and other.moves == self.moves

    def num_free(self, matrix: np.ndarray) -> int:
        return int(np.count_nonzero(matrix > 0))

    def feasible_like(self, prototype: Any) -> Generator:
        return jnp.zeros_like(prototype)

    def tree_flatten(self) -> tuple:
        return (), ((), {"moves": self.moves})


class _FromRates(transforms.Transform):
    domain = constraints.independent(constraints.positive, 1)

    def __init__(self, moves: Moves) -> None:
        self.moves = moves

    @property
    def codomain(self) -> GeneratorMatrix:
        return GeneratorMatrix(self.moves)

    def __call__(self, rates: Any) -> Generator:
        matrix = jnp.zeros(self.forward_shape(rates.shape), rates.dtype)
        matrix = matrix.at[..., *np.array(self.moves).nonzero()].set(rates)
        diagonal = np.arange(len(self.moves))
        return matrix.at[..., diagonal, diagonal].set(-matrix.sum(-1))

    def _inverse(self, matrix: Any) -> Rates:
        return matrix[..., *np.array(self.moves).nonzero()]

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Array:
        return jnp.zeros(x.shape[:-1])

    def forward_shape(self, shape: Any) -> tuple[int, ...]:
        return (*shape[:-1], len(self.moves), len(self.moves))

    def inverse_shape(self, shape: Any) -> tuple[int, ...]:
        return (*shape[:-2], int(np.sum(self.moves)))

    def eq(self, other: object, static: bool = False) -> bool:
        return isinstance(other, _FromRates) and other.moves == self.moves

    def tree_flatten(self) -> tuple:
        return (), ((), {"moves": self.moves})


@biject_to.register(GeneratorMatrix)
def _from_log_rates(constraint: GeneratorMatrix) -> transforms.Transform:
    positive = transforms.IndependentTransform(transforms.ExpTransform(), 1)
    return transforms.ComposeTransform([positive, _FromRates(constraint.moves)])


def generator_prior(rate: Distribution, allowed: Bool[np.ndarray, "states states"]) -> Distribution:
    """Generators in which each `allowed` entry off the diagonal has the distribution `rate`."""
    moves = allowed & ~np.eye(len(allowed), dtype=bool)
    if not moves.any():  # NumPyro's transformed distributions fail on an empty batch
        rate = Exponential(1.0)
    rates = rate.expand((int(moves.sum()),)).to_event(1)
    return TransformedDistribution(rates, _FromRates(tuple(map(tuple, moves.tolist()))))
