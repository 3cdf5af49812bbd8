"""The recursion over one block: the upward pass from the leaves, and the downward pass."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxtree.inference.logspace import finite_max
from jaxtree.inference.potentials import Potentials
from jaxtree.inference.semirings import VECTOR, Matrix, Message, Product, Semiring
from jaxtree.inference.slots import gather, read, slots_at, write
from jaxtree.packing.schedule import Block

Carry = TypeVar("Carry")
StepIndex = Int[Array, ""]


class Tape(NamedTuple):
    """What the upward pass leaves behind."""

    to_parent: Float[Array, "steps lanes states+1"]
    """The log-probability of a slot's node, its right siblings and all under them, given the
    parent's state. The last entry is common to all states, kept apart so as not to round them."""
    subtree: Float[Array, "steps states lanes"]
    """That of each step's `Frame`."""
    checkpoints: Float[Array, "stretches parents rows lanes"]
    """The product that each stretch of steps starts from."""


class Frame(NamedTuple):
    """The sibling step of one node a lane. All of these are rescaled."""

    subtree: Float[Array, "states lanes"]
    """The node's subtree, given its state. It is a logarithm if there are edge potentials."""
    own: Float[Array, "#parents states lanes"]
    """The subtree and the edge above it."""
    log_scale: Float[Array, "#parents lanes"] | None
    """What was divided out of `own` after the edge went in."""
    right: Product
    """Its right siblings' subtrees, given the parent's state and its own."""
    message: Message
    """`own` times `right`; or `own` alone, if the sweep is factored."""
    summed: Product
    """The message times the matrix."""
    product: Product
    """That, with `right` if the message lacks it."""


class _Upward(NamedTuple):
    tape: Tape
    product: Product
    scale: Float[Array, "parents lanes"]
    common: Float[Array, " lanes"]
    """With `scale`, the log of what has been divided out of `product`."""
    ring: Float[Array, "2 states+1 lanes"]
    """Subtrees pass through this, which makes XLA transpose them once and not at every use."""


