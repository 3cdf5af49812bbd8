"""The recursion: the upward pass from the leaves, and the downward pass."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxtree.inference.block import Block, Carry, Index, Share, Slots, backwards, fold_blocks
from jaxtree.inference.logspace import finite_max
from jaxtree.inference.potentials import Potentials
from jaxtree.inference.semirings import VECTOR, Matrix, MaxPlus, Message, Product, Semiring
from jaxtree.inference.slots import gather, read, read_lanes, select, write, write_lanes
from jaxtree.packing.schedule import Schedule
from jaxtree.packing.steps import STRETCH


class Tape(NamedTuple):
    """What the upward pass leaves behind."""

    to_parent: Float[Array, "slots states+1"]
    """The log-probability of a first child, its siblings and all under them, given the parent's
    state. The last entry is common to all states, kept apart so as not to round them."""
    subtree: Float[Array, "states slots"] | None
    """The probability of each node's subtree, given its state, rescaled. It is a logarithm if
    there are edge potentials."""
    checkpoints: Float[Array, "parents rows places"] | None
    """The product that a stretch starts from, where that is amid a sibling group."""


class Step(NamedTuple):
    """What the step into one node a lane takes, apart from the right siblings."""

    slots: Slots
    is_first: bool
    subtree: Float[Array, "states lanes"]
    """As on the `Tape`."""
    own: Float[Array, "#parents states lanes"]
    """The subtree and the edge above it, rescaled."""
    log_scale: Float[Array, "#parents lanes"] | None
    """What was divided out of `own` after the edge went in."""
    matrix: Matrix


class Frame(NamedTuple):
    """What a step computes from the product of the step before."""

    inverse: Float[Array, "#parents 1 lanes"]
    """What rescales that product."""
    right: Product
    """The right siblings' subtrees, given the parent's state and the node's."""
    message: Message
    """`own` times `right`; or `own` alone, if the sweep is factored."""
    summed: Product
    """The matrix times the message."""
    product: Product
    """That, with `right` if the message lacks it. Its rows are the left sibling's states."""


class _Scale(NamedTuple):
    """The log of what has been divided out of a product, as a sum of three parts."""

    by_state: Float[Array, "states lanes"]
    common: Float[Array, " lanes"]
    small: Float[Array, " lanes"]
    """The last few steps' own part, and what `common` lost to rounding: long sums stay exact."""

    def gathered(self) -> tuple[Float[Array, "1 lanes"], Float[Array, " lanes"]]:
        """What to add to `by_state` so that its largest is near 0, and all the rest."""
        peak = finite_max(self.by_state, axis=0)
        common, lost = _add_exactly(self.common, self.small + peak[0])
        return lost[None] - peak, common


class _Upward(NamedTuple):
    tape: Tape
    product: Product
    scale: _Scale


