"""A forest cut into equal-shaped batches, of which a traced index selects one."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import jax
import numpy as np
from jaxtyping import Array, Int

from jaxtree.errors import JaxtreeError
from jaxtree.packing.batch import Batch, Room, on_device, pack_arrays, pack_columns
from jaxtree.packing.schedule import round_up, usual_layout
from jaxtree.trees.forest import Forest, as_forest
from jaxtree.trees.topology import ranges
from jaxtree.trees.vocabulary import Vocabulary


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Minibatches:
    """Equal-shaped batches that together hold a forest. `stack[i]` takes a traced index.

    Attributes:
        trees: For each place in each batch, the tree's index in the forest; 0 for padding.
        nodes: Likewise each node's index, so that `values[stack.nodes[i]]` suits `stack[i]`.
    """

    stacked: Batch
    trees: Int[Array, "batches trees"]
    nodes: Int[Array, "batches nodes"]

    @property
    def vocabulary(self) -> Vocabulary:
        return self.stacked.vocabulary

    def __len__(self) -> int:
        return len(self.trees)

    def __getitem__(self, index: int | Int[Array, ""]) -> Batch:
        if not isinstance(index, jax.core.Tracer):
            index = range(len(self))[index]
        return jax.tree.map(lambda array: array[index], self.stacked)


def minibatches(
    trees: Forest, size: int, vocabulary: Iterable[str] | None = None, *, seed: int | None = None
) -> Minibatches:
    """Cut a forest into batches of `size` trees, in order, or shuffled if there is a `seed`.

    The last batch may hold fewer. The log-likelihood of a batch drawn uniformly, times the number
    of batches, is an unbiased estimate of the forest's.
    """
    if size < 1 or not len(as_forest(trees)):
        raise JaxtreeError(f"cannot cut {len(trees)} trees into minibatches of {size}")
    order = np.arange(len(trees))
    if seed is not None:
        order = np.random.default_rng(seed).permutation(order)
    parts = [trees[order[start : start + size]] for start in range(0, len(trees), size)]
    node_room = round_up(max(part.num_nodes for part in parts) + 1)
    layout = usual_layout(node_room, int(trees.sizes.max()))
    # The lanes that suit the first batch will suit the others.
    first = pack_arrays(parts[0], vocabulary, columns=(), room=Room(node_room, len(parts[0])))
    layouts = (layout._replace(lanes=each.layout.lanes) for each in (first.shared, first.unshared))
    room = Room(node_room, len(parts[0]), next(layouts), next(layouts))
    batches = [pack_arrays(part, vocabulary, columns=(), room=room) for part in parts]
    stacked = jax.tree.map(lambda *arrays: np.stack(arrays), *batches)
    index = np.pad(order, (0, -len(order) % room.trees)).reshape(len(parts), -1).astype(np.int32)
    nodes = np.zeros(stacked.node_mask.shape, np.int32)
    nodes[stacked.node_mask] = ranges(trees.offsets[order], trees.sizes[order])
    columns = jax.tree.map(
        lambda values: values[np.where(stacked.node_mask, nodes, -1)],
        pack_columns(trees, None, trees.num_nodes + 1),
    )
    stacked = replace(stacked, node_columns=columns)
    return Minibatches(on_device(stacked), *jax.device_put((index, nodes)))
