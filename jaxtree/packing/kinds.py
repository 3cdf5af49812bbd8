"""Nodes that show the same label, column values and shape, and so have the same evidence."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Int

from jaxtree.packing.columns import Column, Text, sort_keys
from jaxtree.packing.schedule import round_up


class Kinds(NamedTuple):
    """The distinct nodes of a batch. Kind 0 is padding."""

    of_node: Int[Array, " nodes"]
    example: Int[Array, " kinds"]
    """One node of each kind."""


def find_kinds(
    labels: Int[np.ndarray, " nodes"],
    parents: Int[np.ndarray, " nodes"],
    elders: Int[np.ndarray, " nodes"],
    columns: Iterable[Column],
    num_nodes: int,
    room: int | None,
) -> Kinds | None:
    """The kinds in these padded arrays, with `room` for so many if it is given.

    Without, the result is None where too few nodes are alike to gain from it.
    """
    # Three bits: is a root, has children, has a younger sibling. An index of -1 hits padding.
    shape = (parents < 0).astype(np.int64)
    shape[parents] |= 2
    shape[elders] |= 4
    kind = ((labels.astype(np.int64) + 1) << 3 | shape)[:num_nodes]
    for column in columns:
        if room is None and not isinstance(column, Text) and _seems_continuous(column[:num_nodes]):
            return None
        for keys in sort_keys(column):
            kind = _numbered(kind) << 32 | _numbered(keys[:num_nodes])
    kind = _numbered(kind) + 1
    of_node = np.zeros(len(labels), np.int32)
    of_node[:num_nodes] = kind
    size = max(round_up(int(kind.max(initial=0)) + 1), room or 0)
    example = np.full(size, len(labels) - 1, np.int32)
    example[kind] = np.arange(num_nodes)
    return Kinds._make([of_node, example])


def _seems_continuous(values: Array) -> bool:
    sample = np.asarray(values[:: len(values) // 4000 + 1])
    return sample.ndim > 1 or len(np.unique(sample)) > max(len(sample) // 2, 100)


def _numbered(keys: np.ndarray) -> Int[np.ndarray, " nodes"]:
    return np.unique(keys, return_inverse=True)[1].astype(np.int64)
