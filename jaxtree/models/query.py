"""The way from what a user passes to padded arrays, and back."""

from dataclasses import replace
from functools import wraps
from typing import TYPE_CHECKING, Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxtree.errors import JaxtreeError
from jaxtree.inference.tracing import is_traced
from jaxtree.models.families import Function, PerState, PerTree
from jaxtree.models.tables import as_table
from jaxtree.packing.batch import Batch, Room, pack_arrays
from jaxtree.packing.schedule import round_up
from jaxtree.packing.stream import Stream
from jaxtree.trees.forest import Forest, as_forest
from jaxtree.trees.vocabulary import MISSING, Vocabulary

if TYPE_CHECKING:
    from jaxtree.models.model import Model

Trees = Forest | Batch | Stream


class Query:
    """Trees packed and checked for one model.

    A forest gets only the schedule that is needed: the `shared` one or the other. With `tight` it
    gets little room for more trees, for results that are large for each tree.
    """

    def __init__(
        self,
        model: "Model",
        trees: Trees,
        log_emissions: ArrayLike | None = None,
        *,
        shared: bool,
        tight: bool = False,
        ignore_labels: bool = False,
    ) -> None:
        _refuse_stack(model)
        has_labels = getattr(model, "emission", 0) is not None
        self._forest: Forest | None = None
        if isinstance(trees, Batch):
            if has_labels and trees.vocabulary != model.vocabulary:
                raise JaxtreeError(
                    "this batch was packed for another vocabulary than the model's; "
                    "use jaxtree.pack(trees, model.vocabulary)"
                )
            batch = trees
        else:
            trees = self._forest = as_forest(trees)
            if ignore_labels or not has_labels:
                trees = replace(trees, labels=np.full_like(trees.labels, MISSING))
            # Models without states run no recursion, except to draw labels.
            needed, shared = model.has_states() or ignore_labels, shared and has_labels
            room = Room(round_up(trees.num_nodes + 1), round_up(len(trees))) if tight else None
            schedules = {"shared": needed and shared, "unshared": needed and not shared}
            batch = pack_arrays(trees, model.vocabulary, columns=(), room=room, **schedules)
        if not ignore_labels and not is_traced(batch.labels):
            model.family.check(batch)
        # Without the names, all vocabularies of one size share compiled code.
        self.batch = replace(batch, vocabulary=_NO_NAMES, node_columns={})
        self.extra = None if log_emissions is None else self._evidence(log_emissions, model)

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

    def _evidence(self, given: ArrayLike, model: "Model") -> PerState:
        values = self._padded(
            "log_emissions", given, self.batch.node_mask, "node", (model.num_states,)
        )
        if not is_traced(values) and (wrong := np.argwhere(~(values < np.inf))).size:
            raise JaxtreeError(
                f"log_emissions{wrong[0].tolist()} is {values[tuple(wrong[0])]}; "
                "each entry must be finite or -inf"
            )
        return values

    def _padded(self, name: str, given: Any, mask: Array, unit: str, row: tuple[int, ...]) -> Any:
        """Values for the real entries, or for all that a batch has room for, with 0 for padding."""
        values = as_table(name, given)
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
        library: Any = jnp if is_traced(values, mask) else np
        padded = library.pad(values, [(0, len(mask) - len(values))] + [(0, 0)] * len(row))
        if is_traced(mask) and len(values) < len(mask):
            # Too few values is then an error that only the result can show.
            padded = padded.at[len(values) :].set(jnp.nan)
        return library.where(library.asarray(mask).reshape(-1, *[1] * len(row)), padded, 0)


_NO_NAMES = Vocabulary()


def checked_weights(weights: ArrayLike | None, num_trees: int) -> Any:
    """A float64 copy of a weight for each tree; by default 1."""
    values = np.ones(num_trees) if weights is None else as_table("weights", weights)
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


def streams(query: Function) -> Function:
    """Let a method that gives a score for each tree take `Shards` too."""

    @wraps(query)
    def over_shards(self: Any, trees: Any, *arguments: Any, **named: Any) -> Array:
        if not isinstance(trees, Stream):
            return query(self, trees, *arguments, **named)
        if named.get("log_emissions") is not None:
            raise JaxtreeError("shards take no log_emissions; iterate over them for forests")
        return trees.per_tree(
            lambda batch: query(self, batch, *arguments, **named), self.vocabulary
        )

    return cast(Function, over_shards)


def _first(values: Array, count: int, axis: int = 0) -> Array:
    index = (slice(None),) * axis + (slice(count),)
    if is_traced(values):
        return values[index]
    # Slicing on the device would compile once for every length.
    return jax.device_put(np.asarray(values)[index])


def _refuse_stack(model: "Model") -> None:
    name, axes = next(iter(model.axes.items()))
    if getattr(model, name).ndim != len(axes.names):
        raise JaxtreeError("this is a stack of models, such as draws; query it under jax.vmap")
