"""The names of labels, and their codes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import repeat
from typing import Self

import numpy as np
from jaxtyping import Int

from jaxtree.errors import JaxtreeError
from jaxtree.trees.columns import without_nans

MISSING = -1
"""The code of a node that has no label."""

UNSEEN = -2
"""What `Vocabulary.codes` gives for a label that it cannot place."""

UNKNOWN = "<unknown>"
"""The name of the catch-all."""


class Vocabulary(tuple[str, ...]):
    """A tuple of distinct label names. A label's code is its position.

    >>> Vocabulary(["a", "b"]).with_unknown().codes(["b", "z", None])
    array([ 1,  2, -1], dtype=int32)
    """

    def __new__(cls, labels: Iterable[str] = ()) -> Self:
        if isinstance(labels, cls):
            return labels
        if isinstance(labels, str | set | frozenset) or not isinstance(labels, Iterable):
            raise JaxtreeError(f"a vocabulary is a list of strings, not a {type(labels).__name__}")
        names = list(labels)
        if set(map(type, names)) - {str}:
            for position, name in enumerate(names):
                if not isinstance(name, str):
                    raise JaxtreeError(f"vocabulary entry {position} is {name!r}, not a string")
            names = list(map(str, names))
        if len(set(names)) < len(names):
            repeated = Counter(names).most_common(1)[0][0]
            raise JaxtreeError(f"the vocabulary lists {repeated!r} more than once")
        return super().__new__(cls, names)

    def with_unknown(self) -> "Vocabulary":
        """This vocabulary with a catch-all, which stands for every label that it does not list."""
        return self if self.has_unknown else Vocabulary([*self, UNKNOWN])

    @property
    def has_unknown(self) -> bool:
        """Whether there is a catch-all."""
        return UNKNOWN in self._positions

    def codes(self, labels: Iterable[str | None]) -> Int[np.ndarray, " labels"]:
        """The code of each name: `MISSING` for None, and the catch-all's or `UNSEEN` if absent."""
        find, absent = self._positions.get, self._positions.get(UNKNOWN, UNSEEN)
        return np.fromiter(map(find, labels, repeat(absent)), np.int32)

    @cached_property
    def _positions(self) -> dict[str | None, int]:
        return dict(zip((None, *self), range(MISSING, len(self)), strict=True))

    @cached_property
    def _hash(self) -> int:
        return tuple.__hash__(self)

    def __hash__(self) -> int:
        # JAX hashes static data on every call, and a vocabulary may hold thousands of names.
        return self._hash

    def __reduce__(self) -> tuple[type[Self], tuple[tuple[str, ...]]]:
        # Leaves the cached hash behind: strings hash differently in another process.
        return type(self), (tuple(self),)


def encode(
    labels: Sequence[str | None] | np.ndarray, vocabulary: Iterable[str] | None
) -> tuple[Int[np.ndarray, " nodes"], Vocabulary]:
    """The codes of names, or checked codes. The default vocabulary is the names present, sorted."""
    if vocabulary is not None and len(labels):
        first = next(iter(labels))
        if not isinstance(without_nans([first])[0], str | None):
            return _checked_codes(np.asarray(labels), Vocabulary(vocabulary))
    names = without_nans(labels.tolist() if isinstance(labels, np.ndarray) else list(labels))
    if not all(issubclass(kind, str | None) for kind in set(map(type, names))):
        node = next(i for i, name in enumerate(names) if not isinstance(name, str | None))
        raise JaxtreeError(
            f"node {node} has the label {names[node]!r}: labels are strings or None, "
            "or integer codes with a vocabulary"
        )
    if vocabulary is None:
        vocabulary = sorted(name for name in set(names) if name is not None)
    known = Vocabulary(vocabulary)
    codes = known.codes(names)
    if (unseen := np.flatnonzero(codes == UNSEEN)).size:
        node = unseen[0]
        raise JaxtreeError(f"node {node} has the label {names[node]!r}, not in the vocabulary")
    return codes, known


def _checked_codes(
    codes: np.ndarray, vocabulary: Vocabulary
) -> tuple[Int[np.ndarray, " nodes"], Vocabulary]:
    if codes.ndim != 1 or codes.dtype.kind not in "iu":
        raise JaxtreeError(f"label codes must be a flat array of integers, not {codes.dtype}")
    if (wrong := np.flatnonzero((codes < MISSING) | (codes >= len(vocabulary)))).size:
        raise JaxtreeError(
            f"node {wrong[0]} has the label code {codes[wrong[0]]}, which is out of range "
            f"for a vocabulary of {len(vocabulary)}"
        )
    return codes.astype(np.int32), vocabulary
