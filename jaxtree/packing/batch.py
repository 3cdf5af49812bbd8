"""A forest as padded arrays, which go through `jit`."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Int

from jaxtree.errors import JaxtreeError, check_count
from jaxtree.packing.columns import Column, Names, Text, pack_column, unpack_column
from jaxtree.packing.devices import mesh_of
from jaxtree.packing.kinds import Kinds, find_kinds
from jaxtree.packing.schedule import Layout, Schedule, make_schedule, round_up, usual_layout
from jaxtree.packing.sibling_groups import left_siblings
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
    """Each node's left sibling, or -1."""
    tree_index: Int[Array, " nodes"]
    shared: Schedule
    """Computes equal subtrees once: for scores and total counts. Its codes are the `kinds` if there
    are any, and else the labels plus one."""
    unshared: Schedule
    """For whatever can differ between equal subtrees."""
    vocabulary: Vocabulary = field(metadata={"static": True})
    node_columns: dict[str, Column] = field(default_factory=dict)
    """The forest's node columns: numbers as floats with NaN where missing, and text as hashes."""
    kinds: Kinds | None = None
    """Which nodes agree in label, columns and shape, if the batch was packed for a model."""

    def unpack(self) -> Forest:
        """The trees of this batch, with their node columns but without their ids and columns."""
        real = np.asarray(self.node_mask)
        parents, labels = np.asarray(self.parents)[real], np.asarray(self.labels)[real]
        columns = {k: unpack_column(v, len(labels)) for k, v in self.node_columns.items()}
        return Forest.from_arrays(parents, labels, self.vocabulary, node_columns=columns)

    def __repr__(self) -> str:
        return f"Batch(room for {self.tree_mask.shape} trees and {self.node_mask.shape} nodes)"


