"""The files of a corpus in shards. docs/scale.md gives the format."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.files import replacing
from jaxtree.packing.batch import Batch, pack_arrays
from jaxtree.packing.schedule import Block, Schedule
from jaxtree.storage.archive import read_archive, write_archive
from jaxtree.trees.forest import Forest, as_forest, concatenate
from jaxtree.trees.vocabulary import MISSING, Vocabulary


class Index(NamedTuple):
    """What a folder holds: the labels as first met, and for each shard its sizes and its hash."""

    labels: Vocabulary
    trees: list[int]
    nodes: list[int]
    hashes: list[str]


def write_folder(forests: Iterable[Forest], folder: Path, nodes: int) -> None:
    """Fill a scratch folder, which takes the name of `folder` once it is complete."""
    with replacing(folder) as scratch:
        if folder.exists() and (folder.is_file() or any(folder.iterdir())):
            raise JaxtreeError(f"{folder} is already there; name a new folder, or delete it")
        scratch.mkdir()
        index = Index(Vocabulary(), [], [], [])
        for number, part in enumerate(_cut(forests, nodes)):
            index = index._replace(
                labels=Vocabulary(dict.fromkeys([*index.labels, *part.labels_present()]))
            )
            batch = pack_arrays(part, index.labels, unshared=False)
            index.trees.append(len(part))
            index.nodes.append(part.num_nodes)
            index.hashes.append(
                hashlib.sha256(np.append(batch.parents, batch.labels).data).hexdigest()
            )
            arrays = {"parents": batch.parents, "labels": batch.labels, "twin": batch.shared.twin}
            header = {"hash": index.hashes[-1], "blocks": int(batch.shared.num_blocks)}
            arrays |= batch.shared.blocks._asdict()
            write_archive(_shard_path(scratch, number), "shard", header, arrays)
        write_archive(scratch / "index.npz", "shard index", index._asdict(), {})


def read_index(folder: Path) -> Index:
    with read_archive(folder / "index.npz", "shard index") as (header, _):
        trees, nodes = ([int(size) for size in header[name]] for name in ("trees", "nodes"))
        return Index(Vocabulary(header["labels"]), trees, nodes, header["hashes"])


def read_shard(folder: Path, index: Index, number: int) -> Batch:
    """A batch of NumPy arrays in the index's labels, with the shared schedule alone."""
    with read_archive(_shard_path(folder, number), "shard") as (header, arrays):
        if header["hash"] != index.hashes[number]:
            raise JaxtreeError("this shard belongs to another corpus, or to another place in it")
        blocks = Block._make(arrays.get(name, arrays.get("has_younger")) for name in Block._fields)
        schedule = Schedule._make([blocks, np.int32(header["blocks"]), arrays["twin"]])
        parents, num_trees = arrays["parents"], len(arrays["twin"])
        tree_index = np.minimum(np.cumsum(parents < 0, dtype=np.int32) - 1, num_trees - 1)
        fields: dict = {
            "tree_mask": np.arange(num_trees, dtype=np.int32) < index.trees[number],
            "node_mask": np.arange(len(parents), dtype=np.int32) < index.nodes[number],
            "labels": arrays["labels"],
            "parents": parents,
            "tree_index": tree_index,
            "elders": None,
            "unshared": None,
        }
        batch = Batch(**fields, shared=schedule, vocabulary=index.labels)
        _check_ranges(batch)
        return batch


def _shard_path(folder: Path, number: int) -> Path:
    return folder / f"shard-{number:06}.npz"


def _check_ranges(batch: Batch) -> None:
    """The recursion trusts its indices, so one out of range would reach memory that is not ours."""
    (blocks, used, twin), (room, steps, lanes) = batch.shared, batch.shared.layout
    labels, nodes, grid = len(batch.vocabulary), batch.parents.shape, (room, steps, lanes)
    rules = [
        (batch.labels, nodes, MISSING, labels - 1),
        (batch.parents, nodes, -1, nodes[0] - 1),
        (twin, (len(twin),), 0, len(twin) - 1),
        (used, (), 0, room),
        (blocks.code, grid, 0, labels),
        (blocks.children, grid, 0, steps * lanes - 1),
        (blocks.has_right, grid, 0, 1),
        (blocks.tree, grid, -1, len(twin) - 1),
        (blocks.first_root_step, (room,), 1, steps),
        (blocks.end_step, (room,), 1, steps),
    ]
    for array, shape, least, most in rules:
        fits = array.shape == shape and array.dtype in (np.int32, bool)
        if not (fits and least <= array.min() and array.max() <= most):
            raise ValueError("an index is out of range")


def _cut(forests: Iterable[Forest], nodes: int) -> Iterator[Forest]:
    """The same trees, in runs of at most so many nodes, unless one tree has more."""
    waiting: list[Forest] = []
    room = nodes
    for given in forests:
        forest, start = replace(as_forest(given), columns={}, node_columns={}), 0
        while start < len(forest):
            stop = int(np.searchsorted(forest.offsets, forest.offsets[start] + room, "right")) - 1
            stop = max(stop, start if waiting else start + 1)
            waiting.append(forest[start:stop])
            room, start = room - waiting[-1].num_nodes, stop
            if stop < len(forest):
                yield concatenate(waiting)
                waiting, room = [], nodes
    if waiting:
        yield concatenate(waiting)
