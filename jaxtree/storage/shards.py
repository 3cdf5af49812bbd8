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
from jaxtree.packing.batch import Batch, pack_arrays
from jaxtree.packing.devices import sum_over_devices
from jaxtree.packing.machine import refuse_forked_child
from jaxtree.packing.stream import Stream
from jaxtree.storage.shard_files import read_forest, read_index, read_labels_batch, write_folder
from jaxtree.trees.forest import Forest
from jaxtree.trees.vocabulary import UNSEEN, Vocabulary


class Shards(Stream):
    """Trees in a folder that `write_shards` made, read one shard at a time.

    `fit_em`, `fit_vb`, `log_prob`, `log_odds` and `size_corrected_score` take this in place of a
    forest. For anything else, iterate over it: each shard comes as a `Forest`, with its
    node columns.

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
        self._devices = None if devices is None else list(devices)
        if devices is not None and not set(devices) & set(jax.local_devices()):
            raise JaxtreeError("none of the devices given belongs to this process")
        self._offsets, self._resident = np.cumsum([0, *self.index.trees]), resident
        self._held: dict[int, Batch] = {}
        self._held_for: tuple = ()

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
        return (read_forest(self._folder, self.index, number) for number in numbers)

    def __repr__(self) -> str:
        sizes = f"{len(self):,} trees, {self.num_nodes:,} nodes, {len(self.index.trees):,} shards"
        return f"Shards({sizes})"

    def per_tree(
        self,
        query: Callable[[Batch], Array],
        vocabulary: Vocabulary,
        columns: tuple[str, ...] | None = None,
    ) -> Array:
        def enter(batch: Batch, trees: slice, total: np.ndarray) -> None:
            total[trees] = np.asarray(query(batch))[: trees.stop - trees.start]

        return jax.device_put(self.sum(enter, len(self), vocabulary, columns))

    def sum(
        self,
        add: Callable[[Batch, slice, np.ndarray], None],
        length: int,
        vocabulary: Vocabulary,
        columns: tuple[str, ...] | None = None,
    ) -> Float[np.ndarray, " length"]:
        """Sum something over the shards, each on its device.

        Args:
            add: Called as `add(batch, its trees, total)` for each shard, to add to `total`.
            length: The length of `total`, a float64 vector that starts at 0.
            vocabulary: The labels that the batches are packed for.
            columns: The node columns that the batches hold. With None they hold labels alone, and
                serve only scores and total counts, but need no packing.

        Returns:
            The totals of all the devices together.
        """
        refuse_forked_child()
        devices = self._devices or jax.devices()
        if self._held_for != (vocabulary, columns):
            self._held, self._held_for = {}, (vocabulary, columns)
        held = self._held
        codes = vocabulary.codes([None, *self.index.labels])
        if (unseen := np.flatnonzero(codes[1:] == UNSEEN)).size:
            raise JaxtreeError(
                f"{self._folder} has the label {self.index.labels[unseen[0]]!r}, which is not in "
                "the vocabulary; use vocabulary.with_unknown() to allow unseen labels"
            )

        def read(number: int) -> Batch:
            place = self._folder, self.index, number
            if columns is None:
                return _recoded(read_labels_batch(*place), codes, vocabulary)
            return pack_arrays(read_forest(*place), vocabulary, columns=columns, share=True)

        def work(position: int) -> np.ndarray:
            total = np.zeros(length)
            for number in range(position, len(self.index.trees), len(devices)):
                batch = held.get(number) or jax.device_put(read(number), devices[position])
                if self._resident:
                    held[number] = batch
                add(batch, slice(*self._offsets[number : number + 2]), total)
            return total

        return sum_over_devices(work, devices)


def write_shards(
    trees: Forest | Iterable[Forest], folder: Location, *, nodes: int = 1_000_000
) -> Shards:
    """Write trees to a new folder of shards, and open it.

    The trees keep their order, shapes, labels and node columns, but not their ids and columns.

    Args:
        trees: A forest; or a generator of forests, of which only one is in memory at a time.
        folder: A folder that does not exist yet, or is empty.
        nodes: The most nodes in a shard, unless one tree has more.

    Returns:
        The shards.
    """
    forests = [trees] if isinstance(trees, Forest) else trees
    write_folder(forests, Path(folder).resolve(), check_count("nodes", nodes))
    return Shards(folder)


def _recoded(batch: Batch, codes: np.ndarray, vocabulary: Vocabulary) -> Batch:
    labels: Any = codes.take(batch.labels + 1)
    shared = batch.shared.recoded(codes + 1)
    return replace(batch, labels=labels, shared=shared, vocabulary=vocabulary)
