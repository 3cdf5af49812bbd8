"""What the estimators' kernels see of a tree."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Float

from jaxtree.errors import JaxtreeError
from jaxtree.kernels.inputs import float_type, node_vectors
from jaxtree.kernels.marks import edge_column, with_marks
from jaxtree.trees.forest import Forest


@dataclass(frozen=True)
class Encoding:
    """Turns edge labels, roots and leaves into nodes, and standardises vectors.

    Attributes:
        edge_labels: The node column that labels the edge above each node.
        ends: Whether roots and leaves are marked.
        moments: For each column of vectors, the mean and the spread of the training trees' vectors.
    """

    edge_labels: str | None = None
    ends: bool = False
    moments: Mapping[str, Float[np.ndarray, "2 d"]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, trees: Forest, edge_labels: str | bool, ends: bool, vectors: Iterable[str] = ()
    ) -> "Encoding":
        moments = {name: _moments(node_vectors(trees, name)) for name in vectors}
        return cls(edge_column(trees, edge_labels), bool(ends), moments)

    def __call__(self, trees: Forest) -> Forest:
        marked = with_marks(trees, self.edge_labels, self.ends)
        places, columns = np.flatnonzero(marked.input_index >= 0), {}
        for name, (mean, spread) in self.moments.items():
            vectors = node_vectors(trees, name)
            if vectors.shape[1] != len(mean):
                raise JaxtreeError(
                    f"the node column {name!r} has vectors of {vectors.shape[1]} numbers, "
                    f"but the training trees had {len(mean)}"
                )
            # The last number is 1, so that a vector's size survives the kernel's normalisation.
            columns[name] = np.zeros((marked.num_nodes, len(mean) + 1), float_type())
            has_one = vectors.any(axis=1)
            columns[name][places[has_one], :-1] = (vectors[has_one] - mean) / spread
            columns[name][places[has_one], -1] = 1
        return replace(marked, node_columns=columns)

    def stripped(self, trees: Forest) -> Forest:
        """The trees without the columns that play no part."""
        used = {self.edge_labels, *self.moments}
        kept = {name: values for name, values in trees.node_columns.items() if name in used}
        return replace(trees, columns={}, node_columns=kept)


def _moments(vectors: Float[np.ndarray, "nodes d"]) -> Float[np.ndarray, "2 d"]:
    """A node whose vector is all zero has none, and does not count."""
    has_one = vectors.any(axis=1)
    vectors = vectors[has_one] if has_one.any() else np.zeros((1, vectors.shape[1]))
    spread = np.where(np.ptp(vectors, axis=0) > 0, vectors.std(axis=0, dtype=float), 1)
    return np.stack([vectors.mean(axis=0, dtype=float), spread])
