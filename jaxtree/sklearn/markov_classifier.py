"""Bayes' rule over one tree model for each class."""

from typing import Any, Self

import numpy as np
from jaxtyping import Shaped
from numpy.typing import ArrayLike
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from jaxtree.emissions import Categorical
from jaxtree.errors import JaxtreeError
from jaxtree.fitting.em import fit_em
from jaxtree.fitting.template import bound_to
from jaxtree.fitting.together import together
from jaxtree.kernels.marks import edge_column
from jaxtree.models.markov import PSTMM
from jaxtree.models.model import Model
from jaxtree.models.spec import Spec, spec_of
from jaxtree.sklearn.base import (
    TreeEstimator,
    Trees,
    checked_classes,
    checked_examples,
    class_weights,
    numbered,
)
from jaxtree.sklearn.calibration import (
    Classes,
    PerClass,
    Tempering,
    Weights,
    cross_validated_tempering,
)
from jaxtree.trees.forest import Forest


class MarkovClassifier(ClassifierMixin, TreeEstimator):
    """Fits one model to each class by `fit_em`, all with one vocabulary.

    A tree's shape is evidence for a class only with `model=PSTMM.using(shape=True)`.

    Args:
        num_states: The hidden states of each model, if it has any.
        model: The class of the models, or what its `using` gives.
        prior, restarts, max_iter, tol: As in `fit_em`; None leaves its default.
        edge_labels: As in `KernelClassifier`. Models with states observe that column too.
        calibrate: Whether to temper the probabilities of Bayes' rule, by cross-validation.
        class_weight: As in scikit-learn. It multiplies each class's share.
        seed: The seed of every fit.
        format: How to read `X` if it holds strings.

    Attributes:
        classes_: The classes, sorted.
        models_: The model of each class.
        class_log_prior_: The log of each class's share of the training trees.
    """

    # What a classifier pickled by 0.2.0 lacks.
    edge_labels: str | bool = False
    calibrate: bool = False
    class_weight: dict | str | None = None
    _calibration: Tempering | None = None

    def __init__(
        self,
        num_states: int = 10,
        *,
        model: type[Model] | Spec = PSTMM,
        prior: float | None = None,
        restarts: int | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        edge_labels: str | bool = True,
        calibrate: bool = True,
        class_weight: dict | str | None = None,
        seed: int = 0,
        format: str | None = None,
    ) -> None:
        self.num_states = num_states
        self.model = model
        self.prior = prior
        self.restarts = restarts
        self.max_iter = max_iter
        self.tol = tol
        self.edge_labels = edge_labels
        self.calibrate = calibrate
        self.class_weight = class_weight
        self.seed = seed
        self.format = format

    def fit(self, X: Trees, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn `y`, which has a class for each tree."""
        if not isinstance(self.model, type | Spec):
            raise JaxtreeError(f"model must be a class such as jaxtree.PSTMM, not {self.model!r}")
        trees, classes, weights = checked_examples(
            self._forest(X), checked_classes(y), sample_weight
        )
        names, members = numbered(classes)
        weighted = weights * class_weights(self.class_weight, classes)
        given = {name: getattr(self, name) for name in ["prior", "restarts", "max_iter", "tol"]}
        options = {name: value for name, value in given.items() if value is not None}
        if self.model.has_states():
            options["num_states"] = self.num_states
        spec, options["vocabulary"] = bound_to(self._spec(trees), trees, None, self.prior != 1)

        def fit_class(number: int) -> Model:
            own = members == number
            return fit_em(spec, trees[own], weights=weights[own], seed=self.seed, **options).model

        self.models_ = list(together(fit_class, range(len(names))))
        self.classes_ = names
        self.class_log_prior_ = np.log(np.bincount(members, weighted) / weighted.sum())
        self._calibration = (
            self._calibrate(trees, members, weights, weighted) if self.calibrate else None
        )
        return self

    def predict_log_proba(self, X: Trees) -> PerClass:
        """The logs of `predict_proba`."""
        check_is_fitted(self)
        trees = self._forest(X)
        joint = _log_likelihoods(self.models_, trees) + self.class_log_prior_
        if (impossible := np.flatnonzero(joint.max(axis=1) == -np.inf)).size:
            raise JaxtreeError(
                f"{trees.describe(impossible[0])} is impossible in every class; "
                "fit with a prior above 1"
            )
        return log_softmax(self._calibration(joint) if self._calibration else joint, axis=1)

    def predict_proba(self, X: Trees) -> PerClass:
        """The probability of each of `classes_`, for each tree."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Trees) -> Shaped[np.ndarray, " trees"]:
        """The most probable class of each tree."""
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _spec(self, trees: Forest) -> Spec:
        spec, column = spec_of(self.model), edge_column(trees, self.edge_labels)
        if column is None or column in spec.columns or not spec.has_states():
            return spec
        return spec.using(observations={column: Categorical()})

    def _calibrate(
        self, trees: Forest, classes: Classes, weights: Weights, weighted: Weights
    ) -> Tempering:
        """A fold starts from the whole fit, and soon forgets the trees that it lacks."""

        def scores_of(held: np.ndarray) -> PerClass:
            options: dict[str, Any] = {"prior": self.prior, "tol": 1e-3, "progress": False}
            models = [
                fit_em(model, trees[own], weights=weights[own], **options).model
                for code, model in enumerate(self.models_)
                for own in [(classes == code) & ~held]
            ]
            return _log_likelihoods(models, trees[held]) + self.class_log_prior_

        return cross_validated_tempering(scores_of, classes, weighted, self.seed)


def _log_likelihoods(models: list[Model], trees: Forest) -> PerClass:
    return np.stack([model.log_prob(trees) for model in models], axis=1)
