"""Scheduler requirements: a rerun succeeds without manual cleanup, and leaves no temporary files."""

import itertools
import json
import os
import stat
import threading
import time

import pytest

import fs_spark
from fs_spark.runs import commit, workspace
from fs_spark.storage.local import LocalPath
from tests.storage.fault_injection import KILL_AT_EVERY_STEP, NEW_CORPUS, OLD_CORPUS, kill_and_rerun
from tests.support import posix_only, run_command, write_file


@pytest.fixture(params=["local", "s3", pytest.param("hadoop", marks=pytest.mark.spark)])
def uri_template(request, tmp_path, monkeypatch):
    """A directory URI, with a {} placeholder for its name."""
    if request.param == "local":
        monkeypatch.setattr(LocalPath, "exchange", lambda *_: False)
        monkeypatch.setattr(LocalPath, "link_to", lambda *_: False)
        return f"{tmp_path}/{{}}"
    if request.param == "hadoop":
        request.getfixturevalue("spark")
        return f"viewfs://test/data/{tmp_path.name}/{{}}"
    request.getfixturevalue("bucket")
    return "s3://corpus/{}?region=us-east-1"


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_rerun_from_another_host_succeeds_after_a_driver_crash_at_any_step(uri_template, overwrite):
    # A remote overwrite has the most steps and the slowest ones, so by default every second one is tested.
    is_sampled = overwrite and "://" in uri_template and not KILL_AT_EVERY_STEP
    assert kill_and_rerun(uri_template, overwrite, itertools.count(3, 2) if is_sampled else None)


def test_a_held_lock_blocks_until_release_or_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(workspace, "LEASE_SECONDS", 0.5)
    monkeypatch.setattr(workspace, "LOCK_TIMEOUT_SECONDS", 1.2)
    run_workspace = workspace.Workspace(LocalPath.from_string(str(tmp_path / "run")))
    with run_workspace.lock(), pytest.raises(TimeoutError, match="Another job is still writing"), run_workspace.lock():
        pass
    order = []

    def acquire_lock():
        with run_workspace.lock():
            order.append("second")

    with run_workspace.lock():
        waiting_thread = threading.Thread(target=acquire_lock)
        waiting_thread.start()
        time.sleep(0.2)
        order.append("first")
    waiting_thread.join()
    assert (order, os.listdir(tmp_path)) == (["first", "second"], [])


def get_permissions(path):
    status = path.stat()
    return stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid


@posix_only("Windows has no owners and modes")
@pytest.mark.parametrize("on_hadoop", [False, pytest.param(True, marks=pytest.mark.spark)])
def test_the_target_keeps_its_permissions_and_staging_is_under_the_same_permissions(
    on_hadoop, mounted_directory, request, monkeypatch
):
    output_directory = mounted_directory / f"private-{on_hadoop}"
    output_directory.mkdir()
    if os.geteuid() == 0:
        os.chown(output_directory, 1, 1)
    output_directory.chmod(0o750)
    if on_hadoop:
        request.getfixturevalue("spark")
    expected = get_permissions(output_directory)
    staging_permissions = []
    real_commit = commit.commit_run

    def record_commit(staging, *arguments):
        staging_permissions.append(get_permissions(mounted_directory / staging.parent.name))
        real_commit(staging, *arguments)

    monkeypatch.setattr("fs_spark.runs.commit.commit_run", record_commit)
    for corpus in (OLD_CORPUS, NEW_CORPUS):
        fs_spark.select(
            corpus, f"viewfs://test/data/{output_directory.name}" if on_hadoop else output_directory, overwrite=True
        )
    assert [get_permissions(output_directory), *staging_permissions] == [expected] * 3


