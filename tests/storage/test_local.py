import os
import stat
from pathlib import Path

import pytest

import fs_spark
from fs_spark.storage import windows
from fs_spark.storage.local import LocalPath
from tests.storage.fault_injection import NEW_CORPUS, OLD_CORPUS
from tests.support import ON_WINDOWS, UNDER_WINE, write_file

windows_only = pytest.mark.skipif(not ON_WINDOWS, reason="only Windows has such paths")
CSV_ROWS = "label,text\n" + "a,x\nb,y\n" * 2


@pytest.mark.parametrize(
    ("uri", "expected_path"),
    [
        ("file:///C:/data/a.csv", "C:/data/a.csv"),
        ("file:/C:/data", "C:/data"),
        ("file://C:\\data", "C:\\data"),
        ("file://localhost/C:/data", "C:/data"),
        ("file:///C:/%E8%AF%84%20a", "C:/评 a"),
        ("file:///data", "/data"),
        ("file://server/share/a", "//server/share/a"),
        ("file:////server/share/a", "//server/share/a"),
    ],
)
def test_a_windows_file_uri_maps_to_a_drive_or_a_share(uri, expected_path):
    assert windows.uri_to_path(uri) == expected_path


def test_an_existing_directory_name_is_not_percent_decoded(tmp_path):
    (tmp_path / "a%20b").mkdir()
    assert LocalPath.from_string(f"file://{tmp_path}/a%20b/run").path == (tmp_path / "a%20b/run").as_posix()


@pytest.mark.parametrize(
    ("root", "prefixed_root"), [("C:/", "\\\\?\\C:\\"), ("//host/share/", "\\\\?\\UNC\\host\\share\\")]
)
def test_only_a_long_path_gets_the_extended_length_prefix(root, prefixed_root):
    assert windows.add_long_prefix(root + "a") == root + "a"
    assert windows.add_long_prefix(root + "a" * 200) == prefixed_root + "a" * 200
    assert windows.remove_long_prefix(prefixed_root.replace("\\", "/")) == root


@windows_only
@pytest.mark.parametrize(
    ("address", "expected_path", "expected_parent", "uri"),
    [
        ("C:\\数据\\..\\a b\\", "C:/a b", "C:/", "file:///C:/a b"),
        ("C:\\", "C:/", "C:/", "file:///C:/"),
        ("\\\\?\\C:\\a\\b", "C:/a/b", "C:/a", "file:///C:/a/b"),
        ("\\\\host\\share\\a", "//host/share/a", "//host/share/", "file://host/share/a"),
        ("\\\\host\\share", "//host/share/", "//host/share/", "file://host/share/"),
    ],
)
def test_parent_paths_end_at_the_drive_or_share(address, expected_path, expected_parent, uri):
    location = LocalPath.from_string(address)
    assert location.path == expected_path
    assert location.parent.path == expected_parent
    assert location.uri == uri
    assert LocalPath.from_string(uri) == location


@windows_only
def test_uris_are_decoded_and_globs_ignore_case(tmp_path):
    write_file(tmp_path, "评 论/A.CSV", CSV_ROWS)
    input_uri = (tmp_path / "评 论").as_uri()
    output_uri = (tmp_path / "结 果").as_uri()
    assert len(fs_spark.tokenize(f"{input_uri}/*.csv", output_uri).tokens) == 4
    assert sorted(os.listdir(tmp_path)) == ["结 果", "评 论"]


def test_ids_from_a_glob_have_forward_slashes(tmp_path, monkeypatch):
    write_file(tmp_path, "data/一月/a.csv", CSV_ROWS)
    monkeypatch.chdir(tmp_path)
    assert fs_spark.tokenize(Path("data", "*", "?.csv")).tokens["id"][0].as_py() == "data/一月/a.csv:1"


def test_a_run_is_written_and_replaced_at_a_path_over_260_characters(tmp_path, monkeypatch):
    if UNDER_WINE:  # Wine 8 cannot resolve a path of this length.
        monkeypatch.setattr(os.path, "realpath", os.path.abspath)
    directory = LocalPath.from_string(str(tmp_path)) / ("a" * 150) / ("b" * 150)
    (directory / "a.csv").write(CSV_ROWS.encode())
    fs_spark.tokenize(OLD_CORPUS, directory.path + "/run")
    assert "x" in fs_spark.select(directory.path + "/*.csv", directory.path + "/run", overwrite=True).terms()
    assert sorted(entry.name for entry in directory.list_directory()) == ["a.csv", "run"]


def test_read_only_files_and_desktop_ini_do_not_prevent_an_overwrite(tmp_path):
    fs_spark.select(OLD_CORPUS, tmp_path / "run")
    write_file(tmp_path, "run/desktop.ini", "[.ShellClassInfo]")
    (tmp_path / "run/terms.json").chmod(stat.S_IREAD)
    assert "new" in fs_spark.select(NEW_CORPUS, tmp_path / "run", overwrite=True).terms()
    assert os.listdir(tmp_path) == ["run"]