class Room(NamedTuple):
    """The shapes of a batch. The last node is always padding."""

    nodes: int
    trees: int
    shared: Layout | None = None
    unshared: Layout | None = None
    kinds: int | None = None

    @classmethod
    def of(cls, batch: Batch) -> "Room":
        sizes = len(batch.node_mask), len(batch.tree_mask)
        layouts = (each and each.layout for each in (batch.shared, batch.unshared))
        return cls._make([*sizes, *layouts, batch.kinds and len(batch.kinds.example)])

    @classmethod
    def usual(cls, num_nodes: int, num_trees: int) -> "Room":
        # Room for trees is cheap, so it follows from the room for nodes and a coarse mean size.
        nodes = round_up(max(num_nodes + 1, 100))
        size = max(s for s in (1, 6, 48, 384) if s == 1 or s * num_trees <= num_nodes)
        return cls(nodes, nodes if nodes < 1000 else -(-nodes // size))

    @classmethod
    def asked_for(
        cls,
        trees: Forest,
        max_nodes: int | None = None,
        max_trees: int | None = None,
        devices: Sequence[Any] | None = None,
    ) -> "Room | None":
        """The room for these options of `pack`, or None if it is left to the trees."""
        if max_nodes is None and max_trees is not None:
            raise JaxtreeError("max_trees needs max_nodes as well")
        if max_nodes is None and devices is None:
            return None
        mesh = None if devices is None else mesh_of(devices)
        if max_nodes is None:
            room = cls.usual(trees.num_nodes, len(trees))
            layout = usual_layout(room.nodes, int(trees.sizes.max(initial=0)), mesh)
            return room._replace(shared=layout, unshared=layout)
        nodes = check_count("max_nodes", max_nodes) + 1
        layout = usual_layout(nodes, nodes, mesh)
        most = nodes - 1 if max_trees is None else check_count("max_trees", max_trees)
        return cls(nodes, most, layout, layout, nodes)

    def check(self, trees: Forest) -> None:
        if trees.num_nodes >= self.nodes or len(trees) > self.trees:
            raise JaxtreeError(
                f"{len(trees):,} trees with {trees.num_nodes:,} nodes do not fit a batch with room "
                f"for {self.trees:,} trees and {self.nodes - 1:,} nodes; pack fewer at a time"
            )
        for layout in filter(None, (self.shared, self.unshared)):
            if trees.sizes.max(initial=0) > layout.block_slots:
                raise JaxtreeError(
                    f"a tree of {trees.sizes.max():,} nodes is too large for `like`, which takes "
                    f"none past {layout.block_slots:,}; a batch packed with max_nodes takes any"
                )


def pack(
    trees: Forest,
    vocabulary: Iterable[str] | None = None,
    *,
    like: Batch | None = None,
    max_nodes: int | None = None,
    max_trees: int | None = None,
    devices: Sequence[Any] | None = None,
) -> Batch:
    """Pack a forest, to query it many times or under `jit`.

    Shapes are rounded up to a few sizes, so that new data rarely compiles again. The batch holds
    all the node columns, and serves any model of its vocabulary. `model.pack` holds only those that
    the model reads, and is faster to query if they are discrete.

    Args:
        trees: The forest.
        vocabulary: That of the models to be queried; by default the forest's own.
        like: A batch whose shapes, vocabulary, node columns and devices the result is to have.
        max_nodes: A capacity that fixes the shapes. Any forest within it fits, whatever its trees.
        max_trees: The capacity in trees; by default `max_nodes`.
        devices: Devices of this process, such as `jax.devices()`, among which every query divides
            the trees, under your own `jit` too.

    Returns:
        The batch, on its devices.
    """
    if like is None:
        room = Room.asked_for(as_forest(trees), max_nodes, max_trees, devices)
        return on_device(pack_arrays(trees, vocabulary, room=room))
    if (max_nodes, max_trees, devices) != (None, None, None):
        raise JaxtreeError("`like` brings its own capacity and devices; give it or those")
    if vocabulary is not None and Vocabulary(vocabulary) != like.vocabulary:
        raise JaxtreeError("`like` was packed for another vocabulary than the one given")
    room = Room.of(like)
    options: Any = {"share": like.kinds is not None, "shared": like.shared is not None}
    batch = pack_arrays(trees, like.vocabulary, columns=like.node_columns, room=room, **options)
    if Room.of(batch).kinds != room.kinds:
        raise JaxtreeError("these trees have more distinct nodes than `like` has room for")
    return on_device(batch)


def pack_arrays(
    trees: Forest,
    vocabulary: Iterable[str] | None,
    *,
    columns: Iterable[str] | Mapping[str, Column] | None = None,
    share: bool = False,
    shared: bool = True,
    unshared: bool = True,
    room: Room | None = None,
    once: bool = False,
) -> Batch:
    """A batch of NumPy arrays, with only the schedules that are asked for.

    It holds the node `columns` that are named, or are like those given; by default all. With
    `share`, equal subtrees must agree in them too. If few would, there is only the unshared
    schedule. A batch that is used only `once` does not look for equal subtrees, which takes longer
    than to compute them.
    """
    own = as_forest(trees).vocabulary
    names = own if vocabulary is None else Vocabulary(vocabulary)
    labels = trees.codes_in(names)
    if room is not None:
        room.check(trees)
    room = room or Room.usual(trees.num_nodes, len(trees))

    def padded(values: np.ndarray, filler: int) -> Any:
        array = np.full(room.nodes, filler, np.int32)
        array[: len(values)] = values
        return array

    def mask(size: int, real: int) -> Any:
        return np.arange(size, dtype=np.int32) < real

    def schedule(wanted: bool, labels: np.ndarray | None, layout: Layout | None) -> Any:
        sizes = room.nodes, room.trees, layout
        if not wanted:
            return None
        return make_schedule(trees.parents, trees.offsets, labels, *sizes, share=not once)

    # Scores and counts by label need no left siblings.
    is_plain = shared and not (share or unshared)
    elders: Any = None if is_plain else padded(left_siblings(trees.parents), -1)
    nodes = padded(labels, MISSING), padded(trees.parents, -1), elders
    packed = pack_columns(trees, columns, room.nodes)
    kinds = None
    if share and shared:
        kinds = find_kinds(*nodes, packed.values(), trees.num_nodes, room.kinds)
        if kinds is None:
            shared, unshared = False, True
        else:
            labels = np.asarray(kinds.of_node)[: trees.num_nodes] - 1

    return Batch(
        tree_mask=mask(room.trees, len(trees)),
        node_mask=mask(room.nodes, trees.num_nodes),
        labels=nodes[0],
        parents=nodes[1],
        elders=nodes[2],
        tree_index=padded((trees.parents < 0).cumsum(dtype=np.int32) - 1, room.trees - 1),
        shared=schedule(shared, labels, room.shared),
        unshared=schedule(unshared, None, room.unshared),
        vocabulary=names,
        node_columns=packed,
        kinds=kinds,
    )


def pack_columns(
    trees: Forest, columns: Iterable[str] | Mapping[str, Column] | None, length: int
) -> dict[str, Column]:
    """The node columns that `pack_arrays` is asked for, padded to `length`."""
    own = trees.node_columns
    if not isinstance(columns, Mapping):
        names = list(own if columns is None else columns)
        require_columns(own, names)
        return {name: pack_column(own[name], length) for name in names}
    packed = {}
    for name, like in columns.items():
        array: Any = jax.tree.leaves(like)[0]
        absent = np.full(0 if isinstance(like, Text) else (0, *array.shape[1:]), None)
        packed[name] = pack_column(own.get(name, absent), length, like)
        if jax.tree.leaves(packed[name])[0].shape != array.shape:
            raise JaxtreeError(f"the node column {name!r} has another kind of value than in `like`")
    return packed


def require_columns(present: Mapping[str, Any], needed: Iterable[str]) -> None:
    for name in needed:
        if name not in present:
            others = f"only {', '.join(map(repr, present))}" if present else "nor any other"
            raise JaxtreeError(f"the trees have no node column {name!r}, {others}")


def on_device(batch: Batch) -> Batch:
    """Move a batch's arrays to the device now, even while a function is being traced."""
    schedule = isinstance(batch, Batch) and (batch.unshared or batch.shared)
    mesh = schedule and schedule.layout.mesh
    with jax.ensure_compile_time_eval():
        return jax.device_put(batch, NamedSharding(mesh, PartitionSpec()) if mesh else None)


def unpacked(trees: Any) -> Forest:
    """The forest itself, or that of a batch."""
    return trees.unpack() if isinstance(trees, Batch) else as_forest(trees)


def _let_export(kind: type, static: Callable[[Any], Any], restored: Callable[[Any], Any]) -> None:
    """Let `jax.export` serialise functions that take this class, which has one static field."""
    jax.export.register_pytree_node_serialization(
        kind,
        serialized_name=f"jaxtree.{kind.__name__}",
        serialize_auxdata=lambda fields: json.dumps(static(*fields)).encode(),
        deserialize_auxdata=lambda text: (restored(json.loads(text)),),
    )


_let_export(Batch, list, Vocabulary)
_let_export(Schedule, lambda layout: layout[:2], lambda sizes: Layout(*sizes))
_let_export(Text, lambda names: [], Names)
jax.export.register_namedtuple_serialization(Kinds, serialized_name="jaxtree.Kinds")
