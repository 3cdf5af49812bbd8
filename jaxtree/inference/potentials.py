"""What the recursion needs of a model, and its transitions stacked into one matrix."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Stacked = Float[Array, "*categories parents rows states"]


class Potentials(NamedTuple):
    """Log tables, which need not be normalised. A node finds its rows by its slot's code.

    `matrix[parent]` has a row for each state of the left sibling and then the first child's row,
    so that one product serves both. Where the sibling step ignores the left sibling there is one
    sibling row. Where it ignores the parent there is one `parent`, with a first child's row for
    each state. Both then cost S² a node.
    """

    root: Float[Array, " states"]
    matrix: Stacked
    evidence: Float[Array, "codes states"]
    edges: Float[Array, "codes parent states"] | None = None
    """Added to the step into each node that is not a root."""
    category: Int[Array, " codes"] | None = None
    """If given, `matrix` has a first axis of categories, and this picks the step into a node."""

    @property
    def num_sibling_rows(self) -> int:
        parents, rows, states = self.matrix.shape[-3:]
        return rows - states // parents

    def row(self, parent: Array, elder: Array) -> tuple[Array, Array]:
        """Where `matrix` has the row for these states; an `elder` of -1 means a first child."""
        parents, siblings = self.matrix.shape[-3], self.num_sibling_rows
        return parent % parents, jnp.where(
            elder < 0, siblings + parent // parents, elder % siblings
        )

    def untied(self) -> "Potentials":
        """The same, with a matrix for each parent state if `edges` makes siblings depend on it."""
        *categories, parents, _, states = self.matrix.shape
        if self.edges is None or parents == states:
            return self
        sibling, first_child = jnp.split(self.matrix, [self.num_sibling_rows], axis=-2)
        sibling = jnp.broadcast_to(sibling, (*categories, states, *sibling.shape[-2:]))
        return self._replace(matrix=stack(first_child, sibling))

    def tie(self, counts: Stacked) -> Stacked:
        """Sum counts for the matrix of `untied()` into counts for this one."""
        if counts.shape[-3] == self.matrix.shape[-3]:
            return counts
        return stack(counts[..., -1, :], counts[..., :-1, :].sum(-3, keepdims=True))


def stack(
    first_child: Float[Array, "*categories states states"],
    sibling: Float[Array, "*categories #states #states states"],
) -> Stacked:
    """The `matrix` of `Potentials`."""
    first_child = first_child.reshape(*sibling.shape[:-2], -1, sibling.shape[-1])
    return jnp.concatenate([sibling, first_child], axis=-2)
