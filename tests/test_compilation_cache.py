import os
import subprocess
import sys
import time
import zlib

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

import jaxtree as jt

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses XDG's variable, and modes")


@pytest.fixture(autouse=True)
def own(tmp_path, monkeypatch):
    """Starts with no cache, and gives the default folder."""
    folder, seconds = (
        jax.config.jax_compilation_cache_dir,
        jax.config.jax_persistent_cache_min_compile_time_secs,
    )
    monkeypatch.setattr(os, "environ", os.environ | {"XDG_CACHE_HOME": str(tmp_path)})
    os.environ.pop("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", None)
    compilation_cache.set_cache_dir(None)
    yield tmp_path / "jaxtree"
    compilation_cache.set_cache_dir(folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", seconds)
    compilation_cache.reset_cache()


def hits():
    """Runs one function as a new process would, and gives how often it came from the cache."""
    events = []

    def listen(event, **_):
        events.append(event)

    jax.monitoring.register_event_listener(listen)
    assert jax.jit(lambda x: 3 * x + 1)(np.float32(2)) == 7
    jax.monitoring.unregister_event_listener(listen)
    return events.count("/jax/compilation_cache/cache_hits")


def entries(folder):
    return sorted(folder.glob("*-cache"))


@pytest.mark.parametrize("kept", [0, 1, 100, -1])
def test_code_is_reused_and_a_cut_entry_is_compiled_again(own, kept):
    assert jt.cache_compiled_code() == own
    assert (hits(), hits()) == (0, 1)
    jt.cache_compiled_code()
    assert hits() == 1
    for entry in entries(own):
        entry.write_bytes(entry.read_bytes()[:kept])
    jt.cache_compiled_code()
    assert (hits(), hits()) == (0, 1)


@pytest.mark.parametrize(("place", "mode"), [("jaxtree", 0o777), ("jaxtree", 0o1777), (".", 0o757)])
def test_a_folder_that_others_can_change_is_not_used(own, tmp_path, place, mode):
    jt.cache_compiled_code()
    hits()
    (tmp_path / place).chmod(mode)
    with pytest.warns(UserWarning, match="other users can write to"):
        assert jt.cache_compiled_code() is None
    assert hits() == 0


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="needs to give files away")
def test_another_users_entry_folder_or_group_is_not_trusted(own):
    jt.cache_compiled_code()
    hits()
    os.chown(entries(own)[0], 12345, -1)
    jt.cache_compiled_code()
    assert hits() == 0
    own.chmod(0o770)
    assert jt.cache_compiled_code() == own  # the user's own group
    for owner, group in [(12345, 0), (0, 12345)]:
        os.chown(own, owner, group)
        with pytest.warns(UserWarning, match="other users can write to"):
            assert jt.cache_compiled_code(own) is None


def test_an_entry_that_others_can_change_is_not_used(own):
    jt.cache_compiled_code()
    hits()
    own.chmod(0o755)
    entries(own)[0].chmod(0o666)
    jt.cache_compiled_code()
    assert hits() == 0


def test_the_entries_used_longest_ago_go_first(own, tmp_path):
    entry = zlib.compress(bytes(1000), 0)
    for folder in (own, tmp_path / "jax"):
        folder.mkdir(mode=0o700)
        (folder / "notes").write_bytes(bytes(9000))
        for name, used in zip("abcd", [1, 4, 2, 3], strict=True):
            (folder / f"{name}-cache").write_bytes(entry)
            os.utime(folder / f"{name}-cache", (time.time() - 3600 * used, 0))
    jt.cache_compiled_code(max_bytes=2500)
    assert [path.name for path in entries(own)] == ["a-cache", "c-cache"]
    assert (own / "notes").exists()
    compilation_cache.set_cache_dir(str(tmp_path / "jax"))
    assert jt.cache_compiled_code(max_bytes=0) == tmp_path / "jax"
    assert len(entries(tmp_path / "jax")) == 4


def test_it_works_before_jax_is_imported(own):
    script = """
import sys, jaxtree as jt
jt.cache_compiled_code()
assert "jax" not in sys.modules
import jax
jax.jit(lambda x: x + 1)(1)
"""
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    subprocess.run([sys.executable, "-c", script], env=os.environ, check=True)
    assert entries(own)


def test_an_unusable_folder_leaves_the_program_running(own, tmp_path):
    own.write_text("a file")
    assert jt.cache_compiled_code() is None
    with pytest.warns(UserWarning, match="compiled code is not kept"):
        assert jt.cache_compiled_code(own) is None
    assert (hits(), hits()) == (0, 0)
