"""Tables with a row for each node: from ids and parents' ids to positions."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxtree.errors import JaxtreeError
from jaxtree.trees.columns import as_column, as_names
from jaxtree.trees.topology import highest_ancestors

_NO_PARENT = (None, "-1")


class Links(NamedTuple):
    """The rows' parents as positions, the order in which to take the rows, and the trees' names."""

    parents: Int[np.ndarray, " rows"]
    order: Int[np.ndarray, " rows"]
    tree_ids: list[str]


def columns_of(table: Any, needed: list[Any]) -> dict[str, np.ndarray]:
    """The columns of a data frame or a dict, which must include those `needed`."""
    if not isinstance(table, Mapping) and not hasattr(table, "columns"):
        raise JaxtreeError(
            f"expected a data frame or a dict of columns, not a {type(table).__name__}"
        )
    # pyarrow's `columns` holds the arrays, where those of pandas and Polars hold the names.
    keys = list(
        table if isinstance(table, Mapping) else getattr(table, "column_names", table.columns)
    )
    names = list(map(str, keys))
    for name in [*map(str, needed), *names]:
        if name not in names:
            raise JaxtreeError(f"there is no column {name!r}, only {', '.join(names[:30])}")
        if names.count(name) > 1:
            raise JaxtreeError(f"several columns are named {name!r}")
    length = len(as_column(str(needed[0]), table[keys[names.index(str(needed[0]))]]))
    return {str(key): as_column(str(key), table[key], length) for key in keys}


def link(
    ids: np.ndarray, parents: np.ndarray, trees: np.ndarray | None, place: Callable[[int], str]
) -> Links:
    """Find each row's parent within its tree. `place` says how a message refers to a row."""
    own, above = as_names(ids), as_names(parents)
    groups = [""] * len(own) if trees is None else as_names(trees)

    def fault(row: int, cause: str) -> JaxtreeError:
        within = f" (tree {groups[row]!r})" if groups[row] else ""
        return JaxtreeError(f"{place(row)}{within}: {cause}")

    rows: dict[tuple[str | None, str | None], int] = {}
    for row, (group, name) in enumerate(zip(groups, own, strict=True)):
        if group is None or name is None:
            raise fault(row, f"the {'tree' if name else 'id'} is missing")
        if name in _NO_PARENT:
            raise fault(row, "-1 cannot be an id, since as a parent it marks a root")
        if (first := rows.setdefault((group, name), row)) != row:
            advice = "; if ids count within a tree, name the column of trees" * (trees is None)
            raise fault(row, f"the id {name!r} is already that of {place(first)}{advice}")
    found = [
        -1 if name in _NO_PARENT else rows.get((group, name), -2)
        for group, name in zip(groups, above, strict=True)
    ]
    positions = np.array(found, np.intp)
    if -2 in found:
        row = found.index(-2)
        raise fault(row, f"the parent {above[row]!r} is no row's id; a root's is empty or -1")
    if parents.dtype.kind == "f" and (rounded := np.flatnonzero(np.abs(parents) >= 2**53)).size:
        raise fault(rounded[0], "the parent is too long for a float; keep ids as text or integers")
    tops = highest_ancestors(positions)
    if (looped := tops[positions[tops] >= 0]).size:
        row = looped.min()
        raise fault(row, f"{own[row]!r} is its own ancestor: the parents form a cycle")
    # Trees stand in the order in which the table first names them.
    numbers: dict[str | None, int] = {}
    tree_index = np.array([numbers.setdefault(group, len(numbers)) for group in groups], np.intp)
    order = np.argsort(tree_index, kind="stable")
    roots = order[positions[order] < 0]
    if trees is not None and (repeats := np.flatnonzero(np.diff(tree_index[roots]) == 0)).size:
        first, second = roots[repeats[0] : repeats[0] + 2]
        raise fault(second, f"it has no parent, but the tree's root is already {place(first)}")
    return Links(positions, order, [str(groups[root] or own[root]) for root in roots])
