"""From scores to probabilities, fitted on the scores of trees that were held out."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.optimize import minimize

from jaxtree.sklearn.threads import threads_for

PerClass = Float[np.ndarray, "trees classes"]
Classes = Int[np.ndarray, " trees"]
Weights = Float[np.ndarray, " trees"]
Parameters = Float[np.ndarray, " parameters"]

FOLDS = 5
ENOUGH_HELD_OUT = 1000
"""Two parameters need no more trees than this, so a large set is spared the other folds."""


class VectorScaling(NamedTuple):
    """Each class's logit is a rising line in its score, which may change the predicted class."""

    slopes: Float[np.ndarray, " classes"]
    biases: Float[np.ndarray, " classes"]

    def __call__(self, scores: PerClass) -> PerClass:
        return scores * self.slopes + self.biases

    @classmethod
    def fit(cls, scores: PerClass, classes: Classes, weights: Weights) -> "VectorScaling":
        """The prior expects scores between 0 and 1, and holds the classes' slopes together."""
        count = scores.shape[1]

        def unpack(free: Parameters) -> VectorScaling:
            return cls(5 * np.exp(free[0] + 0.3 * free[1 : count + 1]), free[count + 1 :])

        def loss(free: Parameters) -> tuple[float, Parameters]:
            scaling = unpack(free)
            value, gradient = _cross_entropy(scaling(scores), classes, weights)
            by_slope = np.einsum("ij,ij->j", gradient, scores) * scaling.slopes
            return value, np.hstack([by_slope.sum(), 0.3 * by_slope, gradient.sum(axis=0)])

        return unpack(_posterior_mode(loss, 2 * count + 1))


class Tempering(NamedTuple):
    """A class that trails the best by a gap has the logit `-slope * knee * log(1 + gap / knee)`.

    That is a temperature for small gaps, and less trust in large ones. The order of classes stays.
    """

    slope: float
    knee: float

    def __call__(self, scores: PerClass) -> PerClass:
        gaps = scores.max(axis=1, keepdims=True) - scores
        return -self.slope * self.knee * np.log1p(gaps / self.knee)

    @classmethod
    def fit(cls, scores: PerClass, classes: Classes, weights: Weights) -> "Tempering":
        """The prior expects scores that are logits already."""
        gaps = scores.max(axis=1, keepdims=True) - scores

        def unpack(free: Parameters) -> Tempering:
            return cls(float(np.exp(free[0])), float(10 * np.exp(2 * free[1])))

        def loss(free: Parameters) -> tuple[float, Parameters]:
            slope, knee = tempering = unpack(free)
            logits = tempering(scores)
            value, gradient = _cross_entropy(logits, classes, weights)
            by_knee = logits + slope * knee * gaps / (knee + gaps)
            return value, np.array([np.sum(gradient * logits), 2 * np.sum(gradient * by_knee)])

        return unpack(_posterior_mode(loss, 2))


def held_out_folds(classes: Classes, seed: int) -> Iterator[Bool[np.ndarray, " trees"]]:
    """Stratified folds, until enough trees are held out. No fold takes a class's only tree."""
    order = np.lexsort((np.random.default_rng(seed).random(len(classes)), classes))
    folds = np.where(np.bincount(classes)[classes] > 1, np.argsort(order) % FOLDS, FOLDS)
    for fold in np.unique(folds[folds < FOLDS]):
        if np.count_nonzero(folds < fold) < ENOUGH_HELD_OUT:
            yield folds == fold


def cross_validated_tempering(
    scores_of: Callable[[Bool[np.ndarray, " trees"]], PerClass],
    classes: Classes,
    weights: Weights,
    seed: int,
) -> Tempering:
    """`scores_of` takes a mask, and scores those trees by a fit to the others."""
    scores = np.full((len(classes), classes.max() + 1), np.nan)
    for held in held_out_folds(classes, seed):
        scores[held] = scores_of(held)
    is_scored = np.isfinite(scores).all(axis=1)
    return Tempering.fit(scores[is_scored], classes[is_scored], weights[is_scored] / weights.mean())


def _cross_entropy(logits: PerClass, classes: Classes, weights: Weights) -> tuple[float, PerClass]:
    """Its value, and its gradient by the logits."""
    own, shifted = (np.arange(len(classes)), classes), logits - logits.max(axis=1, keepdims=True)
    gradient = np.exp(shifted)
    totals = gradient.sum(axis=1)
    gradient *= (weights / totals)[:, None]
    gradient[own] -= weights
    return np.sum(weights * (np.log(totals) - shifted[own])), gradient


def _posterior_mode(
    loss: Callable[[Parameters], tuple[float, Parameters]], size: int
) -> Parameters:
    """Under a standard normal prior, which decides where the trees are few or none is wrong."""

    def penalised(free: Parameters) -> tuple[float, Parameters]:
        value, gradient = loss(free)
        return value + free @ free / 2, gradient + free

    with threads_for(size):
        return minimize(penalised, np.zeros(size), jac=True, bounds=[(-12, 12)] * size, tol=1e-6).x
