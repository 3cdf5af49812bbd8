"""Writing a file or a folder so that a failure leaves the old one whole."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from jaxtree.errors import JaxtreeError

Location = str | os.PathLike[str]


@contextmanager
def replacing(path: Location) -> Iterator[Path]:
    """A free name beside `path`. What is made there takes its place if all goes well."""
    target = Path(path).resolve()
    scratch = target.parent / f".{uuid.uuid4().hex}.part"
    try:
        yield scratch
        scratch.replace(target)
    except OSError as error:
        raise JaxtreeError(f"{path}: cannot write: {error.strerror or error}") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        with suppress(OSError):
            scratch.unlink()


@contextmanager
def atomic_write(path: Location) -> Iterator[BinaryIO]:
    """Open a scratch file that takes the place of `path` once it is complete and on disk."""
    with replacing(path) as scratch:
        if Path(path).exists() and not Path(path).is_file():
            raise OSError("it is not a regular file")
        with scratch.open("xb") as file:
            if Path(path).exists():
                shutil.copymode(path, scratch)
            yield file
            file.flush()
            os.fsync(file.fileno())
