"""The order in which the recursion visits a forest: self-contained blocks of steps."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Int

from jaxtree.packing.machine import in_parallel, machine
from jaxtree.packing.sibling_groups import (
    PerGroup,
    SiblingGroups,
    equal_groups,
    find_sibling_groups,
)
from jaxtree.packing.steps import STRETCH, Steps, make_steps

SCHEDULE_VERSION = 3
"""Raise this when a `Schedule` changes its meaning, so that stored ones are made again."""

_THREAD_NODES = 3_000  # less work than this is not worth waking a thread for
_PARALLEL_NODES = 20_000  # on smaller blocks, threads that pack spend their time waiting for Python
_SHARING_NODES = 200  # below this, looking for equal groups costs more than it saves

PerNode = Int[np.ndarray, " nodes"]


class Layout(NamedTuple):
    """What the compiled code knows of a schedule, besides the room for nodes and trees."""

    lanes: int
    """The most nodes in a step."""
    block_slots: int
    """The most slots in a block."""
    mesh: Mesh | None = None
    """The devices that divide the blocks among themselves, in place of threads."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Schedule:
    """A slot for each node but the roots, in the order of computing; and then the roots.

    Consecutive slots make a step, steps a stretch, and stretches a block, which holds whole trees.
    Step `i` has the slots from `step_slots[i]` up to `step_slots[i + 1]`, and likewise for the
    others. Only the ends of the arrays are padded, so their shapes do not depend on the trees'.
    """

    code: Int[Array, " slots"]
    """The node's row in the evidence table."""
    children: Int[Array, " slots"]
    """The slot of the node's first child, counted from 1 within the block; 0 for a leaf."""
    root_code: Int[Array, " roots"]
    root_children: Int[Array, " roots"]
    step_slots: Int[Array, " steps"]
    is_first: Bool[Array, " steps"]
    """Whether the step holds first children. If not, its nodes' left siblings come next."""
    stretch_steps: Int[Array, " stretches"]
    block_stretches: Int[Array, " blocks"]
    block_roots: Int[Array, " blocks"]
    num_blocks: Int[Array, ""]
    root_of_tree: Int[Array, " trees"]
    """Equal trees may share a root. Padding has the last one, which is never computed."""
    layout: Layout = field(metadata={"static": True})

    def recoded(self, codes: Any) -> "Schedule":
        """The same, with `codes[code]` for each code."""
        return replace(self, code=codes.take(self.code), root_code=codes.take(self.root_code))


class _Block(NamedTuple):
    steps: Steps
    code: PerNode
    children: PerNode
    root_code: PerNode
    root_children: PerNode


@lru_cache(1024)
def round_up(size: int) -> int:
    """The next of four sizes a decade, so that ten times the data takes ten times the room."""
    decade = 10 ** max(len(str(size)) - 2, 0)
    return next(step * decade for step in (12, 22, 38, 68, 120) if step * decade >= size)


def usual_layout(node_room: int, largest_tree: int, mesh: Mesh | None = None) -> Layout:
    """For ordinary trees it follows from `node_room` alone, so that new data rarely compiles."""
    lanes = max(width for width, least in machine().widths.items() if node_room > least)
    slots = math.ceil(1.25 * node_room / _num_blocks(node_room, machine().block_nodes, mesh))
    # A tree is never cut.
    return Layout(
        lanes, min(slots if largest_tree <= slots else round_up(largest_tree), node_room), mesh
    )


