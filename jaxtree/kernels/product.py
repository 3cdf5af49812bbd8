"""Inner products between the rows of sparse matrices, as a dense matrix filled block by block."""

from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csc_array, csr_array

from jaxtree.kernels.inputs import float_type
from jaxtree.trees.topology import ranges

Gram = Float[np.ndarray, "rows columns"]

BLOCK_ENTRIES = 2**20
"""About how many numbers one block of work holds."""

SPARSE_COST = 1000
"""How many multiplications BLAS does in the time of one that is scattered."""

LONGEST_FLOAT32_SUM = 2048
"""Rows with more features than this are summed in float64."""


def inner_products(left: csr_array, right: csr_array, *, symmetric: bool = False) -> Gram:
    """`left @ right.T`. A `symmetric` result is computed up to its diagonal and mirrored.

    Features that many pairs of rows share go through BLAS, and the rest are scattered.
    """
    gram = empty_gram(left.shape[0], right.shape[0])
    if gram.size:
        is_long = np.diff(left.indptr).max() > LONGEST_FLOAT32_SUM
        is_wide = max(left.data.max(initial=0), right.data.max(initial=0)) > 2.0**64
        dtype = np.float64 if is_long or is_wide else gram.dtype
        common, rare = split_features(left, right)
        with np.errstate(over="ignore", invalid="ignore"):
            _set_dense(gram, *_columns(left, right, common, dtype), symmetric)
            _add_sparse(gram, *_columns(left, right, rare, dtype), symmetric)
    if symmetric:
        mirror(gram)
    return gram


def split_features(
    left: csr_array, right: csr_array
) -> tuple[Bool[np.ndarray, " features"], Bool[np.ndarray, " features"]]:
    """The features that are cheaper to multiply densely, and the others that both sides have."""
    pairs = np.bincount(left.indices, minlength=left.shape[1])
    pairs *= np.bincount(right.indices, minlength=left.shape[1])
    common = pairs > left.shape[0] * right.shape[0] / SPARSE_COST
    return common, (pairs > 0) & ~common


def partners(
    left: csr_array, right: csc_array, symmetric: bool
) -> tuple[Int[np.ndarray, " entries"], Int[np.ndarray, " entries"]]:
    """For each entry of `left`, the start and length of the entries of `right` that it meets."""
    starts = right.indptr[left.indices].astype(np.intp)
    if not symmetric:
        return starts, right.indptr[left.indices + 1] - starts
    entries = np.arange(left.nnz)
    stops = np.empty_like(entries)
    stops[csr_array((entries, left.indices, left.indptr), left.shape).tocsc().data] = entries + 1
    return starts, stops - starts


def empty_gram(rows: int, columns: int) -> Gram:
    """An array on a 64-byte boundary, which JAX takes over without a copy."""
    dtype = float_type()
    memory = np.empty(rows * columns + 64, dtype)
    skip = -memory.ctypes.data % 64 // dtype.itemsize
    return memory[skip : skip + rows * columns].reshape(rows, columns)


def mirror(gram: Gram) -> None:
    """Copy what lies below the diagonal to its place above."""
    for rows in slices(len(gram), 256):
        gram[: rows.start, rows] = gram[rows, : rows.start].T
        corner = gram[rows, rows]
        corner[...] = np.where(np.tri(len(corner), dtype=bool), corner, corner.T)


def slices(count: int, size: int) -> list[slice]:
    """Consecutive slices of `range(count)`, none longer than `size`."""
    return [slice(*ends) for ends in pairwise([*range(0, count, max(size, 1)), count])]


def _columns(
    left: csr_array, right: csr_array, keep: np.ndarray, dtype: np.typing.DTypeLike
) -> tuple[csr_array, csr_array]:
    left, right = left[:, np.flatnonzero(keep)], right[:, np.flatnonzero(keep)]
    return left.astype(dtype, copy=False), right.astype(dtype, copy=False)


def _set_dense(gram: Gram, left: csr_array, right: csr_array, symmetric: bool) -> None:
    width = max(256, 8 * BLOCK_ENTRIES // max(gram.shape))
    left, right = left.tocsc(), right.tocsc()
    for features in slices(left.shape[1], width) or [slice(0, 0)]:
        x, y = left[:, features].toarray(), right[:, features].toarray()
        for rows in slices(len(gram), 512):
            columns = slice(0, rows.stop if symmetric else None)
            if features.start == 0:
                np.matmul(x[rows], y[columns].T, out=gram[rows, columns])
            else:
                gram[rows, columns] += x[rows] @ y[columns].T


def _add_sparse(gram: Gram, left: csr_array, right: csr_array, symmetric: bool) -> None:
    by_feature = right.tocsc()
    starts, lengths = partners(left, by_feature, symmetric)
    width = gram.shape[1]
    terms_before = np.append(0, np.cumsum(lengths))[left.indptr]
    work = terms_before // (BLOCK_ENTRIES // 16) + np.arange(len(gram) + 1) * width // BLOCK_ENTRIES
    for first, stop in pairwise([*np.flatnonzero(np.diff(work[:-1], prepend=-1)), len(gram)]):
        own = slice(left.indptr[first], left.indptr[stop])
        other = ranges(starts[own], lengths[own])
        cells = np.repeat(np.arange(stop - first) * width, np.diff(terms_before[first : stop + 1]))
        cells += by_feature.indices[other]
        terms = np.repeat(left.data[own], lengths[own]) * by_feature.data[other]
        block = gram[first:stop].reshape(-1)
        if terms.dtype == gram.dtype:
            np.add.at(block, cells, terms)
        else:
            block += np.bincount(cells, terms, len(block))
