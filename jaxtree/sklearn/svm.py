"""A fitted `SVC` as plain arrays, which can be stored and need no column for an unused tree."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from sklearn.svm import SVC

from jaxtree.kernels.product import Gram

PerClass = Float[np.ndarray, "trees classes"]


class SupportVectors(NamedTuple):
    """One machine for each pair of classes, in LIBSVM's layout.

    Attributes:
        coefficients: Row k sets each support tree against the k-th of the other classes.
        intercepts: One for each pair of classes.
        sizes: The number of support trees in each class. They come class by class.
    """

    coefficients: Float[np.ndarray, "classes-1 basis"]
    intercepts: Float[np.ndarray, " pairs"]
    sizes: Int[np.ndarray, " classes"]

    @classmethod
    def of(cls, svc: SVC) -> "SupportVectors":
        sign = -1 if len(svc.classes_) == 2 else 1  # scikit-learn turns the binary case round.
        return cls(sign * svc.dual_coef_, sign * svc.intercept_, svc.n_support_)

    def scores(self, gram: Gram) -> PerClass:
        """Each class's worst margin against another. The class that `SVC` predicts is highest."""
        margins = self._margins(gram)
        worst = np.where(np.eye(len(self.sizes), dtype=bool), np.inf, margins).min(axis=2)
        # Where no class beats all the others, the votes decide.
        winners = (margins > 0).sum(axis=2).argmax(axis=1)
        worst[np.arange(len(worst)), winners] = worst.max(axis=1) + 1e-9
        return worst

    def decision_function(self, gram: Gram) -> Float[np.ndarray, "trees *classes"]:
        """As in `SVC`: the margin of two classes; or the votes, with the margins to break ties."""
        margins = self._margins(gram)
        if len(self.sizes) == 2:
            return margins[:, 1, 0]
        sums = margins.sum(axis=2)
        return (margins > 0).sum(axis=2) + sums / (3 * (np.abs(sums) + 1))

    def mean_coefficients(self) -> Float[np.ndarray, "basis classes"]:
        """Each tree's weight in a class's margins, averaged over the other classes."""
        alphas, classes = np.abs(self.coefficients), np.arange(len(self.sizes))
        own = np.repeat(classes, self.sizes)[:, None]
        against = np.take_along_axis(alphas.T, np.maximum(classes - (own <= classes), 0), axis=1)
        return np.where(own == classes, alphas.sum(axis=0)[:, None], -against) / len(alphas)

    def _margins(self, gram: Gram) -> Float[np.ndarray, "trees classes classes"]:
        """Positive where the first class beats the second."""
        groups = [slice(*ends) for ends in pairwise([0, *np.cumsum(self.sizes)])]
        parts = np.stack([gram[:, own] @ self.coefficients[:, own].T for own in groups], axis=1)
        first, second = np.triu_indices(len(groups), 1)
        margins = np.zeros((len(gram), len(groups), len(groups)))
        pairs = parts[:, first, second - 1] + parts[:, second, first] + self.intercepts
        margins[:, first, second], margins[:, second, first] = pairs, -pairs
        return margins