class Sweep:
    """The passes over a block, in one semiring."""

    def __init__(self, semiring: Semiring, potentials: Potentials, block: Block) -> None:
        self.semiring, self.potentials, self.block = semiring, potentials.untied(), block
        self.matrix = semiring.transitions(self.potentials.matrix)
        self.parents, self.rows, self.states = self.matrix.shape[-3:]
        self.siblings = potentials.num_sibling_rows
        # Where the right siblings do not depend on a node's state, they can leave its sum. One
        # message then serves all parent states, unless the edge tells those apart.
        self.is_factored = self.siblings == 1 and potentials.edges is None
        self.steps, self.lanes = jnp.shape(block.code)
        self._stretch = min(max(2048 // self.lanes, 16), 256, self.steps)
        self._num_stretches = (block.first_root_step + self._stretch - 2) // self._stretch
        self._evidence = jnp.pad(potentials.evidence, ((0, 0), (0, 1)))

    def zeros(self, *shape: int) -> Array:
        return jnp.zeros(shape, self.matrix.dtype)

    def unfused(self, step: StepIndex, compute: Callable[[], Carry]) -> Carry:
        """`compute()`, in buffers of its own, by way of a branch that is always taken.

        On a CPU, XLA would otherwise fuse it into each of its uses, whose loops then cannot use
        vectors, and `optimization_barrier` does not prevent that. On a GPU a branch would wait for
        the host.
        """
        if self.lanes < VECTOR or jax.default_backend() != "cpu":
            return compute()
        shapes = jax.eval_shape(compute)
        return lax.cond(step < 0, lambda: jax.tree.map(jnp.zeros_like, shapes), compute)

    def matrix_at(self, step: StepIndex) -> Matrix:
        """The transitions into a step's nodes."""
        if self.potentials.category is None:
            return self.matrix
        category = gather(self.potentials.category, read(self.block.code, step))
        return self._rows_by_lane(self.matrix, category, step)

    def operand_at(self, step: StepIndex) -> Matrix:
        """Those transitions in the shape that multiplies a `Frame`'s message."""
        matrix = self.matrix_at(step)
        return matrix.reshape(1, -1, *matrix.shape[2:]) if self.is_factored else matrix

    def log_edges_at(self, step: StepIndex) -> Message:
        assert self.potentials.edges is not None
        return self._rows_by_lane(self.potentials.edges, read(self.block.code, step), step)

    def upward(self, for_scores_only: bool = False) -> Tape:
        """Compute every message, children first. A tape `for_scores_only` cannot go `downward`."""
        semiring = self.semiring

        def advance(step: StepIndex, carry: _Upward) -> _Upward:
            slots = slots_at(self.block, step)
            ring = write(carry.ring, step & 1, self._subtree(carry.tape.to_parent, slots).T)
            subtree = read(ring, step & 1)
            top = finite_max(subtree[:-1], axis=0)
            rescaled = subtree[:-1] - top
            if self.potentials.edges is None:
                rescaled = semiring.from_log(rescaled)
            frame = self._frame(rescaled, step, carry.product)
            as_first = semiring.to_log(frame.product[:, self.siblings :])

            # What the common part loses to rounding goes into the rest, so long sums stay exact.
            common, lost = _add_exactly(jnp.where(slots.has_right, carry.common, 0), subtree[-1])
            scale = jnp.where(slots.has_right, carry.scale, 0)
            if frame.log_scale is not None:
                scale += frame.log_scale
            upward = (scale[:, None] + as_first).reshape(self.states, self.lanes)
            peak = finite_max(upward, axis=0)[0]
            common, more = _add_exactly(common, top[0])
            common, most = _add_exactly(common, peak)
            shift = (lost + more + most - peak)[None]
            scale = scale + semiring.log_scale(frame.product, as_first[:, 0]) + shift

            flat = self.unfused(
                step, lambda: jnp.concatenate([upward + shift, common[None]]).ravel()
            )
            tape = carry.tape._replace(
                to_parent=write(carry.tape.to_parent, step, flat.reshape(-1, self.lanes).T)
            )
            if not for_scores_only:
                tape = tape._replace(subtree=write(tape.subtree, step, frame.subtree))
            return _Upward(tape, frame.product, scale, common, ring)

        def stretch(index: StepIndex, carry: _Upward) -> _Upward:
            if not for_scores_only:
                checkpoints = write(carry.tape.checkpoints, index, carry.product)
                carry = carry._replace(tape=carry.tape._replace(checkpoints=checkpoints))
            return lax.fori_loop(*self._bounds(index), advance, carry)

        product = self.parents, self.rows, self.lanes
        kept = 0 if for_scores_only else self.steps
        start = _Upward(
            Tape(
                to_parent=self.zeros(self.steps, self.lanes, self.states + 1),
                subtree=self.zeros(kept, self.states, self.lanes),
                checkpoints=self.zeros(kept and kept // self._stretch + 1, *product),
            ),
            product=self.zeros(*product),
            scale=self.zeros(self.parents, self.lanes),
            common=self.zeros(self.lanes),
            ring=self.zeros(2, self.states + 1, self.lanes),
        )
        return lax.fori_loop(jnp.int32(0), self._num_stretches, stretch, start).tape

    def over_roots(
        self, tape: Tape, visit: Callable[[Block, Array, Array, Carry], Carry], start: Carry
    ) -> Carry:
        """Call `visit(slots, joint, common, carry)` on each step of roots.

        `joint[lane, state] + common[lane]` is the log-probability of a tree and its root's state.
        """

        def body(step: StepIndex, carry: Carry) -> Carry:
            slots = slots_at(self.block, step)
            subtree = self._subtree(tape.to_parent, slots)
            return visit(slots, subtree[:, :-1] + self.potentials.root[None], subtree[:, -1], carry)

        return lax.fori_loop(self.block.first_root_step, self.block.end_step, body, start)

    def enter_scores(self, tape: Tape, scores: Float[Array, " trees"]) -> Float[Array, " trees"]:
        """Write the log-probabilities of this block's trees into `scores`."""

        def visit(slots: Block, joint: Array, common: Array, scores: Array) -> Array:
            values = self.semiring.log_total(joint, axis=1) + common
            return scores.at[slots.tree].set(values, mode="drop", wrap_negative_indices=False)

        return self.over_roots(tape, visit, scores)

    def downward(
        self,
        tape: Tape,
        keep: Callable[[Frame], Any],
        visit: Callable[[StepIndex, Any, Carry], Carry],
        start: Carry,
        after_stretch: Callable[[Carry], Carry] = lambda carry: carry,
    ) -> Carry:
        """Call `visit(step, keep(frame), carry)` on the steps below the roots, last to first.

        Each stretch of steps is replayed from its checkpoint just before it is visited, so S²
        numbers are held for a stretch and not for every node.
        """
        frame = jax.eval_shape(self._frame, tape.subtree[0], jnp.int32(0), tape.checkpoints[0])
        kept = jax.tree.map(
            lambda a: self.zeros(self._stretch, *a.shape), jax.eval_shape(keep, frame)
        )

        def stretch(done: StepIndex, carry: tuple[Any, Carry]) -> tuple[Any, Carry]:
            index = self._num_stretches - 1 - done
            first, stop = self._bounds(index)

            def replay(step: StepIndex, state: tuple) -> tuple:
                frame = self._frame(read(tape.subtree, step), step, state[1])
                kept = jax.tree.map(
                    lambda a, new: write(a, step - first, new), state[0], keep(frame)
                )
                return kept, frame.product

            def retreat(back: StepIndex, carry: Carry) -> Carry:
                step = stop - 1 - back
                own = self.unfused(
                    step, lambda: jax.tree.map(lambda a: read(a, step - first), kept)
                )
                return visit(step, own, carry)

            checkpoint = read(tape.checkpoints, index)
            kept = lax.fori_loop(first, stop, replay, (carry[0], checkpoint))[0]
            return kept, after_stretch(lax.fori_loop(jnp.int32(0), stop - first, retreat, carry[1]))

        return lax.fori_loop(jnp.int32(0), self._num_stretches, stretch, (kept, start))[1]

    def _bounds(self, stretch: StepIndex) -> tuple[StepIndex, StepIndex]:
        first = stretch * self._stretch + 1
        return first, jnp.minimum(first + self._stretch, self.block.first_root_step)

    def _subtree(self, to_parent: Array, slots: Block) -> Float[Array, "lanes states+1"]:
        below = gather(to_parent.reshape(-1, self.states + 1), slots.children)
        return gather(self._evidence, slots.code) + below

    def _rows_by_lane(self, table: Array, index: Int[Array, " lanes"], step: StepIndex) -> Array:
        """`table[index]`, with the lanes last."""
        flat = self.unfused(step, lambda: gather(table.reshape(len(table), -1), index).T.ravel())
        return flat.reshape(*table.shape[1:], self.lanes)

    def _frame(
        self, subtree: Float[Array, "states lanes"], step: StepIndex, last: Product
    ) -> Frame:
        semiring, own, log_scale = self.semiring, subtree[None], None
        if self.potentials.edges is not None:
            # Rescaling in logarithms, for each parent state, keeps any edge potentials exact.
            own = own + self.log_edges_at(step)
            top = finite_max(own, semiring.scaled_axes)
            own, log_scale = semiring.from_log(own - top), top[:, 0]
        right = semiring.rescale(last, self.siblings)
        right = jnp.where(read(self.block.has_right, step), right, semiring.one)
        message = own if self.is_factored else semiring.times(own, right)
        summed = semiring.multiply(self.operand_at(step), message).reshape(last.shape)
        product = semiring.times(summed, right) if self.is_factored else summed
        return Frame(subtree, own, log_scale, right, message, summed, product)


def _add_exactly(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and what the rounding lost (Knuth's two-sum)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)
