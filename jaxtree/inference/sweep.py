"""The recursion over one block: up from the leaves, and the way back down from the roots."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxtree.inference.arithmetic import VECTOR, Arithmetic, Message, Product, finite_max
from jaxtree.inference.potentials import Potentials
from jaxtree.inference.slots import gather, read, slots_at, write
from jaxtree.packing.schedule import Block

Carry = TypeVar("Carry")
Step = Int[Array, ""]


class Tape(NamedTuple):
    """What the way up leaves behind."""

    chains: Float[Array, "steps lanes states+1"]
    """The log-probability of a slot's node, its younger siblings and all under them, given the
    parent's state. The last entry is common to all states, kept apart so as not to round them."""
    own: Float[Array, "steps states lanes"]
    """That of each step's `Frame`."""
    checkpoints: Float[Array, "stretches parents rows lanes"]
    """The product that each stretch of steps starts from."""


class Frame(NamedTuple):
    """The sibling step of one node a lane. `own`, `younger` and `message` are rescaled."""

    own: Float[Array, "states lanes"]
    """The node's subtree, given its state."""
    younger: Product
    """Its younger siblings' subtrees, given the parent's state and its own."""
    message: Message
    """Both together; or `own` alone, if the sweep is factored."""
    summed: Product
    """The message times the matrix."""
    product: Product
    """That, with `younger` if the message lacks it."""


class _Ascent(NamedTuple):
    tape: Tape
    product: Product
    scale: Float[Array, "parents lanes"]
    common: Float[Array, " lanes"]
    """With `scale`, the log of what has been divided out of `product`."""
    ring: Float[Array, "2 states+1 lanes"]
    """Subtrees pass through this, which makes XLA transpose them once and not at every use."""


