"""The weighted trees of a fit, in memory or in shards, as something to sum over."""

import zlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxtree.errors import JaxtreeError
from jaxtree.models.model import Model
from jaxtree.models.query import Query, checked_weights
from jaxtree.packing.batch import Batch, on_device
from jaxtree.storage.shards import Shards
from jaxtree.trees.forest import Forest
from jaxtree.trees.vocabulary import Vocabulary

Vector = Float[np.ndarray, " length"]
Summand = Callable[[Batch, Float[np.ndarray, " trees"]], Vector]
"""From a batch and its padded weights, to what they add to a sum."""


class InMemory:
    def __init__(self, model: Model, trees: Forest, weights: ArrayLike | None) -> None:
        self.weights = checked_weights(weights, len(trees))
        self.batch = on_device(Query(model, trees, shared=True).batch)
        self.padded_weights = _padded(self.weights, self.batch)
        self._model, self._forest = model, trees

    def identity(self) -> list[np.ndarray]:
        return [self._forest.parents, self._forest.codes_in(self._model.vocabulary)]

    def sum(self, summand: Summand, length: int, inputs: list[np.ndarray]) -> Vector:
        return summand(self.batch, self.padded_weights)


class InShards:
    def __init__(self, model: Model, trees: Shards, weights: ArrayLike | None) -> None:
        self.weights = checked_weights(weights, len(trees))
        self._model, self._shards = model, trees

    def identity(self) -> list[np.ndarray]:
        return [np.array([*self._shards.index.hashes, *self._shards.index.labels])]

    def sum(self, summand: Summand, length: int, inputs: list[np.ndarray]) -> Vector:
        """The sum over all the shards. Every process must have the same `inputs`."""
        mark = zlib.crc32(b"".join(array.tobytes() for array in inputs))

        def add(batch: Batch, trees: slice, total: Vector) -> None:
            self._model.family.check(batch)
            nameless = replace(batch, vocabulary=Vocabulary())
            total[:-1] += summand(nameless, _padded(self.weights[trees], batch))
            total[-1] += mark

        total = self._shards.sum(add, length + 1, self._model.vocabulary)
        if total[-1] != mark * len(self._shards.index.trees):
            raise JaxtreeError(
                "the processes of this fit are not at the same step; give them all the same "
                "options, and one checkpoint file that they share"
            )
        return total[:-1]


def _padded(weights: np.ndarray, batch: Batch) -> np.ndarray:
    return np.pad(weights, (0, len(batch.tree_mask) - len(weights)))
