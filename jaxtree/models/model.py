"""The base of every model: its tables, and the queries that all models answer."""

import inspect
import math
from collections import namedtuple
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray

from jaxtree.errors import JaxtreeError
from jaxtree.inference.tracing import is_traced
from jaxtree.models.arrays import sum_by_tree
from jaxtree.models.families import Family, PerNode, PerState, PerTree
from jaxtree.models.hidden import HiddenStates
from jaxtree.models.query import Query, Trees, streams
from jaxtree.models.tables import (
    STATE_AXES,
    Axes,
    Tables,
    as_table,
    check_probabilities,
    log_tables,
)
from jaxtree.packing.batch import unpacked
from jaxtree.trees.forest import Forest, as_forest
from jaxtree.trees.vocabulary import UNKNOWN, Vocabulary


class Model:
    """An immutable pytree of probability tables, for the labels of trees given their shapes.

    To make a new model, subclass this. Declare `root`, `emission` and your own tables with
    `jaxtree.table`, and define `sibling_step`. The constructor takes the tables in the order
    declared, then the vocabulary.

    Every query takes a `Forest`, and gives exact shapes, or a `Batch`, and gives padded ones.
    `log_emissions`, of shape [nodes, states], is added to the log-probability of each node's label.
    """

    axes: ClassVar[dict[str, Axes]] = {}
    Tables: ClassVar[Any]
    """The named tuple, with a field for each table, that holds counts."""
    family: ClassVar[Family]
    vocabulary: Vocabulary

    @staticmethod
    def first_child_step(log: Tables) -> Float[Array, "*alternatives parent state"]:
        """The log-probability of an eldest child's state, from the log tables."""
        return log.first_child

    @staticmethod
    def sibling_step(log: Tables) -> Float[Array, "*alternatives #parent #elder state"]:
        """The log-probability of a later child's state, from the log tables.

        Each entry is a sum of entries of the log tables. Give an axis that the rule ignores the
        length 1, and the model costs S² a node. An optional first axis lists alternatives, whose
        probabilities are added.
        """
        raise JaxtreeError("a subclass of Model must define sibling_step")

    def __init_subclass__(cls) -> None:
        own = {name: value for name, value in vars(cls).items() if isinstance(value, Axes)}
        cls.axes = cls.axes | own
        cls.Tables = namedtuple("Tables", cls.axes, module=cls.__module__)  # type: ignore[misc]
        cls.Tables.__qualname__ = f"{cls.__qualname__}.Tables"
        if isinstance(getattr(cls, "family", None), HiddenStates | None):
            cls.family = HiddenStates(cls.first_child_step, cls.sibling_step)
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(name, kind) for name in cls.axes]
        parameters.append(inspect.Parameter("vocabulary", kind, default=None))
        cls.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        jax.tree_util.register_pytree_with_keys(
            cls,
            lambda model: (
                [(jax.tree_util.GetAttrKey(name), getattr(model, name)) for name in cls.axes],
                model.vocabulary,
            ),
            lambda vocabulary, tables: cls.from_tables(tables, vocabulary),
        )

    def __init__(self, *arguments: Any, **named: Any) -> None:
        given = self.__signature__.bind(*arguments, **named).arguments  # type: ignore[attr-defined]
        labels = given.pop("vocabulary", None)
        vocabulary = Vocabulary(() if labels is None else labels)
        omitted = {"emission"} if given.get("emission", 0) is None and self.has_states() else set()
        if labels is None and not omitted:
            raise JaxtreeError(f"{type(self).__name__} needs a vocabulary: the names of its labels")
        tables = {name: as_table(name, given[name]) for name in self.axes if name not in omitted}
        for name, values in tables.items():
            if values.ndim != len(self.axes[name].names):
                expected = ", ".join(self.axes[name].names)
                raise JaxtreeError(f"{name} has the shape {values.shape}, but needs [{expected}]")
        vars(self).update(dict.fromkeys(omitted), **tables, vocabulary=vocabulary)
        for name, values in tables.items():
            shape = self.axes[name].shape(name, self.num_states, len(vocabulary))
            if values.shape != shape:
                raise JaxtreeError(
                    f"{name} has the shape {values.shape}, but {self.num_states} states and "
                    f"{len(vocabulary)} labels need {shape}"
                )
            if isinstance(values, np.ndarray):
                check_probabilities(name, values)
                with jax.ensure_compile_time_eval():
                    vars(self)[name] = jax.device_put(values)

    @classmethod
    def from_tables(cls, tables: Iterable[Any], vocabulary: Vocabulary) -> Self:
        """Wrap arrays without checking them, as gradients and stacks of draws need."""
        model = object.__new__(cls)
        vars(model).update(zip(cls.axes, tables, strict=True), vocabulary=vocabulary)
        return model

    def replace(self, **changes: Any) -> Self:
        """A copy with some tables, or the vocabulary, changed and checked."""
        return type(self)(**(self.tables._asdict() | {"vocabulary": self.vocabulary} | changes))

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a model is immutable; use model.replace({name}=...)")

    def __repr__(self) -> str:
        shapes = [f"{k}={getattr(v, 'shape', v)}" for k, v in self.tables._asdict().items()]
        return f"{type(self).__name__}({', '.join(shapes)}, {len(self.vocabulary)} labels)"

    @property
    def tables(self) -> Tables:
        """The tables, as a named tuple."""
        return self.Tables(*(getattr(self, name) for name in self.axes))

    @classmethod
    def has_states(cls) -> bool:
        """Whether the nodes have hidden states."""
        return any(axes.has_states for axes in cls.axes.values())

    @property
    def num_states(self) -> int:
        """The number of hidden states; a model without any counts as having one."""
        for name, axes in self.axes.items():
            if axes.names[-1] in STATE_AXES:
                return getattr(self, name).shape[-1]
        return 1

    @property
    def num_parameters(self) -> int:
        """The number of free parameters: the entries that are not zero, less one for each row."""
        tables = map(np.asarray, jax.tree.leaves(self))
        return sum(int(np.count_nonzero(table)) - table[..., 0].size for table in tables)

    @streams
    def log_prob(self, trees: Trees, *, log_emissions: ArrayLike | None = None) -> PerTree:
        """The log-probability of each tree's labels; -inf for an impossible tree."""
        query, log = self._prepare(trees, log_emissions, shared=log_emissions is None)
        return query.per_tree(self.family.score(log, query.batch, query.extra))

    def log_odds(self, trees: Trees, background: Any) -> PerTree:
        """How much likelier each tree is than under `background`: a score fair to all sizes.

        The background is a model, a fit or a posterior. A tree that is impossible under this model
        gets -inf, whatever the background says.
        """
        return log_prob_and_odds(self, background, trees)[1]

    @streams
    def size_corrected_score(self, trees: Trees) -> PerTree:
        """The score of Ueda et al.: each probability is multiplied by the length of its row."""
        query, log = self._prepare(trees, shared=True)
        batch = query.batch
        gain = math.log(self.num_states) + (batch.labels >= 0) * math.log(len(self.vocabulary))
        return query.per_tree(self.family.score(log, batch) + sum_by_tree(gain, batch))

    def posterior(self, trees: Trees, *, log_emissions: ArrayLike | None = None) -> PerState:
        """The distribution of each node's state given its whole tree; 0 if that is impossible."""
        query, log = self._prepare(trees, log_emissions)
        return query.per_node(self.family.posterior(log, query.batch, query.weights(), query.extra))

    def expected_counts(
        self,
        trees: Trees,
        *,
        weights: ArrayLike | None = None,
        log_emissions: ArrayLike | None = None,
    ) -> Tables:
        """How often each entry of each table is expected to have been used, over all the trees."""
        query, log = self._prepare(trees, log_emissions, shared=log_emissions is None)
        return self.family.count(log, query.batch, query.weights(weights), query.extra)[1]

    def tree_counts(self, trees: Trees) -> Tables:
        """Each tree's own expected counts: the tables with a leading axis of trees."""
        query, log = self._prepare(trees, tight=True)
        counts = self.family.count_each_tree(log, query.batch, query.weights())
        return jax.tree.map(query.per_tree, counts)

    def viterbi(
        self, trees: Trees, *, log_emissions: ArrayLike | None = None
    ) -> tuple[PerNode, PerTree]:
        """The most probable states, and for each tree their log-probability with its labels."""
        query, log = self._prepare(trees, log_emissions)
        states, scores = self.family.decode(log, query.batch, query.extra, None)
        return query.per_node(states), query.per_tree(scores)

    def sample_states(
        self, key: PRNGKeyArray, trees: Trees, *, log_emissions: ArrayLike | None = None
    ) -> PerNode:
        """One draw of all the states, given the labels. Copies of a tree get draws of their own."""
        query, log = self._prepare(trees, log_emissions)
        return query.per_node(self.family.decode(log, query.batch, query.extra, key)[0])

    def sample_labels(self, key: PRNGKeyArray, trees: Trees) -> Forest:
        """Trees of the same shapes with labels drawn from the model. The old ones play no part."""
        forest = unpacked(trees)
        query = Query(self._with_labels(), forest, shared=False, ignore_labels=True)
        codes = self.family.draw_labels(log_tables(self.tables), query.batch, key)
        return replace(forest, labels=np.array(query.per_node(codes)), vocabulary=self.vocabulary)

    def label_conditionals(self, trees: Trees) -> Float[Array, "nodes labels"]:
        """The distribution of each node's label given all the other labels of its tree."""
        query, log = self._with_labels()._prepare(trees)
        log_probs = self.family.conditionals(log, query.batch, False)
        return query.per_node(jnp.where(query.batch.node_mask[:, None], jnp.exp(log_probs), 0))

    def surprise(self, trees: Trees) -> Float[Array, " nodes"]:
        """Minus the log-probability of each node's label given the others; 0 if it is missing."""
        query, log = self._with_labels()._prepare(trees)
        own = self.family.conditionals(log, query.batch, True)[:, 0]
        return query.per_node(jnp.where(query.batch.labels < 0, 0, -own))

    def fill_missing(self, trees: Forest) -> Forest:
        """Give each node without a label the likeliest one, given the labels that are there."""
        named = [code for code, name in enumerate(self.vocabulary) if name != UNKNOWN]
        missing = as_forest(trees).labels < 0
        best = np.asarray(self.label_conditionals(trees))[missing][:, named].argmax(1)
        vocabulary = Vocabulary(sorted({*trees.vocabulary, *(self.vocabulary[i] for i in named)}))
        labels = trees.codes_in(vocabulary).copy()
        labels[missing] = vocabulary.codes(self.vocabulary)[named][best]
        return replace(trees, labels=labels, vocabulary=vocabulary)

    def _prepare(
        self,
        trees: Trees,
        extra: ArrayLike | None = None,
        shared: bool = False,
        tight: bool = False,
    ) -> tuple[Query, Tables]:
        return Query(self, trees, extra, shared=shared, tight=tight), log_tables(self.tables)

    def _with_labels(self) -> Self:
        if getattr(self, "emission", 0) is None:
            raise JaxtreeError("this model has no emission table, so it says nothing about labels")
        return self


