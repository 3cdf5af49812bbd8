"""Kernel ridge regression, which has its leave-one-out predictions in closed form."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import cho_solve, get_blas_funcs, get_lapack_funcs, solve_triangular

from jaxtree.errors import JaxtreeError
from jaxtree.kernels.product import Gram, slices
from jaxtree.sklearn.mean_kernel import Kernel
from jaxtree.trees.forest import Forest

Targets = Float[np.ndarray, "trees outputs"]
PerTree = Float[np.ndarray, " trees"]

GRAM_ENTRIES = 2**25
"""Trees meet the basis in blocks with at most so many kernel values."""


class Ridge(NamedTuple):
    """A linear function of a tree's kernel with the basis trees."""

    coefficients: Float[np.ndarray, "basis outputs"]
    intercepts: Float[np.ndarray, " outputs"]

    def scores(self, gram: Gram) -> Targets:
        return gram @ self.coefficients + self.intercepts


class HeldOut(NamedTuple):
    """Training trees, each predicted without itself, and a Gaussian process's variance there."""

    trees: Int[np.ndarray, " held"]
    scores: Float[np.ndarray, "held outputs"]
    variances: Float[np.ndarray, " held"]


class NotPositiveError(JaxtreeError):
    """Cholesky's factorisation failed."""


def fit_exact(
    gram: Gram, targets: Targets, weights: PerTree, alpha: float
) -> tuple[Ridge, HeldOut]:
    """Minimise the weighted squared error plus `alpha` times the squared norm. Destroys `gram`."""
    intercepts = np.average(targets, axis=0, weights=weights)
    factor = cholesky(gram, alpha / weights)
    coefficients = _solve(factor, targets - intercepts)
    inverse, _ = get_lapack_funcs("trtri", [factor])(factor, lower=True, overwrite_c=True)
    variances = 1 / np.einsum("ij,ij->j", inverse, inverse).astype(float)
    scores = targets - coefficients * variances[:, None]
    held_out = HeldOut(np.arange(len(gram)), scores, variances - alpha / weights)
    return Ridge(coefficients, intercepts), held_out


def fit_low_rank(
    kernel: Kernel, trees: Forest, targets: Targets, weights: PerTree, alpha: float, rank: int
) -> tuple[Ridge, HeldOut]:
    """The same fit, among the functions that the first `rank` trees span (Nyström's method).

    The trees must be in random order. The last are held out, as they are least like the basis.
    """
    intercepts = np.average(targets, axis=0, weights=weights)
    against, own = kernel.against(trees[:rank]), kernel.gram(trees[:rank])
    # Equal trees make the basis singular, and rounding may then make it indefinite.
    jitter = 1e-4 * own.diagonal().mean()
    normal, moments = alpha * (own + jitter * np.eye(rank)).T, np.zeros((rank, targets.shape[1]))
    for rows in slices(len(trees), GRAM_ENTRIES // rank):
        roots = np.sqrt(weights[rows, None])
        block = against(trees[rows]) * roots
        normal = get_blas_funcs("syrk")(1, block.T, 1, normal, lower=True, overwrite_c=True)
        moments += block.T @ (roots * (targets[rows] - intercepts))
    factor = cholesky(normal.T, np.zeros(rank))
    ridge = Ridge(_solve(factor, moments), intercepts)

    held = np.arange(len(trees))[-np.clip(len(trees) - rank, 256, 4096) :]
    gram = against(trees[held])
    leverages = weights[held] * explained(factor, gram)
    scores = targets[held] - (targets[held] - ridge.scores(gram)) / (1 - leverages[:, None])
    variances = kernel.diagonal(trees[held]) - explained(
        cholesky(own, alpha / weights[:rank]), gram
    )
    return ridge, HeldOut(held, scores, variances)


def cholesky(gram: Gram, noise: PerTree) -> Gram:
    """The lower factor of `gram + diag(noise)`, in the memory of `gram` if float32 will do."""
    if noise.min() < 1e-3 * gram.diagonal().max():
        gram = gram.astype(float, copy=False)
    gram[np.diag_indices(len(gram))] += noise
    # LAPACK reads by columns, so it can work in place only on the transpose.
    factor, failure = get_lapack_funcs("potrf", [gram])(gram.T, lower=True, overwrite_a=True)
    if failure:
        raise NotPositiveError("the Gram matrix is not positive definite; give a larger alpha")
    return factor


def explained(factor: Gram, gram: Gram) -> PerTree:
    """`k @ inverse(factor @ factor.T) @ k`, for each row `k` of `gram`."""
    whitened = solve_triangular(factor, gram.T, lower=True, check_finite=False)
    return np.einsum("ij,ij->j", whitened, whitened, dtype=float)


def _solve(factor: Gram, values: Targets) -> Targets:
    scale = np.abs(values).max(axis=0, initial=np.finfo(float).tiny)  # Targets may pass float32.
    scaled = (values / scale).astype(factor.dtype)
    return cho_solve((factor, True), scaled, check_finite=False) * scale
