"""States that change along branches, as a Markov process in continuous time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int
from numpyro import distributions

from jaxtree.errors import JaxtreeError
from jaxtree.inference.logspace import safe_log
from jaxtree.packing.columns import numbers_in
from jaxtree.parts.axes import Axes
from jaxtree.parts.part import Arrays, Nodes, Shapes, Summary
from jaxtree.parts.tables import Log, namespace
from jaxtree.parts.transition import Steps, Transition
from jaxtree.transitions.generator import GeneratorMatrix, generator_prior

Matrices = Float[Array, "rows parent state"]

# With at most so many jumps expected, the chance of more than the terms cover is below 1e-16.
_MOST_JUMPS, _TERMS = 16.0, 64
_MOST_HALVINGS = 32


class ContinuousTime(Transition):
    """For the PTMM: a child's state follows the row of `expm(rates * t)` that is its parent's.

    The parameter `rates` is the generator, and takes the place of the table `child`. A rate that
    is zero in the model that a fit starts from stays zero. A prior for `rates` is that of one rate.

    Args:
        column: The node column with the length t of the edge above each node. A root's is ignored.
    """

    def axes(self) -> dict[str, Axes]:
        return {"rates": Axes(("parent", "state"), {}, GeneratorMatrix())}

    def step_tables(self, declared: dict[str, Axes]) -> dict[str, Axes]:
        if list(declared) != ["child"]:
            raise JaxtreeError("ContinuousTime is for the PTMM, whose siblings are independent")
        return {}

    def steps(self, own: Callable[[Log], Steps], tables: Log, num_states: int) -> Steps:
        return jnp.zeros((1, num_states, num_states)), jnp.zeros((1, num_states, 1, num_states))

    def encode(self, nodes: Nodes, num_states: int) -> tuple[Float[Array, " rows"], dict]:
        numbers = numbers_in(self.column, nodes.columns[self.column])
        if numbers.shape[1:] != (1,):
            raise JaxtreeError(f"the column {self.column!r} must hold a length for each edge")
        column = numbers[:, 0]
        xp = namespace(column, nodes.has_parent)
        is_length = xp.isfinite(column) & (column >= 0)
        wrong = {
            (self.column, "a length of at least 0, as a plain number"): nodes.has_parent
            & ~is_length
        }
        return xp.where(nodes.has_parent & is_length, column, 0), wrong

    def log_potential(self, log: Log, values: Float[Array, " rows"], num_states: int) -> Matrices:
        return safe_log(transition_matrices(log["rates"], values))

    def summarise(self, values: Float[Array, " rows"], weights: np.ndarray) -> Summary:
        lengths = np.asarray(values, np.float64)
        return np.array([weights @ (lengths > 0), weights @ lengths])

    def default_priors(
        self, summary: Summary | None, shapes: Shapes, start: Arrays, for_mode: bool
    ) -> dict[str, Any]:
        rate = distributions.LogNormal(np.log(_typical_rate(summary, shapes)), 3.0)
        return {"rates": self.prior_from("rates", rate, shapes, start)}

    def prior_from(self, name: str, given: Any, shapes: Shapes, start: Arrays) -> Any:
        if given.event_dim == 2:  # of whole generators already, as `default_prior` gives it
            return given
        if given.shape():
            raise JaxtreeError("the prior for rates must be the distribution of one rate")
        square = shapes["rates"][-2:]
        allowed = np.reshape(start.get("rates", np.ones(square)), (-1, *square)) > 0
        return generator_prior(given, np.asarray(allowed.any(0)))

    def initial(self, rng: np.random.Generator, summary: Summary, shapes: Shapes) -> Arrays:
        is_diagonal = np.eye(shapes["rates"][-1], dtype=bool)
        rates = _typical_rate(summary, shapes) * rng.lognormal(0, 0.5, shapes["rates"])
        rates *= ~is_diagonal
        return {"rates": rates - is_diagonal * rates.sum(-1, keepdims=True)}


def transition_matrices(rates: Float[Array, "states states"], t: Float[Array, " rows"]) -> Matrices:
    """`expm(rates * t)` for each length, by uniformisation.

    That is a Poisson mixture of the powers of one matrix, which all edges share, so an edge costs
    S². No term is negative, so even tiny entries are accurate. A long edge is halved and squared.
    """
    eye = jnp.eye(len(rates), dtype=rates.dtype)
    fastest = lax.stop_gradient(abs(rates).max())
    pace = jnp.where(fastest > 0, 1.01 * fastest, 1)
    jump = eye + rates / pace
    _, powers = lax.scan(lambda power, _: (_product(power, jump), power), eye, length=_TERMS)

    jumps = lax.stop_gradient(pace * t)
    halvings = jnp.ceil(jnp.log2(jnp.maximum(jumps / _MOST_JUMPS, 1)))
    mean = jnp.minimum(pace * t / 2 ** jnp.minimum(halvings, _MOST_HALVINGS), _MOST_JUMPS)[:, None]
    ratios = mean / jnp.arange(1, _TERMS, dtype=rates.dtype)[None]
    chances = jnp.exp(-mean) * jnp.concatenate([jnp.ones_like(mean), ratios.cumprod(1)], 1)
    short = _product(chances, powers.reshape(_TERMS, -1)).reshape(-1, *rates.shape)
    return lax.cond(halvings.max() > 0, _squared, lambda same, _: same, short, halvings.astype(int))


@jax.checkpoint
def _squared(matrices: Matrices, times: Int[Array, " rows"]) -> Matrices:
    @jax.checkpoint
    def square(matrices: Matrices, done: Array) -> Matrices:
        squares = _product(matrices, matrices)
        squares /= squares.sum(-1, keepdims=True)
        return jnp.where((done < times)[:, None, None], squares, matrices)

    def step(matrices: Matrices, done: Array) -> tuple[Matrices, None]:
        return lax.cond(done < times.max(), square, lambda same, _: same, matrices, done), None

    return lax.scan(step, matrices, jnp.arange(_MOST_HALVINGS))[0]


def _product(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")


def _typical_rate(summary: Summary | None, shapes: Shapes) -> float:
    """The rate at which the state changes on about one edge in five."""
    length = summary[1] / summary[0] if summary is not None and summary[0] else 1
    return 0.2 / length / max(shapes["rates"][-1] - 1, 1)
