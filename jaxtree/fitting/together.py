"""Running independent fits, such as restarts, folds or classes, on all the cores."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, TypeVar

import jax

from jaxtree.packing.machine import machine

Result = TypeVar("Result")


class _Worker(threading.local):
    number = 0
    stop: threading.Event | None = None


_worker = _Worker()


def together(fit: Callable[[Any], Result], items: Iterable[Any]) -> Iterator[Result]:
    """As `map`, with a thread for each core. An error or Ctrl-C stops them all."""
    items = list(items)
    threads = min(machine().threads, len(items))
    if threads < 2 or _worker.stop is not None:
        yield from map(fit, items)
        return
    stop, numbers = threading.Event(), itertools.count()
    errors: list[BaseException] = []
    x64, device = jax.enable_x64.value, jax.default_device.value

    def begin() -> None:
        _worker.number, _worker.stop = next(numbers), stop

    def work(item: Any) -> Result:
        try:
            end_if_stopped()
            with jax.enable_x64(x64), jax.default_device(device):  # a thread has its own settings
                return fit(item)
        except BaseException as error:
            errors.append(error)
            stop.set()
            raise

    with ThreadPoolExecutor(threads, "jaxtree-fit", begin) as pool:
        try:
            yield from pool.map(work, items)
        except CancelledError:
            raise errors[0] from None
        finally:
            stop.set()


def is_first_worker() -> bool:
    """Whether this thread is the one to show progress."""
    return _worker.number == 0


def end_if_stopped() -> None:
    """For a long loop to call at each step."""
    if _worker.stop is not None and _worker.stop.is_set():
        raise CancelledError