class Sweep:
    """The passes over a block, in one arithmetic."""

    def __init__(self, arithmetic: Arithmetic, potentials: Potentials, block: Block) -> None:
        self.arithmetic, self.potentials, self.block = arithmetic, potentials, block
        self.matrix = arithmetic.transitions(potentials.matrix)
        self.parents, self.rows, self.states = self.matrix.shape
        self.siblings = potentials.num_sibling_rows
        # Where the younger siblings do not depend on a node's state, they can leave its sum.
        self.is_factored = self.siblings == 1
        self.operand = self.matrix.reshape(1, -1, self.states) if self.is_factored else self.matrix
        self.steps, self.lanes = jnp.shape(block.code)
        self._stretch = min(max(2048 // self.lanes, 16), 256, self.steps)
        self._num_stretches = (block.first_root_step + self._stretch - 2) // self._stretch
        self._evidence = jnp.pad(potentials.evidence, ((0, 0), (0, 1)))

    def zeros(self, *shape: int) -> Array:
        return jnp.zeros(shape, self.matrix.dtype)

    def unfused(self, step: Step, compute: Callable[[], Carry]) -> Carry:
        """`compute()`, in buffers of its own, by way of a branch that is always taken.

        XLA would otherwise fuse it into each of its uses, whose loops then cannot use vectors. On
        a CPU `optimization_barrier` does not prevent that.
        """
        if self.lanes < VECTOR:
            return compute()
        shapes = jax.eval_shape(compute)
        return lax.cond(step < 0, lambda: jax.tree.map(jnp.zeros_like, shapes), compute)

    def up(self, only_up: bool = False) -> Tape:
        """Compute every chain, children first. With `only_up`, the tape is of no use to `down`."""

        def advance(step: Step, carry: _Ascent) -> _Ascent:
            slots = slots_at(self.block, step)
            ring = write(carry.ring, step & 1, self._subtree(carry.tape.chains, slots).T)
            subtree = read(ring, step & 1)
            top = finite_max(subtree[:-1], axis=0)
            frame = self._frame(self.arithmetic.from_log(subtree[:-1] - top), step, carry.product)
            as_eldest = self.arithmetic.to_log(frame.product[:, self.siblings :])

            # What the common part loses to rounding goes into the rest, so long sums stay exact.
            common, lost = _add_exactly(jnp.where(slots.has_younger, carry.common, 0), subtree[-1])
            scale = jnp.where(slots.has_younger, carry.scale, 0)
            chain = (scale[:, None] + as_eldest).reshape(self.states, self.lanes)
            peak = finite_max(chain, axis=0)[0]
            common, more = _add_exactly(common, top[0])
            common, most = _add_exactly(common, peak)
            shift = (lost + more + most - peak)[None]
            scale = scale + self.arithmetic.log_scale(frame.product, as_eldest[:, 0]) + shift

            flat = self.unfused(
                step, lambda: jnp.concatenate([chain + shift, common[None]]).ravel()
            )
            chains = write(carry.tape.chains, step, flat.reshape(-1, self.lanes).T)
            own = carry.tape.own if only_up else write(carry.tape.own, step, frame.own)
            tape = carry.tape._replace(chains=chains, own=own)
            return _Ascent(tape, frame.product, scale, common, ring)

        def stretch(index: Step, carry: _Ascent) -> _Ascent:
            if not only_up:
                checkpoints = write(carry.tape.checkpoints, index, carry.product)
                carry = carry._replace(tape=carry.tape._replace(checkpoints=checkpoints))
            return lax.fori_loop(*self._bounds(index), advance, carry)

        product = self.parents, self.rows, self.lanes
        start = _Ascent(
            Tape(
                chains=self.zeros(self.steps, self.lanes, self.states + 1),
                own=self.zeros(0 if only_up else self.steps, self.states, self.lanes),
                checkpoints=self.zeros(0 if only_up else self.steps // self._stretch + 1, *product),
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

        def body(step: Step, carry: Carry) -> Carry:
            slots = slots_at(self.block, step)
            subtree = self._subtree(tape.chains, slots)
            return visit(slots, subtree[:, :-1] + self.potentials.root[None], subtree[:, -1], carry)

        return lax.fori_loop(self.block.first_root_step, self.block.end_step, body, start)

    def enter_scores(self, tape: Tape, scores: Float[Array, " trees"]) -> Float[Array, " trees"]:
        """Write the log-probabilities of this block's trees into `scores`."""

        def visit(slots: Block, joint: Array, common: Array, scores: Array) -> Array:
            values = self.arithmetic.log_total(joint, axis=1) + common
            return scores.at[slots.tree].set(values, mode="drop", wrap_negative_indices=False)

        return self.over_roots(tape, visit, scores)

    def down(
        self,
        tape: Tape,
        keep: Callable[[Frame], Any],
        visit: Callable[[Step, Any, Carry], Carry],
        start: Carry,
        settle: Callable[[Carry], Carry] = lambda carry: carry,
    ) -> Carry:
        """Call `visit(step, keep(frame), carry)` on the steps below the roots, last to first.

        Each stretch of steps is replayed from its checkpoint just before it is visited, so S²
        numbers are held for a stretch and not for every node. `settle` follows each stretch.
        """
        frame = jax.eval_shape(self._frame, tape.own[0], jnp.int32(0), tape.checkpoints[0])
        kept = jax.tree.map(
            lambda a: self.zeros(self._stretch, *a.shape), jax.eval_shape(keep, frame)
        )

        def stretch(done: Step, carry: tuple[Any, Carry]) -> tuple[Any, Carry]:
            index = self._num_stretches - 1 - done
            first, stop = self._bounds(index)

            def replay(step: Step, state: tuple) -> tuple:
                frame = self._frame(read(tape.own, step), step, state[1])
                kept = jax.tree.map(
                    lambda a, new: write(a, step - first, new), state[0], keep(frame)
                )
                return kept, frame.product

            def retreat(back: Step, carry: Carry) -> Carry:
                step = stop - 1 - back
                own = self.unfused(
                    step, lambda: jax.tree.map(lambda a: read(a, step - first), kept)
                )
                return visit(step, own, carry)

            checkpoint = read(tape.checkpoints, index)
            kept = lax.fori_loop(first, stop, replay, (carry[0], checkpoint))[0]
            return kept, settle(lax.fori_loop(jnp.int32(0), stop - first, retreat, carry[1]))

        return lax.fori_loop(jnp.int32(0), self._num_stretches, stretch, (kept, start))[1]

    def _bounds(self, stretch: Step) -> tuple[Step, Step]:
        first = stretch * self._stretch + 1
        return first, jnp.minimum(first + self._stretch, self.block.first_root_step)

    def _subtree(self, chains: Array, slots: Block) -> Float[Array, "lanes states+1"]:
        below = gather(chains.reshape(-1, self.states + 1), slots.children)
        return gather(self._evidence, slots.code) + below

    def _frame(self, own: Float[Array, "states lanes"], step: Step, last: Product) -> Frame:
        arithmetic = self.arithmetic
        younger = arithmetic.rescale(last, self.siblings)
        younger = jnp.where(read(self.block.has_younger, step), younger, arithmetic.one)
        message = own[None] if self.is_factored else arithmetic.times(own[None], younger)
        summed = arithmetic.multiply(self.operand, message).reshape(last.shape)
        product = arithmetic.times(summed, younger) if self.is_factored else summed
        return Frame(own, younger, message, summed, product)


def _add_exactly(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and what the rounding lost (Knuth's two-sum)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)
