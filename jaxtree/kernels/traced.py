"""The Gram matrix of fixed trees as a function of a traced decay."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from jaxtree.kernels.features import Features, log_weights
from jaxtree.kernels.inputs import Decay, traced_decay
from jaxtree.kernels.product import partners, split_features
from jaxtree.trees.topology import ranges

PerEntry = Int[np.ndarray, " entries"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class GramFunction:
    """The Gram matrix of fixed trees, as a function of the decay. A pytree.

    It holds the entries of the matrix of counts; which of them fill a dense matrix, and in what
    column; and the pairs of the others that meet in a feature.
    """

    tree: PerEntry
    feature: PerEntry
    counts: Float[np.ndarray, " entries"]
    shortest: Int[np.ndarray, " features"]
    longest: Int[np.ndarray, " features"]
    dense: Int[np.ndarray, "2 dense_entries"]
    pairs: Int[np.ndarray, "2 pairs"]
    num_rows: int = field(metadata={"static": True})
    num_trees: int = field(metadata={"static": True})
    num_dense: int = field(metadata={"static": True})
    most_terms: int = field(metadata={"static": True})
    symmetric: bool = field(metadata={"static": True})
    normalize: bool = field(metadata={"static": True})

    @classmethod
    def of(cls, features: Features, normalize: bool, rows: slice, columns: slice) -> "GramFunction":
        counts = features.counts
        entries = csr_array((np.arange(counts.nnz), counts.indices, counts.indptr), counts.shape)
        common, rare = split_features(counts[rows], counts[columns])
        dense, sparse = entries[:, np.flatnonzero(common)], entries[:, np.flatnonzero(rare)]
        left, right = sparse[rows], sparse[columns].tocsc()
        starts, lengths = partners(left, right, symmetric=False)
        return cls(
            tree=np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr)),
            feature=counts.indices,
            counts=counts.data,
            shortest=features.shortest,
            longest=features.longest,
            dense=np.stack([dense.data, dense.indices]),
            pairs=np.stack([np.repeat(left.data, lengths), right.data[ranges(starts, lengths)]]),
            num_rows=rows.stop,
            num_trees=counts.shape[0],
            num_dense=dense.shape[1],
            most_terms=features.most_terms,
            symmetric=rows == columns,
            normalize=bool(normalize),
        )

    def __call__(self, decay: Decay) -> Float[Array, "x y"]:
        return _gram(self, traced_decay(decay))


@jax.jit
def _gram(terms: GramFunction, decay: Float[Array, ""]) -> Float[Array, "x y"]:
    tree, first_column = terms.tree, 0 if terms.symmetric else terms.num_rows
    by_feature = log_weights(decay, terms.shortest, terms.longest, terms.most_terms, jnp)
    logs = jnp.log(terms.counts) + by_feature[terms.feature] / 2
    if terms.normalize:
        logs -= jax.ops.segment_max(jax.lax.stop_gradient(logs), tree, terms.num_trees)[tree]
    values = jnp.exp(logs)
    if terms.normalize:
        values /= jnp.sqrt(jax.ops.segment_sum(values**2, tree, terms.num_trees)[tree])

    (entry, column), (left, right) = terms.dense, terms.pairs
    dense = jnp.zeros((terms.num_trees, terms.num_dense), values.dtype)
    dense = dense.at[tree[entry], column].set(values[entry])
    gram = jnp.matmul(dense[: terms.num_rows], dense[first_column:].T, precision="highest")
    gram = gram.at[tree[left], tree[right] - first_column].add(values[left] * values[right])
    return (gram + gram.T) / 2 if terms.symmetric else gram
