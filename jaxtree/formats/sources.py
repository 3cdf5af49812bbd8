"""The bytes and text of a file, a compressed file or standard input."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import stat
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.files import atomic_write
from jaxtree.formats.parsing.records import MAX_RECORD_LENGTH, too_large

MAX_FILE_SIZE = 2**31
"""The most bytes in one file, after decompression."""

BLOCK_SIZE = 2**19
"""The bytes that are parsed at a time: few enough for their arrays to stay in the cache."""

COMPRESSORS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
STANDARD_INPUT = Path("-")
_NOT_DATA = re.compile(
    r"(?:\.|~\$).*|Thumbs\.db|desktop\.ini|"  # hidden, on one system or another
    r"(?:README|LICEN[CS]E|NOTICE|COPYING)(?:-[\w-]+)?(?:\.txt|\.md|\.rst)?"
)


def ending(path: Path) -> str:
    """The ending that tells what a file holds: `.tsv` for `glycans.TSV.gz`."""
    plain = path.with_suffix("") if path.suffix.lower() in COMPRESSORS else path
    return plain.suffix.lower()


def describe(path: Path) -> str:
    """How a message refers to a file."""
    return "standard input" if path == STANDARD_INPUT else str(path)


def chunks(path: Path, limited: bool = True) -> Iterator[bytes]:
    """A file's contents, decompressed if its name says so. `limited` applies `MAX_FILE_SIZE`."""
    try:
        if limited and path != STANDARD_INPUT:
            check_size(path.stat().st_size)
        size = 0
        with _opened(path) as stream:
            while chunk := stream.read(BLOCK_SIZE):
                before, size = size, size + len(chunk)
                if limited:
                    check_size(size)
                    if before < MAX_FILE_SIZE // 32 <= size and path.suffix.lower() in COMPRESSORS:
                        # Seeking keeps nothing, so a bomb is refused before it fills the memory.
                        with _opened(path) as ahead:
                            check_size(ahead.seek(MAX_FILE_SIZE + 1))
                yield chunk
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise JaxtreeError(f"cannot read: {getattr(error, 'strerror', None) or error}") from None


def texts(path: Path, encoding: str | None = None, limited: bool = True) -> Iterator[str]:
    """A file's text, a chunk at a time, with `\\n` for every kind of line end."""
    return _decoded(chunks(path, limited), encoding or "utf-8")


def whole_lines(stretches: Iterable[str]) -> Iterator[str]:
    """Consecutive texts in blocks that end where a line does, without byte order marks."""

    def unmarked(block: str) -> str:
        # Files joined by `cat` keep their marks.
        return (
            block.removeprefix("\ufeff").replace("\n\ufeff", "\n") if "\ufeff" in block else block
        )

    waiting: list[str] = []
    for text in stretches:
        for start in range(0, len(text), BLOCK_SIZE):
            lines, newline, rest = text[start : start + BLOCK_SIZE].rpartition("\n")
            if newline:
                yield unmarked("".join([*waiting, lines, newline]))
                waiting = []
            waiting.append(rest)
            if sum(map(len, waiting)) > MAX_RECORD_LENGTH:
                raise JaxtreeError(too_large())
    if last := "".join(waiting):
        yield unmarked(last)


@contextmanager
def writing(path: Path) -> Iterator[Any]:
    """A text stream that replaces `path` once it is complete, compressed if the name says so."""
    compressor = COMPRESSORS.get(path.suffix.lower())
    try:
        with atomic_write(path) as file:
            if compressor is gzip:  # whose header would hold the time and the scratch file's name
                stream: Any = gzip.GzipFile("", "wb", fileobj=file, mtime=0)
            else:
                stream = compressor.open(file, "wb") if compressor else nullcontext(file)
            with stream as binary:
                yield codecs.getwriter("utf-8")(binary)
    except UnicodeError as error:
        raise JaxtreeError(f"{path}: cannot write: {error}") from None


def write_text(path: Path, text: str) -> None:
    """Write a whole text, as `writing` does."""
    with writing(path) as stream:
        stream.write(text)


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


def _opened(path: Path) -> Any:
    if path == STANDARD_INPUT:
        if sys.stdin is None or sys.stdin.closed:
            raise OSError("it is closed")
        return nullcontext(sys.stdin.buffer)
    return COMPRESSORS.get(path.suffix.lower(), io).open(path, "rb")


def _decoded(data: Iterable[bytes], encoding: str) -> Iterator[str]:
    advice = "save it as UTF-8 text, or name its encoding (such as cp1252 or utf-16)"
    try:
        "".encode(encoding)  # refuses codecs that are not for text
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), True)
    except LookupError:
        raise JaxtreeError(f"unknown encoding {encoding!r}") from None
    line = 1
    for chunk in chain(data, [b""]):
        try:
            text = decoder.decode(chunk, not chunk)
        except UnicodeError as error:
            line += chunk.count(b"\n", 0, getattr(error, "start", 0))
            raise JaxtreeError(f"line {line} is not in the encoding {encoding}: {advice}") from None
        if "\0" in text:
            raise JaxtreeError(f"it holds zero bytes, so it is not {encoding} text: {advice}")
        line += int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))
        yield text


def check_size(size: int) -> None:
    """Refuse a file of so many bytes, if that is past the limit."""
    if size > MAX_FILE_SIZE:
        raise JaxtreeError(
            f"it holds more than the limit of {MAX_FILE_SIZE:,} bytes; "
            "split it into several files, or use read_pieces"
        )
