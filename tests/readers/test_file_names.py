"""What is inferred from file and directory names, and which options override it."""

import gzip

import pytest

import fs_spark
from tests.readers.test_text_decoding import compress_with_long_window
from tests.support import posix_only, read_documents, write_file

WET_RECORD = b"WARC/1.0\r\nWARC-Type: conversion\r\nContent-Length: 9\r\n\r\ngood lamp\r\n\r\n"


@pytest.mark.parametrize("pattern", ["", "*", "*/*.csv"])
def test_a_partition_directory_is_never_a_backup(tmp_path, pattern):
    users = ["ann", "bob~", "x.bak", "x.orig"]
    for user in users:
        write_file(tmp_path, f"user={user}/a.csv", "id,text\n1,x\n")
        write_file(tmp_path, f"user={user}/a.csv.orig", "id,text\n1,old\n")
    assert read_documents(tmp_path / pattern, label_col="user") == [(user, "x") for user in users]


@posix_only("Windows has no < or > in file names")
@pytest.mark.parametrize(
    "classes", [["stars>=4", "stars<4", "none"], ["stars>=4", "stars<=3"], ["a==1", "a!=1"], ["stars=5", "stars<5"]]
)
def test_a_class_directory_with_an_equals_sign_is_a_class(tmp_path, classes):
    for label in classes:
        for index in range(3):
            write_file(tmp_path, f"{label}/{index}.txt", "good lamp")
    assert fs_spark.count(tmp_path).manifest["classes"] == dict.fromkeys(classes, 3)


@pytest.mark.parametrize("suffix", ["xls", "xlsx", "parquet", "doc", "csv"])
def test_record_overrides_the_suffix(tmp_path, suffix):
    path = write_file(tmp_path, f"export.{suffix}", "<html><p label='a'>x</p><p label='b'>y</p></html>")
    write_file(tmp_path, "logo.png", b"\x89PNG\r\n\0")
    assert read_documents(path, record="p") == read_documents(tmp_path, record="p") == [("a", "x"), ("b", "y")]


@pytest.mark.parametrize("name", ["a.warc.wet.gz", "a.warc.gz", "a.txt.gz"])
def test_a_web_archive_is_rejected(tmp_path, name):
    write_file(tmp_path, name, gzip.compress(WET_RECORD * 3))
    with pytest.raises(fs_spark.UserError, match="WARC, WET"):
        read_documents(tmp_path, labels=False)


@pytest.mark.parametrize(
    ("name", "content"), [("a.txt.zst", b"good lamp\n"), ("a.json.zst", b'[\n{"text": "good lamp"}\n]')]
)
def test_zstd_with_a_long_window_is_read_for_any_suffix(tmp_path, name, content):
    assert read_documents(write_file(tmp_path, name, compress_with_long_window(content)), labels=False) == [
        (None, "good lamp")
    ]
