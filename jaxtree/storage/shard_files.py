"""The files of a corpus in shards. docs/scale.md gives the format."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.files import replacing
from jaxtree.packing.batch import Batch, Room, pack_arrays
from jaxtree.packing.schedule import SCHEDULE_VERSION, Layout, Schedule
from jaxtree.storage.archive import read_archive, write_archive
from jaxtree.storage.column_arrays import column_arrays, column_from_arrays
from jaxtree.trees.forest import Forest, as_forest, concatenate
from jaxtree.trees.vocabulary import MISSING, Vocabulary


class Index(NamedTuple):
    """What a folder holds: labels and columns as first met, and each shard's sizes and hash."""

    labels: Vocabulary
    trees: list[int]
    nodes: list[int]
    hashes: list[str]
    node_columns: list[str]


def write_folder(forests: Iterable[Forest], folder: Path, nodes: int) -> None:
    """Fill a scratch folder, which takes the name of `folder` once it is complete."""
    with replacing(folder) as scratch:
        if folder.exists() and (folder.is_file() or any(folder.iterdir())):
            raise JaxtreeError(f"{folder} is already there; name a new folder, or delete it")
        scratch.mkdir()
        (scratch / "cache").mkdir()
        index = Index(Vocabulary(), [], [], [], [])
        for number, part in enumerate(_cut(forests, nodes)):
            index = index._replace(
                labels=Vocabulary(dict.fromkeys([*index.labels, *part.labels_present()])),
                node_columns=list(dict.fromkeys([*index.node_columns, *part.node_columns])),
            )
            index.trees.append(len(part))
            index.nodes.append(part.num_nodes)
            index.hashes.append(_write_shard(scratch, number, part, index.labels))
        write_archive(scratch / "index.npz", "shard index", index._asdict(), {})


def read_index(folder: Path) -> Index:
    with read_archive(folder / "index.npz", "shard index") as (header, _):
        trees, nodes = ([int(size) for size in header[name]] for name in ("trees", "nodes"))
        columns = header.get("node_columns", [])  # version 1 had none
        return Index(Vocabulary(header["labels"]), trees, nodes, header["hashes"], columns)


def read_forest(folder: Path, index: Index, number: int) -> Forest:
    """A shard's trees. A node column that only other shards have holds None."""
    with _open_shard(folder, index, number) as (header, arrays):
        columns = dict.fromkeys(index.node_columns, np.full(index.nodes[number], None))
        for place, name in enumerate(header.get("node_columns", [])):
            columns[name] = column_from_arrays(f"column{place}", arrays)
        parents, labels = arrays["parents"], arrays["labels"]
        return Forest.from_arrays(parents, labels, index.labels, node_columns=columns)


def read_labels_batch(folder: Path, index: Index, number: int) -> Batch:
    """A batch of NumPy arrays in the index's labels, with no columns and the shared schedule."""
    with _open_shard(folder, index, number) as (_, arrays):
        parents, labels = arrays["parents"], arrays["labels"]
    room = Room.usual(len(parents), index.trees[number])
    if (schedule := _cached_schedule(folder, index, number, room)) is None:
        return _labels_batch(read_forest(folder, index, number), index.labels)
    padding = 0, room.nodes - len(parents)
    parents = np.pad(parents, padding, constant_values=-1)
    fields: dict = {
        "tree_mask": np.arange(room.trees, dtype=np.int32) < index.trees[number],
        "node_mask": np.arange(room.nodes, dtype=np.int32) < index.nodes[number],
        "labels": np.pad(labels, padding, constant_values=MISSING),
        "parents": parents,
        "tree_index": np.minimum(np.cumsum(parents < 0, dtype=np.int32) - 1, room.trees - 1),
        "elders": None,
        "unshared": None,
    }
    return Batch(**fields, shared=schedule, vocabulary=index.labels)


def _labels_batch(trees: Forest, labels: Vocabulary) -> Batch:
    return pack_arrays(trees, labels, columns=(), unshared=False)


def _file_name(number: int) -> str:
    return f"shard-{number:06}.npz"


