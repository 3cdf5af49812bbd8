"""Node columns as plain arrays, which an archive holds without pickling anything."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

_CONTAINERS: dict[str, type] = {kind.__name__: kind for kind in (frozenset, set, tuple, list)}


def column_arrays(name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    """An array of numbers as it is; of objects, the distinct ones as JSON and an index to them."""
    if values.dtype != object:
        return {name: values}
    # Text is by far the commonest, and is turned to JSON once for each distinct value.
    keys = [cell if isinstance(cell, str) else (json.dumps(_plain(cell)),) for cell in values.flat]
    position = {key: place for place, key in enumerate(dict.fromkeys(keys))}
    texts = (json.dumps(key) if isinstance(key, str) else key[0] for key in position)
    index = np.fromiter(map(position.__getitem__, keys), np.min_scalar_type(len(position)))
    distinct = np.frombuffer(f"[{','.join(texts)}]".encode(), np.uint8)
    return {name: index.reshape(values.shape), f"{name}.values": distinct}


def column_from_arrays(name: str, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """The column that `column_arrays` stored under this name."""
    if f"{name}.values" not in arrays:
        return arrays[name]
    distinct = json.loads(arrays[f"{name}.values"].tobytes(), object_hook=_container)
    return np.fromiter(distinct, object, len(distinct))[arrays[name]]


def _plain(cell: Any) -> Any:
    if isinstance(cell, np.generic | np.ndarray):
        cell = cell.tolist()
    if isinstance(cell, str | int | float | None):
        return cell
    for name, kind in _CONTAINERS.items():
        if isinstance(cell, kind):
            members = list(map(_plain, cell))  # type: ignore[call-overload]
            return {name: sorted(members, key=repr) if "set" in name else members}
    try:
        return None if cell != cell else str(cell)  # as a model would read it
    except TypeError:  # pandas' NA is neither equal nor unequal to itself
        return None


def _container(tagged: dict[str, list]) -> Any:
    ((name, members),) = tagged.items()
    return _CONTAINERS[name](members)
