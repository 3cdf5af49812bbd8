"""The ways to multiply messages: fast, safe, and maximising. The passes take one as a parameter."""

import math
from functools import reduce

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxtree.inference.slots import read

Matrix = Float[Array, "parents rows states"]
Message = Float[Array, "parents states lanes"]
Product = Float[Array, "parents rows lanes"]
Parts = Float[Array, "parents rows states parts"]
"""A matrix that is yet to be summed over its last axis."""

FEW_STATES = 16
"""Up to here, sums written out term by term beat the library's matrix products."""

VECTOR = 16
"""The lanes that one instruction can take."""


def safe_log(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The logarithm, with a derivative of 0 rather than NaN at 0."""
    return jnp.where(x == 0, -jnp.inf, jnp.log(jnp.where(x == 0, 1, x)))


def finite_max(x: Float[Array, "*shape"], axis: int | tuple[int, ...]) -> Array:
    """A constant that can be subtracted from `x`: its maximum, or 0 where that is -inf."""
    top = jax.lax.stop_gradient(x).max(axis, keepdims=True)
    return jnp.where(top == -jnp.inf, 0, top)


def log_sum(x: Float[Array, "*shape"], axis: int) -> Array:
    """`logsumexp`, with a derivative of 0 where every term is impossible."""
    top = finite_max(x, axis)
    return safe_log(jnp.exp(x - top).sum(axis)) + top.squeeze(axis)


def shares(x: Float[Array, "*shape"], axis: int) -> Float[Array, "*shape"]:
    """`softmax`, but 0 where every term is impossible."""
    terms = jnp.exp(x - finite_max(x, axis))
    return terms * reciprocal(terms.sum(axis, keepdims=True))


def reciprocal(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`1 / x`, but 0 at 0."""
    return jnp.where(x == 0, 0, 1 / jnp.where(x == 0, 1, x))


def sum_first(x: Float[Array, "terms *shape"]) -> Float[Array, "*shape"]:
    """The sum over the first axis: term by term if there are few, which XLA can fuse."""
    return reduce(jnp.add, x) if len(x) <= FEW_STATES else x.sum(0)


def _product(subscripts: str, x: Array, y: Array) -> Array:
    # The default precision on a GPU is below float32.
    return jnp.einsum(subscripts, x, y, precision="highest")


class Logs:
    """Messages are logarithms. Right for any tables, at one exponential for each term."""

    one = 0.0
    times = staticmethod(jnp.add)
    log_total = staticmethod(log_sum)

    @staticmethod
    def from_log(x: Array) -> Array:
        return x

    @staticmethod
    def to_log(x: Array) -> Array:
        return x

    @classmethod
    def transitions(cls, log_matrix: Matrix) -> Matrix:
        """The matrix that `multiply` takes."""
        return log_matrix

    @staticmethod
    def multiply(matrix: Matrix, message: Message) -> Product:
        return log_sum(matrix[..., None] + message[:, None], axis=2)

    @staticmethod
    def rescale(product: Product, rows: int) -> Product:
        """The first `rows` rows, brought to a size near one for each parent state."""
        return product[:, :rows] - finite_max(product, axis=1)

    @staticmethod
    def log_scale(product: Product, log_next_row: Array) -> Float[Array, "parents lanes"]:
        """The log of what `rescale` divides by."""
        return finite_max(product, axis=1)[:, 0]

    @staticmethod
    def chain_rule(slope: Array, factor: Array) -> Array:
        """Carry a derivative back through `times` by `factor`."""
        return slope

    @staticmethod
    def spread(matrix: Matrix, message: Message, mass: Product) -> Array:
        """Divide the mass on each entry of a product among the terms of its sum."""
        return mass[:, :, None] * shares(matrix[..., None] + message[:, None], axis=2)

    @classmethod
    def pull_back(
        cls, matrix: Matrix, transposed: Array, message: Message, slope: Product
    ) -> tuple[Parts, Message]:
        """Carry a derivative back through `multiply`, to the matrix and to the message."""
        terms = cls.spread(matrix, message, slope)
        return terms.sum(3, keepdims=True), terms.sum(1)


class Maxima(Logs):
    """Messages are logarithms, and the best term stands for a sum."""

    log_total = staticmethod(jnp.max)  # type: ignore[assignment]

    @staticmethod
    def multiply(matrix: Matrix, message: Message) -> Product:
        def improve(state: Array, best: Product) -> Product:
            term = read(matrix, state, axis=2)[..., None] + read(message, state, axis=1)[:, None]
            return jnp.where(term > best, term, best)

        # XLA's own reduction over a middle axis takes five times as long. Unrolled in full, the
        # loop would be fused with what makes the message, which is slower still.
        parents, rows, states = matrix.shape
        start = jnp.full((parents, rows, message.shape[2]), -jnp.inf, message.dtype)
        return jax.lax.fori_loop(0, states, improve, start, unroll=min(5, -(-states // 2)))


class LogsInStep(Logs):
    """Logarithms with one scale for all parent states, so that those can be compared."""

    @staticmethod
    def multiply(matrix: Matrix, message: Message) -> Product:
        def shifted(matrix: Matrix, message: Message) -> Product:
            top = finite_max(message, axis=1)
            return safe_log(Scaled.multiply(jnp.exp(matrix), jnp.exp(message - top))) + top

        # The largest term of each sum is then too large for what underflows to matter.
        is_dense = (matrix.min() >= 2 * Scaled.log_floor(matrix.dtype)) & (matrix.max() <= 1)
        return jax.lax.cond(is_dense, shifted, Logs.multiply, matrix, message)

    @staticmethod
    def rescale(product: Product, rows: int) -> Product:
        return product[:, :rows] - finite_max(product, axis=(0, 1))

    @staticmethod
    def log_scale(product: Product, log_next_row: Array) -> Float[Array, "parents lanes"]:
        return finite_max(product, axis=(0, 1))[:, 0]


class Scaled(Logs):
    """Messages are rescaled probabilities, so that a step is one matrix product.

    Transitions below a floor are raised to it. `choice.run` checks that this changed nothing.
    """

    one = 1.0
    times = staticmethod(jnp.multiply)
    to_log = staticmethod(safe_log)

    @staticmethod
    def from_log(x: Array) -> Array:
        return jnp.exp(x)

    @staticmethod
    def chain_rule(slope: Array, factor: Array) -> Array:
        return slope * factor

    @staticmethod
    def log_floor(dtype: DTypeLike) -> float:
        """The log of the least transition at which no evidence can make an underflow matter.

        With every transition at least e, each product is at least e², and the terms that underflow
        are below the smallest normal number. This floor leaves their ratio under 1e-12.
        """
        return math.log(jnp.finfo(dtype).tiny) / 2 + 14

    @classmethod
    def transitions(cls, log_matrix: Matrix) -> Matrix:
        return jnp.exp(jnp.maximum(log_matrix, cls.log_floor(log_matrix.dtype)))

    @staticmethod
    def multiply(matrix: Matrix, message: Message) -> Product:
        return _product("qrs,qsw->qrw", matrix, message)

    @staticmethod
    def rescale(product: Product, rows: int) -> Product:
        # All rows are within a factor e of each other, so the next one will do for a scale.
        return product[:, :rows] * reciprocal(product[:, rows : rows + 1])

    @staticmethod
    def log_scale(product: Product, log_next_row: Array) -> Float[Array, "parents lanes"]:
        return log_next_row

    @classmethod
    def pull_back(
        cls, matrix: Matrix, transposed: Array, message: Message, slope: Product
    ) -> tuple[Parts, Message]:
        on_message = _product("qsr,qrw->qsw", transposed, slope)
        _, states, lanes = message.shape
        if states > FEW_STATES or not VECTOR <= lanes <= 8 * VECTOR:
            return _product("qrw,qsw->qrs", slope, message)[..., None], on_message
        # A matrix product with so small a result is three times slower than summing vectors.
        vectors = [slice(start, start + VECTOR) for start in range(0, lanes, VECTOR)]
        return sum(slope[:, :, None, v] * message[:, None, :, v] for v in vectors), on_message  # type: ignore[return-value]


Arithmetic = type[Logs]
