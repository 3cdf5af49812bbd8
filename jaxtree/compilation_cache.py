"""Keeping compiled code between runs, in JAX's persistent cache.

JAX runs whatever it finds there, never replaces an entry that was cut short, and can limit the
size only by locking and searching the folder at every entry. So the folder is checked beforehand.
"""

import importlib
import os
import stat
import sys
import time
import warnings
from contextlib import suppress
from pathlib import Path

import platformdirs

from jaxtree.errors import check_count
from jaxtree.files import Location

_FOLDER_VARIABLE = "JAX_COMPILATION_CACHE_DIR"
_THRESHOLD_VARIABLE = "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"
_ZSTD_MARK = b"\x28\xb5\x2f\xfd"
_ON_DISK_AFTER = 60  # seconds, in which a power cut can still damage a new entry


def cache_compiled_code(folder: Location | None = None, *, max_bytes: int = 2**28) -> Path | None:
    """Keep compiled code on disk, so that the next run of this program need not compile it.

    Call it once, before the first fit or query. It holds for all JAX code in this process and in
    those that it starts. Damaged entries are removed, to be compiled again. A folder that other
    users can write to is not used, with a warning, since they could put any code there.

    Args:
        folder: Where to keep the code. By default it is the folder that JAX has been given, as by
            `JAX_COMPILATION_CACHE_DIR`, or else the user's cache folder for jaxtree.
        max_bytes: The entries used longest ago are removed, now, until the rest fit in this. A
            folder that was given to JAX may serve other programs, and is left to JAX's own limit.

    Returns:
        The local folder in use, or None if there is none.
    """
    check_count("max_bytes", max_bytes, 0)
    own = platformdirs.user_cache_path("jaxtree", appauthor=False) if folder is None else folder
    given = _given_to_jax() if folder is None else None
    if given is not None and (not given or "://" in given):  # switched off, or not on this machine
        return None
    path = Path(os.path.realpath(given or own))
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if exposed := _writable_by_others(path):
            raise PermissionError(f"other users can write to {exposed}")
        _tidy(path, max_bytes if path == Path(os.path.realpath(own)) else None)
    except OSError as error:
        # A home folder that cannot be written, as in many containers, is nobody's mistake.
        if folder is not None or given or error.errno is None:
            reason = error.strerror or error
            warnings.warn(f"compiled code is not kept in {path}: {reason}", stacklevel=2)
        _give_to_jax(None)
        return None
    _give_to_jax(str(path))
    return path


def _given_to_jax() -> str | None:
    if jax := sys.modules.get("jax"):
        return jax.config.jax_compilation_cache_dir
    return os.environ.get(_FOLDER_VARIABLE)


def _give_to_jax(folder: str | None) -> None:
    """JAX reads the variables when it is imported, so there is no need to import it now."""
    if folder is not None:
        os.environ[_FOLDER_VARIABLE] = folder
    else:
        os.environ.pop(_FOLDER_VARIABLE, None)
    seconds = os.environ.setdefault(_THRESHOLD_VARIABLE, "0")
    if jax := sys.modules.get("jax"):
        from jax.experimental.compilation_cache import compilation_cache

        compilation_cache.set_cache_dir(folder)
        compilation_cache.reset_cache()
        jax.config.update("jax_persistent_cache_min_compile_time_secs", float(seconds))


def _writable_by_others(folder: Path) -> Path | None:
    """The folder, if others can add to it, or one above it in which they can swap it."""
    for place in [folder, *folder.parents]:
        status = place.stat()
        # In a sticky folder, such as /tmp, nobody can move another's files.
        is_guarded = place != folder and status.st_mode & stat.S_ISVTX
        if _is_foreign(status) or (_is_open(status) and not is_guarded):
            return place
    return None


def _is_foreign(status: os.stat_result) -> bool:
    """Whether a file belongs to neither this user nor the system."""
    return sys.platform != "win32" and status.st_uid not in (os.geteuid(), 0, _system_owner())


def _system_owner() -> int:
    # Not 0 inside a user namespace.
    return Path("/").stat().st_uid


def _is_open(status: os.stat_result) -> bool:
    """Whether a file's permissions let others write. Many systems give each user a group."""
    if sys.platform == "win32":
        return False
    import grp
    import pwd

    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) == stat.S_IWGRP:
        with suppress(KeyError):
            group, user = grp.getgrgid(status.st_gid), pwd.getpwuid(os.geteuid()).pw_name
            return {group.gr_name, *group.gr_mem} != {user}
    return bool(status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def _tidy(folder: Path, max_bytes: int | None) -> None:
    """Remove the entries that are damaged, that others could change, or that are past the limit."""
    stamp, started = folder / ".checked", time.time()
    checked = stamp.stat().st_mtime if stamp.exists() else 0
    others_can_enter = folder.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH)
    entries = []
    for entry in folder.glob("*-cache"):
        with suppress(FileNotFoundError):  # another process is tidying too
            if entry.is_file():
                entries.append((entry, entry.stat()))
    entries.sort(key=lambda pair: max(pair[1].st_atime, pair[1].st_mtime), reverse=True)
    total = 0
    for entry, status in entries:
        with suppress(FileNotFoundError):
            if (
                (max_bytes is not None and total + status.st_size > max_bytes)
                or _is_foreign(status)
                or (others_can_enter and _is_open(status))
                or (status.st_ctime > checked - _ON_DISK_AFTER and _is_damaged(entry.read_bytes()))
            ):
                entry.unlink()
            else:
                total += status.st_size
    stamp.touch()
    os.utime(stamp, (started, started))


def _is_damaged(entry: bytes) -> bool:
    """JAX compresses an entry with Zstandard if that is installed, and otherwise with zlib."""
    for name in ["compression.zstd", "zstandard"] if entry.startswith(_ZSTD_MARK) else ["zlib"]:
        try:
            importlib.import_module(name).decompress(entry)
        except ImportError:
            continue
        except Exception:  # each library has an error of its own
            return True
        break
    return False
