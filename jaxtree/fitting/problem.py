"""What all the fitters share: the checked options, the packed trees, and starting points."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxtree.errors import JaxtreeError, check_count
from jaxtree.files import Location
from jaxtree.fitting.data import InMemory, InShards
from jaxtree.fitting.density import Density
from jaxtree.fitting.priors import Prior, by_table, checked_concentration, default_concentration
from jaxtree.fitting.progress import Progress
from jaxtree.models.mixture import Mixture
from jaxtree.models.model import Model, model_of
from jaxtree.models.query import Trees
from jaxtree.models.tables import Tables, as_table
from jaxtree.packing.batch import Batch
from jaxtree.results import Fitted
from jaxtree.storage.shards import Shards
from jaxtree.trees.forest import Forest, as_forest
from jaxtree.trees.vocabulary import Vocabulary

Arrays = dict[str, np.ndarray]
"""By name, an array for each table that is being fitted."""

Frozen = str | Iterable[str] | Mapping[str, ArrayLike] | None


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
        model: Fitted | type[Model],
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
        self.seed, self.has_start = check_count("seed", seed, 0), isinstance(model, Fitted)
        if isinstance(trees, Batch):
            if weights is not None and np.shape(weights) == trees.tree_mask.shape:
                weights = np.asarray(weights)[np.asarray(trees.tree_mask)]
            vocabulary = trees.vocabulary if vocabulary is None else vocabulary
            trees = trees.unpack()
        self.trees = trees if isinstance(trees, Shards) else as_forest(trees)
        if self.has_start:
            self.template = _checked_start(model_of(model), num_states, vocabulary)
        else:
            self.template = self._uniform(model, num_states, vocabulary, prior)
        fixed = self._freeze(frozen)

        source: Any = InShards if isinstance(trees, Shards) else InMemory
        self._data = source(self.template, trees, weights)
        self.weights: np.ndarray = self._data.weights
        if not self.weights.any():
            raise JaxtreeError("there is nothing to fit: no tree, or none with a weight above 0")
        self._tables = {
            k: np.asarray(t, np.float64) for k, t in self.template.tables._asdict().items()
        }
        self.support = {
            name: table > 0 for name, table in self._tables.items() if name not in fixed
        }
        if not self.support:
            raise JaxtreeError("there is nothing to fit: every table is frozen")
        label_counts = self._count_labels()
        self.size = float(label_counts.sum())
        self.concentration = self._concentration(prior, label_counts[1:], for_mode)

    def require_memory(self) -> Forest:
        """The trees, for a fitter that cannot stream them."""
        if isinstance(self.trees, Shards):
            raise JaxtreeError("only fit_em and fit_vb take Shards; give this fitter a Forest")
        return self.trees

    def progress(
        self, name: str, progress: bool | None, checkpoint: Location | None, *options: Any
    ) -> Progress:
        """The loop for a fitter with these further `options`."""
        fingerprint = hashlib.sha256()
        if checkpoint is not None:
            kind = type(self.template).__name__, self.template.vocabulary, jax.enable_x64.value
            facts = name, *options, *kind, self.seed, self.has_start, list(self.support)
            fingerprint.update(ascii(facts).encode())
            tables = *self._tables.values(), *self.concentration.values()
            for array in (*tables, self.weights, *self._data.identity()):
                fingerprint.update(array.tobytes())
        return Progress(name, progress, checkpoint, fingerprint.hexdigest())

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

    def density(self) -> Density:
        self.require_memory()
        prior = self.with_frozen({}), self.support, self.concentration
        return Density(*jax.device_put((*prior, self._data.batch, self._data.padded_weights)))

    def expect(self, log: Arrays) -> tuple[float, Arrays]:
        """The E-step: the weighted log-likelihood, and the expected counts."""
        tables, ends = self.with_frozen(log), np.cumsum([1, *map(np.size, log.values())])

        def summand(batch: Batch, weights: Any) -> np.ndarray:
            scores, counts = self.template.family.count(tables, batch, weights)
            # In float64, so that small gains show.
            total = np.where(weights > 0, np.asarray(scores), 0) @ weights
            return np.concatenate([total, *(getattr(counts, name) for name in log)], axis=None)

        total, *flat, _ = np.split(self._data.sum(summand, ends[-1], list(log.values())), ends)
        return float(total[0]), {k: c.reshape(log[k].shape) for k, c in zip(log, flat, strict=True)}

    def refuse_impossible(self, tables: Arrays) -> None:
        """Name a tree that these tables rule out, if there is one."""
        if np.isfinite(self.expect({name: log_of(table) for name, table in tables.items()})[0]):
            return
        scores = np.asarray(self.model(tables).log_prob(self.trees))
        tree = np.argmax(~(scores > -np.inf) & (self.weights > 0))
        name = f"tree {tree}" if isinstance(self.trees, Shards) else self.trees.describe(int(tree))
        raise JaxtreeError(
            f"{name} is impossible under the starting model, whose zeros stay zero; "
            "remove the tree, or the zeros that forbid it"
        )

    def model(self, tables: Arrays) -> Model:
        return self.template.replace(**tables)

    def _uniform(
        self, cls: Any, num_states: int | None, labels: Iterable[str] | None, prior: Prior
    ) -> Model:
        if labels is None:
            present = self.trees.labels_present()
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

    def _count_labels(self) -> np.ndarray:
        """The weighted number of nodes with a missing label, and with each of the others."""
        length = len(self.template.vocabulary) + 1

        def summand(batch: Batch, weights: np.ndarray) -> np.ndarray:
            node_weights = weights[np.asarray(batch.tree_index)] * np.asarray(batch.node_mask)
            return np.bincount(np.asarray(batch.labels) + 1, node_weights, length)

        return self._data.sum(summand, length, [self.weights])

    def _concentration(self, prior: Prior, label_counts: np.ndarray, for_mode: bool) -> Arrays:
        given, axes = by_table(prior, list(self.template.axes)), self.template.axes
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
