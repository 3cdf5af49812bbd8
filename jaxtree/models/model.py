"""The base of every model: its parameters, and the queries that all models answer."""

import inspect
import math
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray

from jaxtree.errors import JaxtreeError
from jaxtree.inference.tracing import is_traced
from jaxtree.models import piecewise, sampling
from jaxtree.models.data import Extra
from jaxtree.models.family import Family, PerEdge, PerNode, PerState, PerTree, own
from jaxtree.models.hidden import HiddenStates
from jaxtree.models.parameters import flattened, log_parameters, model_attributes
from jaxtree.models.query import (
    Query,
    Trees,
    check_result_size,
    pack_for,
    placed_like,
    sizes_of,
    streams,
)
from jaxtree.models.spec import Spec, spec_of
from jaxtree.packing.batch import Batch, Room, on_device, unpacked
from jaxtree.parts.axes import Axes
from jaxtree.parts.observation import Observation, Observed
from jaxtree.parts.tables import Log, Tables, namespace, tables_type
from jaxtree.parts.transition import Transition
from jaxtree.trees.forest import Forest, as_forest
from jaxtree.trees.vocabulary import Vocabulary


class Model:
    """An immutable pytree of parameters, for what is seen at the nodes of trees.

    To make a new model, subclass this. Declare `root`, `emission` and your own tables with
    `jaxtree.table`, and define `sibling_step`. The constructor takes the tables in the order
    declared, then the vocabulary. `using` adds observations, shape and features of edges.

    Every query takes a `Forest`, and gives exact shapes, or a `Batch`, and gives padded ones.

    Attributes:
        vocabulary: The names of the labels.
        spec: The model's class and parts. It stands wherever a class does.
    """

    axes: ClassVar[dict[str, Axes]] = {}
    Tables: ClassVar[Any]
    """The named tuple with a field for each table that the class declares."""
    family: ClassVar[type[Family]] = HiddenStates
    vocabulary: Vocabulary
    spec: Spec
    _tiny: Log = {}  # noqa: RUF012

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
        declared = {name: value for name, value in vars(cls).items() if isinstance(value, Axes)}
        inherited = {k: axes for k, axes in cls.axes.items() if vars(cls).get(k, axes) is not None}
        cls.axes, cls.spec = inherited | declared, Spec(cls)
        cls.Tables = tables_type(tuple(cls.axes))
        if cls.axes:
            kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
            parameters = [inspect.Parameter(name, kind) for name in cls.axes]
            parameters.append(inspect.Parameter("vocabulary", kind, default=None))
            cls.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        jax.tree_util.register_pytree_with_keys(cls, _flatten_with_keys, _unflatten, _flatten)

    def __init__(self, *arguments: Any, **named: Any) -> None:
        self._initialise(type(self).spec, arguments, named)

    def _initialise(self, spec: Spec, arguments: tuple, named: Mapping[str, Any]) -> None:
        vars(self).update(model_attributes(spec, arguments, named))

    @classmethod
    def using(
        cls,
        *,
        observations: Mapping[str, Observation] | None = None,
        shape: bool = False,
        transitions: Transition | None = None,
        labels: bool = True,
    ) -> Spec:
        """This class with more parts.

        Args:
            observations: For each node column to observe, a family from `jaxtree.emissions`.
                Given a node's state, they are independent of each other and of its label.
            shape: Model the trees' shapes too, by `has_children[state]` and `has_younger[state]`.
            transitions: Let the step into a node depend on its edge; see `jaxtree.transitions`.
            labels: Whether to observe the labels. If not, `emission` is None.

        Returns:
            A picklable description, which stands wherever a model class does.
        """
        parts: Any = {"observations": observations, "shape": shape, "transitions": transitions}
        return spec_of(cls).using(**parts, labels=labels)

    @classmethod
    def from_tables(cls, tables: Iterable[Any], vocabulary: Vocabulary) -> Self:
        """Wrap the class's tables without checking them, as gradients and stacks of draws need."""
        return spec_of(cls).from_tables(tables, vocabulary)

    @classmethod
    def has_states(cls) -> bool:
        """Whether the nodes have hidden states."""
        return any(axes.state_axes for axes in cls.axes.values())

    def replace(self, **changes: Any) -> Self:
        """A checked copy with some parameters, or the vocabulary, changed.

        Those of an observation go in `observations={column: {name: values}}`.
        """
        kept = self.exact_parameters() | {"vocabulary": self.vocabulary}
        return self.spec(**kept | flattened(changes))

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a model is immutable; use model.replace({name}=...)")

    def __getitem__(self, index: Any) -> Self:
        """Of a stack of models, such as a posterior's draws: one by its number, or several."""
        name, axes = next(iter(self.spec.axes.items()))
        if (values := vars(self)[name]).ndim == len(axes.names):
            raise TypeError("only a stack of models, such as a posterior's draws, can be indexed")
        if is_traced(self, index):
            return jax.tree.map(lambda stack: jnp.asarray(stack)[index], self)
        chosen = np.arange(len(values))[index]  # JAX would not refuse an index out of range
        return jax.tree.map(lambda stack: placed_like(stack, np.asarray(stack)[chosen]), self)

    def __repr__(self) -> str:
        shapes = [f"{k}={getattr(v, 'shape', v)}" for k, v in self.parameters.items()]
        spec = self.spec
        name = f"Mixture.of({spec.cls.__name__}, {spec.components})" if spec.components else None
        return f"{name or spec.cls.__name__}({', '.join(shapes)}, {len(self.vocabulary)} labels)"

    @property
    def parameters(self) -> dict[str, Any]:
        """Every parameter by name. That of an observation is named `column.parameter`."""
        held = vars(self)
        return {name: held[name] for name in self.spec.axes}

    @property
    def tables(self) -> Tables:
        """The parameters that are probabilities, as a named tuple."""
        return self._as_tables(vars(self))

    @property
    def observations(self) -> dict[str, Observed]:
        """For each observed column: its `.distribution`, with an axis of states, and parameters."""
        states, held = self.spec.family.num_states(vars(self)), vars(self)
        parts = self.spec.observations
        return {part.column: Observed(part, part.shown(own(part, held), states)) for part in parts}

    @property
    def num_states(self) -> int:
        """The number of hidden states; a model without any counts as having one."""
        return self.spec.family.num_states(vars(self))

    @property
    def num_parameters(self) -> int:
        """The number of free parameters. An entry of a table that is zero is not free."""
        return sum(self.spec.axes[k].num_free(v) for k, v in self.exact_parameters().items())

    def exact_parameters(self) -> dict[str, Any]:
        """As `parameters`, but a table with entries below float32's range comes in float64."""
        found: dict[str, Any] = self.parameters
        for name, log in self._tiny.items():
            if not is_traced(found[name], log):
                found[name] = self.spec.axes[name].restored(np.asarray(found[name]), log)
        return found

    def log_parameters(self) -> Log:
        """The parameters as computations take them: each table as its logarithm."""
        name, axes = next(iter(self.spec.axes.items()))
        if vars(self)[name].ndim != len(axes.names):
            raise JaxtreeError(
                "this is a stack of models, such as draws; index it, or use jax.vmap"
            )
        return log_parameters(self.spec, self.parameters, self._tiny)

    def pack(self, trees: Forest, **options: Any) -> Batch:
        """Pack a forest with just the columns that this model reads, sharing what is equal in them.

        Args:
            trees: The forest.
            options: `max_nodes`, `max_trees` and `devices`, as in `jaxtree.pack`.

        Returns:
            A batch for this model, and for any other with the same vocabulary and columns.
        """
        room = Room.asked_for(as_forest(trees), **options)
        return on_device(pack_for(self, trees, shared=True, unshared=True, room=room))

    @streams
    def log_prob(
        self,
        trees: Trees,
        *,
        log_emissions: ArrayLike | None = None,
        log_transitions: ArrayLike | None = None,
    ) -> PerTree:
        """The log-probability of what is seen of each tree.

        Args:
            trees: A `Forest`, a `Batch` or `Shards`.
            log_emissions: `[nodes, states]`, added to the evidence at each node.
            log_transitions: `[nodes, parent state, state]`, added once for each node that is not a
                root. Nothing is renormalised.

        Returns:
            `[trees]`, with -inf for an impossible tree.
        """
        query = Query(self, trees, log_emissions, log_transitions, shared=True)
        return query.per_tree(self.spec.family.score(self.log_parameters(), query.data))

    def log_odds(self, trees: Trees, background: Any) -> PerTree:
        """How much likelier each tree is than under `background`: a score fair to all sizes.

        The background is a model, a fit or a posterior. A tree that is impossible under this model
        gets -inf, whatever the background says.
        """
        return log_prob_and_odds(self, background, trees)[1]

    @streams
    def size_corrected_score(self, trees: Trees) -> PerTree:
        """The score of Ueda et al.: each probability is multiplied by the length of its row."""
        query = Query(self, trees, shared=True)
        scores = self.spec.family.score(self.log_parameters(), query.data)
        lengths = self.num_states, len(self.vocabulary) if self.spec.labels else 1
        return query.per_tree(_size_corrected(scores, query.batch, *map(math.log, lengths)))

    def posterior(
        self,
        trees: Trees,
        *,
        log_emissions: ArrayLike | None = None,
        log_transitions: ArrayLike | None = None,
    ) -> PerState:
        """The distribution of each node's state given its whole tree.

        The arguments are those of `log_prob`.

        Returns:
            `[nodes, states]`, with 0 throughout an impossible tree.
        """
        query = Query(self, trees, log_emissions, log_transitions)
        marginals = self.spec.family.marginals(self.log_parameters(), query.data, query.weights())
        return query.per_node(marginals[0])

    def edge_posterior(
        self,
        trees: Trees,
        *,
        log_emissions: ArrayLike | None = None,
        log_transitions: ArrayLike | None = None,
    ) -> PerEdge:
        """The joint distribution of each node's parent's state and its own, given its whole tree.

        The arguments are those of `log_prob`.

        Returns:
            `[nodes, parent state, state]`, with 0 at a root: the derivative of the score by
            `log_transitions`.
        """
        nodes, states = sizes_of(trees)[1], self.num_states
        check_result_size("edge_posterior", "pass fewer trees", nodes=nodes, pairs=states**2)
        query = Query(self, trees, log_emissions, log_transitions)
        data = query.data.with_edges(states)
        marginals = self.spec.family.marginals(self.log_parameters(), data, query.weights())
        return query.per_node(marginals[1])  # type: ignore[arg-type]

    def expected_counts(
        self,
        trees: Trees,
        *,
        weights: ArrayLike | None = None,
        log_emissions: ArrayLike | None = None,
        log_transitions: ArrayLike | None = None,
    ) -> Tables:
        """How often each entry of each table is expected to have been used, over all the trees.

        `weights` has one for each tree. The other arguments are those of `log_prob`.

        Returns:
            A named tuple like `tables`. A chance, such as `has_children`, has the counts of no and
            of yes on a last axis.
        """
        query = Query(self, trees, log_emissions, log_transitions, shared=True)
        log = self.log_parameters()
        mass = self.spec.family.count(log, query.data, query.weights(weights))[1]
        return self._as_tables(self.spec.family.statistics(log, query.data.rows, mass))

    def tree_counts(
        self,
        trees: Trees,
        *,
        log_emissions: ArrayLike | None = None,
        log_transitions: ArrayLike | None = None,
    ) -> Tables:
        """Each tree's own `expected_counts`: the tables with a first axis of trees."""
        extra = Extra(log_emissions, log_transitions)
        return self._as_tables(piecewise.tree_counts(self, trees, extra))

    def viterbi(
        self,
        trees: Trees,
        *,
        log_emissions: ArrayLike | None = None,
        log_transitions: ArrayLike | None = None,
    ) -> tuple[PerNode, PerTree]:
        """The most probable states. The arguments are those of `log_prob`.

        Returns:
            The state of each node; and for each tree, their log-probability with what is seen.
        """
        query = Query(self, trees, log_emissions, log_transitions)
        states, scores = self.spec.family.decode(self.log_parameters(), query.data, None)
        return query.per_node(states), query.per_tree(scores)

    def sample_states(
        self,
        key: PRNGKeyArray,
        trees: Trees,
        *,
        log_emissions: ArrayLike | None = None,
        log_transitions: ArrayLike | None = None,
    ) -> PerNode:
        """One draw of all the states, given what is seen. Copies of a tree get their own draws."""
        query = Query(self, trees, log_emissions, log_transitions, needs_evidence=False)
        return query.per_node(self.spec.family.decode(self.log_parameters(), query.data, key)[0])

    def sample(self, key: PRNGKeyArray, trees: int | Trees, *, max_nodes: int = 100_000) -> Forest:
        """Draw whole trees, or new values on the shapes of given ones.

        Args:
            key: A JAX random key.
            trees: How many trees to make, for a model with `shape=True`. Or a forest, of which only
                the shapes count, and the column that the transitions read.
            max_nodes: A new tree that grows past this is an error, since some models' never stop.

        Returns:
            A forest with the labels and the observed columns. The states are in
            `node_columns["state"]`, and a mixture's choices in `columns["component"]`.
        """
        if isinstance(trees, int | np.integer):
            return sampling.whole_trees(self, key, trees, max_nodes)
        return sampling.on_shapes(self, key, unpacked(trees), only_labels=False)

    def sample_labels(self, key: PRNGKeyArray, trees: Trees) -> Forest:
        """Trees of the same shapes with labels drawn from the model.

        The old labels play no part. The node columns, which described the old nodes, are dropped.
        """
        return sampling.on_shapes(self._with_labels(), key, unpacked(trees), only_labels=True)

    def label_conditionals(self, trees: Trees) -> Float[Array, "nodes labels"]:
        """The distribution of each node's label given all else that is seen of its tree."""
        nodes, labels = sizes_of(trees)[1], len(self._with_labels().vocabulary)
        check_result_size("label_conditionals", "pass fewer trees", nodes=nodes, labels=labels)
        query, every = Query(self, trees), np.arange(nodes, dtype=np.int32)
        padded: Any = np.resize(every, len(query.batch.labels))
        log_probs = self.spec.family.conditionals(self.log_parameters(), query.data, padded)
        return query.per_node(_chances(log_probs, query.batch.node_mask))

    def surprise(self, trees: Trees) -> Float[Array, " nodes"]:
        """Minus the log-probability of each node's label given all else; 0 if it is missing."""
        query = Query(self._with_labels(), trees)
        log_probs = self.spec.family.own_conditional(self.log_parameters(), query.data)
        return query.per_node(jnp.where(query.batch.labels < 0, 0, -log_probs))

    def fill_missing(self, trees: Forest) -> Forest:
        """Give each node without a label the likeliest one, given all that is seen."""
        return piecewise.fill_missing(self._with_labels(), as_forest(trees))

    def _as_tables(self, named: Mapping[str, Any]) -> Tables:
        return self.spec.Tables(*map(named.get, self.spec.table_names))

    def _with_labels(self) -> Self:
        if not self.spec.labels:
            raise JaxtreeError("this model has no emission table, so it says nothing about labels")
        return self


