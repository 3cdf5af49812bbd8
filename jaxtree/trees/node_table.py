"""Tables with a row for each node: from ids and parents' ids to positions."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxtree.errors import JaxtreeError
from jaxtree.trees.columns import as_column, as_names, number_cells
from jaxtree.trees.topology import highest_ancestors, number_pairs


class Links(NamedTuple):
    """How a table's rows make trees.

    Attributes:
        rows: Those of the sound trees, tree by tree.
        parents: The parent of each of them, as a position in `rows`.
        tree_ids: The names of those trees.
        faults: For each of the other trees, its first bad row and the cause.
    """

    rows: Int[np.ndarray, " rows"]
    parents: Int[np.ndarray, " rows"]
    tree_ids: list[str]
    faults: list[tuple[str, str]]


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
    ids: np.ndarray,
    parents: np.ndarray,
    trees: np.ndarray | None,
    place: Callable[[int], str],
    causes: Mapping[int, str],
) -> Links:
    """Find each row's parent within its tree. `causes` lists rows that are known to be bad."""
    causes = dict(causes)

    def flag(is_bad: np.ndarray, cause: Callable[[int], str]) -> None:
        for row in np.flatnonzero(is_bad).tolist():
            causes.setdefault(row, cause(row))

    rows = np.arange(len(ids))
    codes: dict[str | None, int] = {None: 0, "-1": 1}  # of the two ways to have no parent
    own, above = _numbered(ids, codes), _numbered(parents, codes)
    tree_codes: dict[str | None, int] = {None: 0}
    groups = np.ones_like(rows) if trees is None else _numbered(trees, tree_codes)
    names, tree_names = list(codes), [*tree_codes, None]
    flag(groups == 0, lambda row: "the tree is missing")
    flag(own == 0, lambda row: "the id is missing")
    flag(own == 1, lambda row: "-1 cannot be an id, since as a parent it marks a root")
    keys = number_pairs(np.tile(groups, 2), np.append(own, above)).reshape(2, -1)
    holders = np.full(keys.size, len(rows))
    np.minimum.at(holders, keys[0], rows)
    firsts, found = holders[keys]
    advice = "; if ids count within a tree, name the column of trees" * (trees is None)
    flag(
        firsts != rows,
        lambda row: f"the id {names[own[row]]!r} is already that of {place(firsts[row])}{advice}",
    )
    is_root, is_orphan = above < 2, (above >= 2) & (found == len(rows))
    flag(
        is_orphan,
        lambda row: f"the parent {names[above[row]]!r} is no row's id; a root's is empty or -1",
    )
    if parents.dtype.kind == "f":
        flag(
            np.abs(parents) >= 2**53,
            lambda row: "the parent is too long for a float; keep ids as text or integers",
        )
    found[is_root | is_orphan] = -1
    tops = highest_ancestors(found)
    flag(
        np.isin(rows, tops[found[tops] >= 0]),
        lambda row: f"{names[own[row]]!r} is its own ancestor: the parents form a cycle",
    )
    if trees is None:
        groups = tops
    else:
        roots = np.full(len(tree_names), len(rows))
        np.minimum.at(roots, groups[is_root], rows[is_root])
        flag(
            is_root & (roots[groups] != rows),
            lambda row: (
                f"it has no parent, but the tree's root is already {place(roots[groups[row]])}"
            ),
        )
    bad = np.array(sorted(causes), np.intp)
    # A repeated id leaves its first holder's children in doubt too.
    sound = np.flatnonzero(~np.isin(groups, groups[np.append(bad, firsts[bad])]))
    sound = sound[np.argsort(groups[sound], kind="stable")]
    positions = np.full(len(rows) + 1, -1)
    positions[sound] = np.arange(len(sound))

    def tree_name(row: int) -> str | None:
        return names[own[row]] if trees is None else tree_names[groups[row]]

    def where(row: int) -> str:
        return (
            place(row)
            if trees is None or not groups[row]
            else f"{place(row)} (tree {tree_name(row)!r})"
        )

    listed = np.sort(bad[np.unique(groups[bad], return_index=True)[1]]).tolist()
    return Links(
        sound,
        positions[found[sound]],
        [str(tree_name(root)) for root in sound[is_root[sound]].tolist()],
        [(where(row), causes[row]) for row in listed],
    )


def _numbered(column: np.ndarray, codes: dict[str | None, int]) -> Int[np.ndarray, " rows"]:
    """The code of each cell's name. New names are added to `codes`, in the order of their rows."""
    kinds = set(map(type, column)) if column.dtype == object else ()
    if column.ndim != 1 or not all(issubclass(kind, Hashable) for kind in kinds):
        raise JaxtreeError("an id is text or a number, not a list or a dict")
    # Only the distinct cells are named.
    if column.dtype.kind in "iuf":
        _, firsts, index = np.unique(column, return_index=True, return_inverse=True)
        distinct, index = column[np.sort(firsts)], np.argsort(np.argsort(firsts))[index]
    else:
        index, cells = number_cells(column.tolist())
        distinct = np.fromiter(cells, object, len(cells))
    found = [codes.setdefault(name, len(codes)) for name in as_names(distinct)]
    return np.array(found, np.intp)[index]
