"""The `Dataset` contract, on every backend."""

import operator
import os

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fs_spark import UserError
from fs_spark.engine import EngineOptions, make_local_dataset, start_engine
from tests.support import posix_only

SPARK_BACKENDS = [pytest.param(name, marks=pytest.mark.spark) for name in ("classic", "connect")]


@pytest.fixture(params=["in memory", "spilled", *SPARK_BACKENDS])
def engine_options(request, monkeypatch):
    if request.param == "spilled":
        monkeypatch.setattr("fs_spark.utils.thresholds.MAX_MEMORY_BYTES", 0)
    monkeypatch.setattr("fs_spark.utils.thresholds.CHUNK_BYTES", 100)
    if request.param == "classic":
        return EngineOptions(master=request.getfixturevalue("spark").sparkContext.master)
    return EngineOptions(remote=request.getfixturevalue("remote") if request.param == "connect" else None)


@pytest.fixture
def backend(engine_options):
    with start_engine(engine_options, []) as engine:
        yield engine


def test_maps_preserve_order(backend):
    numbers = (
        backend.parallelize(range(5)).map(lambda number: number + 1).flat_map(lambda number: [number] * (number % 3))
    )
    assert (
        numbers.collect()
        == numbers.persist_on_driver().collect()
        == numbers.persist().prepare_for_iteration(1).collect()
        == [1, 2, 2, 4, 5, 5]
    )
    assert numbers.map_partitions(lambda items: [sum(items)]).collect() == [1, 4, 0, 4, 10]


def test_reduce_and_sum(backend):
    assert backend.parallelize(range(40)).reduce(max) == 39
    count, vector = backend.parallelize(range(4)).map(lambda number: (1, np.full(2, number))).sum()
    assert (count, vector.tolist()) == (4, [6, 6])
    with pytest.raises(UserError, match="no documents"):
        backend.parallelize([]).sum()


def test_reduce_by_key_returns_one_item_per_distinct_key(backend):
    pairs = backend.parallelize(range(10)).map(lambda number: (2 * (number % 3), np.array([number])))
    assert [int(total[0]) for total in pairs.reduce_by_key(operator.add, 6).collect()] == [18, 12, 15]


def test_union_and_broadcast(backend):
    broadcast = backend.broadcast({"step": 10})
    union = (
        backend.parallelize([1, 2]).map(lambda number: number * broadcast.value["step"]).union(backend.parallelize([3]))
    )
    assert union.map(str).collect() == ["10", "20", "3"]


def test_persisted_items_are_computed_once_and_round_trip(backend):
    persisted = (
        backend.parallelize(range(3))
        .map(lambda number: (os.urandom(8), np.arange(number), pa.array(["好"] * number)))
        .persist()
    )
    first_items = persisted.collect()
    second_items = persisted.collect()
    assert [item[0] for item in first_items] == [item[0] for item in second_items]
    assert (first_items[2][1].tolist(), first_items[2][2].to_pylist()) == ([0, 1], ["好", "好"])


@pytest.mark.parametrize("table_format", ["parquet", "txt"])
def test_write_preserves_order_and_sums_the_summaries(backend, table_format, tmp_path):
    tables = backend.parallelize(range(12)).map(
        lambda number: (pa.table({"line": pa.array([str(number)] * (number % 2), pa.string())}), number)
    )
    write_result = tables.write(backend.storage.locate(str(tmp_path)), table_format)
    files = sorted(tmp_path.iterdir())
    lines = [
        pq.read_table(file)[0][0].as_py() if table_format == "parquet" else file.read_text().strip() for file in files
    ]
    assert (lines, write_result.row_count, write_result.summary) == (["1", "3", "5", "7", "9", "11"], 6, 66)
    assert backend.read_files([backend.storage.locate(str(files[0]))]).collect() == [
        (files[0].as_posix(), files[0].read_bytes())
    ]


def test_a_user_error_in_a_task_propagates_to_the_caller(engine_options):
    def raise_user_error(_):
        raise UserError("Not this.")

    with pytest.raises(UserError, match=r"^Not this\.$"), start_engine(engine_options, []) as backend:
        backend.parallelize([1]).map(raise_user_error).collect()


def get_private_bytes():
    usage = psutil.Process().memory_info()
    return usage.rss - usage.shared


@posix_only("psutil does not report shared memory on Windows")
def test_spilled_items_use_no_private_memory_and_leave_no_file(monkeypatch, tmp_path):
    monkeypatch.setattr("fs_spark.utils.thresholds.MAX_MEMORY_BYTES", 0)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    initial_bytes = get_private_bytes()
    persisted = make_local_dataset(*range(8)).map(lambda number: np.full(5_000_000, number)).persist()
    assert persisted.map(np.max).collect() == list(range(8))
    assert (get_private_bytes() - initial_bytes < 100_000_000, os.listdir(tmp_path)) == (True, [])


def test_a_job_that_exceeds_free_memory_raises_memory_error(monkeypatch):
    monkeypatch.setattr("fs_spark.engine.memory.get_free_bytes", lambda: 10_000_000)
    with pytest.raises(MemoryError, match="that were free"):
        make_local_dataset(*range(40), thread_count=2).map(lambda _: np.ones(5_000_000)).collect()


def test_a_failure_cancels_pending_tasks():
    started_partitions = []

    def run_task(partition):
        started_partitions.append(partition)
        yield 1 / partition
        while True:
            yield 0

    with pytest.raises(ZeroDivisionError):
        make_local_dataset(*range(100), thread_count=2).flat_map(run_task).reduce(max)
    assert len(started_partitions) <= 3