def _flatten(model: Model) -> tuple[list, tuple[Spec, Vocabulary]]:
    return [*model.parameters.values(), model._tiny], (model.spec, model.vocabulary)


def _flatten_with_keys(model: Model) -> tuple[list, tuple[Spec, Vocabulary]]:
    children, static = _flatten(model)
    keys = map(jax.tree_util.GetAttrKey, [*model.spec.axes, "_tiny"])
    return list(zip(keys, children, strict=True)), static


def _unflatten(static: tuple[Spec, Vocabulary], children: Iterable[Any]) -> Model:
    spec, vocabulary = static
    return spec.wrap(dict(zip([*spec.axes, "_tiny"], children, strict=True)), vocabulary)


@jax.jit
def _size_corrected(scores: PerTree, batch: Batch, per_node: float, per_label: float) -> PerTree:
    def count(counted: Array) -> PerTree:
        # As integers, since a long sum of floats would drift.
        ones = (counted & batch.node_mask).astype(jnp.int32)
        return jax.ops.segment_sum(ones, batch.tree_index, len(scores)).astype(scores.dtype)

    return scores + count(batch.node_mask) * per_node + count(batch.labels >= 0) * per_label


@jax.jit
def _chances(log_probs: Array, node_mask: Array) -> Array:
    return jnp.where(node_mask[:, None], jnp.exp(log_probs), 0)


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
    first, second = model_of(fitted), model_of(background)
    if set(first.vocabulary) != set(second.vocabulary):
        raise JaxtreeError(
            "models that are compared must share one vocabulary; fit the background with the "
            "same labels, by vocabulary=model.vocabulary or --labels-of"
        )
    if first.spec.observed != second.spec.observed:
        raise JaxtreeError(
            f"models that are compared must observe the same things, but one has "
            f"{', '.join(first.spec.observed)} and the other {', '.join(second.spec.observed)}"
        )
    log_prob, other = (predictor_of(each).log_prob(trees) for each in (fitted, background))
    # On the device, this would compile once for every number of trees.
    xp = namespace(log_prob, other)
    ours, theirs = xp.asarray(log_prob), xp.asarray(other)
    odds = ours - xp.where(ours == -np.inf, 0, theirs)
    return log_prob, odds if is_traced(odds) else placed_like(log_prob, odds)
