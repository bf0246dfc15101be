"""A commit keeps the user's directory, and publishes only a complete run."""

import errno
import os
import shutil
import subprocess
import sys
import tempfile

import pytest

import fs_spark
from fs_spark.runs import commit
from fs_spark.runs.workspace import Workspace
from fs_spark.runs.writer import RunWriter
from fs_spark.storage.local import LocalPath
from tests.storage.fault_injection import NEW_CORPUS, OLD_CORPUS
from tests.support import posix_only, write_file

CSV_ROWS = "label,text\n" + "a,new x\nb,y\n" * 2


@pytest.fixture
def unshare():
    """The command prefix that runs a program in new user, mount and PID namespaces."""
    prefix = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], check=False).returncode:
        pytest.skip("needs Linux namespaces")
    return prefix


def test_an_existing_directory_is_never_replaced(tmp_path):
    inode = tmp_path.stat().st_ino
    fs_spark.tokenize(OLD_CORPUS, tmp_path)
    assert tmp_path.stat().st_ino == inode
    assert fs_spark.select(NEW_CORPUS, tmp_path, overwrite=True).terms()[0] == "new"
    assert tmp_path.stat().st_ino == inode
    assert sorted(os.listdir(tmp_path)) == [
        "_SUCCESS",
        "features.parquet",
        "manifest.json",
        "seen_texts.npz",
        "terms.json",
    ]


@pytest.mark.parametrize("name", ["lost+found/inode", ".0123abcd.draft"])
def test_a_commit_ignores_reserved_names(name, tmp_path):
    reserved_file = write_file(tmp_path, name, "")
    fs_spark.select(OLD_CORPUS, tmp_path)
    assert fs_spark.select(NEW_CORPUS, tmp_path, overwrite=True).terms()[0] == "new"
    assert reserved_file.exists()


def test_a_directory_created_during_the_job_is_kept(tmp_path, monkeypatch):
    inodes = []
    real_commit = commit.commit_run

    def create_then_commit(*arguments):
        (tmp_path / "run").mkdir()
        inodes.append((tmp_path / "run").stat().st_ino)
        real_commit(*arguments)

    monkeypatch.setattr(commit, "commit_run", create_then_commit)
    assert fs_spark.select(NEW_CORPUS, tmp_path / "run").terms()[0] == "new"
    assert ([(tmp_path / "run").stat().st_ino], os.listdir(tmp_path)) == (inodes, ["run"])


def test_a_mount_point_is_written_and_overwritten(unshare, tmp_path):
    for name in ("volume", "mount"):
        (tmp_path / name).mkdir()
    write_file(tmp_path, "rows.csv", CSV_ROWS)
    job = "import fs_spark as fs; fs.tokenize('rows.csv', 'mount'); fs.select('rows.csv', 'mount', overwrite=True)"
    script = 'mount --bind volume mount && exec "$@"'
    subprocess.run([*unshare, "sh", "-c", script, "sh", sys.executable, "-c", job], cwd=tmp_path, check=True)
    assert fs_spark.load(tmp_path / "volume").terms()[0] == "new"


def test_a_job_in_another_pid_namespace_keeps_a_live_staging_directory(unshare, tmp_path):
    input_path = write_file(tmp_path, "rows.csv", CSV_ROWS)
    with commit.create_staging(LocalPath.from_string(str(tmp_path / "run"))) as staging:
        job = [sys.executable, "-m", "fs_spark", "select", input_path, "--out", tmp_path / "run"]
        subprocess.run([*unshare, *job], check=True)
        assert staging.get_status()


@pytest.mark.parametrize("corruption", ["remove staging", "remove table", "corrupt part"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_corrupt_staging_directory_is_not_published(corruption, overwrite, tmp_path, monkeypatch):
    if overwrite:
        fs_spark.select(OLD_CORPUS, tmp_path / "run")
    real_finish = RunWriter.finish

    def corrupt_then_finish(writer, *arguments):
        part = writer.location / "features.parquet/part-000000.parquet"
        if corruption == "corrupt part":
            part.write(bytes(part.get_status().size_bytes))
        else:
            (writer.location if corruption == "remove staging" else part.parent).remove()
        return real_finish(writer, *arguments)

    monkeypatch.setattr(RunWriter, "finish", corrupt_then_finish)
    with pytest.raises(OSError, match="published"):
        fs_spark.select(NEW_CORPUS, tmp_path / "run", overwrite=overwrite)
    assert [fs_spark.load(path).terms()[0] for path in tmp_path.iterdir()] == ["old"] * overwrite


def test_a_job_that_lost_its_lease_does_not_commit(tmp_path, monkeypatch):
    fs_spark.select(OLD_CORPUS, tmp_path / "run")
    real_acquire = Workspace._acquire

    def acquire_then_lose(workspace):
        lock_file = real_acquire(workspace)
        lock_file.remove()  # Simulate another job removing an expired lock.
        return lock_file

    monkeypatch.setattr(Workspace, "_acquire", acquire_then_lose)
    monkeypatch.setattr(LocalPath, "exchange", lambda *_: False)
    with pytest.raises(TimeoutError, match="lease"):
        fs_spark.select(NEW_CORPUS, tmp_path / "run", overwrite=True)
    assert fs_spark.load(tmp_path / "run").terms()[0] == "old"


def test_a_full_disk_error_names_the_temporary_directory(tmp_path, monkeypatch):
    def raise_no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    run = fs_spark.select(OLD_CORPUS)
    monkeypatch.setattr("fs_spark.report.workbook.write_workbook", raise_no_space)
    monkeypatch.setattr(RunWriter, "write_table", raise_no_space)
    for write in (run.to_xlsx, lambda path: fs_spark.select(OLD_CORPUS, path)):
        with pytest.raises(OSError, match="TMPDIR") as error_info:
            write(tmp_path / "output")
        assert tempfile.gettempdir() in str(error_info.value)


@posix_only("tests/storage/test_local.py covers the URIs of Windows")
def test_file_uris_are_percent_decoded(tmp_path):
    for label in ("好 评", "差 评"):
        write_file(tmp_path, f"语 料/{label}.csv", "text\nx y\n")
    inputs = [path.as_uri() for path in sorted((tmp_path / "语 料").iterdir())]
    run = fs_spark.tokenize(inputs, (tmp_path / "评论 run").as_uri(), text_col="text", label_col="file")
    assert sorted(os.listdir(tmp_path)) == ["评论 run", "语 料"]
    assert set(run.manifest["classes"]) == {"好 评", "差 评"}
