"""NumPy archives with a JSON header, written atomically and read without running any code."""

import json
import tokenize
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.files import Location, atomic_write

Header = dict[str, Any]

VERSION = 2

_DAMAGE = (
    *(zipfile.BadZipFile, EOFError, RuntimeError),  # from the archive
    *(SyntaxError, tokenize.TokenError, MemoryError, OverflowError),  # from an array's header
    *(ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError),  # from ours
)


def write_archive(path: Location, kind: str, header: Header, arrays: Mapping[str, Any]) -> None:
    whole = {"format": "jaxtree", "version": VERSION, "kind": kind, "arrays": list(arrays)} | header
    with atomic_write(path) as file:
        np.savez(file, header=np.frombuffer(json.dumps(whole).encode(), np.uint8), **arrays)


@contextmanager
def read_archive(path: Location, *kinds: str) -> Iterator[tuple[Header, dict[str, np.ndarray]]]:
    """The header and the arrays. Any error in making sense of them is the file's fault."""
    try:
        with Path(path).open("rb") as file, zipfile.ZipFile(file) as archive:
            header = json.loads(_array(archive, "header").tobytes())
            if header["format"] != "jaxtree":
                raise ValueError("another program's header")
            if header["version"] not in range(1, VERSION + 1):
                raise JaxtreeError(f"it has format version {header['version']}; upgrade jaxtree")
            if header["kind"] not in kinds:
                raise JaxtreeError(f"it holds a {header['kind']}, not a {kinds[0]}")
            yield header, {name: _array(archive, name) for name in header["arrays"]}
    except JaxtreeError as error:
        raise JaxtreeError(f"{path}: {error}") from error
    except OSError as error:
        raise JaxtreeError(f"{path}: cannot read: {error.strerror or error}") from error
    except _DAMAGE as error:
        raise JaxtreeError(
            f"{path}: not a jaxtree {kinds[0]} file, or damaged ({error!r})"
        ) from error


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    member = archive.getinfo(f"{name}.npy")
    if member.compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"{name} is compressed")
    with archive.open(member) as file:
        values = np.lib.format.read_array(file, allow_pickle=False)
        if file.read(1):  # reaching the end is what checks the checksum
            raise ValueError(f"{name} is longer than its shape")
    return values