def make_schedule(
    parents: PerNode,
    offsets: Int[np.ndarray, " trees+1"],
    labels: PerNode | None,
    node_room: int,
    tree_room: int,
    layout: Layout | None = None,
    share: bool = True,
) -> Schedule:
    """Schedule a forest in preorder, with room for so many nodes and trees.

    With `labels`, a node's code is its label plus one, which leaves row 0 to the missing label,
    and equal sibling groups are computed once if `share` is true. Without, the code is the node's
    index, and the last index there is room for must be no real node's.
    A given `layout` must have room for the largest tree.
    """
    is_free = layout is None
    layout = layout or usual_layout(node_room, int(np.diff(offsets).max(initial=0)))
    if layout == Layout(1, node_room) and tree_room <= node_room and len(parents) <= _SHARING_NODES:
        padded, codes = np.full(node_room, -1, np.int32), np.arange(node_room, dtype=np.int32)
        padded[: len(parents)] = parents
        if labels is not None:
            codes[: len(labels)], codes[len(labels) :] = labels + 1, 0
        return one_lane_schedule(padded, codes, len(offsets) - 1, tree_room)
    trees: _Trees = _Trees(parents, offsets, labels)
    if share and labels is not None and len(parents) > _SHARING_NODES:
        trees = _DistinctTrees(parents, offsets, labels)
    blocks = _blocks(trees, layout, balance=share)
    if is_free and (lanes := _best_width(blocks, layout.lanes)) != layout.lanes:
        layout = layout._replace(lanes=lanes)
        blocks = _blocks(trees, layout, balance=share)

    def joined(part: Callable[[_Block], Any], length: int, dtype: type = np.int32) -> Any:
        array, parts = _aligned_zeros(length, dtype), list(map(part, blocks))
        if parts:
            np.concatenate(parts, out=array[: sum(map(len, parts))], casting="unsafe")
        return array

    def offsets_of(sizes: Any, length: int) -> Any:
        array = _aligned_zeros(length + 1, np.int32)
        np.cumsum(sizes, out=array[1 : len(sizes) + 1])
        return array

    # A step reads all its lanes, even those past its last node.
    slots, roots = node_room + layout.lanes, tree_room + layout.lanes
    stretches = [_run_lengths(block.steps.begins_stretch()) for block in blocks]
    root_of_tree = np.full(tree_room, roots - 1, np.int32)
    root_of_tree[: len(offsets) - 1] = trees.root_of_tree
    code = joined(lambda block: block.code, slots)
    if labels is None:
        code[len(parents) - len(offsets) + 1 :][: layout.lanes] = node_room - 1
    return Schedule(
        code=code,
        children=joined(lambda block: block.children, slots),
        root_code=joined(lambda block: block.root_code, roots),
        root_children=joined(lambda block: block.root_children, roots),
        step_slots=offsets_of(_join([block.steps.width for block in blocks]), node_room),
        is_first=joined(lambda block: block.steps.place == 0, node_room, bool),
        stretch_steps=offsets_of(_join(stretches), node_room),
        block_stretches=offsets_of(list(map(len, stretches)), tree_room),
        block_roots=offsets_of([len(block.root_code) for block in blocks], tree_room),
        num_blocks=np.int32(len(blocks)),  # type: ignore[arg-type]
        root_of_tree=root_of_tree,  # type: ignore[arg-type]
        layout=layout,
    )


def one_lane_schedule(parents: Any, codes: Any, num_trees: Any, tree_room: int) -> Schedule:
    """The simplest schedule: one node a step, those with the last parent first.

    The arrays are padded with roots, and each parent comes before its children. They may be traced.
    """
    xp: Any = jnp if isinstance(parents, jax.core.Tracer) else np
    room, index = len(parents), xp.arange(len(parents) + 1, dtype=np.int32)
    order = xp.argsort(parents, stable=True)
    by_parent = parents[order]
    from_here = (room - by_parent.searchsorted(index)).astype(np.int32)
    children = from_here[:-1] * (from_here[:-1] > from_here[1:])
    slots, roots = (
        order[(room - 1 - index) % room],
        order[xp.minimum(index[: tree_room + 1], room - 1)],
    )
    is_first = parents[slots[:-1]] != parents[slots[1:]]
    begins = (index[:-1] % STRETCH == 0) | (is_first[index[:-1] - 1] > is_first)
    stretch = (begins & (index[:-1] < from_here[0])).cumsum(dtype=np.int32)
    past_first, trees = xp.minimum(index[: tree_room + 1], 1), index[:tree_room]
    return Schedule(
        code=codes[slots],
        children=children[slots],
        root_code=codes[roots],
        root_children=children[roots],
        step_slots=index,
        is_first=is_first,
        stretch_steps=xp.minimum(stretch.searchsorted(index + 1), from_here[0]).astype(np.int32),
        block_stretches=past_first * stretch[-1],
        block_roots=past_first * num_trees,
        num_blocks=xp.int32(1),
        root_of_tree=xp.where(trees < num_trees, trees, tree_room),
        layout=Layout(1, room),
    )


