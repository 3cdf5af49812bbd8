"""Writing a file or a folder so that a failure leaves the old one whole.

The new one is made in a hidden scratch folder beside it, which the writer keeps locked. The lock
ends with the process, so a later writer can tell what a killed one left, and removes it.
"""

import os
import platform
import shutil
import sys
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from jaxtree.errors import JaxtreeError

Location = str | os.PathLike[str]

_PREFIX, _SUFFIX = ".jaxtree-", ".part"
_THIS_HOST = f"{_PREFIX}{zlib.crc32(os.fsencode(platform.node())):08x}-"
_ABANDONED_AFTER = 24 * 3600  # seconds without a change, where no lock can tell
_MANY_FILES = 1000

_in_use: set[Path] = set()
_crowded: set[Path] = set()  # folders too large to search again before each write


@contextmanager
def replacing(path: Location) -> Iterator[Path]:
    """A free name near `path`. What is made there takes its place if all goes well."""
    target = Path(os.path.realpath(path))
    scratch = target.parent / f"{_THIS_HOST}{uuid.uuid4().hex}{_SUFFIX}"
    _in_use.add(scratch)
    try:
        _remove_abandoned(target.parent)
        scratch.mkdir()
        with ExitStack() as lock:
            with suppress(OSError):  # not every file system has locks
                lock.enter_context(_locked(scratch, wait=True))
            yield scratch / "new"
            (scratch / "new").replace(target)
    except OSError as error:
        raise JaxtreeError(f"{path}: cannot write: {error.strerror or error}") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        _in_use.discard(scratch)


@contextmanager
def atomic_write(path: Location) -> Iterator[BinaryIO]:
    """Open a scratch file that takes the place of `path` once it is complete and on disk."""
    with replacing(path) as scratch:
        is_there = Path(path).exists() or os.path.lexists(os.path.realpath(path))  # a loop of links
        if is_there and not Path(path).is_file():
            raise OSError("it is not a regular file")
        with scratch.open("xb") as file:
            if is_there:
                shutil.copymode(path, scratch)
            yield file
            file.flush()
            os.fsync(file.fileno())


def discard_unfinished() -> None:
    """Remove all that this process is writing, before it exits without unwinding the stack."""
    for scratch in list(_in_use):
        shutil.rmtree(scratch, ignore_errors=True)


def _remove_abandoned(folder: Path) -> None:
    if folder in _crowded or not os.access(folder, os.R_OK):
        return
    names = os.listdir(folder)  # noqa: PTH208 (a Path for each name takes ten times as long)
    if len(names) > _MANY_FILES:
        _crowded.add(folder)
    for name in names:
        if name.startswith(_PREFIX) and name.endswith(_SUFFIX):
            with suppress(OSError):  # its writer is alive, or it is gone already
                if _is_abandoned(folder / name):
                    shutil.rmtree(folder / name)


def _is_abandoned(scratch: Path) -> bool:
    contents = list(scratch.iterdir())
    try:
        # An empty one may be about to be locked, and another host's lock may not show here.
        if contents and scratch.name.startswith(_THIS_HOST):
            with _locked(scratch, wait=False):
                return True
    except BlockingIOError:
        return False
    except OSError:
        pass
    changed = max(each.stat().st_mtime for each in [scratch, *contents])
    return time.time() - changed > _ABANDONED_AFTER


@contextmanager
def _locked(folder: Path, *, wait: bool) -> Iterator[None]:
    if sys.platform == "win32":
        raise OSError("a folder cannot be locked")
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)
