"""The way from what a user passes to padded arrays, and back."""

import math
from dataclasses import is_dataclass, replace
from functools import wraps
from typing import Any, NamedTuple, Protocol, cast
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxtree.errors import JaxtreeError
from jaxtree.inference.tracing import is_traced
from jaxtree.models.data import Data, Extra, Rows, nameless, read_rows
from jaxtree.models.family import Function, PerTree
from jaxtree.models.spec import Spec
from jaxtree.packing.batch import Batch, Room, pack_arrays
from jaxtree.packing.schedule import round_up
from jaxtree.packing.stream import Stream
from jaxtree.parts.tables import as_floats, namespace
from jaxtree.trees.forest import Forest, as_forest
from jaxtree.trees.vocabulary import MISSING, UNKNOWN, Vocabulary

Trees = Forest | Batch | Stream

MAX_RESULT_ENTRIES = 2**30

_SHARING_STEP_SIZE = (
    20_000  # with fewer terms in a step, finding equal subtrees costs more than it saves
)


class Reader(Protocol):
    """What it takes to read trees for a model, which need not have been fitted yet."""

    @property
    def spec(self) -> Spec: ...
    @property
    def vocabulary(self) -> Vocabulary: ...
    @property
    def num_states(self) -> int: ...


class Outline(NamedTuple):
    """The least that is a `Reader`."""

    spec: Spec
    vocabulary: Vocabulary
    num_states: int


class Query:
    """Trees packed and checked for one model.

    A forest gets only the schedules that are needed: the `shared` one if that is asked for and can
    serve, and else the unshared one, which may be asked for as well. With `tight` it gets little
    room for more trees, for results that are large for each tree. Unless the query is `reused`, as
    in a fit, only a large model looks for equal subtrees.
    """

    def __init__(
        self,
        model: Reader,
        trees: Trees,
        log_emissions: ArrayLike | None = None,
        log_transitions: ArrayLike | None = None,
        *,
        shared: bool = False,
        unshared: bool = False,
        tight: bool = False,
        needs_evidence: bool = True,
        reused: bool = False,
    ) -> None:
        spec, states = model.spec, model.num_states
        has_extra = log_emissions is not None or log_transitions is not None
        if needs_evidence and not has_extra:
            require_evidence(spec)
        self._forest = None if isinstance(trees, Batch) else as_forest(trees)
        if self._forest is None:
            batch = cast(Batch, trees)
            rows = _rows_of_batch(model, batch)
        else:
            # Models without states run no recursion.
            shared = shared and not has_extra and spec.has_states()
            unshared = unshared or (not shared and spec.has_states())
            room = Room(round_up(self._forest.num_nodes + 1), round_up(len(self._forest)))
            step_size = states ** max((len(axes.names) for axes in spec.axes.values()), default=0)
            once = not reused and step_size < _SHARING_STEP_SIZE
            batch = pack_for(model, self._forest, shared, unshared, room if tight else None, once)
            rows = read_rows(spec, batch, states, self._forest)
        self.batch = nameless(batch)
        self._states = states
        self.data = Data(self.batch, rows, self.padded_extra(Extra(log_emissions, log_transitions)))

    def padded_extra(self, given: Extra) -> Extra:
        """The user's own log-potentials, checked, with a row for each node of the batch."""
        return Extra(
            self._potentials("log_emissions", given.log_emissions, (self._states,)),
            self._potentials("log_transitions", given.log_transitions, (self._states,) * 2),
        )

    def weights(self, weights: ArrayLike | None = None) -> PerTree:
        """A weight for each tree, and 0 for padding."""
        if weights is None:
            return self.batch.tree_mask.astype(float)
        values = self._padded("weights", weights, self.batch.tree_mask, "tree", ())
        return values if is_traced(values) else checked_weights(values, len(values))

    def per_tree(self, values: Array, axis: int = 0) -> Array:
        if self._forest is None:
            return jnp.asarray(values)
        return _first(values, len(self._forest), axis)

    def per_node(self, values: Array) -> Array:
        return values if self._forest is None else _first(values, self._forest.num_nodes)

    def _potentials(self, name: str, given: ArrayLike | None, row: tuple[int, ...]) -> Any:
        if given is None:
            return None
        values = self._padded(name, given, self.batch.node_mask, "node", row)
        if len(row) == 2:  # a root has no edge, so whatever stands there is ignored
            xp = namespace(values, self.batch.parents)
            values = xp.where(xp.asarray(self.batch.parents)[:, None, None] < 0, 0, values)
        if not is_traced(values) and not values.max() < np.inf:
            place = np.argwhere(~(values < np.inf))[0]
            raise JaxtreeError(
                f"{name}{place.tolist()} is {values[tuple(place)]}; "
                "each entry must be finite or -inf"
            )
        return values

    def _padded(self, name: str, given: Any, mask: Array, unit: str, row: tuple[int, ...]) -> Any:
        """Values for the real entries, or for all that a batch has room for, with 0 for padding."""
        values = as_floats(name, given)
        # Under `jit` the number of real entries is not known, so any that fits is taken on trust.
        real = min(len(np.shape(values)) and len(values), len(mask))
        if not is_traced(mask):
            real = int(np.count_nonzero(np.asarray(mask)))
        lengths = (real,) if self._forest is not None else (real, len(mask))
        if values.shape not in [(length, *row) for length in lengths]:
            raise JaxtreeError(
                f"{name} has the shape {values.shape}, "
                f"but needs {(real, *row)}: one for each {unit}"
            )
        xp = namespace(values, mask)
        padded = xp.pad(values, [(0, len(mask) - len(values))] + [(0, 0)] * len(row))
        if is_traced(mask) and len(values) < len(mask):
            # Too few values is then an error that only the result can show.
            padded = padded.at[len(values) :].set(jnp.nan)
        return xp.where(xp.asarray(mask).reshape(-1, *[1] * len(row)), padded, 0)