class _Trees:
    """Trees in which every node is computed. Any run of them is laid out on its own."""

    def __init__(self, parents: PerNode, offsets: np.ndarray, labels: PerNode | None) -> None:
        self.parents, self.offsets, self.labels = parents, offsets, labels
        self.root_of_tree = np.arange(len(offsets) - 1)

    def work(self, num_blocks: int) -> np.ndarray:
        """A running total over the trees, from 0, of the slots that they will take."""
        return self.offsets

    def block(self, lanes: int, trees: tuple[int, int]) -> _Block:
        first, stop = self.offsets[list(trees)].tolist()
        groups = find_sibling_groups(self.parents[first:stop] - first)
        codes = (
            np.arange(first, stop, dtype=np.int32)
            if self.labels is None
            else self.labels[first:stop] + 1
        )
        inner, roots = np.flatnonzero(~groups.is_root), np.flatnonzero(groups.is_root)
        return _block(groups, inner, -groups.depth().take(inner), roots, groups.below, codes, lanes)


class _DistinctTrees(_Trees):
    """The distinct trees, with each distinct sibling group computed once in a block."""

    def __init__(self, parents: PerNode, offsets: np.ndarray, labels: PerNode) -> None:
        groups = self._groups = find_sibling_groups(parents)
        twin, self._codes = equal_groups(groups, labels), labels + 1
        roots, tree = np.flatnonzero(groups.is_root), np.cumsum(groups.is_root) - 1
        is_kept = twin[roots] == roots
        self.root_of_tree = (np.cumsum(is_kept) - 1)[tree[twin[roots]]]
        self._kept = twin[is_kept[tree]]
        self._kept_offsets = np.append(np.flatnonzero(groups.is_root[self._kept]), len(self._kept))
        self._below = np.append(twin, -1)[groups.below]
        # A group must be ready for its deepest use.
        self._depth = np.zeros(len(twin), np.int32)
        np.maximum.at(self._depth, twin, groups.depth())

    def work(self, num_blocks: int) -> np.ndarray:
        # A group is computed once in each block that uses it.
        uses, length = np.bincount(self._kept)[self._kept], self._groups.length[self._kept]
        total = np.cumsum(length * np.minimum(num_blocks / uses, 1))
        return np.append(0, total)[self._kept_offsets]

    def block(self, lanes: int, trees: tuple[int, int]) -> _Block:
        used = np.sort(self._kept[slice(*self._kept_offsets[list(trees)])])
        used = used[np.append(True, used[1:] != used[:-1])]
        inner, roots = used[~self._groups.is_root[used]], used[self._groups.is_root[used]]
        level = -self._depth[inner]
        return _block(self._groups, inner, level, roots, self._below, self._codes, lanes)


def _block(
    groups: SiblingGroups,
    inner: PerGroup,
    level: PerGroup,
    roots: PerGroup,
    below: PerNode,
    codes: PerNode,
    lanes: int,
) -> _Block:
    steps = make_steps(inner, groups.start.take(inner), groups.length.take(inner), level, lanes)
    # One more entry, for the -1 that leaves have below them.
    first_child = np.zeros(len(groups.start) + 1, np.int32)
    first_child[steps.groups] = steps.first_child_slots() + 1
    slots, tops = steps.members, groups.start[roots]
    return _Block(
        steps,
        code=codes.take(groups.members.take(slots)),
        children=first_child.take(below.take(slots)),
        root_code=codes[groups.members[tops]],
        root_children=first_child[below[tops]],
    )


