"""Writing a file so that a failure leaves the old one whole."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from jaxtree.errors import JaxtreeError


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a scratch file that takes the place of `path` once it is complete and on disk."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise JaxtreeError(f"{path}: cannot write: it is not a regular file")
    scratch = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with scratch.open("xb") as file:
            if target.exists():
                shutil.copymode(target, scratch)
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(target)
    except OSError as error:
        raise JaxtreeError(f"{path}: cannot write: {error.strerror or error}") from error
    finally:
        if scratch.exists():
            scratch.unlink()
