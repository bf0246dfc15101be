import errno
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import fs_spark
from fs_spark.runs import commit
from tests.storage.fault_injection import NEW_CORPUS, OLD_CORPUS, run_killed_driver
from tests.support import ON_WINDOWS, posix_only, run_command


def test_an_existing_run_is_replaced_only_with_overwrite(tmp_path):
    fs_spark.select(OLD_CORPUS, tmp_path / "run")
    with pytest.raises(fs_spark.UserError, match="overwrite=True"):
        fs_spark.select(NEW_CORPUS, tmp_path / "run")
    assert "new" in fs_spark.select(NEW_CORPUS, tmp_path / "run", overwrite=True).terms()
    assert os.listdir(tmp_path) == ["run"]


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_a_directory_that_is_not_a_run_is_never_replaced(name, tmp_path):
    (tmp_path / name).write_text("{}")
    with pytest.raises(fs_spark.UserError, match="never replaced"):
        fs_spark.select(OLD_CORPUS, tmp_path, overwrite=True)
    assert os.listdir(tmp_path) == [name]


def test_a_run_that_contains_an_input_or_user_files_is_not_replaced(tmp_path):
    fs_spark.tokenize(OLD_CORPUS, tmp_path / "run")
    if not ON_WINDOWS:  # Symlinks need administrator rights there, so a different letter case is the alias.
        (tmp_path / "link").symlink_to(tmp_path / "run/tokens.parquet")
    with pytest.raises(fs_spark.UserError, match="contains this job's input"):
        fs_spark.select(tmp_path / ("RUN/tokens.parquet" if ON_WINDOWS else "link"), tmp_path / "run", overwrite=True)
    (tmp_path / "run/notes.txt").write_text("mine")
    with pytest.raises(fs_spark.UserError, match="notes.txt"):
        fs_spark.select(NEW_CORPUS, tmp_path / "run", overwrite=True)


@pytest.mark.parametrize(
    "can_exchange", [pytest.param(True, marks=posix_only("Windows cannot exchange directories")), False]
)
def test_a_driver_killed_at_any_step_leaves_a_complete_run(can_exchange, tmp_path):
    out = tmp_path / "run"
    top_terms = set()
    for step in range(1, 40):
        fs_spark.select(OLD_CORPUS, out, overwrite=True)
        # The job has removed the temporary files of the previously killed job.
        assert [name for name in os.listdir(tmp_path) if "previous" not in name] == ["run"]
        exit_status = run_killed_driver(out, step, can_exchange)
        top_terms.add(fs_spark.load(out).terms()[0])
        if can_exchange:
            assert len(pd.read_parquet(out / "features.parquet")) == 12
        if exit_status != (9 if ON_WINDOWS else -signal.SIGKILL):
            break
    assert (exit_status, top_terms, step > 6) == (0, {"old", "new"}, True)


@pytest.mark.parametrize("successful_write_count", range(5))
def test_a_full_disk_leaves_the_previous_run_and_nothing_else(successful_write_count, tmp_path, monkeypatch):
    fs_spark.select(OLD_CORPUS, tmp_path / "run")
    remaining_writes = iter(range(successful_write_count))

    def fsync_until_full(_):
        if next(remaining_writes, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync_until_full)
    with pytest.raises((OSError, fs_spark.UserError), match="No space left"):
        fs_spark.select(NEW_CORPUS, tmp_path / "run", overwrite=True)
    assert (os.listdir(tmp_path), fs_spark.load(tmp_path / "run").terms()[0]) == (["run"], "old")


def test_exactly_one_of_two_concurrent_jobs_commits(tmp_path, monkeypatch):
    barrier = threading.Barrier(2)
    real_commit = commit.commit_run

    def wait_then_commit(*arguments):
        barrier.wait(60)
        real_commit(*arguments)

    monkeypatch.setattr(commit, "commit_run", wait_then_commit)
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(job, OLD_CORPUS, tmp_path / "run") for job in (fs_spark.select, fs_spark.tokenize)]
    (committed_run,) = (future.result() for future in futures if not isinstance(future.exception(), fs_spark.UserError))
    assert (os.listdir(tmp_path), fs_spark.load(tmp_path / "run").manifest) == (["run"], committed_run.manifest)


def test_a_temporary_run_is_removed_when_garbage_collected():
    path = (run := fs_spark.select(OLD_CORPUS)).path
    assert os.path.exists(path)
    del run
    assert not os.path.exists(path)


def test_a_backup_does_not_allow_overwriting_a_user_directory(tmp_path):
    fs_spark.select(OLD_CORPUS, tmp_path / ".run.previous")
    (tmp_path / "run").mkdir()
    (tmp_path / "run/notes.txt").write_text("mine")
    with pytest.raises(fs_spark.UserError, match="notes.txt"):
        fs_spark.select(NEW_CORPUS, tmp_path / "run", overwrite=True)


def test_a_run_object_raises_after_its_directory_is_overwritten(tmp_path):
    stale_run = fs_spark.select(OLD_CORPUS, tmp_path / "run")
    fs_spark.select(NEW_CORPUS, tmp_path / "run", overwrite=True)
    for use_run in (stale_run.terms, lambda: fs_spark.vectorize(OLD_CORPUS, features=stale_run)):
        with pytest.raises(fs_spark.UserError, match="has been replaced"):
            use_run()


@posix_only("Windows has no fork")
def test_a_forked_child_does_not_remove_the_temporary_run():
    script = f"import os, sys, fs_spark; run = fs_spark.select({OLD_CORPUS.to_pydict()!r})\n"
    script += "if not os.fork(): sys.exit()\nos.wait(); print(run.terms()[0], run.path)"
    term, path = run_command("-c", script, program="python").stdout.split()
    assert (term, os.path.exists(path)) == ("old", False)
