"""The bytes and text of a file, a compressed file or standard input."""

import bz2
import gzip
import io
import lzma
import os
import re
import stat
import sys
import zlib
from pathlib import Path
from typing import Any

from jaxtree.errors import JaxtreeError
from jaxtree.files import atomic_write

MAX_FILE_SIZE = 2**30
"""The most bytes in one file, after decompression."""

COMPRESSORS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
STANDARD_INPUT = Path("-")
_NOT_DATA = re.compile(
    r"\..*|(?:README|LICEN[CS]E|NOTICE|COPYING)(?:-[\w-]+)?(?:\.txt|\.md|\.rst)?"
)


def ending(path: Path) -> str:
    """The ending that tells what a file holds: `.tsv` for `glycans.TSV.gz`."""
    plain = path.with_suffix("") if path.suffix.lower() in COMPRESSORS else path
    return plain.suffix.lower()


def describe(path: Path) -> str:
    """How a message refers to a file."""
    return "standard input" if path == STANDARD_INPUT else str(path)


def read_bytes(path: Path) -> bytes:
    """A file's contents, decompressed if its name says so."""
    try:
        if path == STANDARD_INPUT:
            return _limited(sys.stdin.buffer)
        _check_size(path.stat().st_size)
        with path.open("rb") as file:
            if (compressor := COMPRESSORS.get(path.suffix.lower())) is None:
                return _limited(file)
            with compressor.open(file) as stream:
                # Seeking decompresses and keeps nothing, so a bomb is refused in little memory.
                _check_size(stream.seek(MAX_FILE_SIZE + 1))
                stream.seek(0)
                return stream.read()
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise JaxtreeError(f"cannot read: {getattr(error, 'strerror', None) or error}") from None


def decode(data: bytes, encoding: str) -> str:
    """Text with `\\n` for every kind of line end, and without a byte order mark."""
    advice = "save it as UTF-8 text, or name its encoding (such as cp1252 or utf-16)"
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except LookupError:
        raise JaxtreeError(f"unknown encoding {encoding!r}") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise JaxtreeError(f"line {line} is not in the encoding {encoding}: {advice}") from None
    if "\0" in text:
        raise JaxtreeError(f"it holds zero bytes, so it is not {encoding} text: {advice}")
    # Files joined by `cat` keep their marks.
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n")


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 atomically, compressed if the name says so."""
    try:
        data = text.encode()
    except UnicodeError as error:
        raise JaxtreeError(f"{path}: cannot write: {error}") from None
    compressor = COMPRESSORS.get(path.suffix.lower())
    with atomic_write(path) as file:
        file.write(compressor.compress(data) if compressor else data)


def is_folder(path: Path) -> bool:
    """Whether this is a folder. It must exist."""
    try:
        return path != STANDARD_INPUT and stat.S_ISDIR(path.stat().st_mode)
    except OSError as error:
        raise JaxtreeError(f"{path}: cannot read: {error.strerror}") from None


def files_under(folder: Path) -> list[Path]:
    """The files at any depth, sorted, apart from hidden ones and the notes that come with data."""

    def refuse(error: OSError) -> None:
        raise JaxtreeError(f"{error.filename}: cannot read: {error.strerror}")

    files, seen = [], set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if (place := Path(parent).resolve()) in seen:  # by way of a link
            folders.clear()
            continue
        seen.add(place)
        files += [Path(parent, name) for name in names if not _NOT_DATA.fullmatch(name)]
    return sorted(files)


def _limited(file: Any) -> bytes:
    contents = io.BytesIO()
    while chunk := file.read(2**22):
        _check_size(contents.tell() + len(chunk))
        contents.write(chunk)
    return contents.getvalue()


def _check_size(size: int) -> None:
    if size > MAX_FILE_SIZE:
        raise JaxtreeError(
            f"it holds more than the limit of {MAX_FILE_SIZE:,} bytes; split it into several files"
        )
