"""A corpus on disk, which fits and scores stream through, on any number of devices."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxtree.errors import JaxtreeError, check_count
from jaxtree.files import Location
from jaxtree.packing.batch import Batch
from jaxtree.packing.devices import sum_over_devices
from jaxtree.packing.stream import Stream
from jaxtree.storage.shard_files import read_index, read_shard, write_folder
from jaxtree.trees.forest import Forest
from jaxtree.trees.vocabulary import UNSEEN, Vocabulary


class Shards(Stream):
    """Packed trees in a folder that `write_shards` made, read one shard at a time.

    `fit_em`, `fit_vb`, `log_prob`, `log_odds` and `size_corrected_score` take this in place of a
    forest. For anything else, iterate over it: each shard comes as a `Forest`.

    Args:
        folder: Where the shards are.
        devices: The devices that take the shards in turn; by default all of `jax.devices()`. If
            they belong to several processes, each of those must make the same calls.
        resident: Keep each shard on its device once it has been read.
    """

    def __init__(
        self, folder: Location, *, devices: Sequence[Any] | None = None, resident: bool = False
    ) -> None:
        self._folder = Path(folder).absolute()
        self.index = read_index(self._folder)
        self._devices = list(jax.devices() if devices is None else devices)
        if not set(self._devices) & set(jax.local_devices()):
            raise JaxtreeError("none of the devices given belongs to this process")
        self._offsets, self._resident = np.cumsum([0, *self.index.trees]), resident
        self._held: dict[int, Batch] = {}

    @property
    def num_nodes(self) -> int:
        """The number of nodes in all the trees."""
        return sum(self.index.nodes)

    def labels_present(self) -> Vocabulary:
        """The labels that occur in these trees, sorted."""
        return Vocabulary(sorted(self.index.labels))

    def __len__(self) -> int:
        return int(self._offsets[-1])

    def __iter__(self) -> Iterator[Forest]:
        numbers = range(len(self.index.trees))
        return (read_shard(self._folder, self.index, number).unpack() for number in numbers)

    def __repr__(self) -> str:
        sizes = f"{len(self):,} trees, {self.num_nodes:,} nodes, {len(self.index.trees):,} shards"
        return f"Shards({sizes})"

    def per_tree(self, query: Callable[[Batch], Array], vocabulary: Vocabulary) -> Array:
        def enter(batch: Batch, trees: slice, total: np.ndarray) -> None:
            total[trees] = np.asarray(query(batch))[: trees.stop - trees.start]

        return jax.device_put(self.sum(enter, len(self), vocabulary))

    def sum(
        self, add: Callable[[Batch, slice, np.ndarray], None], length: int, vocabulary: Vocabulary
    ) -> Float[np.ndarray, " length"]:
        """What `add(batch, its trees, total)` leaves in the totals of all the devices together."""
        codes = vocabulary.codes([None, *self.index.labels])
        if (unseen := np.flatnonzero(codes[1:] == UNSEEN)).size:
            raise JaxtreeError(
                f"{self._folder} has the label {self.index.labels[unseen[0]]!r}, which is not in "
                "the vocabulary; use vocabulary.with_unknown() to allow unseen labels"
            )

        def work(position: int) -> np.ndarray:
            total = np.zeros(length)
            for number in range(position, len(self.index.trees), len(self._devices)):
                batch = self._held.get(number)
                if batch is None or batch.vocabulary != vocabulary:
                    batch = _recoded(
                        read_shard(self._folder, self.index, number), codes, vocabulary
                    )
                    batch = jax.device_put(batch, self._devices[position])
                    if self._resident:
                        self._held[number] = batch
                add(batch, slice(*self._offsets[number : number + 2]), total)
            return total

        return sum_over_devices(work, self._devices)


def write_shards(
    trees: Forest | Iterable[Forest], folder: Location, *, nodes: int = 1_000_000
) -> Shards:
    """Pack trees into a new folder, about so many `nodes` to a shard, and open it.

    Give a generator of forests, and only one of them is in memory at a time. The trees keep their
    order, shapes and labels, but not their ids and columns.
    """
    forests = [trees] if isinstance(trees, Forest) else trees
    write_folder(forests, Path(folder).resolve(), check_count("nodes", nodes))
    return Shards(folder)


def _recoded(batch: Batch, codes: np.ndarray, vocabulary: Vocabulary) -> Batch:
    blocks = batch.shared.blocks._replace(code=(codes + 1).take(batch.shared.blocks.code))
    labels: Any = codes.take(batch.labels + 1)
    shared = batch.shared._replace(blocks=blocks)
    return replace(batch, labels=labels, shared=shared, vocabulary=vocabulary)