def test_a_job_stages_inside_the_target_when_its_parent_is_unwritable(tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    real_make_directory = LocalPath.make_directory
    inode = (tmp_path / "mine").stat().st_ino

    def make_directory_inside_target_only(path):
        if not path.path.startswith((tmp_path / "mine").as_posix()):
            raise PermissionError(13, "Permission denied")
        real_make_directory(path)

    monkeypatch.setattr(LocalPath, "make_directory", make_directory_inside_target_only)
    fs_spark.tokenize(OLD_CORPUS, tmp_path / "mine")
    assert "new" in fs_spark.select(NEW_CORPUS, tmp_path / "mine", overwrite=True).terms()
    assert sorted(os.listdir(tmp_path / "mine")) == [
        "_SUCCESS",
        "features.parquet",
        "manifest.json",
        "seen_texts.npz",
        "terms.json",
    ]
    assert (os.listdir(tmp_path), (tmp_path / "mine").stat().st_ino) == (["mine"], inode)


def test_reuse_keeps_a_run_only_while_its_inputs_and_settings_are_the_same(tmp_path):
    input_path = write_file(tmp_path, "a.csv", "label,text\n" + "a,x z\nb,y\n" * 2)
    stopwords_path = write_file(tmp_path, "stop.txt", "q")
    options = {"reuse": True, "overwrite": True, "stopwords": stopwords_path}

    def select_and_get_mtime(**overrides):
        fs_spark.select(input_path, tmp_path / "run", **options | overrides)
        return (tmp_path / "run/manifest.json").stat().st_mtime_ns

    first_mtime = select_and_get_mtime()
    assert select_and_get_mtime(partitions=3, overwrite=False) == first_mtime
    with pytest.raises(fs_spark.UserError, match="overwrite=True"):
        select_and_get_mtime(k=1, overwrite=False)
    stopwords_path.write_text("z")
    assert "z" not in fs_spark.select(input_path, tmp_path / "run", **options).terms()
    input_path.write_text("label,text\n" + "a,w\nb,y\n" * 2)
    assert "w" in fs_spark.select(input_path, tmp_path / "run", **options).terms()
    fs_spark.select(OLD_CORPUS, tmp_path / "run", **options)
    assert "new" in fs_spark.select(NEW_CORPUS, tmp_path / "run", **options).terms()


def test_metadata_files_of_other_writers_are_ignored(tmp_path):
    fs_spark.tokenize(OLD_CORPUS, tmp_path / "run")
    for name in ("_metadata", "_committed_123", "_started_123"):
        write_file(tmp_path, f"run/tokens.parquet/{name}", "{}")
    assert (
        len(fs_spark.load(tmp_path / "run").tokens)
        == len(fs_spark.tokenize(NEW_CORPUS, tmp_path / "run", overwrite=True).tokens)
        == 4
    )


def test_a_late_task_attempt_does_not_recreate_the_staging_directory(tmp_path):
    with pytest.raises(FileNotFoundError):
        LocalPath.from_string(str(tmp_path / "staging/tokens.parquet")).add_file("part", b"")
    assert os.listdir(tmp_path) == []


def test_json_prints_the_run_summary(review_file, tmp_path):
    summary = json.loads(run_command("select", review_file, "--out", tmp_path / "run", "--json").stdout)
    assert (summary["path"], summary["documents"], summary["job"]) == ((tmp_path / "run").as_posix(), 600, "select")


@pytest.mark.parametrize(
    ("message", "error_type"),
    [
        ("AWS Error NETWORK_CONNECTION during", OSError),
        ("java.net.ConnectException: Call", OSError),
        ("ACCESS_DENIED", fs_spark.UserError),
    ],
)
def test_an_outage_is_not_a_user_error(message, error_type, review_file, monkeypatch):
    def fail_to_open(_):
        raise OSError(message)

    monkeypatch.setattr(LocalPath, "open", fail_to_open)
    with pytest.raises(error_type, match=message):
        fs_spark.select(review_file)


@pytest.mark.parametrize("name", [".env", "sub/manifest.json", "tokens.parquet/.notes/a"])
def test_a_hidden_or_nested_user_file_is_never_overwritten(name, tmp_path):
    fs_spark.tokenize(OLD_CORPUS, tmp_path / "run")
    write_file(tmp_path / "run", name, "mine")
    with pytest.raises(fs_spark.UserError, match="did not write"):
        fs_spark.tokenize(NEW_CORPUS, tmp_path / "run", overwrite=True)
