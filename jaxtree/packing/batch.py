"""A forest as padded arrays, which go through `jit`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxtree.errors import JaxtreeError
from jaxtree.packing.schedule import Layout, Schedule, make_schedule, round_up
from jaxtree.packing.sibling_groups import find_chains
from jaxtree.trees.forest import Forest, as_forest
from jaxtree.trees.vocabulary import MISSING, Vocabulary


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """A packed forest: a pytree of arrays, with its vocabulary as static data.

    Results for a batch are padded. `x[batch.tree_mask]` and `x[batch.node_mask]` are the real
    entries, in the forest's order. Make one with `jaxtree.pack`.
    """

    tree_mask: Bool[Array, " trees"]
    node_mask: Bool[Array, " nodes"]
    labels: Int[Array, " nodes"]
    parents: Int[Array, " nodes"]
    elders: Int[Array, " nodes"]
    """Each node's next elder sibling, or -1."""
    tree_index: Int[Array, " nodes"]
    shared: Schedule
    """Computes equal subtrees once: for scores and total counts."""
    unshared: Schedule
    """For whatever can differ between equal subtrees."""
    vocabulary: Vocabulary = field(metadata={"static": True})

    def unpack(self) -> Forest:
        """The trees of this batch, without their ids and columns."""
        real = np.asarray(self.node_mask)
        parents, labels = np.asarray(self.parents)[real], np.asarray(self.labels)[real]
        return Forest.from_arrays(parents, labels, self.vocabulary)

    def __repr__(self) -> str:
        return f"Batch(room for {self.tree_mask.shape} trees and {self.node_mask.shape} nodes)"


class Room(NamedTuple):
    """The shapes of a batch. The last node is always padding."""

    nodes: int
    trees: int
    shared: Layout | None = None
    unshared: Layout | None = None

    @classmethod
    def of(cls, batch: Batch) -> "Room":
        sizes = len(batch.node_mask), len(batch.tree_mask)
        return cls(*sizes, batch.shared.layout, batch.unshared.layout)

    @classmethod
    def usual(cls, num_nodes: int, num_trees: int) -> "Room":
        # Room for trees is cheap, so it follows from the room for nodes and a coarse mean size.
        nodes = round_up(max(num_nodes + 1, 100))
        size = max(s for s in (1, 6, 48, 384) if s == 1 or s * num_trees <= num_nodes)
        return cls(nodes, nodes if nodes < 1000 else -(-nodes // size))


def pack(
    trees: Forest, vocabulary: Iterable[str] | None = None, *, like: Batch | None = None
) -> Batch:
    """Pack a forest for a model with this `vocabulary` (by default the forest's own).

    Shapes are rounded up to a few sizes, so that new data rarely compiles again. With `like`, the
    result has that batch's shapes and vocabulary, or there is an error.
    """
    if like is None:
        return on_device(pack_arrays(trees, vocabulary))
    if vocabulary is not None and Vocabulary(vocabulary) != like.vocabulary:
        raise JaxtreeError("`like` was packed for another vocabulary than the one given")
    room = Room.of(like)
    if as_forest(trees).num_nodes >= room.nodes or len(trees) > room.trees:
        raise JaxtreeError(
            f"{len(trees):,} trees with {trees.num_nodes:,} nodes do not fit `like`, which has "
            f"room for {room.trees:,} trees and {room.nodes - 1:,} nodes; pack fewer at a time"
        )
    batch = pack_arrays(trees, like.vocabulary, room=room)
    if Room.of(batch) != room:
        raise JaxtreeError(
            "these trees are too deep or too wide for the schedule of `like`; "
            "pack them without it, or make `like` from them"
        )
    return on_device(batch)


def pack_arrays(
    trees: Forest,
    vocabulary: Iterable[str] | None,
    *,
    shared: bool = True,
    unshared: bool = True,
    room: Room | None = None,
) -> Batch:
    """A batch of NumPy arrays, with only the schedules that are asked for."""
    own = as_forest(trees).vocabulary
    names = own if vocabulary is None else Vocabulary(vocabulary)
    labels, chains = trees.codes_in(names), find_chains(trees.parents)
    room = room or Room.usual(trees.num_nodes, len(trees))
    elders = np.empty(trees.num_nodes, np.int32)
    elders[chains.members[1:]] = chains.members[:-1]
    elders[chains.members[chains.start]] = -1

    def padded(values: np.ndarray, filler: int) -> Any:
        array = np.full(room.nodes, filler, np.int32)
        array[: len(values)] = values
        return array

    def mask(size: int, real: int) -> Any:
        return np.arange(size, dtype=np.int32) < real

    def schedule(wanted: bool, labels: np.ndarray | None, floor: Layout | None) -> Any:
        return make_schedule(chains, labels, room.nodes, room.trees, floor) if wanted else None

    return Batch(
        tree_mask=mask(room.trees, len(trees)),
        node_mask=mask(room.nodes, trees.num_nodes),
        labels=padded(labels, MISSING),
        parents=padded(trees.parents, -1),
        elders=padded(elders, -1),
        tree_index=padded(trees.tree_index, room.trees - 1),
        shared=schedule(shared, labels, room.shared),
        unshared=schedule(unshared, None, room.unshared),
        vocabulary=names,
    )


def on_device(batch: Batch) -> Batch:
    """Move a batch's arrays to the device now, even while a function is being traced."""
    with jax.ensure_compile_time_eval():
        return jax.device_put(batch)


def unpacked(trees: Any) -> Forest:
    """The forest itself, or that of a batch."""
    return trees.unpack() if isinstance(trees, Batch) else as_forest(trees)