def model_of(fitted: Any) -> Model:
    """A model itself, or that of a fit or a posterior."""
    model = fitted if isinstance(fitted, Model) else getattr(fitted, "model", None)
    if not isinstance(model, Model):
        raise JaxtreeError(f"expected a model or a fit, not a {type(fitted).__name__}")
    return model


def predictor_of(fitted: Any) -> Any:
    """What scores trees: a posterior by its predictive distribution, and a fit by its model."""
    model = model_of(fitted)
    return fitted if hasattr(fitted, "log_prob") else model


def log_prob_and_odds(fitted: Any, background: Any, trees: Trees) -> tuple[PerTree, PerTree]:
    """The trees' scores under `fitted`, and those less their scores under `background`."""
    if set(model_of(background).vocabulary) != set(model_of(fitted).vocabulary):
        raise JaxtreeError(
            "models that are compared must share one vocabulary; fit the background with the "
            "same labels, by vocabulary=model.vocabulary or --labels-of"
        )
    log_prob, other = (predictor_of(each).log_prob(trees) for each in (fitted, background))
    # On the device, this would compile once for every number of trees.
    library: Any = jnp if is_traced(log_prob, other) else np
    own, other = library.asarray(log_prob), library.asarray(other)
    return log_prob, jax.device_put(own - library.where(own == -np.inf, 0, other))
