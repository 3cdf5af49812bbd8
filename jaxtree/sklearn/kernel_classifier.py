"""A classifier on tree kernels that chooses its own settings."""

from typing import Any, Self

import numpy as np
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin
from sklearn.svm import SVC
from sklearn.utils import Tags
from sklearn.utils.multiclass import is_multilabel
from sklearn.utils.validation import check_is_fitted

from jaxtree.errors import JaxtreeError, check_count
from jaxtree.kernels.index import SubpathIndex
from jaxtree.kernels.inputs import checked_positive
from jaxtree.kernels.product import Gram
from jaxtree.sklearn.base import Trees, checked_classes, checked_examples, class_weights, numbered
from jaxtree.sklearn.calibration import (
    Classes,
    PerClass,
    Tempering,
    VectorScaling,
    Weights,
    cross_validated_tempering,
)
from jaxtree.sklearn.encoding import Encoding
from jaxtree.sklearn.kernel_estimator import KernelChoice, KernelEstimator
from jaxtree.sklearn.mean_kernel import GivenKernel, MeanKernel, options_of
from jaxtree.sklearn.ridge import Ridge
from jaxtree.sklearn.svm import SupportVectors


class KernelClassifier(ClassifierMixin, KernelEstimator):
    """Predicts a class, or a set of labels, with calibrated probabilities.

    It chooses each setting that is None by leave-one-out error on the training trees. If `kernel`,
    `decay`, and `C` or `alpha` are all given, it chooses nothing, and the kernel is the plain one.

    Args:
        kernel: A name from `jaxtree.kernels`; a dict of arguments for `kernels.gram`; a list of
            those, for their mean; or a function from two forests to their Gram matrix, which is
            used as it is. The others are normalised.
        decay: The decay of each kernel that has none of its own.
        outer: "linear", "tanimoto", or "gaussian" for `exp(gamma * (K - 1))`.
        gamma: The Gaussian's inverse width.
        alpha: The penalty of kernel ridge, a least-squares support vector machine.
        C: Given in place of `alpha`, it makes the machine scikit-learn's `SVC`.
        edge_labels: The node column that labels the edge above each node, or False. True means a
            glycan's "linkage" or a treebank's "deprel", if the trees have one.
        ends: Whether being a root or a leaf counts. It does, unless the kernel is the plain one.
        vectors: A node column of vectors, or False. True means every `[nodes, d]` column of
            floats, unless you name the kernel.
        max_length, mismatches, leaves: Options of the kernel, which is then "subpath" by default.
        class_weight: As in `SVC`. The probabilities are then those of the weighted classes.
        rank: How many training trees span the fit. By default all, or 4,096 of more than 16,384.
        seed: The seed of the samples and the folds.
        format: How to read `X` if it holds strings.

    Attributes:
        classes_: The classes, sorted; or the positions of the labels.
        multi_label_: Whether `y` had a row of labels for each tree.
        best_params_: The settings in use, as arguments that give the same fit with no search.
        support_trees_: The training trees that predictions need.
        svc_: The fitted `SVC`, if there is one. `jaxtree.save` keeps only its coefficients.

    >>> classifier = KernelClassifier(format="sexpr").fit(["(a (b))", "(a (c))"], ["B", "C"])
    >>> classifier.predict(["(z (a (c)))"]).tolist()
    ['C']
    """

    svc_: SVC
    _machine: Ridge | SupportVectors
    _calibration: VectorScaling | Tempering | None

    def __init__(
        self,
        kernel: KernelChoice = None,
        *,
        decay: float | None = None,
        outer: str | None = None,
        gamma: float | None = None,
        alpha: float | None = None,
        C: float | None = None,
        edge_labels: str | bool = True,
        ends: bool | None = None,
        vectors: str | bool = True,
        max_length: int | None = None,
        mismatches: int = 0,
        leaves: bool = False,
        class_weight: dict | str | None = None,
        rank: int | None = None,
        seed: int = 0,
        format: str | None = None,
    ) -> None:
        self.kernel = kernel
        self.decay = decay
        self.outer = outer
        self.gamma = gamma
        self.alpha = alpha
        self.C = C
        self.edge_labels = edge_labels
        self.ends = ends
        self.vectors = vectors
        self.max_length = max_length
        self.mismatches = mismatches
        self.leaves = leaves
        self.class_weight = class_weight
        self.rank = rank
        self.seed = seed
        self.format = format

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state if "alpha" in state else _upgraded(state))

    def fit(self, X: Trees, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Learn `y`: a class for each tree, or a row of 0 and 1 that says which labels it has."""
        multi_label, alpha = is_multilabel(y), self.alpha
        if self.C is not None:
            if alpha is not None:
                raise JaxtreeError("give C or alpha, not both")
            alpha = 1 / (2 * checked_positive("C", self.C))
        given = np.asarray(y.toarray() if issparse(y) else y) if multi_label else checked_classes(y)
        trees, given, weights = checked_examples(self._forest(X), given, sample_weight)
        if multi_label:
            names, targets, weighted = np.arange(given.shape[1]), 1.0 * (given > 0), weights
        else:
            names, classes = numbered(given)
            targets, weighted = (
                np.eye(len(names))[classes],
                weights * class_weights(self.class_weight, given),
            )
        plan = self._plan(trees, targets, weighted, alpha)

        is_svc = self.C is not None and not multi_label and plan.rank == len(trees)
        if is_svc:
            basis = self._fit_svc(plan.gram(trees), given, classes, weights, weighted)
        else:
            ridge, (held, scores, _), basis = plan.fit_ridge(trees, targets, weighted)
            shares = weighted[held] / weighted.mean()
            if multi_label:
                self._calibration = self._calibrate_labels(scores, targets[held], shares)
            else:
                self._calibration = VectorScaling.fit(scores, classes[held], shares)
            self._machine = ridge
            if hasattr(self, "svc_"):
                del self.svc_
        self.classes_, self.multi_label_ = names, multi_label
        self._keep(plan, trees[basis])
        if self.C is not None:
            self.best_params_ |= {"alpha": None, "C": self.C}
        return self

    def predict(self, X: Trees) -> Shaped[np.ndarray, "trees *labels"]:
        """The most probable class of each tree; or 1 for each label that is likelier than not."""
        logits = self._apply(self._logits, X)
        return (logits > 0).astype(int) if self.multi_label_ else self.classes_[logits.argmax(1)]

    def predict_log_proba(self, X: Trees) -> PerClass:
        """The logs of `predict_proba`."""
        logits = self._apply(self._logits, X)
        if self._calibration is None:
            raise JaxtreeError("jaxtree 0.2.0 fitted this classifier; fit again for probabilities")
        return log_expit(logits) if self.multi_label_ else log_softmax(logits, axis=1)

    def predict_proba(self, X: Trees) -> PerClass:
        """The probability of each of `classes_`, for each tree."""
        return np.exp(self.predict_log_proba(X))

    def decision_function(self, X: Trees) -> Float[np.ndarray, "trees *classes"]:
        """The logits, or `SVC`'s values. With two classes, one a tree, positive for the second."""
        check_is_fitted(self)
        if isinstance(self._machine, SupportVectors):
            return self._apply(self._machine.decision_function, X)
        logits = self._apply(self._logits, X)
        return logits if self.multi_label_ or logits.shape[1] > 2 else logits[:, 1] - logits[:, 0]

    def top_subpaths(self, top: int = 10) -> dict[Any, list[tuple[str, float]]]:
        """For each class, the `top` subpaths with the largest positive weights, and those weights.

        A weight is the coefficient of the subpath's `SubpathVectorizer` column in the class's
        score; under an outer form, in the part of the score that is linear in the subpath kernel.
        """
        check_is_fitted(self)
        check_count("top", top, least=1)
        kernel, machine = self._fitted_kernel, self._machine
        terms = kernel.terms if isinstance(kernel, MeanKernel) else []
        terms = [term for term in terms if term["kernel"] == "subpath" and "vectors" not in term]
        if isinstance(kernel, GivenKernel) or not terms:
            raise JaxtreeError('only a classifier with kernel="subpath" has subpaths to list')
        options = {"decay": kernel.decay_of(terms[0]), "normalize": True, **options_of(terms[0])}
        index, found = SubpathIndex(kernel.encoding(self.support_trees_), **options), {}
        by_tree = (
            machine.coefficients if isinstance(machine, Ridge) else machine.mean_coefficients()
        )
        for name, weights in zip(self.classes_.tolist(), by_tree.T @ index.features(), strict=True):
            best = np.argsort(-weights, kind="stable")[:top]
            best = best[weights[best] > 0]
            found[name] = list(zip(index.feature_names(best), weights[best].tolist(), strict=True))
        return found

    def _logits(self, gram: Gram) -> PerClass:
        scores = self._machine.scores(gram)
        return scores if self._calibration is None else self._calibration(scores)

    def _calibrate_labels(
        self, scores: PerClass, truth: PerClass, shares: Weights
    ) -> VectorScaling:
        """Each label is two classes, and the difference of their logits is its own."""
        lines = []
        for score, has_it in zip(scores.T, truth.T.astype(int), strict=True):
            both = np.stack([1 - score, score], axis=1)
            slopes, biases = VectorScaling.fit(
                both, has_it, shares * class_weights(self.class_weight, has_it)
            )
            lines.append([slopes.sum(), biases[1] - biases[0] - slopes[0]])
        return VectorScaling(*np.transpose(lines))

    def _fit_svc(
        self, gram: Gram, given: np.ndarray, classes: Classes, weights: Weights, weighted: Weights
    ) -> np.ndarray:
        """Returns the positions of the support trees."""

        def scores_of(held: np.ndarray) -> PerClass:
            rest = np.flatnonzero(~held)
            svc = SVC(kernel="precomputed", C=self.C)
            svc.fit(gram[rest][:, rest], classes[rest], weighted[rest])
            return SupportVectors.of(svc).scores(gram[held][:, rest[svc.support_]])

        svc = SVC(kernel="precomputed", C=self.C, class_weight=self.class_weight)
        svc.fit(gram, given, weights)
        self._calibration = cross_validated_tempering(scores_of, classes, weighted, self.seed)
        self.svc_, self._machine = svc, SupportVectors.of(svc)
        return svc.support_


def _upgraded(old: dict[str, Any]) -> dict[str, Any]:
    """The state of a classifier that 0.2.0 pickled."""
    state = vars(KernelClassifier(edge_labels=False)) | old
    if callable(state["kernel"]):
        state["decay"] = None
    if "svc_" in state:
        function, _ = state.pop("_kernel"), state.pop("_index")
        kernel: Any = GivenKernel(function)
        if not callable(state["kernel"]):  # Then it is a `partial` of `kernels.gram`.
            term = {name: value for name, value in function.keywords.items() if name != "normalize"}
            kernel = MeanKernel(Encoding(), [term], term["decay"], "linear", 1.0)
        machine = SupportVectors.of(state["svc_"])
        state |= {
            "_fitted_kernel": kernel,
            "_machine": machine,
            "_calibration": None,
            "multi_label_": False,
        }
    return state
