"""Laying the groups of one block on a grid of steps and lanes, children before parents.

Groups are joined into jobs, which run from start to end on one lane, and jobs into levels, which
run one after another:

1. A group that occurs more than once is a job of its own, on the level of its height.
2. Each small subtree of the remaining groups is one job. All of these share a level, so a lane
   takes up the next subtree as soon as it is free, however deep or wide its neighbours are.
3. What is left, the tops of large trees, goes by height again.
4. The roots, which need no sibling step, come last.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jaxtree.packing.sibling_groups import PerGroup, SiblingGroups

PerJob = Int[np.ndarray, " jobs"]

_ROUNDS = 16


class Jobs(NamedTuple):
    """The groups of a block, grouped. Jobs are sorted by level, and the longest first."""

    groups: PerGroup
    job: PerGroup
    delay: PerGroup
    """How many steps after the start of its job each group starts."""
    level: PerJob
    length: PerJob
    level_start: Int[np.ndarray, " levels"]
    """The first job of each level."""

    def fewest_steps(self, width: int) -> Int[np.ndarray, " levels"]:
        """The steps that each level would take if its jobs filled `width` lanes evenly."""
        total = np.add.reduceat(self.length, self.level_start)
        return np.maximum(self.length[self.level_start], -(-total // width))


def make_jobs(
    groups: SiblingGroups, distinct: PerGroup, repeated: Bool[np.ndarray, " groups"], small: int
) -> Jobs:
    """Group the `distinct` groups of a block, given in preorder. A `small` span is one job."""
    above, large = groups.above[distinct], groups.span[distinct] > small
    joined = ~repeated & ~large & (above >= 0)
    begins_job = ~joined | (groups.above[above] < 0) | (groups.span[above] > small)

    height = groups.height[distinct]
    stage = np.where(repeated, height, len(groups.height) + height * large)
    stage[above < 0] = 2 * len(groups.height) + 1

    # The groups of a subtree are adjacent once the others are set aside; backwards, they come
    # children first.
    order = np.append(np.flatnonzero(joined), np.flatnonzero(~joined))
    distinct, begins_job, stage = distinct[order], begins_job[order], stage[order]
    firsts, job = np.flatnonzero(begins_job), np.cumsum(begins_job) - 1
    done = np.cumsum(groups.length[distinct])
    ends = done[np.append(firsts[1:], len(done)) - 1]
    length, stage = np.diff(ends, prepend=0), stage[firsts]

    by_level = np.lexsort((-length, stage))
    rank = np.empty_like(by_level)
    rank[by_level] = np.arange(len(rank))
    begins_level = np.diff(stage[by_level], prepend=-1) != 0
    return Jobs(
        groups=distinct,
        job=rank[job],
        delay=ends[job] - done,
        level=np.cumsum(begins_level) - 1,
        length=length[by_level],
        level_start=np.flatnonzero(begins_level),
    )


def assign_slots(groups: SiblingGroups, jobs: Jobs, width: int) -> PerGroup:
    """The slot of the eldest in each of `jobs.groups`. Step 0 is left empty.

    On each level the longest jobs get a lane each. The next go, in a few rounds, to the emptier
    half of the lanes. The rest are short, and fill one lane after another up to the mean load.
    """
    lane = np.arange(len(jobs.level)) - jobs.level_start[jobs.level]
    begin = np.zeros_like(lane)
    leads, rest = np.flatnonzero(lane < width), np.flatnonzero(lane >= width)
    if len(rest):
        load = np.zeros((len(jobs.level_start), width), np.int64)
        load[jobs.level[leads], lane[leads]] = jobs.length[leads]
        turn, place = np.divmod(lane[rest] - width, max(width // 2, 1))
        early = np.flatnonzero(turn < _ROUNDS)
        for number in range(turn[early].max() + 1):
            now = early[turn[early] == number]
            dealt, level = rest[now], jobs.level[rest[now]]
            busy, row = np.unique(level, return_inverse=True)
            lane[dealt] = load[busy].argsort(1)[row, place[now]]
            begin[dealt] = load[level, lane[dealt]]
            load[level, lane[dealt]] += jobs.length[dealt]
        rest = rest[turn >= _ROUNDS]
        free_before = np.append(
            0, np.cumsum(np.maximum(jobs.fewest_steps(width)[:, None] - load, 0))
        )
        level, queued = jobs.level[rest], np.cumsum(jobs.length[rest]) - jobs.length[rest]
        position = free_before[level * width] + _since_change(level, queued)
        cell = np.searchsorted(free_before, position, side="right") - 1
        lane[rest], begin[rest] = cell % width, load.ravel()[cell] + _since_change(cell, queued)
    steps = np.maximum.reduceat(begin + jobs.length, jobs.level_start)
    begin += (np.cumsum(steps) - steps)[jobs.level]
    return (begin[jobs.job] + jobs.delay + groups.length[jobs.groups]) * width + lane[jobs.job]


def _since_change(keys: PerJob, rising: PerJob) -> PerJob:
    """How much `rising` has grown since the start of each run of equal keys."""
    return rising - np.maximum.accumulate(rising * (np.diff(keys, prepend=-1) != 0))
