"""Node columns as arrays that go through `jit`: numbers as floats, and text as hashes.

A list of a column's names would be static data, and compile again for every batch. A 64-bit hash of
each name is just another array, in which a model looks its own categories up.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from jaxtree.errors import JaxtreeError
from jaxtree.trees.vocabulary import MISSING, UNSEEN

Category = str | int | float

_SETS = (set, frozenset, list, tuple)


class Names(dict[int, Category]):
    """The name behind each hash. To `jit` all are equal, since no computation reads them."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Names)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:  # type: ignore[override]
        return 0


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Text:
    """A column of names, or of sets of them. A hash of 0 stands for no name."""

    hashes: UInt32[Array, "nodes members 2"]
    names: Names = field(metadata={"static": True}, repr=False)


Column = Float[Array, "nodes *vector"] | Text


def category(value: Any) -> Category:
    """A value as a category: 2, 2.0 and `np.int8(2)` are one, and so are True and 1."""
    if isinstance(value, Real | Decimal | np.bool_):
        return int(value) if float(value).is_integer() else float(value)  # type: ignore[arg-type]
    return str(value)


def pack_column(values: np.ndarray, length: int, like: Column | None = None) -> Any:
    """A column as NumPy arrays, with missing values added up to `length`."""
    if values.dtype.kind in "biuf" and not isinstance(like, Text):
        return _padded(values.astype(np.float64), length, np.nan)
    if values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] == "ns":
        # Times are text in every other unit, but these would pass for counts of nanoseconds.
        values = values.astype(f"{values.dtype.kind}8[us]")
    if len(values) and isinstance(values[0], np.ndarray | list) and values.ndim == 1:
        values = _as_vectors(values)
    if values.ndim > 1:
        try:
            return _padded(values.astype(np.float64), length, np.nan)
        except (TypeError, ValueError):
            values = np.fromiter(map(tuple, values), object, len(values))
    distinct, index = _factorized(values.tolist())
    members = [_members(value) for value in distinct]
    names = {name for group in members for name in group}
    width = max([1, *map(len, members)])
    is_numeric = width == 1 and not any(isinstance(name, str) for name in names)
    if is_numeric and (bool(names) if like is None else not isinstance(like, Text)):
        numbers = np.array([group[0] if group else np.nan for group in members], np.float64)
        return _padded(numbers[index], length, np.nan)
    width = max(width, like.hashes.shape[1] if isinstance(like, Text) else 1)
    hashes = dict(zip(names, _hashes(names).tolist(), strict=True))
    rows = [[*map(hashes.get, group), *[0] * (width - len(group))] for group in members]
    table = np.array(rows, "<u8").reshape(-1, width, 1).view("<u4")
    return Text(_padded(table[index], length, 0), Names(zip(hashes.values(), hashes, strict=True)))


def unpack_column(column: Column, num_nodes: int) -> np.ndarray:
    """The first `num_nodes` values, as a `Forest` holds them."""
    if not isinstance(column, Text):
        return np.asarray(column, np.float64)[:num_nodes]
    rows, index = np.unique(_joined(column)[:num_nodes], axis=0, return_inverse=True)
    if not set(rows.ravel().tolist()) <= {0, *column.names}:
        raise JaxtreeError("a batch that comes out of `jit` no longer has the names in its columns")
    groups = ([column.names[key] for key in row if key] for row in rows.tolist())
    values = (frozenset(group) if len(group) > 1 else [*group, None][0] for group in groups)
    return np.fromiter(values, object, len(rows))[index.ravel()]


def numbers_in(name: str, column: Column) -> Float[Array, "nodes members *vector"]:
    """A column as numbers: NaN where there is none, and infinity for text that is no numeral."""
    if not isinstance(column, Text):
        return column[:, None]
    if isinstance(column.hashes, jax.core.Tracer):
        raise JaxtreeError(
            f"under jit the column {name!r} must hold numbers, not text, sets or only None; "
            "convert it to floats, with NaN where a value is missing"
        )
    keys, index = np.unique(_joined(column), return_inverse=True)
    numbers = [_number(column.names[key], np.inf) if key else np.nan for key in keys.tolist()]
    return np.array(numbers)[index].reshape(column.hashes.shape[:2])  # type: ignore[return-value]


def categories_of(column: Column) -> set[Category]:
    """The values that occur in a column that `pack_column` has just made."""
    if isinstance(column, Text):
        return set(column.names.values())
    return set(map(category, np.unique(column[~np.isnan(column)]).tolist()))


