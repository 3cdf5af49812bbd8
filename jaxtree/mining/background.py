"""How often a fragment would occur if each label depended on its parent's alone."""

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxtree.trees.forest import Forest

_CHUNK = 2048  # fragments at a time, each of which may need a value for every label


class LabelPairs:
    """The parent-to-child label frequencies of a forest. A missing label counts as a label."""

    def __init__(self, trees: Forest) -> None:
        self.codes, self.size = trees.labels + 1, len(trees.vocabulary) + 1
        child = np.flatnonzero(trees.parents >= 0)
        above = self.codes[trees.parents[child]]
        share = 1 / np.bincount(above)[above]
        # Indexed [child, parent], so that a row is a message to the parent.
        self._up = sparse.csr_array((share, (self.codes[child], above)), (self.size, self.size))

    def expected(
        self,
        shape: Forest,
        tops: Int[np.ndarray, " placements"],
        fragments: Int[np.ndarray, "fragments size"],
    ) -> Float[np.ndarray, " fragments"]:
        """How many placements should show each fragment, given their top nodes' labels."""
        top_counts = np.bincount(self.codes[tops], minlength=self.size)
        chunks = np.split(fragments, range(_CHUNK, len(fragments), _CHUNK))
        return np.concatenate([self._given_top(shape, chunk) @ top_counts for chunk in chunks])

    def _given_top(self, shape: Forest, fragments: np.ndarray) -> sparse.csr_array:
        rows, dimensions = np.arange(len(fragments)), (len(fragments), self.size)
        factors: dict[int, sparse.csr_array] = {
            node: sparse.csr_array((np.ones(len(rows)), (rows, fragments[:, node])), dimensions)
            for node in np.flatnonzero(shape.labels >= 0).tolist()
        }
        for node in range(shape.num_nodes - 1, 0, -1):
            if node in factors:  # else a wildcard with nothing under it, which any label fits
                message, parent = factors[node] @ self._up, shape.parents[node]
                factors[parent] = factors[parent] * message if parent in factors else message
        return factors[0]
