"""The weighted trees of a fit, in memory or in shards, as something to sum over."""

import math
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, TypeVar

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxtree.errors import JaxtreeError
from jaxtree.fitting.together import together
from jaxtree.models.data import Data, Extra, nameless, read_rows
from jaxtree.models.query import Query, Reader, checked_weights, stream_options
from jaxtree.packing.batch import Batch
from jaxtree.storage.shards import Shards
from jaxtree.trees.forest import Forest

_PIECE_NODES = 120_000

Total = TypeVar("Total")
Weights = Float[np.ndarray, " trees"]


class Source:
    """Training trees.

    Attributes:
        weights: That of each tree.
        unit: A power of two near the largest. Float32 sums take the weights in this unit.
        num_batches: How many terms a sum has.
    """

    num_batches = 1

    def __init__(self, trees: Forest | Shards, weights: ArrayLike | None) -> None:
        self.trees, self.weights = trees, checked_weights(weights, len(trees))
        if not self.weights.any():
            raise JaxtreeError("there is nothing to fit: no tree, or none with a weight above 0")
        self.unit = 2.0 ** math.floor(math.log2(self.weights.max()))

    def identity(self) -> list[np.ndarray]:
        """Arrays that tell these trees from others."""
        raise NotImplementedError

    def sum(self, summand: Callable[[Data, Weights], Total], like: Total, inputs: Any) -> Total:
        """The float64 sum of `summand(batch, weights)`, which must be linear in the weights.

        Args:
            summand: Gives a pytree of arrays.
            like: One with the same shapes.
            inputs: What the summand depends on, for processes to check that they agree.
        """
        raise NotImplementedError

    def agreed(self, arrays: Total, inputs: Any) -> Total:
        """One process's arrays for all, since what each finds alone depends on how it rounds."""
        return arrays

    def _padded(self, batch: Batch, trees: slice = slice(None)) -> Weights:
        weights = self.weights[trees] / self.unit
        return np.pad(weights, (0, len(batch.tree_mask) - len(weights)))


class InMemory(Source):
    trees: Forest

    def __init__(
        self, model: Reader, trees: Forest, weights: ArrayLike | None, extra: Extra
    ) -> None:
        super().__init__(trees, weights)
        self.data: Data = jax.device_put(Query(model, trees, *extra, shared=True, reused=True).data)
        self.padded_weights = self._padded(self.data.batch)
        self._labels = model.vocabulary if model.spec.labels else None
        self._pieces = [(self.data, self.padded_weights)]
        has_row_for_each_node = self.data.rows.codes is None or not extra.is_empty
        if model.spec.has_states() and has_row_for_each_node and trees.num_nodes > 2 * _PIECE_NODES:
            self._pieces = list(self._cut(model, extra))
        self.num_batches = len(self._pieces)

    def identity(self) -> list[np.ndarray]:
        labels = [] if self._labels is None else [self.trees.codes_in(self._labels)]
        rows = self.data.rows
        seen = jax.tree.leaves([() if rows.base is None else rows, self.data.extra])
        return [self.trees.parents, *labels, *map(np.asarray, seen)]

    def sum(self, summand: Callable[[Data, Weights], Total], like: Total, inputs: Any) -> Total:
        def term(piece: tuple[Data, Weights]) -> Total:
            return jax.tree.map(lambda a: np.asarray(a, np.float64) * self.unit, summand(*piece))

        return reduce(partial(jax.tree.map, np.add), together(term, self._pieces))

    def _cut(self, model: Reader, extra: Extra) -> Iterator[tuple[Data, Weights]]:
        """Runs of trees whose evidence and posteriors stay in the processor's cache."""
        offsets, start = self.trees.offsets, 0
        while start < len(self.trees):
            stop = max(np.searchsorted(offsets, offsets[start] + _PIECE_NODES) - 1, start + 1)
            own = extra.of_nodes(slice(offsets[start], offsets[stop]))
            data = Query(model, self.trees[start:stop], *own).data
            yield jax.device_put(data), self._padded(data.batch, slice(start, stop))
            start = stop


class InShards(Source):
    trees: Shards

    def __init__(
        self, model: Reader, trees: Shards, weights: ArrayLike | None, extra: Extra
    ) -> None:
        if not extra.is_empty:
            raise JaxtreeError("shards take no log_emissions or log_transitions; use node columns")
        super().__init__(trees, weights)
        self._model, self.num_batches = model, len(trees.index.trees)

    def identity(self) -> list[np.ndarray]:
        return [np.array([*self.trees.index.hashes, *self.trees.index.labels])]

    def agreed(self, arrays: Total, inputs: Any) -> Total:
        if jax.process_count() == 1:
            return arrays
        share = jax.tree.map(lambda values: values / self.unit, arrays)
        return self.sum(lambda *_: share, arrays, inputs, only_first=True)

    def sum(
        self,
        summand: Callable[[Data, Weights], Total],
        like: Total,
        inputs: Any,
        only_first: bool = False,
    ) -> Total:
        leaves, structure = jax.tree.flatten(like)
        ends, mark, model = (
            np.cumsum([np.size(leaf) for leaf in leaves]),
            _mark(inputs),
            self._model,
        )

        def add(batch: Batch, trees: slice, total: np.ndarray) -> None:
            total[-1] += mark
            if only_first and trees.start:
                return
            data = Data(nameless(batch), read_rows(model.spec, batch, model.num_states))
            found = jax.tree.leaves(summand(data, self._padded(batch, trees)))
            total[:-1] += np.concatenate(found, axis=None)

        total = self.trees.sum(add, ends[-1] + 1, *stream_options(model))
        if not math.isclose(total[-1], mark * self.num_batches, rel_tol=1e-9, abs_tol=1e-5):
            raise JaxtreeError(
                "the processes of this fit are not at the same step; give them all the same "
                "options, and one checkpoint file that they share"
            )
        pieces = zip(np.split(total * self.unit, ends), leaves, strict=False)
        return jax.tree.unflatten(
            structure, [flat.reshape(np.shape(leaf)) for flat, leaf in pieces]
        )


def _mark(inputs: Any) -> float:
    """A number that differs between unequal inputs, but not by how a CPU rounds."""
    values = np.concatenate([np.zeros(1), *jax.tree.leaves(inputs)], axis=None)
    return float(np.tanh(values / 4) @ np.random.default_rng(0).uniform(-1, 1, len(values)))
