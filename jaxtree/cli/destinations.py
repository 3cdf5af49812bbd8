"""The files that a command writes. They are checked before any work starts."""

import os
import stat
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import click

TABLES = (".tsv", ".csv", ".xlsx", ".tab")


class Destination(click.Path):
    """A file to write.

    Args:
        holds: What is written there, for messages.
        endings: Which of the endings that promise a format it may have. None leaves that open.
        text: Whether it is text, which can be compressed.
    """

    def __init__(
        self, holds: str = "", endings: Collection[str] | None = None, *, text: bool = False
    ) -> None:
        super().__init__(dir_okay=False, readable=False, path_type=Path)
        self.holds, self.endings, self.text = holds, endings, text

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path: Any = super().convert(value, param, ctx)
        if str(path) in ("-", ".") or (path.exists() and not path.is_file()):
            self.fail("give the name of a regular file", param, ctx)
        folder = Path(os.path.realpath(path)).parent if path.is_symlink() else path.parent
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            self.fail(f"the folder {folder} is missing or cannot be written", param, ctx)
        return path

    def check_ending(self, path: Path) -> None:
        """Refuse a name whose ending promises another format than the file would have."""
        from jaxtree.formats import registry, sources

        if self.endings is None:
            return
        ending, last = sources.ending(path), path.suffix.lower()
        promises = ending in (*TABLES, *registry.OTHER_ENDINGS, *registry.BY_ENDING)
        if promises and ending not in self.endings:
            raise click.UsageError(
                f"{path}: {self.holds} cannot be written as {ending}; use another ending"
            )
        if last in sources.COMPRESSORS and (not self.text or ending in (".xlsx", ".npy")):
            raise click.UsageError(f"{path}: only text is compressed; leave out {last}")


MODEL_FILE = Destination("a model", [".npz", ".zip"])
CHECKPOINT_FILE = Destination("a checkpoint", [".npz", ".zip"])


def refuse_overwriting(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Refuse an output that is an input or another output, by whatever name or link."""
    written = dict.fromkeys(_redirected(sys.stdout), "standard output")
    for path in outputs:
        if (file := _identity(path)) in written:
            raise click.UsageError(f"{path} is already an output, as {written[file]}")
        written[file] = str(path)
    for path in inputs if written else ():
        is_piped = str(path) == "-"
        for file in _redirected(sys.stdin) if is_piped else [_identity(path)]:
            if file in written:
                name = "standard input" if is_piped else path
                raise click.UsageError(f"{written[file]} is already an input, as {name}")


def is_same_file(one: Path, other: Path) -> bool:
    """Whether two names lead to one file."""
    return _identity(one) == _identity(other)


def _identity(path: Path) -> object:
    """Equal for two names of one file, whether or not it exists yet."""
    try:
        status = path.stat()
    except OSError:
        return os.path.normcase(os.path.realpath(path))
    return status.st_dev, status.st_ino


def _redirected(stream: IO) -> list[object]:
    """The identity of the file behind a standard stream, if there is one."""
    with suppress(OSError):
        status = os.fstat(stream.fileno())
        if stat.S_ISREG(status.st_mode):
            return [(status.st_dev, status.st_ino)]
    return []
