"""The loop of every fitter: it shows a bar, and keeps a checkpoint to resume from."""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, TypeVar

import jax
import numpy as np
from tqdm.auto import tqdm

from jaxtree.errors import JaxtreeError
from jaxtree.files import Location
from jaxtree.fitting.together import end_if_stopped, is_first_worker
from jaxtree.storage.archive import read_archive, write_archive

State = TypeVar("State")

_LEAST_PAUSE = 1.0  # seconds between checkpoints
_WORK_PER_WRITE = 20  # so that checkpoints take at most a twentieth of the time
_BEFORE_SEARCH = "0.2.0"
_ANOTHER_FIT = (
    "this is the checkpoint of a fit with other trees, options or precision; "
    "delete it, or name another file"
)


def progress_bar(name: str, progress: bool | None, total: int | None = None) -> tqdm:
    """A bar on standard error: always, never, or by default only on a terminal."""
    disable = None if progress is None else not progress
    disable = disable if is_first_worker() else True
    return tqdm(desc=name, total=total, disable=disable, leave=False)


class Progress:
    """How far a fit has come in each of its stages, such as restarts or chains.

    A fit that is run again goes through the same stages, and each goes on from its saved state.
    Stages may run in several threads. `fingerprint` tells this fit's checkpoint from another's.
    """

    def __init__(
        self, name: str, progress: bool | None, checkpoint: Location | None, fingerprint: str
    ) -> None:
        self.name, self._path, self._fingerprint, self._due = name, checkpoint, fingerprint, 0.0
        self._stages: dict[str, tuple[int, list]] = {}
        self._search: bool | str | None = None
        self._writing = threading.Lock()
        if checkpoint is not None and Path(checkpoint).exists():
            with read_archive(checkpoint, "checkpoint") as (header, arrays):
                if header["fingerprint"] != fingerprint:
                    raise JaxtreeError(_ANOTHER_FIT)
                self._search = header.get("search", _BEFORE_SEARCH)
                for stage, (done, size) in header["stages"].items():
                    self._stages[stage] = done, [arrays[f"{stage}.{i}"] for i in range(size)]
        self._bars = progress_bar(name, False), progress_bar(name, progress)

    @property
    def bar(self) -> tqdm:
        """Of stages that run together, one is shown."""
        return self._bars[is_first_worker()]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bars[1].close()

    def searches(self, wanted: bool) -> bool:
        """Whether this fit searches. One that 0.2.0 began goes on as it was, without."""
        if self._search is None:
            self._search = bool(wanted)
        if self._search not in (bool(wanted), _BEFORE_SEARCH):
            raise JaxtreeError(_ANOTHER_FIT)
        return self._search is True

    def iterate(
        self,
        stage: str,
        state: State,
        step: Callable[[int, State], State | None],
        total: int | None = None,
    ) -> State:
        """Apply `step(index, state)` `total` times, or until it gives None. A state is a pytree."""
        done, leaves = self._stages.get(stage, (0, []))
        if done:
            state = self._restored(state, leaves)
        self.bar.set_description(f"{self.name}, {stage}", refresh=False)
        self.bar.total = total
        self.bar.reset()
        self.bar.update(done)
        while done != total and (following := step(done, state)) is not None:
            done, state = done + 1, following
            self.bar.update()
            end_if_stopped()
            if time.monotonic() >= self._due:
                self._keep(stage, done, state)
        if stage not in self._stages or self._stages[stage][0] < done:
            self._keep(stage, done, state)
        return state

    def complete(self, stage: str, state: Any) -> None:
        """Add the last leaves of `state` to a stage that 0.2.0 saved without them."""
        if stage in self._stages:
            done, leaves = self._stages[stage]
            self._stages[stage] = done, leaves + jax.tree.leaves(state)[len(leaves) :]

    def _restored(self, like: Any, saved: list[np.ndarray]) -> Any:
        leaves, structure = jax.tree.flatten(like)
        if len(leaves) != len(saved):
            raise JaxtreeError(f"{self._path}: this is the checkpoint of another optimizer")
        return jax.tree.unflatten(structure, list(map(_unstored, leaves, saved)))

    def _keep(self, stage: str, done: int, state: Any) -> None:
        if self._path is None:
            self._due = np.inf
            return
        with self._writing:
            self._write(self._path, stage, done, state)

    def _write(self, path: Location, stage: str, done: int, state: Any) -> None:
        start, stages = time.monotonic(), self._stages
        stages[stage] = done, list(map(_storable, jax.tree.leaves(state)))
        sizes = {name: (count, len(leaves)) for name, (count, leaves) in stages.items()}
        arrays = {f"{k}.{i}": a for k, (_, leaves) in stages.items() for i, a in enumerate(leaves)}
        header = {"fingerprint": self._fingerprint, "stages": sizes, "search": self._search}
        write_archive(path, "checkpoint", header, arrays)
        self._due = start + max(_WORK_PER_WRITE * (time.monotonic() - start), _LEAST_PAUSE)


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _storable(leaf: Any) -> np.ndarray:
    """An archive holds neither JAX's random keys nor floats that NumPy lacks, such as bfloat16."""
    values = np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
    return values if values.dtype.isbuiltin != 2 else values.astype(np.float32)


def _unstored(like: Any, saved: np.ndarray) -> Any:
    if _is_key(like):
        return jax.random.wrap_key_data(saved, impl=jax.random.key_impl(like))  # type: ignore[arg-type]
    return saved.astype(like.dtype, copy=False) if hasattr(like, "ndim") else saved.item()
