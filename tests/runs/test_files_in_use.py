"""Windows cannot rename a file that a program has open. Wine and Linux can, so these tests inject the error."""

import errno
import os
from pathlib import Path

import pytest

import fs_spark
from fs_spark.storage import windows
from fs_spark.storage.local import LocalPath
from tests.storage.fault_injection import NEW_CORPUS, OLD_CORPUS


def deny_renames(monkeypatch, is_in_use):
    real_rename = Path.rename

    def rename_unless_in_use(source, target):
        if is_in_use(source):
            raise PermissionError(errno.EACCES, "Access is denied")
        return real_rename(source, target)

    monkeypatch.setattr(Path, "rename", rename_unless_in_use)
    monkeypatch.setattr(LocalPath, "exchange", lambda *_: False)
    monkeypatch.setattr(LocalPath, "link_to", lambda *_: False)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "in_use_pattern", ["run/features.parquet", "run/terms.json", "*.staging-*", "*.pending/terms.json"]
)
def test_a_denied_overwrite_leaves_the_previous_run_unchanged(in_use_pattern, tmp_path, monkeypatch):
    fs_spark.select(OLD_CORPUS, tmp_path / "run")
    expected_files = read_files(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(windows, "IN_USE_TIMEOUT_SECONDS", 0)
        deny_renames(patch, lambda path: path.match(in_use_pattern))
        with pytest.raises(PermissionError, match="Cannot replace .*run: Access is denied. If a program has it"):
            fs_spark.select(NEW_CORPUS, tmp_path / "run", overwrite=True)
    assert read_files(tmp_path) == expected_files
    assert "new" in fs_spark.select(NEW_CORPUS, tmp_path / "run", overwrite=True).terms()


def test_a_briefly_denied_rename_is_retried(tmp_path, monkeypatch):
    denials = iter([True, True])
    monkeypatch.setattr(windows, "IS_WINDOWS", True)
    deny_renames(monkeypatch, lambda _: next(denials, False))
    assert ("old" in fs_spark.select(OLD_CORPUS, tmp_path / "run").terms(), list(denials)) == (True, [])


@pytest.mark.skipif(not windows.IS_WINDOWS, reason="other systems can rename the working directory")
def test_the_working_directory_is_written_in_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    deny_renames(monkeypatch, lambda path: path == tmp_path)
    fs_spark.tokenize(OLD_CORPUS, ".")
    assert "new" in fs_spark.select(NEW_CORPUS, ".", overwrite=True).terms()
    assert sorted(os.listdir()) == ["_SUCCESS", "features.parquet", "manifest.json", "seen_texts.npz", "terms.json"]
