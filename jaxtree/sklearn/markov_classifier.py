"""Bayes' rule over one tree model for each class."""

from typing import Self

import numpy as np
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from jaxtree.errors import JaxtreeError
from jaxtree.fitting.em import fit_em
from jaxtree.fitting.template import bound_to
from jaxtree.models.markov import PSTMM
from jaxtree.models.model import Model
from jaxtree.models.spec import Spec, spec_of
from jaxtree.sklearn.base import TreeEstimator, Trees, checked_classes, checked_examples, numbered

PerClass = Float[np.ndarray, "trees classes"]


class MarkovClassifier(ClassifierMixin, TreeEstimator):
    """Fits one model to each class by `fit_em`, all with one vocabulary.

    A tree's shape is evidence for a class only with `model=PSTMM.using(shape=True)`.

    Args:
        num_states: The hidden states of each model, if it has any.
        model: The class of the models, or what its `using` gives.
        prior, restarts, max_iter, tol: As in `fit_em`; None leaves its default.
        seed: The seed of every fit.
        format: How to read `X` if it holds strings.

    Attributes:
        classes_: The classes, sorted.
        models_: The model of each class.
        class_log_prior_: The log of each class's share of the training trees.
    """

    def __init__(
        self,
        num_states: int = 10,
        *,
        model: type[Model] | Spec = PSTMM,
        prior: float | None = None,
        restarts: int | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        seed: int = 0,
        format: str | None = None,
    ) -> None:
        self.num_states = num_states
        self.model = model
        self.prior = prior
        self.restarts = restarts
        self.max_iter = max_iter
        self.tol = tol
        self.seed = seed
        self.format = format

    def fit(self, X: Trees, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        if not isinstance(self.model, type | Spec):
            raise JaxtreeError(f"model must be a class such as jaxtree.PSTMM, not {self.model!r}")
        trees, classes, weights = checked_examples(
            self._forest(X), checked_classes(y), sample_weight
        )
        names, members = numbered(classes)
        given = {name: getattr(self, name) for name in ["prior", "restarts", "max_iter", "tol"]}
        options = {name: value for name, value in given.items() if value is not None}
        if self.model.has_states():
            options["num_states"] = self.num_states
        spec, options["vocabulary"] = bound_to(spec_of(self.model), trees, None, self.prior != 1)
        self.models_ = [
            fit_em(spec, trees[own], weights=weights[own], seed=self.seed, **options).model
            for own in members == np.arange(len(names))[:, None]
        ]
        self.classes_ = names
        self.class_log_prior_ = np.log(np.bincount(members, weights) / weights.sum())
        return self

    def predict_log_proba(self, X: Trees) -> PerClass:
        check_is_fitted(self)
        trees = self._forest(X)
        joint = np.stack([model.log_prob(trees) for model in self.models_], axis=1)
        if (impossible := np.flatnonzero(joint.max(axis=1) == -np.inf)).size:
            raise JaxtreeError(
                f"{trees.describe(impossible[0])} is impossible in every class; "
                "fit with a prior above 1"
            )
        return log_softmax(joint + self.class_log_prior_, axis=1)

    def predict_proba(self, X: Trees) -> PerClass:
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Trees) -> Shaped[np.ndarray, " trees"]:
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]
