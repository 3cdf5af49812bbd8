"""The semirings that the passes can run in: scaled probabilities, logarithms, and max-plus."""

import math
from functools import reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxtree.inference.logspace import (
    finite_max,
    log_floor,
    log_sum,
    safe_log,
    shares,
)
from jaxtree.inference.slots import read

Matrix = Float[Array, "parents rows states *lanes"]
"""The transitions: the same for all lanes, or with a last axis that gives each its own."""
Message = Float[Array, "parents states lanes"]
Product = Float[Array, "parents rows lanes"]
Parts = Float[Array, "parents rows states parts"]
"""A matrix that is yet to be summed over its last axis."""

FEW_STATES = 16
"""Up to here, sums written out term by term beat the library's matrix products."""

VECTOR = 16
"""The lanes that one instruction can take."""


def sum_first(x: Float[Array, "terms *shape"]) -> Float[Array, "*shape"]:
    """The sum over the first axis: term by term unless there are very many, which XLA can fuse."""
    return reduce(jnp.add, x) if len(x) <= 4 * FEW_STATES else x.sum(0)


def _larger(x: Array, y: Array) -> Array:
    """One instruction, where `maximum` takes several to handle NaN."""
    return jax.lax.select(x > y, x, y)


def _einsum(subscripts: str, x: Array, y: Array) -> Array:
    # The default precision on a GPU is below float32.
    return jnp.einsum(subscripts, x, y, precision="highest")


def _with_lanes(matrix: Matrix) -> Float[Array, "parents rows states #lanes"]:
    return matrix if matrix.ndim == 4 else matrix[..., None]


def _exponent(x: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    """The floor of `log2(x)`, from the bits of a positive `x`."""
    info = jnp.finfo(x.dtype)
    bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(x), jnp.dtype(f"int{info.bits}"))
    return (bits >> info.nmant) - (info.maxexp - 1)


def _power_of_two(exponent: Int[Array, "*shape"], dtype: jnp.dtype) -> Float[Array, "*shape"]:
    info = jnp.finfo(dtype)
    return jax.lax.bitcast_convert_type((exponent + (info.maxexp - 1)) << info.nmant, dtype)


class Logs:
    """Messages are logarithms. Right for any tables, at one exponential for each term."""

    one = 0.0
    times = staticmethod(jnp.add)
    log_total = staticmethod(log_sum)
    scaled_axes: tuple[int, ...] = (1,)
    """The axes of a message that share one scale. Each parent state has its own."""

    @staticmethod
    def from_log(x: Array) -> Array:
        return x

    @staticmethod
    def to_log(x: Array) -> Array:
        return x

    @staticmethod
    def transitions(log_matrix: Array) -> Array:
        """The matrix that `multiply` takes."""
        return log_matrix

    @staticmethod
    def multiply(matrix: Matrix, message: Message) -> Product:
        return log_sum(_with_lanes(matrix) + message[:, None], axis=2)

    @classmethod
    def log_scale(cls, product: Product) -> Float[Array, "#parents 1 lanes"]:
        """The log of the size of a product."""
        return finite_max(product, cls.scaled_axes)

    @classmethod
    def inverse_scale(cls, product: Product) -> Float[Array, "#parents 1 lanes"]:
        """What brings a product to a size near one."""
        return -cls.log_scale(product)

    @staticmethod
    def chain_rule(gradient: Array, factor: Array) -> Array:
        """Carry a gradient back through `times` by `factor`."""
        return gradient

    @staticmethod
    def pull_back_each(
        matrix: Matrix, message: Message, gradient: Product
    ) -> tuple[Float[Array, "parents rows states lanes"], Message]:
        """Carry a gradient back through `multiply`, to each lane's matrix and to the message."""
        terms = gradient[:, :, None] * shares(_with_lanes(matrix) + message[:, None], axis=2)
        return terms, terms.sum(1)

    @classmethod
    def pull_back(
        cls, matrix: Matrix, transposed: Array, message: Message, gradient: Product
    ) -> tuple[Parts, Message]:
        """As `pull_back_each`, for one matrix that serves all lanes."""
        terms, on_message = cls.pull_back_each(matrix, message, gradient)
        return terms.sum(3, keepdims=True), on_message


