"""Small factorisations gain nothing from threads, and on a busy machine wait long for them."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

from threadpoolctl import ThreadpoolController

LEAST_THREADED_ROWS = 1500

_controller = cache(ThreadpoolController)


def threads_for(rows: int) -> AbstractContextManager:
    """A context in which BLAS has one thread, if its matrices have few `rows`."""
    return (
        _controller().limit(limits=1, user_api="blas")
        if rows < LEAST_THREADED_ROWS
        else nullcontext()
    )
