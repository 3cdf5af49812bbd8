"""What a killed writer leaves is removed by the next one, and what a live writer has is not."""

import os
import signal
import subprocess
import sys
import time

import pytest

from jaxtree import JaxtreeError, files

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs locks on folders")

WRITER = """
import signal, sys
from jaxtree import files
from jaxtree.cli import program
signal.signal(signal.SIGINT, program._stop_at_once)
with files.replacing(sys.argv[1]) as scratch:
    scratch.mkdir()
    (scratch / "shard").write_text("whole")
    print(flush=True)
    input()
"""


def writer(target):
    """A process that is halfway through writing a folder, and goes on when it gets a line."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-c", WRITER, target], **pipes)
    process.stdout.readline()
    return process


def write(path):
    with files.atomic_write(path) as file:
        file.write(b"new")


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def age(scratch):
    for path in [scratch, *scratch.iterdir()]:
        os.utime(path, (time.time() - 2 * 24 * 3600,) * 2)


def test_a_killed_writers_scratch_goes_and_a_live_ones_stays(tmp_path):
    (tmp_path / ".download.part").mkdir()
    age(tmp_path / ".download.part")
    with writer(tmp_path / "live") as live, writer(tmp_path / "killed") as killed:
        killed.kill()
        killed.wait()
        assert len(names(tmp_path)) == 3
        for scratch in tmp_path.iterdir():
            age(scratch)
        write(tmp_path / "other")
        assert len(names(tmp_path)) == 3
        live.communicate(b"\n")
    assert names(tmp_path) == [".download.part", "live", "other"]
    assert (tmp_path / "live/shard").read_text() == "whole"


def test_another_hosts_scratch_stays_until_it_is_a_day_old(tmp_path, monkeypatch):
    with writer(tmp_path / "killed") as killed:
        killed.kill()
    (scratch,) = tmp_path.iterdir()
    monkeypatch.setattr(files, "_THIS_HOST", ".jaxtree-elsewhere-")
    write(tmp_path / "other")
    assert scratch.exists()
    age(scratch)
    write(tmp_path / "other")
    assert names(tmp_path) == ["other"]


def test_two_writers_in_one_process_both_finish(tmp_path):
    with files.atomic_write(tmp_path / "outer") as file:
        write(tmp_path / "inner")
        file.write(b"outer")
    assert {path.read_text() for path in tmp_path.iterdir()} == {"new", "outer"}


def test_ctrl_c_leaves_nothing(tmp_path):
    with writer(tmp_path / "stopped") as stopped:
        stopped.send_signal(signal.SIGINT)
        assert stopped.wait() == 130
    assert names(tmp_path) == []


def test_a_loop_of_links_is_a_clear_error(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(JaxtreeError, match="not a regular file"):
        write(tmp_path / "loop")
