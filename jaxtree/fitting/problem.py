"""What all the fitters share: the checked options, the packed trees, and starting points."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from jaxtree.errors import JaxtreeError
from jaxtree.fitting.priors import Prior, by_table, checked_concentration, default_concentration
from jaxtree.models.mixture import Mixture
from jaxtree.models.model import Model
from jaxtree.models.query import Query, Trees
from jaxtree.models.tables import Tables, as_table
from jaxtree.trees.batch import Batch, as_forest, on_device
from jaxtree.trees.vocabulary import Vocabulary

Arrays = dict[str, np.ndarray]
"""By name, an array for each table that is being fitted."""

Frozen = str | Iterable[str] | Mapping[str, ArrayLike] | None


def check_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise JaxtreeError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def table_shapes(cls: Any, num_states: int | None, num_labels: int) -> dict[str, tuple[int, ...]]:
    """The shape of each table of a model class, which must be given states if it has any."""
    if not (isinstance(cls, type) and issubclass(cls, Model) and cls.axes):
        hint = "; use Mixture.of(cls, num_components)" if cls is Mixture else ""
        raise JaxtreeError(f"{cls!r} is not a model class with tables{hint}")
    if not cls.has_states() and num_states not in (None, 1):
        raise JaxtreeError(f"{cls.__name__} has no hidden states, so leave out num_states")
    states = check_count("num_states", num_states) if cls.has_states() else 1
    return {name: axes.shape(name, states, num_labels) for name, axes in cls.axes.items()}


class Problem:
    """One fitting task. `fit_em` documents the options.

    Attributes:
        template: The model to start from, or else any model of the right class and shapes.
        support: Which entries of each fitted table may be other than zero.
        size: The weighted number of nodes.
        concentration: The prior for each fitted table.
    """

    def __init__(
        self,
        model: Model | type[Model],
        trees: Trees,
        num_states: int | None,
        vocabulary: Iterable[str] | None,
        prior: Prior,
        weights: ArrayLike | None,
        frozen: Frozen,
        seed: int,
        *,
        for_mode: bool,
    ) -> None:
        self.seed, self.has_start = check_count("seed", seed, 0), isinstance(model, Model)
        self.forest = trees.unpack() if isinstance(trees, Batch) else as_forest(trees)
        if (
            isinstance(trees, Batch)
            and weights is not None
            and np.shape(weights) == trees.tree_mask.shape
        ):
            weights = np.asarray(weights)[np.asarray(trees.tree_mask)]
        if vocabulary is None and isinstance(trees, Batch):
            vocabulary = trees.vocabulary
        if isinstance(model, Model):
            self.template = _checked_start(model, num_states, vocabulary)
        else:
            self.template = self._uniform(model, num_states, vocabulary, prior)
        fixed = self._freeze(frozen)

        query = Query(self.template, self.forest, shared=True)
        self.batch = on_device(query.batch)
        self.weights: Any = np.asarray(query.weights(weights), float)
        if not self.weights.any():
            raise JaxtreeError("there is nothing to fit: no tree, or none with a weight above 0")
        self.size = float(self.weights[: len(self.forest)] @ self.forest.sizes)
        self._tables = {
            k: np.asarray(t, np.float64) for k, t in self.template.tables._asdict().items()
        }
        self.support = {
            name: table > 0 for name, table in self._tables.items() if name not in fixed
        }
        if not self.support:
            raise JaxtreeError("there is nothing to fit: every table is frozen")
        self.concentration = self._concentration(prior, for_mode)

    def start(self, restart: int) -> Arrays:
        """The user's model at first; else rows drawn uniformly from the simplex."""
        if self.has_start and restart == 0:
            return {name: self._tables[name] for name in self.support}
        rng = np.random.default_rng([self.seed, restart])
        return {
            k: normalised(rng.exponential(size=on.shape) * on) for k, on in self.support.items()
        }

    def with_frozen(self, log: Mapping[str, Any]) -> Tables:
        """Log tables for the family: these, and the frozen ones."""
        frozen = {name: log_of(table) for name, table in self._tables.items() if name not in log}
        return self.template.Tables(**frozen, **log)

    def expect(self, log: Arrays) -> tuple[float, Arrays]:
        """The E-step: the weighted log-likelihood, and the expected counts."""
        scores, counts = self.template.family.count(self.with_frozen(log), self.batch, self.weights)
        return self.total(scores), {k: np.asarray(getattr(counts, k), np.float64) for k in log}

    def total(self, scores: ArrayLike) -> float:
        """The weighted sum, in float64 so that small gains show."""
        return float(np.where(self.weights > 0, np.asarray(scores), 0) @ self.weights)

    def refuse_impossible(self, log: Arrays) -> None:
        """Name a tree that these tables rule out, if there is one."""
        scores = self.template.family.count(self.with_frozen(log), self.batch, self.weights)[0]
        if (ruled_out := np.flatnonzero(~(np.asarray(scores) > -np.inf) & (self.weights > 0))).size:
            raise JaxtreeError(
                f"{self.forest.describe(ruled_out[0])} is impossible under the starting model, "
                "whose zeros stay zero; remove the tree, or the zeros that forbid it"
            )

    def model(self, tables: Arrays) -> Model:
        return self.template.replace(**tables)

    def _uniform(
        self, cls: Any, num_states: int | None, labels: Iterable[str] | None, prior: Prior
    ) -> Model:
        if labels is None:
            present = self.forest.labels_present()
            is_flat = not isinstance(prior, Mapping | tuple | None) and np.array_equal(prior, 1)
            labels = present if is_flat else present.with_unknown()
        if not (labels := Vocabulary(labels)):
            raise JaxtreeError("there is nothing to fit: the trees have no labels")
        shapes = table_shapes(cls, num_states, len(labels))
        return cls(*(np.full(shape, 1 / shape[-1]) for shape in shapes.values()), labels)

    def _freeze(self, frozen: Frozen) -> set[str]:
        names = {frozen} if isinstance(frozen, str) else set(() if frozen is None else frozen)
        if unknown := names - self.template.axes.keys():
            known = ", ".join(self.template.axes)
            raise JaxtreeError(f"cannot freeze {min(unknown)!r}: the tables are {known}")
        if isinstance(frozen, Mapping):
            self.template = self.template.replace(**{k: as_table(k, v) for k, v in frozen.items()})
        elif names and not self.has_start:
            raise JaxtreeError(
                "frozen tables need values: pass a model to start from, or a dict of tables"
            )
        return names

    def _concentration(self, prior: Prior, for_mode: bool) -> Arrays:
        given, axes = by_table(prior, list(self.template.axes)), self.template.axes
        codes = self.forest.codes_in(self.template.vocabulary) + 1
        node_weights = self.weights[self.forest.tree_index]
        label_counts = np.bincount(codes, node_weights, len(self.template.vocabulary) + 1)[1:]
        result = {}
        for name, support in self.support.items():
            default = default_concentration(axes[name], support.shape[-1], label_counts, for_mode)
            values = checked_concentration(name, given.get(name, default), support.shape)
            if for_mode and (values[support] < 1).any():
                raise JaxtreeError(
                    f"the prior for {name} is {values[support].min():g}, but below 1 the posterior "
                    "density has no maximum; use at least 1, or fit_vb or a sampler"
                )
            result[name] = np.where(support, values, 1)
        return result


def _checked_start(model: Model, num_states: int | None, labels: Iterable[str] | None) -> Model:
    if num_states not in (None, model.num_states):
        raise JaxtreeError(f"num_states is {num_states}, but the model has {model.num_states}")
    if labels is not None and Vocabulary(labels) != model.vocabulary:
        raise JaxtreeError("the vocabulary given, or the batch's, is not the starting model's")
    if any(table is None for table in model.tables):
        raise JaxtreeError("a model without emissions is fitted with jaxtree.bayes.factor or optax")
    return model.replace()


def normalised(mass: np.ndarray) -> np.ndarray:
    return mass / mass.sum(-1, keepdims=True)


def log_of(table: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(table)
