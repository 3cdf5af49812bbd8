"""One block of a schedule inside a trace: the slots of its steps, and its roots."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxtree.inference.memory_maps import make_room_to_compile
from jaxtree.inference.slots import read, read_lanes
from jaxtree.packing.schedule import Schedule
from jaxtree.packing.steps import STRETCH

Carry = TypeVar("Carry")
Index = Int[Array, ""]
Share = Int[Array, "2"]
"""The first block of a worker's share, and the one after its last."""


class Slots(NamedTuple):
    """A node for each lane. The lanes that are not real hold other nodes, to be ignored."""

    number: Index
    """Of the step, or of the turn of roots."""
    start: Index
    """The place of the first: its slot in the block, from 1; or its root in the schedule."""
    code: Int[Array, " lanes"]
    children: Int[Array, " lanes"]
    is_real: Bool[Array, " lanes"]
    has_right: Bool[Array, " lanes"]
    """Whether the last step had the node's right sibling in the same lane."""

    def nodes(self, room: int) -> Int[Array, " lanes"]:
        """On an unshared schedule: the nodes, with the last, which is padding, in idle lanes."""
        return jnp.where(self.is_real, self.code, room - 1)


class Block:
    def __init__(self, schedule: Schedule, index: Index) -> None:
        self._schedule, self.lanes = schedule, schedule.layout.lanes
        self.stretches = _bounds(schedule.block_stretches, index)
        first, stop = (read(schedule.stretch_steps, each) for each in self.stretches)
        self.steps = first, stop
        self._roots = _bounds(schedule.block_roots, index)
        self._before = read(schedule.step_slots, self.steps[0]) - 1
        self._lane = lax.iota(jnp.int32, self.lanes)

    def steps_of(self, stretch: Index) -> tuple[Index, Index]:
        return _bounds(self._schedule.stretch_steps, stretch)

    def is_first(self, step: Index) -> Bool[Array, ""]:
        """Whether a step holds first children. The one before step 0 counts as such."""
        return (step < 0) | read(self._schedule.is_first, lax.max(step, jnp.int32(0)))

    def slots(self, step: Index) -> Slots:
        schedule = self._schedule
        start, stop = _bounds(schedule.step_slots, step)
        earlier = read(schedule.step_slots, lax.max(step - 1, jnp.int32(0)))
        return Slots(
            step,
            start - self._before,
            code=read_lanes(schedule.code, start, self.lanes),
            children=read_lanes(schedule.children, start, self.lanes),
            is_real=self._lane < stop - start,
            has_right=self._lane < jnp.where(self.is_first(step - 1), 0, start - earlier),
        )

    def over_roots(self, visit: Callable[[Slots, Carry], Carry], carry: Carry) -> Carry:
        (first, stop), schedule = self._roots, self._schedule

        def body(turn: Index, carry: Carry) -> Carry:
            start = first + turn * self.lanes
            code = read_lanes(schedule.root_code, start, self.lanes)
            children = read_lanes(schedule.root_children, start, self.lanes)
            is_real = self._lane < stop - start
            return visit(Slots(turn, start, code, children, is_real, self._lane < 0), carry)

        turns = lax.div(stop - first + (self.lanes - 1), jnp.int32(self.lanes))
        return lax.fori_loop(jnp.int32(0), turns, body, carry)

    def over_later(
        self, first: Index, stop: Index, visit: Callable[[Index, Carry], Carry], start: Carry
    ) -> tuple[Index, Carry]:
        """Visit a stretch's steps of later children. Also gives the step after them."""
        return lax.while_loop(
            lambda state: (state[0] < stop) & ~self.is_first(state[0]),
            lambda state: (state[0] + 1, visit(*state)),
            (first, start),
        )

    def if_amid_groups(
        self, step: Index, change: Callable[[Index, Carry], Carry], carry: Carry
    ) -> Carry:
        """Apply `change` if the step goes on with the sibling groups of the one before."""
        # Unlike a branch, a loop of one turn or none changes its buffers in place.
        return lax.fori_loop(step, step + jnp.where(self.is_first(step - 1), 0, 1), change, carry)

    def checkpoint_place(self, step: Index) -> Index:
        """A stretch that starts amid groups has `STRETCH` steps of at least as many lanes as it
        takes over, so the next one's place leaves room for those lanes."""
        return lax.div(read(self._schedule.step_slots, step) - self._before, jnp.int32(STRETCH))


def fold_blocks(
    visit: Callable[[Block, Carry], Carry], schedule: Schedule, share: Share, start: Carry
) -> Carry:
    """Carry a result through a share of the blocks."""
    make_room_to_compile()  # This runs only while a new program is traced.
    return lax.fori_loop(
        share[0], share[1], lambda i, carry: visit(Block(schedule, i), carry), start
    )


def backwards(
    first: Index, stop: Index, visit: Callable[[Index, Carry], Carry], start: Carry
) -> Carry:
    """`fori_loop`, from the last index to the first."""
    return lax.while_loop(
        lambda state: state[0] >= first,
        lambda state: (state[0] - 1, visit(*state)),
        (stop - 1, start),
    )[1]


def _bounds(offsets: Array, index: Index) -> tuple[Index, Index]:
    return read(offsets, index), read(offsets, index + 1)
