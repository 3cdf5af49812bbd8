"""The order in which the recursion visits a forest: a stack of self-contained blocks."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Int

from jaxtree.packing.lanes import Jobs, assign_slots, make_jobs
from jaxtree.packing.machine import machine
from jaxtree.packing.sibling_groups import PerGroup, SiblingGroups, equal_groups
from jaxtree.trees.topology import ranges

SCHEDULE_VERSION = 2
"""Raise this when a `Schedule` changes its meaning, so that stored ones are made again."""

_THREAD_NODES = 3_000  # less work than this is not worth waking a thread for
_SHARING_NODES = 200  # below this, looking for equal groups costs more than it saves
_STEP_OVERHEAD = 30  # the fixed cost of a step, in lanes


class Block(NamedTuple):
    """A grid of slots, each holding a node or nothing. Step 0 is empty.

    Siblings follow each other down a lane, rightmost first. The roots come last, on steps of their
    own. A slot is named `step * lanes + lane`.
    """

    code: Int[Array, "*blocks steps lanes"]
    """The node's row in the evidence table."""
    children: Int[Array, "*blocks steps lanes"]
    """The slot of the node's first child, or 0 for a leaf."""
    has_right: Bool[Array, "*blocks steps lanes"]
    tree: Int[Array, "*blocks steps lanes"]
    """The tree of which the node is the root, or -1."""
    first_root_step: Int[Array, "*blocks"]
    end_step: Int[Array, "*blocks"]


class Layout(NamedTuple):
    """The shape of a stack of blocks."""

    blocks: int
    steps: int
    lanes: int


class Schedule(NamedTuple):
    """Blocks that cover a forest. Those in use come first."""

    blocks: Block
    num_blocks: Int[Array, ""]
    twin: Int[Array, " trees"]
    """For each tree, the equal tree that is computed in its place."""

    @property
    def layout(self) -> Layout:
        return Layout(*np.shape(self.blocks.code)[-3:])


def round_up(size: int) -> int:
    """The next of four sizes a decade, so that ten times the data takes ten times the room."""
    decade = 10 ** max(len(str(size)) - 2, 0)
    return next(step * decade for step in (12, 22, 38, 68, 120) if step * decade >= size)