class MaxPlus(Logs):
    """Messages are logarithms, and the best term stands for a sum."""

    log_total = staticmethod(jnp.max)  # type: ignore[assignment]

    @staticmethod
    def multiply(matrix: Matrix, message: Message) -> Product:
        def term(state: ArrayLike) -> Product:
            return read(_with_lanes(matrix), state, axis=2) + read(message, state, axis=1)[:, None]

        def improve(state: Array, best: Product) -> Product:
            return _larger(best, term(state))

        # XLA's own reduction over a middle axis takes five times as long.
        if (states := matrix.shape[2]) <= FEW_STATES:
            return reduce(_larger, map(term, range(states)))
        return jax.lax.fori_loop(1, states, improve, term(0), unroll=8)

    @classmethod
    def log_scale(cls, product: Product) -> Float[Array, "parents 1 lanes"]:
        if product.shape[1] > FEW_STATES:
            return super().log_scale(product)
        top = reduce(_larger, jnp.split(product, product.shape[1], axis=1))
        return jnp.where(top == -jnp.inf, 0, top)


class CommonScaleLogs(Logs):
    """Logarithms with one scale for all parent states, so that those can be compared."""

    scaled_axes = (0, 1)

    @staticmethod
    def multiply(matrix: Matrix, message: Message) -> Product:
        def shifted(matrix: Matrix, message: Message) -> Product:
            top = finite_max(message, axis=1)
            return safe_log(Scaled.multiply(jnp.exp(matrix), jnp.exp(message - top))) + top

        # The largest term of each sum is then too large for what underflows to matter.
        is_dense = (matrix.min() >= 2 * log_floor(matrix.dtype)) & (matrix.max() <= 1)
        return jax.lax.cond(is_dense, shifted, Logs.multiply, matrix, message)


class Scaled(Logs):
    """Messages are rescaled probabilities, so that a step is one matrix product.

    Transitions below a floor are raised to it. The underflow guard checks that this is harmless.
    """

    one = 1.0
    times = staticmethod(jnp.multiply)
    to_log = staticmethod(safe_log)

    @staticmethod
    def from_log(x: Array) -> Array:
        return jnp.exp(x)

    @staticmethod
    def chain_rule(gradient: Array, factor: Array) -> Array:
        return gradient * factor

    @staticmethod
    def transitions(log_matrix: Array) -> Array:
        return jnp.exp(jnp.maximum(log_matrix, log_floor(log_matrix.dtype)))

    @staticmethod
    def multiply(matrix: Matrix, message: Message) -> Product:
        if matrix.ndim == 4 or matrix.shape[2] == 1:
            return sum_first(jnp.moveaxis(_with_lanes(matrix) * message[:, None], 2, 0))
        return _einsum("qrs,qsw->qrw", matrix, message)

    # The floor bounds the ratio of any two rows, so the first will do for a scale. The power of two
    # below it needs neither a logarithm nor a division.
    @classmethod
    def log_scale(cls, product: Product) -> Float[Array, "parents 1 lanes"]:
        exponent = _exponent(product[:, :1]).astype(product.dtype)
        return jnp.where(product[:, :1] == 0, -jnp.inf, exponent * math.log(2))

    @classmethod
    def inverse_scale(cls, product: Product) -> Float[Array, "parents 1 lanes"]:
        return _power_of_two(-_exponent(product[:, :1]), product.dtype)

    @classmethod
    def pull_back_each(
        cls, matrix: Matrix, message: Message, gradient: Product
    ) -> tuple[Float[Array, "parents rows states lanes"], Message]:
        on_message = cls.multiply(matrix.swapaxes(1, 2), gradient)
        return gradient[:, :, None] * message[:, None], on_message

    @classmethod
    def pull_back(
        cls, matrix: Matrix, transposed: Array, message: Message, gradient: Product
    ) -> tuple[Parts, Message]:
        on_message = cls.multiply(transposed, gradient)
        parents, states, lanes = message.shape
        if (
            states > FEW_STATES
            or 1 in (parents, gradient.shape[1])
            or not 4 * VECTOR <= lanes <= 8 * VECTOR
        ):
            return _einsum("qrw,qsw->qrs", gradient, message)[..., None], on_message
        # A matrix product with so small a result is three times slower than summing vectors.
        vectors = [slice(start, start + VECTOR) for start in range(0, lanes, VECTOR)]
        terms = (gradient[:, :, None, v] * message[:, None, :, v] for v in vectors)
        return reduce(jnp.add, terms), on_message


Semiring = type[Logs]
