"""Planning overlaps its file system calls, and gives the plan that serial calls give."""

import contextlib
import os
import threading
import time
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fs_spark.readers.options import ColumnRequirements, InputOptions
from fs_spark.readers.read_plan import plan_files
from fs_spark.storage import Storage, hadoop
from fs_spark.storage.local import LocalPath
from fs_spark.storage.object_stores import ObjectStorePath
from fs_spark.utils.errors import UserError

FILE_COUNT = 12


@contextlib.contextmanager
def inject_latency(*targets):
    """Delay each (owner, function name) of `targets`. Yield the maximum number of concurrent calls of each."""
    active_counts, max_counts = Counter(), Counter()
    lock = threading.Lock()

    def delay_function(name, function):
        def call_function(*arguments, **keywords):
            with lock:
                active_counts[name] += 1
                max_counts[name] = max(max_counts[name], active_counts[name])
            time.sleep(0.03)
            with lock:
                active_counts[name] -= 1
            return function(*arguments, **keywords)

        return call_function

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in targets:
            patch.setattr(owner, name, delay_function(name, getattr(owner, name)))
        yield max_counts


def make_content(suffix, index):
    if suffix == "parquet":
        content = pa.BufferOutputStream()
        pq.write_table(pa.table({"label": ["a", "b"], "text": ["good film", "bad film"]}), content)
        return content.getvalue()
    # Files with no quotes inherit the backslash style from the file before them.
    return b"label,text\n" + (b'a,"a \\"good\\", long film"\n' if index == 5 else b"a,good film\n") + b"b,bad film\n"


def write_partitions(directory, suffix):
    for index in range(FILE_COUNT):
        partition = directory / f"day={index:02}" / "hour=0"
        (partition / f"rows.{suffix}").write(make_content(suffix, index))
        (partition / "rows.bak").write(b"old")


def make_plan(paths, storage=None):
    return plan_files(paths, InputOptions(), ColumnRequirements(True), storage or Storage())


@pytest.mark.parametrize(("suffix", "glob"), [("parquet", ""), ("csv", "/day=*/*/rows*"), ("csv", "/**")])
def test_local_listings_and_reads_overlap_and_keep_their_order(suffix, glob, tmp_path):
    write_partitions(LocalPath.from_string(str(tmp_path)), suffix)
    with inject_latency((LocalPath, "list_directory"), (LocalPath, "open")) as max_counts:
        plan = make_plan([f"{tmp_path}{glob}"])
    assert min(max_counts["list_directory"], max_counts["open"]) > 2
    partitions = [f"{tmp_path.as_posix()}/day={index:02}/hour=0" for index in range(FILE_COUNT)]
    assert [file.name for file, _ in plan.files] == [f"{partition}/rows.{suffix}" for partition in partitions]
    assert list(dict.fromkeys(plan.left_out["backup file"])) == [f"{partition}/rows.bak" for partition in partitions]
    if suffix == "csv":
        assert [reader.dialect.quote for _, reader in plan.files] == ["double"] * 5 + ["backslash"] * 7


def test_status_calls_overlap(tmp_path):
    paths = [tmp_path / f"{index:02}.csv" for index in range(FILE_COUNT)]
    for path in paths:
        path.write_bytes(make_content("csv", 0))
    with inject_latency((os, "stat")) as max_counts:
        LocalPath.from_string(str(tmp_path)).list_directory()
    assert max_counts["stat"] > 2
    with inject_latency((LocalPath, "get_status")) as max_counts:
        plan = make_plan(list(map(str, reversed(paths))))
    assert max_counts["get_status"] > 2
    assert [file.location.name for file, _ in plan.files] == [path.name for path in reversed(paths)]


def test_the_first_corrupt_file_is_reported(tmp_path):
    for index in range(FILE_COUNT):
        (tmp_path / f"{index:02}.parquet").write_bytes(make_content("parquet" if index < 4 else "csv", index))
    with inject_latency((LocalPath, "open")), pytest.raises(UserError, match="Cannot read .*04.parquet"):
        make_plan([str(tmp_path)])


@pytest.mark.spark
def test_hadoop_listings_and_reads_overlap(spark, mounted_directory):
    write_partitions(LocalPath.from_string(str(mounted_directory / "concurrent")), "parquet")
    storage = Storage(spark._jvm, spark._jsc.hadoopConfiguration())
    with inject_latency((hadoop.HadoopPath, "list_directory"), (hadoop.HadoopPath, "open")) as max_counts:
        plan = make_plan(["viewfs://test/data/concurrent"], storage)
    assert (len(plan.files), min(max_counts.values()) > 2) == (FILE_COUNT, True)


def test_object_store_listings_and_reads_overlap(bucket):
    write_partitions(Storage().locate("s3://corpus/rows"), "parquet")
    with inject_latency((ObjectStorePath, "list_directory"), (ObjectStorePath, "open")) as max_counts:
        plan = make_plan(["s3://corpus/rows"])
    assert (len(plan.files), min(max_counts.values()) > 2) == (FILE_COUNT, True)