def _write_shard(folder: Path, number: int, trees: Forest, labels: Vocabulary) -> str:
    """Write the trees and the cache of their schedule, and return their hash."""
    arrays = {"parents": trees.parents, "labels": trees.codes_in(labels)}
    for place, values in enumerate(trees.node_columns.values()):
        arrays |= column_arrays(f"column{place}", values)
    digest = hashlib.sha256(repr(list(trees.node_columns)).encode())
    for array in arrays.values():
        digest.update(array.tobytes())
    header: dict[str, Any] = {"hash": digest.hexdigest(), "node_columns": list(trees.node_columns)}
    write_archive(folder / _file_name(number), "shard", header, arrays)

    arrays = dict(vars(_labels_batch(trees, labels).shared))
    header = {"hash": header["hash"], "schedule_version": SCHEDULE_VERSION}
    header["layout"] = arrays.pop("layout")
    # The arrays by step and by block are mostly padding.
    arrays |= {name: np.trim_zeros(arrays[name], "b") for name in _trimmed(Room(0, 0))}
    write_archive(folder / "cache" / _file_name(number), "schedule", header, arrays)
    return header["hash"]


@contextmanager
def _open_shard(folder: Path, index: Index, number: int) -> Iterator[tuple[dict, dict]]:
    with read_archive(folder / _file_name(number), "shard") as (header, arrays):
        if header["hash"] != index.hashes[number]:
            raise JaxtreeError("this shard belongs to another corpus, or to another place in it")
        nodes = index.nodes[number]
        for name, limit in {"parents": nodes, "labels": len(index.labels)}.items():
            arrays[name] = arrays[name][:nodes]  # version 1 padded them
            _check_range(arrays[name], (nodes,), -1, limit - 1)
        yield header, arrays


def _cached_schedule(folder: Path, index: Index, number: int, room: Room) -> Schedule | None:
    """None if the cache is absent, damaged, or made for other trees or by another scheduler."""
    path = folder / "cache" / _file_name(number)
    with suppress(JaxtreeError), read_archive(path, "schedule") as (header, arrays):
        if (header["hash"], header["schedule_version"]) == (index.hashes[number], SCHEDULE_VERSION):
            for name, length in _trimmed(room).items():
                arrays[name] = np.pad(arrays[name], (0, length - len(arrays[name])))
            fields: dict = arrays | {
                "layout": Layout._make([*map(int, header["layout"][:2]), None])
            }
            schedule = Schedule(**fields)
            _check_schedule(schedule, len(index.labels), room)
            return schedule
    return None


def _trimmed(room: Room) -> dict[str, int]:
    """The arrays of a schedule that are stored without their padding, and their full lengths."""
    by_step = dict.fromkeys(["step_slots", "stretch_steps"], room.nodes + 1)
    return by_step | dict.fromkeys(["block_stretches", "block_roots"], room.trees + 1)


def _check_schedule(schedule: Schedule, labels: int, room: Room) -> None:
    """The recursion trusts the indices that it gathers by, so one out of range would reach memory
    that is not ours. Those that start a slice or end a loop can do no such harm."""
    lanes, block_slots, _ = schedule.layout
    if not (0 < lanes <= room.nodes and 0 < block_slots <= room.nodes):
        raise ValueError("the layout is out of range")
    slots, roots = (room.nodes + lanes,), (room.trees + lanes,)
    _check_range(schedule.code, slots, 0, labels)
    _check_range(schedule.root_code, roots, 0, labels)
    _check_range(schedule.children, slots, 0, block_slots)
    _check_range(schedule.root_children, roots, 0, block_slots)
    _check_range(schedule.root_of_tree, (room.trees,), 0, roots[0] - 1)
    _check_range(schedule.is_first, (room.nodes,), 0, 1)
    _check_range(schedule.num_blocks, (), 0, room.trees)
    for name, length in _trimmed(room).items():
        _check_range(getattr(schedule, name), (length,), 0, room.nodes)


def _check_range(array: Any, shape: tuple[int, ...], least: int, most: int) -> None:
    fits = array.shape == shape and array.dtype in (np.int32, bool)
    if not (fits and least <= array.min() and array.max() <= most):
        raise ValueError("an index is out of range")


def _cut(forests: Iterable[Forest], nodes: int) -> Iterator[Forest]:
    """The same trees, in runs of at most so many nodes, unless one tree has more."""
    waiting: list[Forest] = []
    room = nodes
    for given in forests:
        forest, start = replace(as_forest(given), columns={}), 0
        while start < len(forest):
            stop = int(np.searchsorted(forest.offsets, forest.offsets[start] + room, "right")) - 1
            stop = max(stop, start if waiting else start + 1)
            if stop > start:
                waiting.append(forest[start:stop])
                room, start = room - waiting[-1].num_nodes, stop
            if stop < len(forest):
                yield concatenate(waiting)
                waiting, room = [], nodes
    if waiting:
        yield concatenate(waiting)
