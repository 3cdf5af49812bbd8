"""Choosing the kernel and the regularisation, by the leave-one-out error of kernel ridge.

The search starts from settings that do well on most data and changes one at a time, so it tries
about a dozen. Each costs one factorisation, on a sample of the trees if there are many.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxtree.kernels.features import Cosines
from jaxtree.kernels.product import Gram
from jaxtree.kernels.registry import Parts
from jaxtree.sklearn.mean_kernel import GivenKernel, Kernel, MeanKernel, Term, cosines
from jaxtree.sklearn.ridge import NotPositiveError, PerTree, Targets, fit_exact
from jaxtree.trees.forest import Forest

# Each setting's values, in order. ALPHAS are relative to the mean weight and self-similarity.
DECAYS, FIRST_DECAY = (0.15, 0.3, 0.6, 1.0), 0.6
GAMMAS = (1.0, 3.0, 10.0, 30.0)
ALPHAS, FIRST_ALPHA = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0), 0.1

LEAST_TREES = 20
"""With fewer trees than this, the leave-one-out error is noise, and the first settings stay."""


class Setting(NamedTuple):
    kernel: Any
    alpha: float


def sample_size(num_trees: int) -> int:
    """How many trees to search on, so that the search costs no more than a few whole fits."""
    if num_trees <= 1200:  # A sample would save less than a second Gram matrix costs.
        return num_trees
    return min(max(1000, num_trees // 2), 4000)


class Search:
    """The errors of settings on one set of trees. It keeps the Gram matrices that they share."""

    def __init__(self, kernel: Kernel, trees: Forest, targets: Targets, weights: PerTree) -> None:
        self.kernel, self.targets, self.weights = kernel, targets, weights
        self.trees = kernel.encoding(trees) if isinstance(kernel, MeanKernel) else trees
        self._parts: dict[str, Parts] = {}
        self._cosines: dict[tuple[str, float], Cosines] = {}
        self._errors: dict[str, float] = {}
        self._last: tuple[Kernel, Gram] | None = None

    def best(self, alpha: float | None, free: Collection[str]) -> Setting:
        """The best setting found. `free` names the fields of the kernel that may change."""
        unit = float(self.weights.mean())
        if isinstance(self.kernel, GivenKernel):
            unit *= float(self.gram(self.kernel).diagonal().mean()) or 1
        alphas = [alpha] if alpha else [unit * each for each in ALPHAS]
        best = Setting(self.kernel, alpha or unit * FIRST_ALPHA)
        if len(self.trees) < LEAST_TREES:
            return best

        def tune_alpha(start: Setting) -> Setting:
            return self._walk(alphas, start.alpha, lambda each: start._replace(alpha=each))

        best = first = tune_alpha(best)
        if "terms" in free:  # The first term always stays, so that there are subpaths to list.
            for term in best.kernel.terms[:0:-1]:
                others = [each for each in best.kernel.terms if each is not term]
                best = self._better(best, _changed(best, terms=others))
        if "decay" in free:
            best = self._walk(DECAYS, FIRST_DECAY, lambda each: _changed(best, decay=each))
        if "gamma" in free:
            gaussian = self._best_gaussian(best)
            if "outer" not in free:
                return tune_alpha(gaussian)
            best = self._better(best, gaussian)
            if gaussian.kernel.gamma == GAMMAS[0]:  # A linear form is the limit of wide Gaussians.
                linear = _changed(best, outer="linear")
                larger = alphas[min(alphas.index(best.alpha) + 1, len(alphas) - 1)]
                best = self._better(best, linear._replace(alpha=larger))
        return first if best is first else tune_alpha(best)

    def gram(self, kernel: Kernel) -> Gram:
        if self._last is None or self._last[0] is not kernel:
            if isinstance(kernel, MeanKernel):
                self._last = kernel, kernel.mean(self._term(kernel, t) for t in kernel.terms)
            else:
                self._last = kernel, kernel.gram(self.trees)
        return self._last[1]

    def _term(self, kernel: MeanKernel, term: Term) -> Cosines:
        name, decay = repr(term), kernel.decay_of(term)
        if name not in self._parts:
            self._parts[name] = kernel.parts(term, self.trees)
        if (name, decay) not in self._cosines:
            self._cosines[name, decay] = cosines(self._parts[name], decay)
        return self._cosines[name, decay]

    def _error(self, setting: Setting) -> float:
        if (key := repr(setting)) not in self._errors:
            gram = self.gram(setting.kernel).copy()
            try:
                _, held_out = fit_exact(gram, self.targets, self.weights, setting.alpha)
            except NotPositiveError:
                return np.inf
            self._errors[key] = self.weights @ np.square(held_out.scores - self.targets).sum(axis=1)
        return self._errors[key]

    def _better(self, old: Setting, new: Setting) -> Setting:
        """A change must gain more than the share of the error that one tree has."""
        error = self._error(old)
        is_better = self._error(new) < error * (1 - 1 / len(self.trees))
        return new if is_better or error == np.inf else old

    def _walk(
        self, values: Sequence[float], start: float, make: Callable[[float], Setting]
    ) -> Setting:
        """Go up the values from `start` while the error falls; if it does not, go down."""
        position = values.index(start)
        best = first = make(start)
        for direction in values[position + 1 :], values[:position][::-1]:
            for value in direction:
                if self._better(best, new := make(value)) is best:
                    break
                best = new
            if best is not first:
                break
        return best

    def _best_gaussian(self, setting: Setting) -> Setting:
        """Starts at the width that suits the trees' mean distance."""
        kernel = setting.kernel
        distance = 1 - np.mean([self._term(kernel, term).values.mean() for term in kernel.terms])
        start = min(GAMMAS, key=lambda gamma: abs(gamma * distance - 1.5))
        return self._walk(
            GAMMAS, start, lambda each: _changed(setting, outer="gaussian", gamma=each)
        )


def _changed(setting: Setting, **fields: Any) -> Setting:
    return setting._replace(kernel=replace(setting.kernel, **fields))
