"""What the recursion needs of a model, and its transitions stacked into one matrix."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtree.inference.arithmetic import Matrix


class Potentials(NamedTuple):
    """Log tables, which need not be normalised.

    `matrix[parent]` has a row for each state of the elder sibling and then the eldest child's row,
    so that one product serves both. Where the sibling step ignores the elder there is one sibling
    row. Where it ignores the parent there is one `parent`, with an eldest child's row for each
    state. Both then cost S² a node.
    """

    root: Float[Array, " states"]
    matrix: Matrix
    evidence: Float[Array, "codes states"]

    @property
    def num_sibling_rows(self) -> int:
        parents, rows, states = self.matrix.shape
        return rows - states // parents

    def row(self, parent: Array, elder: Array) -> tuple[Array, Array]:
        """Where `matrix` has the row for these states; an `elder` of -1 means the eldest child."""
        parents, siblings = len(self.matrix), self.num_sibling_rows
        return parent % parents, jnp.where(
            elder < 0, siblings + parent // parents, elder % siblings
        )


def stack(
    first_child: Float[Array, "states states"], sibling: Float[Array, "#states #states states"]
) -> Matrix:
    """The `matrix` of `Potentials`."""
    parents, _, states = sibling.shape
    return jnp.concatenate([sibling, first_child.reshape(parents, -1, states)], axis=1)