def _num_blocks(slots: float, each: float, mesh: Mesh | None) -> int:
    workers = min(mesh.size if mesh else machine().threads, max(int(slots // _THREAD_NODES), 1))
    return workers * math.ceil(slots / workers / each)


def _blocks(trees: _Trees, layout: Layout, balance: bool) -> list[_Block]:
    """Cut the trees into blocks of about equal work, the same number for each worker."""
    count, work = 1, trees.work(1)
    while (wanted := _num_blocks(work[-1], layout.block_slots / 1.25, layout.mesh)) > count:
        count, work = wanted, trees.work(wanted)
    blocks = _cut(trees, layout, work, count)
    for _ in range(2 if balance and len(blocks) > 1 else 0):
        steps = [len(block.steps.width) for block in blocks.values()]
        if max(steps) <= 1.2 * np.mean(steps):  # or there are none, as every tree is one node
            break
        # Deep or wide trees leave lanes idle. Charge each block's trees for the steps it took.
        each = np.diff(work).astype(float)
        for (first, stop), taken in zip(blocks, steps, strict=True):
            each[first:stop] *= taken / max(each[first:stop].sum(), 1)
        work = np.append(0, np.cumsum(each)) * work[-1] / each.sum()
        other = _cut(trees, layout, work, count)
        if len(other) > len(blocks) or max(len(b.steps.width) for b in other.values()) >= max(
            steps
        ):
            break
        blocks = other
    return list(blocks.values())


def _cut(
    trees: _Trees, layout: Layout, work: np.ndarray, count: int
) -> dict[tuple[int, int], _Block]:
    """So many blocks, or more if those are too large, each with the range of its trees."""
    cuts = np.searchsorted(work, work[-1] * np.arange(1, count) / count).tolist()
    waiting = list(itertools.pairwise(sorted({0, *cuts, len(work) - 1})))
    done: dict[tuple[int, int], _Block] = {}
    while waiting:
        lay_out: Any = in_parallel if work[-1] > count * _PARALLEL_NODES else map
        blocks = lay_out(partial(trees.block, layout.lanes), waiting)
        laid_out, waiting = zip(waiting, blocks, strict=True), []
        for (first, stop), block in laid_out:
            if len(block.code) <= layout.block_slots:
                done[first, stop] = block
            else:
                assert stop - first > 1, "the layout has no room for this tree"
                half = int(np.searchsorted(work, (work[first] + work[stop]) / 2))
                half = min(max(half, first + 1), stop - 1)
                waiting += [(first, half), (half, stop)]
    return {run: done[run] for run in sorted(done)}


def _best_width(blocks: list[_Block], usual: int) -> int:
    """Narrow the steps where too many lanes would idle, as on one long path."""
    widths = _join([block.steps.width for block in blocks])
    if len(widths) < 50:
        return usual

    def cost(lanes: int) -> float:
        # The usual width has a head start, since it is the likeliest to be compiled already.
        steps = int((-(-widths // lanes)).sum()) + 20
        return steps * (lanes + machine().step_overhead) * (1 if lanes == usual else 1.3)

    return min((lanes for lanes in machine().widths if lanes <= usual), key=cost)


def _run_lengths(begins: Bool[np.ndarray, " entries"]) -> np.ndarray:
    return np.bincount(np.cumsum(begins))[1:]


def _join(arrays: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, int), *arrays])


def _aligned_zeros(length: int, dtype: type) -> np.ndarray:
    """On a CPU, JAX takes an array that starts at a multiple of 64 bytes without copying it."""
    array: np.ndarray = np.zeros(length + 64, dtype)
    skip = -array.ctypes.data % 64 // array.itemsize if length > _THREAD_NODES else 0
    return array[skip : skip + length]