def pack_for(
    model: Reader,
    trees: Forest,
    shared: bool,
    unshared: bool,
    room: Room | None = None,
    once: bool = False,
) -> Batch:
    """A batch of NumPy arrays with just what a model reads."""
    spec = model.spec
    return pack_arrays(
        trees if spec.labels else without_labels(trees),
        model.vocabulary,
        columns=spec.columns,
        share=not spec.has_only_labels,
        shared=shared,
        unshared=unshared,
        room=room,
        once=once,
    )


def without_labels(trees: Forest) -> Forest:
    return replace(trees, labels=np.full_like(trees.labels, MISSING))


def require_evidence(spec: Spec) -> None:
    if not spec.observed:
        raise JaxtreeError(
            "this model observes nothing: it has no emission table and no observations, "
            "so it needs log_emissions"
        )


def check_result_size(name: str, advice: str, **lengths: int) -> None:
    """Refuse, before any work, a result that is too large to hold."""
    if math.prod(lengths.values()) > MAX_RESULT_ENTRIES:
        sizes = " by ".join(f"{length:,} {axis}" for axis, length in lengths.items())
        raise JaxtreeError(
            f"{name} would hold {sizes}, past the limit of {MAX_RESULT_ENTRIES:,} numbers; {advice}"
        )


def sizes_of(trees: Trees) -> tuple[int, int]:
    """The number of trees and of nodes that results will have."""
    if isinstance(trees, Batch):
        return len(trees.tree_mask), len(trees.node_mask)
    return len(as_forest(trees)), as_forest(trees).num_nodes


def checked_weights(weights: ArrayLike | None, num_trees: int) -> Any:
    """A float64 copy of a weight for each tree; by default 1."""
    values = np.ones(num_trees) if weights is None else as_floats("weights", weights)
    if values.shape != (num_trees,):
        raise JaxtreeError(
            f"weights has the shape {values.shape}, but needs {(num_trees,)}: one for each tree"
        )
    if (wrong := np.flatnonzero(~(values >= 0) | np.isinf(values))).size:
        raise JaxtreeError(
            f"the weight of tree {wrong[0]} is {values[wrong[0]]}; "
            "weights must be finite and not negative"
        )
    return values


def stream_options(model: Reader) -> tuple[Vocabulary, tuple[str, ...] | None]:
    """The vocabulary and the columns for which a stream is to pack its batches."""
    spec = model.spec
    vocabulary = model.vocabulary if spec.labels else Vocabulary([UNKNOWN])
    return vocabulary, None if spec.has_only_labels else spec.columns


def streams(query: Function) -> Function:
    """Let a method that gives a score for each tree take `Shards` too."""

    @wraps(query)
    def over_shards(self: Any, trees: Any, *arguments: Any, **named: Any) -> Array:
        if not isinstance(trees, Stream):
            return query(self, trees, *arguments, **named)
        if given := [name for name, value in named.items() if value is not None]:
            raise JaxtreeError(f"shards take no {given[0]}; iterate over them for forests")
        # A copy on the host can go to whichever device has a shard.
        model, copy = getattr(self, "model", self), _on_host(self)
        scores = trees.per_tree(lambda batch: query(copy, batch), *stream_options(model))
        return placed_like(jax.tree.leaves(model)[0], scores)

    return cast(Function, over_shards)


def _on_host(scorer: Any) -> Any:
    if not is_dataclass(scorer):
        return jax.device_get(scorer)
    return replace(scorer, **jax.device_get({"model": scorer.model, "draws": scorer.draws}))  # type: ignore


def placed_like(like: Any, values: Any) -> Array:
    """Put `values` on the device that `like` was placed on, if it was."""
    is_placed = isinstance(like, jax.Array) and like.committed and like.is_fully_replicated
    return jax.device_put(values, like.sharding if is_placed else None)


_ROWS: WeakKeyDictionary[Batch, tuple[tuple, Rows]] = WeakKeyDictionary()


def _rows_of_batch(model: Reader, batch: Batch) -> Rows:
    """A batch is often queried again, so it keeps what the last model read from it."""
    spec, states = model.spec, model.num_states
    if spec.labels and batch.vocabulary != model.vocabulary:
        raise JaxtreeError(
            "this batch was packed for another vocabulary than the model's; "
            "use jaxtree.pack(trees, model.vocabulary)"
        )
    if spec.has_only_labels or is_traced(batch):
        return read_rows(spec, batch, states)
    key = spec, states, jax.enable_x64.value
    if _ROWS.get(batch, (None,))[0] != key:
        with jax.ensure_compile_time_eval():
            _ROWS[batch] = key, jax.device_put(read_rows(spec, batch, states))
    return _ROWS[batch][1]


_first_row = jax.jit(lambda values: values[:1])


def _first(values: Array, count: int, axis: int = 0) -> Array:
    index = (slice(None),) * axis + (slice(count),)
    if is_traced(values):
        return values[index]
    if count == 1 and axis == 0:
        return _first_row(values)
    # Slicing on the device would compile once for every length.
    return placed_like(values, np.asarray(values)[index])
