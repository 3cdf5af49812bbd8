"""The steps of one block: which nodes are computed side by side, and in what order.

Sibling groups go level by level, so that children come before their parents. On a level the
longest groups go first, as many at a time as there are lanes. Each group stays in its lane, from
the rightmost sibling to the first child, and all of them reach their first child at the same step.
So a step holds either later children or first children, and its nodes fill the first lanes.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jaxtree.packing.sibling_groups import PerGroup
from jaxtree.trees.topology import ranges

STRETCH = 16
"""The most steps of later children, and the most of first children, in a stretch."""

PerStep = Int[np.ndarray, " steps"]


class Steps(NamedTuple):
    """The steps of a block, and what their slots hold."""

    width: PerStep
    """The number of lanes in use."""
    place: PerStep
    """How many left siblings the step's nodes have."""
    members: Int[np.ndarray, " slots"]
    """Each slot's entry of `SiblingGroups.members`."""
    groups: PerGroup
    """The groups, in the order of the slots of their first children."""

    def first_child_slots(self) -> PerGroup:
        return np.flatnonzero(np.repeat(self.place == 0, self.width))

    def begins_stretch(self) -> Bool[np.ndarray, " steps"]:
        """A stretch is some steps of later children, then some of first children."""
        follows_first = np.append(True, self.place[:-1] == 0)[: len(self.place)]
        is_due = np.where(self.place, self.place, np.arange(len(self.place))) % STRETCH == 0
        return np.where(self.place > 0, follows_first | is_due, follows_first & is_due)


def make_steps(
    groups: PerGroup, start: PerGroup, length: PerGroup, level: PerGroup, lanes: int
) -> Steps:
    """Order these `groups`, whose members lie at `start`. Lower levels go first."""
    longest = int(length.max(initial=0))
    level = level - level.min(initial=0)
    key = np.multiply(level + 1, longest, dtype=np.intp) - length
    # NumPy sorts keys of up to 16 bits by radix.
    order = key.astype(np.min_scalar_type(key.max(initial=0))).argsort(kind="stable")
    on_level = np.bincount(level)
    level_end, turns = np.cumsum(on_level), -(-on_level // lanes)
    # In a turn, up to `lanes` groups go side by side. Its first group is its longest.
    leader = np.repeat(level_end - on_level, turns) + lanes * ranges(0 * turns, turns)
    duration = length[order[leader]]
    last_step = np.cumsum(duration) - 1
    place = np.repeat(last_step, duration) - np.arange(duration.sum())
    leader, end = np.repeat(leader, duration), np.repeat(np.repeat(level_end, turns), duration)
    # Of a turn's groups, those with more than `place` members take part in a step.
    sorted_key = key.take(order)
    too_short = sorted_key[leader] + length[order[leader]] - place
    width = np.minimum(np.searchsorted(sorted_key, too_short), np.minimum(end, leader + lanes))
    width -= leader
    members = start.take(order).take(ranges(leader, width)) + np.repeat(place, width)
    return Steps(width, place, members, groups.take(order))
