"""One computation on the same trees under each draw of a posterior, one draw at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtree.inference.tracing import is_traced
from jaxtree.models.data import Data, Extra
from jaxtree.models.model import Model
from jaxtree.models.query import Query
from jaxtree.parts.tables import Log, float_type

Computation = Callable[[Log, Data], Array]


@dataclass(frozen=True)
class EachDraw:
    """`evidence` gives that of a draw from its index, if it differs between them."""

    draws: Model
    query: Query
    evidence: Callable[[Any], Extra] | None
    compute: Computation

    def fold(self, operation: str, start: float, weigh: str, weights: np.ndarray) -> Any:
        """Weigh and combine the results by NumPy's functions of these names, one at a time."""
        if self._is_traced():

            def add(total: Array, index: Array) -> tuple[Array, None]:
                term = getattr(jnp, weigh)(self._traced(index), jnp.asarray(weights)[index])
                return getattr(jnp, operation)(total, term), None

            first = jnp.full_like(jax.eval_shape(self._traced, 0), start)
            return jax.lax.scan(add, first, jnp.arange(self._count()))[0]
        total = np.float64(start)
        for values, weight in zip(self._results(), weights, strict=True):
            total = getattr(np, operation)(total, getattr(np, weigh)(values, weight))
        return total

    def stack(self, length: int) -> Any:
        """The first `length` rows of each result."""
        if self._is_traced():
            return jax.lax.map(self._traced, jnp.arange(self._count()))[:, :length]
        stack = None
        for index, values in enumerate(self._results()):
            if stack is None:
                stack = np.empty((self._count(), length, *values.shape[1:]), float_type())
            stack[index] = values[:length]
        return stack

    def _count(self) -> int:
        return len(jax.tree.leaves(self.draws)[0])

    def _is_traced(self) -> bool:
        # Inside `jit`, even an operation on constants gives a tracer.
        return is_traced(self.query.data, self.draws, jnp.negative(0.0))

    def _traced(self, index: Any) -> Array:
        draw = jax.tree.map(lambda values: jnp.asarray(values)[index], self.draws)
        return self.compute(draw.log_parameters(), self._with_evidence(self.query.data, index))

    def _results(self) -> Iterator[np.ndarray]:
        draws, data = jax.tree.map(np.asarray, self.draws), jax.device_put(self.query.data)
        for index in range(self._count()):
            draw = jax.tree.map(lambda values, index=index: values[index], draws)
            yield np.asarray(self.compute(draw.log_parameters(), self._with_evidence(data, index)))

    def _with_evidence(self, data: Data, index: Any) -> Data:
        if self.evidence is None:
            return data
        return data._replace(extra=self.query.padded_extra(self.evidence(index)))
