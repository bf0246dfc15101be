import os
import time

import numpy as np
import pytest

from fs_spark.native import cache
from tests.support import posix_only, run_command

ENTRY_NAME = f"dictionary-{'0' * 32}"


@pytest.fixture
def load_entry(tmp_path, monkeypatch):
    """A function that reads or builds a one-number entry with an empty in-memory cache, and returns the number."""
    monkeypatch.setenv("FS_SPARK_CACHE", str(tmp_path))

    def load_or_build(number, name=ENTRY_NAME):
        monkeypatch.setattr(cache, "_entries", {})
        return cache.get_or_build(name, lambda: [np.array([number])])[0][0]

    return load_or_build


@posix_only("Windows has no owners and modes")
@pytest.mark.parametrize("target", [".", ENTRY_NAME])
def test_an_entry_writable_by_another_user_is_not_loaded(load_entry, target, tmp_path):
    assert (load_entry(1), load_entry(2)) == (1, 1)
    (tmp_path / target).chmod(0o777)
    assert load_entry(3) == 3


def test_eviction_removes_idle_and_excess_entries_but_no_other_files(load_entry, tmp_path, monkeypatch):
    names = [f"dictionary-{digit * 32}" for digit in "1234"]
    (tmp_path / "notes.txt").touch()
    for idle_days, name in zip((100, 2, 1), names, strict=False):
        load_entry(0, name)
        os.utime(tmp_path / name, (time.time() - idle_days * 86_400,) * 2)
    os.utime(tmp_path / "notes.txt", (0, 0))
    assert sorted(os.listdir(tmp_path)) == [*names[1:3], "notes.txt"]
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 2 * (tmp_path / names[1]).stat().st_size)
    load_entry(0, names[3])
    assert sorted(os.listdir(tmp_path)) == [*names[2:], "notes.txt"]


def test_building_an_entry_during_a_concurrent_first_kernel_call_does_not_deadlock():
    script = """
import os, threading, time, numpy as np
from fs_spark.native import cache
from fs_spark.utils import grouping
def call_kernel():
    grouping.group_indices(np.zeros(1, np.uint32), 1)
kernel_thread = threading.Thread(target=call_kernel)
def build():
    kernel_thread.start()
    time.sleep(0.5)
    call_kernel()
    kernel_thread.join(0)
    raise LookupError
try:
    cache.get_or_build("never-written", build)
except LookupError:
    kernel_thread.join()
    print("ended")
"""
    assert run_command("-c", script, program="python").stdout == "ended\n"