def make_schedule(
    groups: SiblingGroups,
    labels: Int[np.ndarray, " nodes"] | None,
    node_room: int,
    tree_room: int,
    floor: Layout | None = None,
) -> Schedule:
    """Schedule a forest, with room for so many nodes and trees.

    With `labels`, equal groups are computed once and a slot's code is its label plus one, which
    leaves row 0 to the missing label. Without, nothing is shared and the code is the node's index;
    empty slots get the last index there is room for, which must not be a real node's.
    For ordinary data the layout follows from `node_room` alone, so that new data rarely compiles.
    A `floor` fixes the lanes and is the least number of blocks and steps.
    """
    twin = np.arange(len(groups.length))
    roots, tree = np.flatnonzero(groups.is_root), np.cumsum(groups.is_root) - 1
    tree_twin = np.arange(tree_room, dtype=np.int32)
    num_blocks = floor.blocks if floor else _usual_blocks(node_room, groups.span.max(initial=1))
    usual = max(width for width, least in machine().widths.items() if node_room > least)
    lanes = floor.lanes if floor else usual
    kept = twin
    if labels is not None and len(labels) > _SHARING_NODES:
        twin = equal_groups(groups, labels)
        tree_twin[: len(roots)] = tree[twin[roots]]
        kept = np.flatnonzero((twin[roots] == roots)[tree])
        twin = _worth_sharing(groups, kept, twin, lanes * min(num_blocks, machine().threads))

    scratch = np.empty_like(twin)
    parts = _split(groups, kept, twin, num_blocks, node_room // num_blocks)
    jobs = [_jobs(groups, part, twin, scratch, lanes) for part in parts]
    lanes = lanes if floor else _best_width(jobs, lanes)
    eldest_slots = [assign_slots(groups, block_jobs, lanes) for block_jobs in jobs]

    steps = floor.steps if floor else math.ceil(1.2 * node_room / num_blocks / lanes) + 64
    # Steps that are not used cost no time, and few sizes mean few compilations.
    while any(slots.max() // lanes >= steps for slots in eldest_slots):
        steps *= 3
    shape = (num_blocks, steps * lanes)
    code = np.full(shape, node_room - 1 if labels is None else 0, np.int32)
    children = np.zeros(shape, np.int32)
    has_right, root_of = np.zeros(shape, bool), np.full(shape, -1, np.int32)
    first_root_step, end_step = np.ones((2, num_blocks), np.int32)
    # One more entry, for the -1 that leaves have below them.
    slot_of_twin, twin_or_leaf = np.zeros(len(twin) + 1, np.int32), np.append(twin, -1)
    for index, (block_jobs, eldest) in enumerate(zip(jobs, eldest_slots, strict=True)):
        own = block_jobs.groups
        start, length, is_root = groups.start[own], groups.length[own], groups.above[own] < 0
        entries = ranges(start, length)
        slots = np.repeat(eldest + start * lanes, length) - entries * lanes
        nodes = groups.members[entries]
        slot_of_twin[twin[own]] = eldest
        code[index, slots] = nodes if labels is None else labels[nodes] + 1
        children[index, slots] = slot_of_twin[twin_or_leaf[groups.below[entries]]]
        has_right[index, slots] = True
        has_right[index, eldest - (length - 1) * lanes] = False
        root_of[index, eldest[is_root]] = tree[own[is_root]]
        first_root_step[index] = eldest[is_root].min() // lanes
        end_step[index] = eldest.max() // lanes + 1

    grids = [a.reshape(num_blocks, steps, lanes) for a in (code, children, has_right, root_of)]
    blocks = Block._make([*grids, first_root_step, end_step])
    return Schedule._make([blocks, np.int32(len(parts)), tree_twin])


def _worth_sharing(groups: SiblingGroups, kept: PerGroup, twin: PerGroup, lanes: int) -> PerGroup:
    """Share only up to the span past which waiting for shared groups costs more than it saves."""
    uses = np.bincount(twin[kept])
    repeated = np.flatnonzero(uses > 1)
    length, height = groups.length[repeated], groups.height[repeated]
    bits = np.frexp(groups.span[repeated])[1]
    total, longest, copies = np.zeros((3, bits.max(initial=0) + 1, height.max(initial=0) + 1), int)
    cell = bits * total.shape[1] + height
    np.add.at(total.ravel(), cell, length)
    np.add.at(copies.ravel(), cell, length * uses[repeated])
    np.maximum.at(longest.ravel(), cell, length)
    slots = np.maximum(total.cumsum(0), lanes * np.maximum.accumulate(longest))
    best = np.argmax((copies.cumsum(0) - slots).sum(1))
    return np.where(groups.span < 2**best, twin, np.arange(len(twin)))


def _usual_blocks(node_room: int, largest_tree: int) -> int:
    threads = min(machine().threads, max(node_room // _THREAD_NODES, 1))
    blocks = threads * math.ceil(node_room / threads / machine().block_nodes)
    # A tree is never cut, and every block is as large as the largest.
    return max(min(blocks, node_room // round_up(int(largest_tree))), 1)


def _split(
    groups: SiblingGroups, kept: PerGroup, twin: PerGroup, most: int, room: int
) -> list[PerGroup]:
    """Cut the kept groups, between trees, into parts of about equal work."""
    if most == 1 or not len(kept):
        return [kept] if len(kept) else []
    uses, length = np.bincount(twin[kept])[twin[kept]], groups.length[kept]
    count = 1
    while True:
        # A group is computed once in each part that uses it.
        work = np.cumsum(length * np.minimum(count / uses, 1))
        threads = min(machine().threads, max(int(work[-1] / _THREAD_NODES), 1))
        wanted = min(threads * math.ceil(work[-1] / threads / room), most)
        if wanted <= count:
            break
        count = wanted
    roots = np.append(np.flatnonzero(groups.above[kept] < 0), len(kept))
    cuts = roots[np.searchsorted(work[roots[1:] - 1], work[-1] * np.arange(1, count) / count) + 1]
    return [kept[a:b] for a, b in itertools.pairwise([0, *cuts, len(kept)]) if a < b]


def _jobs(
    groups: SiblingGroups, part: PerGroup, twin: PerGroup, scratch: PerGroup, lanes: int
) -> Jobs:
    position = np.arange(len(part))
    scratch[twin[part]] = position
    uses = np.bincount(scratch[twin[part]])
    chosen = np.flatnonzero(uses)
    distinct = part[chosen]
    # A longer job than this would keep the other lanes waiting for more than it saves.
    small = max(int(groups.length[distinct].sum() / lanes), 32)
    return make_jobs(groups, distinct, uses[chosen] > 1, small)


def _best_width(jobs: list[Jobs], usual: int) -> int:
    """Narrow the blocks where too many lanes would idle, as on one long path."""

    def cost(width: int) -> float:
        steps = sum(int(block.fewest_steps(width).sum()) for block in jobs)
        # The usual width has a head start, since it is the likeliest to be compiled already.
        return (steps + 20) * (width + _STEP_OVERHEAD) * (1 if width == usual else 1.5)

    return min((width for width in machine().widths if width <= usual), key=cost)
