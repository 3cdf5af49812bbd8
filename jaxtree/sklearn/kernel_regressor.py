"""Kernel ridge regression on trees, with a Gaussian process's uncertainty."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array

from jaxtree.kernels.product import Gram
from jaxtree.sklearn.base import Trees, checked_examples
from jaxtree.sklearn.kernel_estimator import KernelChoice, KernelEstimator
from jaxtree.sklearn.ridge import cholesky, explained

Values = Float[np.ndarray, "trees *outputs"]


class KernelRegressor(MultiOutputMixin, RegressorMixin, KernelEstimator):
    """Predicts a number, or several, for each tree. It chooses the settings that you leave out.

    The arguments and the attributes `best_params_` and `support_trees_` are those of
    `KernelClassifier`.

    >>> regressor = KernelRegressor(format="sexpr").fit(["(a b)", "(a b b)", "(a c)"], [1, 2, 0])
    >>> regressor.predict(["(a b b)", "(a c)"]).round().tolist()
    [2.0, 0.0]
    """

    def __init__(
        self,
        kernel: KernelChoice = None,
        *,
        decay: float | None = None,
        outer: str | None = None,
        gamma: float | None = None,
        alpha: float | None = None,
        edge_labels: str | bool = True,
        ends: bool | None = None,
        vectors: str | bool = True,
        max_length: int | None = None,
        mismatches: int = 0,
        leaves: bool = False,
        rank: int | None = None,
        seed: int = 0,
        format: str | None = None,
    ) -> None:
        self.kernel = kernel
        self.decay = decay
        self.outer = outer
        self.gamma = gamma
        self.alpha = alpha
        self.edge_labels = edge_labels
        self.ends = ends
        self.vectors = vectors
        self.max_length = max_length
        self.mismatches = mismatches
        self.leaves = leaves
        self.rank = rank
        self.seed = seed
        self.format = format

    def fit(self, X: Trees, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn `y`, which has a number or a row of numbers for each tree."""
        values = check_array(y, ensure_2d=False, dtype=float, input_name="y")
        trees, values, weights = checked_examples(self._forest(X), values, sample_weight)
        targets = values.reshape(len(trees), -1)
        spreads = np.where(np.ptp(targets, axis=0) > 0, targets.std(axis=0), 1)
        plan = self._plan(trees, targets / spreads, weights, self.alpha)
        self._machine, held_out, basis = plan.fit_ridge(trees, targets, weights)

        # The process gives the variance up to a factor, which the held-out errors decide.
        held, self._basis_noise = held_out.trees, plan.alpha / weights[basis]
        variances = np.maximum(held_out.variances, 0) + plan.alpha / weights[held]
        errors = np.square(targets[held] - held_out.scores) / variances[:, None]
        self._variance_scales = errors.mean(axis=0).reshape(values.shape[1:])
        self._new_noise = plan.alpha / float(weights.mean())
        self._keep(plan, trees[basis])
        return self

    def predict(self, X: Trees, return_std: bool = False) -> Any:
        """The prediction for each tree.

        Args:
            X: The trees.
            return_std: Whether to give the standard deviation of a new measurement as well. It
                includes the noise, and grows with a tree's distance from the training trees.

        Returns:
            The predictions, shaped as `y` was; with `return_std`, a pair of such arrays.
        """
        if not return_std:
            return self._shaped(self._apply(lambda gram: self._machine.scores(gram), X))

        def both(gram: Gram) -> np.ndarray:
            return np.c_[self._machine.scores(gram), explained(self._cached_factor, gram)]

        results = self._apply(both, trees := self._forest(X))
        variances = np.maximum(self._fitted_kernel.diagonal(trees) - results[:, -1], 0)
        spreads = np.sqrt(np.multiply.outer(variances + self._new_noise, self._variance_scales))
        return self._shaped(results[:, :-1]), spreads

    @cached_property
    def _cached_factor(self) -> Gram:
        return cholesky(self._fitted_kernel.gram(self.support_trees_), self._basis_noise)

    def _shaped(self, scores: np.ndarray) -> Values:
        return scores.reshape(len(scores), *self._variance_scales.shape)
