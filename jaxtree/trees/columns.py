"""Columns of facts about trees or nodes, from lists, arrays and the columns of data frames."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from numbers import Real
from typing import Any

import numpy as np

from jaxtree.errors import JaxtreeError

Columns = Mapping[str, np.ndarray]


def as_column(name: str, values: Any, length: int | None = None) -> np.ndarray:
    """A copy of `values` as an array, with one spelling for a missing value.

    Numbers give a numeric array with NaN where one is missing, and vectors of numbers give
    `[length, d]`. Anything else gives an array of objects, with None where one is missing.
    """
    if isinstance(values, str) or not hasattr(values, "__len__"):
        raise JaxtreeError(f"{name!r} must be a list or an array, not a {type(values).__name__}")
    if length is not None and len(values) != length:
        raise JaxtreeError(f"{name!r} has {len(values)} values, but {length} are needed")
    if hasattr(values, "__array__") and (values := np.array(values)).dtype.kind not in "OUT":
        return values
    cells = without_nans(values.tolist() if isinstance(values, np.ndarray) else list(values))
    kinds = set(map(type, cells)) - {type(None)}
    if kinds and all(issubclass(kind, Real | np.bool_) for kind in kinds):
        return np.array(cells, float if None in cells else None)
    if kinds and all(kind in (list, tuple) or hasattr(kind, "__array__") for kind in kinds):
        with suppress(ValueError):  # Lists of unequal lengths stay objects.
            blank = np.full(np.shape(next(cell for cell in cells if cell is not None)), np.nan)
            rows = np.array([blank if cell is None else cell for cell in cells])
            if rows.dtype.kind in "biuf":
                return rows
    return np.fromiter(cells, object, len(cells))


def without_nans(cells: list[Any]) -> list[Any]:
    """The cells, with None for NaN and for pandas' NA and NaT."""
    kinds = set(map(type, cells))
    blanks = {kind for kind in kinds if kind.__name__ in ("NAType", "NaTType")}
    floats = {kind for kind in kinds if issubclass(kind, float | np.floating)}
    if not blanks and not floats:
        return cells
    return [
        None if type(cell) in blanks or (type(cell) in floats and cell != cell) else cell
        for cell in cells
    ]


def as_names(column: np.ndarray) -> list[str | None]:
    """Cells as text, or None where missing or empty. The number 7.0 is `"7"`, as 7 is."""
    return [
        None
        if cell is None or cell == ""
        else str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
        for cell in without_nans(column.tolist())
    ]


def number_cells(cells: Sequence[Any]) -> tuple[np.ndarray, list[Any]]:
    """The position of each cell among the distinct ones, and those in the order of first use."""
    codes: defaultdict[Any, int] = defaultdict(count().__next__)
    return np.fromiter(map(codes.__getitem__, cells), np.int32, len(cells)), list(codes)


def joined(tables: Sequence[tuple[Columns, int]], nan: bool) -> dict[str, np.ndarray]:
    """Tables, each with its length, end to end. A gap holds None or, with `nan`, NaN if numeric."""

    def filled(name: str, like: np.ndarray) -> Iterator[np.ndarray]:
        blank = np.nan if nan and like.dtype.kind in "biuf" else None
        for table, length in tables:
            if name in table:
                yield table[name]
            elif length:  # Even an empty filler would turn integers to floats.
                yield np.full((length, *like.shape[1:]), blank)

    examples = {name: column for table, _ in tables for name, column in table.items()}
    return {name: np.concatenate(list(filled(name, like))) for name, like in examples.items()}