def category_codes(column: Column, categories: tuple[Category, ...]) -> Int[Array, "nodes members"]:
    """The position of each value among `categories`, or else `MISSING` or `UNSEEN`."""
    is_text = isinstance(column, Text)
    given: Any = column.hashes if isinstance(column, Text) else column[:, None, None]
    xp: Any = jnp if isinstance(given, jax.core.Tracer) else np
    given = xp.asarray(given) if is_text else _comparable(xp, xp.asarray(given))
    keys, order, ties = _sorted_keys(categories, is_text, given.dtype)
    first = xp.searchsorted(keys[:, 0], given[..., 0])
    codes = xp.where((given == 0).all(-1) if is_text else xp.isnan(given[..., 0]), MISSING, UNSEEN)
    for offset in range(ties):
        place = xp.minimum(first + offset, len(keys) - 1)
        found = (xp.asarray(keys)[place] == given).all(-1)
        codes = xp.where(found, xp.asarray(order)[place], codes)
    return codes.astype(np.int32)


def sort_keys(column: Column) -> list[np.ndarray]:
    """Flat arrays in which two nodes all agree only if their values are equal."""
    values = _joined(column) if isinstance(column, Text) else np.asarray(column)
    return list(values.reshape(len(values), -1).T)


@lru_cache(64)
def _sorted_keys(
    categories: tuple[Category, ...], is_text: bool, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray, int]:
    """The keys, sorted by their first word; their codes; and the most that share a first word."""
    if is_text:
        keys = _hashes(categories)[:, None].view("<u4")
    else:
        numbers = np.array([_number(name, np.nan) for name in categories]).reshape(-1, 1)
        if (abs(numbers) > 2.0 ** (np.finfo(dtype).nmant + 1)).any():
            raise JaxtreeError(f"{dtype} cannot tell such large categories apart; make them text")
        keys = _comparable(np, numbers.astype(dtype))
    order = np.argsort(keys[:, 0])
    ties = np.unique(keys[:, 0], return_counts=True, equal_nan=False)[1].max(initial=0)
    return keys[order], order, int(ties)


def _comparable(xp: Any, numbers: Any) -> Any:
    """Fractions rounded to float32, so that 0.1 is one category in either precision."""
    fractions = xp.where(is_whole := numbers == xp.round(numbers), 0, numbers)
    return xp.where(is_whole, numbers, fractions.astype(np.float32).astype(numbers.dtype))


def _number(name: Category, otherwise: float) -> float:
    try:
        return float(name)
    except ValueError:
        return otherwise


def _hashes(names: Iterable[Category]) -> np.ndarray:
    texts = (str(name).encode(errors="surrogatepass") for name in names)
    return np.frombuffer(b"".join(hashlib.blake2b(t, digest_size=8).digest() for t in texts), "<u8")


def _joined(column: Text) -> np.ndarray:
    return np.ascontiguousarray(column.hashes).view("<u8")[..., 0]


def _members(value: Any) -> list[Category]:
    """The names that a cell leaves possible: one, several, or none if it is missing."""
    if isinstance(value, _SETS):
        return sorted({name for member in value for name in _members(member)}, key=str)
    try:
        return [] if value is None or value != value else [category(value)]
    except TypeError:  # pandas' NA is neither equal nor unequal to itself
        return []


def _factorized(cells: Sequence[Any]) -> tuple[list[Any], Int[np.ndarray, " nodes"]]:
    try:
        distinct = dict.fromkeys(cells)
    except TypeError:
        return _factorized([_hashable(cell) for cell in cells])
    position = {cell: place for place, cell in enumerate(distinct)}
    return list(distinct), np.fromiter(map(position.__getitem__, cells), np.intp, len(cells))


def _hashable(cell: Any) -> Any:
    if isinstance(cell, _SETS):
        return frozenset(map(_hashable, cell))
    return cell if cell.__hash__ else str(cell)


def _as_vectors(cells: np.ndarray) -> np.ndarray:
    """Cells that are all arrays of numbers, of one length, make a matrix."""
    try:
        return np.array(cells.tolist(), np.float64)
    except (TypeError, ValueError):
        return cells


def _padded(values: np.ndarray, length: int, filler: float) -> Any:
    padded = np.full((length, *values.shape[1:]), filler, values.dtype)
    padded[: len(values)] = values
    return padded