class Sweep:
    """The passes over the blocks of a schedule, in one semiring.

    A node's row in the potentials is its slot's code; or, if there are `codes`, its entry in those.
    """

    def __init__(
        self,
        semiring: Semiring,
        potentials: Potentials,
        schedule: Schedule,
        codes: Int[Array, " nodes"] | None = None,
    ) -> None:
        self._codes = codes
        self.semiring, self.potentials, self._schedule = semiring, potentials.untied(), schedule
        self.parents, _, self.states = self.potentials.matrix.shape[-3:]
        self.siblings, self.lanes = potentials.num_sibling_rows, schedule.layout.lanes
        # Where the right siblings do not depend on a node's state, they can leave its sum. One
        # message then serves all parent states, unless the edge tells those apart.
        self.is_factored = self.siblings == 1 and potentials.edges is None
        self.log_tables = jnp.split(self.potentials.matrix, [self.siblings], axis=-2)
        """The transitions into a later child, and those into a first child."""
        self.tables = list(map(semiring.transitions, self.log_tables))
        self.room = 1 + schedule.layout.block_slots + self.lanes
        """The length of a buffer with a row for each slot of a block."""
        self._is_vectorised = self.lanes >= VECTOR and jax.default_backend() == "cpu"
        self._evidence = jnp.pad(potentials.evidence, ((0, 0), (0, 1)))

    def zeros(self, *shape: int) -> Array:
        return jnp.zeros(shape, self._evidence.dtype)

    def zero_product(self) -> Product:
        return self.zeros(self.parents, self.siblings, self.lanes)

    def unfused(self, slots: Slots, compute: Callable[[], Carry]) -> Carry:
        """`compute()`, in buffers of its own, by way of a branch that is always taken.

        On a CPU, XLA would otherwise fuse it into each of its uses, whose loops then cannot use
        vectors, and `optimization_barrier` does not prevent that. On a GPU a branch would wait for
        the host.
        """
        if not self._is_vectorised:
            return compute()
        shapes = jax.eval_shape(compute)
        return lax.cond(slots.number < 0, lambda: jax.tree.map(jnp.zeros_like, shapes), compute)

    def lanes_last(self, slots: Slots, rows: Callable[[], Float[Array, "lanes *row"]]) -> Array:
        """`rows()`, transposed once and not at every use."""
        shape = jax.eval_shape(rows).shape
        if not self._is_vectorised:
            return jnp.moveaxis(rows(), 0, -1)
        # Under a user's `jit`, XLA would split a gather from a large table among threads, which
        # takes many times as long. It does not split an update in place.
        size, origin = math.prod(shape[1:]), lax.min(slots.number, jnp.int32(0))
        wider = jnp.full((self.lanes, size + 1), origin, self._evidence.dtype)
        gathered = self.unfused(
            slots, lambda: write_lanes(wider, origin, rows().reshape(self.lanes, size), axis=1)
        )
        flat = self.unfused(slots, lambda: gathered.T.ravel())
        return flat[: size * self.lanes].reshape(*shape[1:], self.lanes)

    def lanes_first(self, slots: Slots, values: Callable[[], Float[Array, "*row lanes"]]) -> Array:
        """`values()`, computed on vectors and only then transposed."""
        shape = jax.eval_shape(values).shape
        flat = self.unfused(slots, lambda: values().ravel())
        return flat.reshape(-1, self.lanes).T.reshape(self.lanes, *shape[:-1])

    def log_edges(self, slots: Slots) -> Message:
        edges: Any = self.potentials.edges
        return self.lanes_last(slots, partial(gather, edges, self._rows(slots)))

    def categories(self, slots: Slots) -> Int[Array, " lanes"] | None:
        category = self.potentials.category
        return None if category is None else gather(category, self._rows(slots))

    def over_blocks(
        self,
        share: Share,
        visit: Callable[[Block, Tape, Carry], Carry],
        start: Carry,
        for_scores_only: bool = False,
    ) -> Carry:
        """Go upward through each block of a share, and then call `visit(block, tape, carry)`.

        A tape that is `for_scores_only` cannot go `downward`.
        """

        def body(block: Block, state: tuple[Tape, Carry]) -> tuple[Tape, Carry]:
            tape = self._upward(block, state[0])
            return tape, visit(block, tape, state[1])

        # One tape serves all blocks. Its row 0, for what is under a leaf, is never written.
        tape = Tape(self.zeros(self.room, self.states + 1), None, None)
        if not for_scores_only:
            checkpoints = self.zeros(self.parents, self.siblings, self.room // STRETCH + self.lanes)
            tape = Tape(tape.to_parent, self.zeros(self.states, self.room), checkpoints)
        return fold_blocks(body, self._schedule, share, (tape, start))[1]

    def _upward(self, block: Block, tape: Tape) -> Tape:

        def checkpoint(step: Index, carry: _Upward) -> _Upward:
            tape, (shift, common) = carry.tape, carry.scale.gathered()
            if tape.checkpoints is not None:
                written = write_lanes(
                    tape.checkpoints, block.checkpoint_place(step), carry.product, axis=2
                )
                tape = tape._replace(checkpoints=written)
            scale = _Scale(carry.scale.by_state + shift, common, self.zeros(self.lanes))
            return _Upward(tape, carry.product, scale)

        def stretch(index: Index, carry: _Upward) -> _Upward:
            first, stop = block.steps_of(index)
            carry = block.if_amid_groups(first, checkpoint, carry)
            split, carry = block.over_later(
                first, stop, partial(self._advance, block, False), carry
            )
            return lax.fori_loop(split, stop, partial(self._advance, block, True), carry)

        scale = _Scale(self.zeros(self.parents, self.lanes), *[self.zeros(self.lanes)] * 2)
        start = _Upward(tape, self.zero_product(), scale)
        return lax.fori_loop(*block.stretches, stretch, start).tape

    def over_roots(
        self,
        block: Block,
        tape: Tape,
        visit: Callable[[Slots, Array, Array, Carry], Carry],
        start: Carry,
    ) -> Carry:
        """Call `visit(slots, joint, common, carry)` on the roots, a lane for each.

        `joint[state, lane] + common[lane]` is the log-probability of a tree and its root's state.
        """

        def body(slots: Slots, carry: Carry) -> Carry:
            subtree = self._subtree(tape, slots)
            return visit(slots, subtree[:-1] + self.potentials.root[:, None], subtree[-1], carry)

        return block.over_roots(body, start)

    def enter_scores(
        self, slots: Slots, joint: Array, common: Array, scores: Float[Array, " roots"]
    ) -> Float[Array, " roots"]:
        """A `visit` for `over_roots` that writes the trees' log-probabilities into `scores`."""
        values = self.semiring.log_total(joint, axis=0) + common
        return write_lanes(scores, slots.start, select(slots.is_real, values, 0))

    def downward(
        self,
        block: Block,
        tape: Tape,
        keep: Callable[[bool, Frame], Any],
        visit: Callable[[Step, Any, Carry], Carry],
        start: Carry,
        now_and_then: Callable[[Carry], Carry] | None = None,
    ) -> Carry:
        """Call `visit(step, keep(is_first, frame), carry)` on the steps, last to first.

        The later children of a stretch are replayed just before it is visited, so S² numbers are
        held for a stretch and not for every node.
        """
        recorded = tape._asdict()

        def step_at(is_first: bool, index: Index) -> Step:
            slots = block.slots(index)
            subtree = read_lanes(recorded["subtree"], slots.start, self.lanes, axis=1)
            return self._step(is_first, slots, subtree)

        def resume(index: Index, _: Product) -> Product:
            return read_lanes(
                recorded["checkpoints"], block.checkpoint_place(index), self.lanes, axis=2
            )

        def stretch(number: Index, state: tuple) -> tuple:
            (kept, product, carry), (first, stop) = state, block.steps_of(number)

            def replay(index: Index, state: tuple) -> tuple:
                frame = self._frame(step_at(False, index), state[1], is_kept=True)
                kept = jax.tree.map(
                    lambda a, new: write(a, index - first, new), state[0], keep(False, frame)
                )
                return kept, frame.product

            def to_first(index: Index, carry: Carry) -> Carry:
                step = step_at(True, index)
                return visit(step, keep(True, self._frame(step, product, is_kept=True)), carry)

            def to_later(index: Index, carry: Carry) -> Carry:
                step, take = step_at(False, index), partial(read, index=index - first)
                return visit(
                    step, self.unfused(step.slots, lambda: jax.tree.map(take, kept)), carry
                )

            product = block.if_amid_groups(first, resume, product)
            split, (kept, product) = block.over_later(first, stop, replay, (kept, product))
            carry = backwards(split, stop, to_first, carry)
            return kept, product, backwards(first, split, to_later, carry)

        product = self.zero_product()
        shapes = jax.eval_shape(
            lambda: keep(False, self._frame(step_at(False, block.steps[0]), product))
        )
        state = jax.tree.map(lambda a: self.zeros(STRETCH, *a.shape), shapes), product, start
        if now_and_then is None:
            return backwards(*block.stretches, stretch, state)[2]
        lowest, period = block.stretches[0], 32

        def several(cursor: tuple) -> tuple:
            first = lax.max(cursor[0] - period, lowest)
            *buffers, carry = backwards(first, cursor[0], stretch, cursor[1])
            return first, (*buffers, now_and_then(carry))

        return lax.while_loop(lambda c: c[0] > lowest, several, (block.stretches[1], state))[1][2]

    def _advance(self, block: Block, is_first: bool, index: Index, carry: _Upward) -> _Upward:
        semiring, slots, tape = self.semiring, block.slots(index), carry.tape
        subtree = self._subtree(tape, slots)
        top = finite_max(subtree[:-1], axis=0)
        rescaled = subtree[:-1] - top
        if self.potentials.edges is None:
            rescaled = semiring.from_log(rescaled)
        if tape.subtree is not None:
            tape = tape._replace(subtree=write_lanes(tape.subtree, slots.start, rescaled, axis=1))
        step = self._step(is_first, slots, rescaled)
        product = self._frame(step, carry.product).product

        by_state, common, small = (select(slots.has_right, part, 0) for part in carry.scale)
        if step.log_scale is not None:
            by_state += step.log_scale
        logs = semiring.to_log(product) if is_first else semiring.log_scale(product)
        common, lost = _add_exactly(common, subtree[-1])
        by_state = (by_state[:, None] + logs).reshape(-1, self.lanes)
        scale = _Scale(by_state, common, small + lost + top[0])
        if not is_first:
            return _Upward(tape, product, scale)
        shift, common = scale.gathered()
        rows = self.lanes_first(slots, lambda: jnp.concatenate([by_state + shift, common[None]]))
        to_parent = write_lanes(tape.to_parent, slots.start, rows)
        return carry._replace(tape=tape._replace(to_parent=to_parent))

    def _rows(self, slots: Slots) -> Int[Array, " lanes"]:
        return slots.code if self._codes is None else gather(self._codes, slots.code)

    def _subtree(self, tape: Tape, slots: Slots) -> Float[Array, "states+1 lanes"]:
        rows = self._rows(slots)
        return self.lanes_last(
            slots,
            lambda: gather(self._evidence, rows) + gather(tape.to_parent, slots.children),
        )

    def _step(self, is_first: bool, slots: Slots, subtree: Array) -> Step:
        own, log_scale, matrix = subtree[None], None, self.tables[is_first]
        if self.potentials.edges is not None:
            # Rescaling in logarithms, for each parent state, keeps any edge potentials exact.
            own = own + self.log_edges(slots)
            top = finite_max(own, self.semiring.scaled_axes)
            own, log_scale = self.semiring.from_log(own - top), top[:, 0]
        if (category := self.categories(slots)) is not None:
            matrix = self.lanes_last(slots, partial(gather, matrix, category))
        if self.is_factored:
            matrix = matrix.reshape(1, -1, *matrix.shape[2:])
        return Step(slots, is_first, subtree, own, log_scale, matrix)

    def _frame(self, step: Step, last: Product, is_kept: bool = False) -> Frame:
        semiring, has_right = self.semiring, step.slots.has_right

        def rescaled_right() -> tuple[Array, Product]:
            # The first choice only keeps XLA from moving the multiplication out of the loop.
            inverse = select(has_right, semiring.inverse_scale(last), semiring.one)
            return inverse, select(has_right, semiring.times(last, inverse), semiring.one)

        def both() -> tuple[Array, Message]:
            inverse, right = rescaled_right()
            return inverse, semiring.times(step.own, right)

        (inverse, right), message = rescaled_right(), step.own
        is_by_terms = semiring is MaxPlus or step.matrix.ndim == 4
        if not self.is_factored:
            inverse, message = self.unfused(step.slots, both) if is_kept or is_by_terms else both()
        multiply = partial(semiring.multiply, step.matrix, message)
        summed = self.unfused(step.slots, multiply) if is_by_terms else multiply()
        summed = summed.reshape(self.parents, -1, self.lanes)
        product = semiring.times(summed, right) if self.is_factored else summed
        return Frame(inverse, right, message, summed, product)


def _add_exactly(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and what the rounding lost (Knuth's two-sum)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)
