"""What the models need of trees that do not fit in memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from jaxtyping import Array, Float

from jaxtree.packing.batch import Batch
from jaxtree.trees.vocabulary import Vocabulary


class Stream(ABC):
    """Trees that come one batch at a time."""

    @abstractmethod
    def per_tree(
        self,
        query: Callable[[Batch], Array],
        vocabulary: Vocabulary,
        columns: tuple[str, ...] | None = None,
    ) -> Float[Array, " trees"]:
        """`query`'s value for every tree, from batches that are packed for `vocabulary`.

        With `columns` they hold those node columns and both schedules. Without, they hold labels
        and the shared schedule.
        """
