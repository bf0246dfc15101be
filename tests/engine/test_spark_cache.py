"""Where persisted items are stored on classic Spark, and how results reach the driver."""

import functools
import operator
import os
import stat
import time
from pathlib import Path

import numpy as np
import pytest

from fs_spark.engine import EngineOptions, start_engine
from fs_spark.engine.chunks import from_tagged_chunks, to_tagged_chunks
from fs_spark.engine.cluster import estimate_core_count
from fs_spark.utils import thresholds


@pytest.fixture
def backend(spark):
    with start_engine(EngineOptions(), [], session=spark) as engine:
        yield engine


@pytest.fixture
def list_jobs(spark, request):
    """Return a function that lists the ids of the Spark jobs that this test has run."""
    get_local_directory(spark)  # Its job is not counted.
    context = spark.sparkContext
    context.setLocalProperty("spark.jobGroup.id", request.node.name)

    def list_job_ids():
        context._jsc.sc().listenerBus().waitUntilEmpty()
        return context.statusTracker().getJobIdsForGroup(request.node.name)

    yield list_job_ids
    context.setLocalProperty("spark.jobGroup.id", None)


@functools.cache
def get_local_directory(spark):
    return Path(spark.sparkContext.parallelize([0], 1).map(lambda _: os.environ["SPARK_LOCAL_DIRS"]).first())


def list_cache_files(spark):
    return sorted(get_local_directory(spark).glob("fs-spark-*/*/*"))


def sum_result_bytes(spark, job_ids):
    store = spark.sparkContext._jsc.sc().statusStore()
    stage_ids = [stage for job in job_ids for stage in spark.sparkContext.statusTracker().getJobInfo(job).stageIds]
    return sum(store.lastStageAttempt(stage_id).resultSize() for stage_id in stage_ids)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"spark.master": "local[2]"}, 2),
        ({"spark.master": "yarn"}, 16),
        ({"spark.master": "yarn", "spark.executor.instances": "10", "spark.executor.cores": "4"}, 40),
        ({"spark.master": "spark://host:7077", "spark.cores.max": "6"}, 6),
    ],
)
def test_the_core_count_of_a_cluster_does_not_wait_for_its_executors(settings, expected):
    assert estimate_core_count(2, settings.get) == expected


def test_only_size_decides_where_iterations_run(backend):
    backend.core_count = 1
    numbers = backend.parallelize([1])
    assert numbers.prepare_for_iteration(thresholds.MIN_DISTRIBUTED_PASS_BYTES + 1).engine is backend
    assert numbers.prepare_for_iteration(thresholds.MIN_DISTRIBUTED_PASS_BYTES).engine is not backend


def test_persisted_arrays_are_mapped_and_a_missing_file_is_recomputed(backend, spark, list_jobs):
    parent = backend.parallelize(range(2)).map(lambda number: (os.urandom(8), np.full(9, number))).persist()
    child = parent.map(lambda item: (item[0], item[1] + 1)).persist()
    summaries = child.map(lambda item: (item[0], item[1].sum(), item[1].flags.writeable))
    assert list_jobs() == []
    first_items = summaries.collect()
    assert [item[1:] for item in first_items] == [(9, False), (18, False)]
    files = list_cache_files(spark)
    assert len(files) == 4
    assert os.name == "nt" or {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}

    for path in files:
        if path.name == "1":
            path.unlink()
    parent.unpersist()
    kept_item, recomputed_item = summaries.collect()
    assert (kept_item, recomputed_item[1:]) == (first_items[0], first_items[1][1:])
    assert recomputed_item[0] != first_items[1][0]
    assert (len(list_cache_files(spark)), len(list_jobs())) == (2, 2)


def test_a_failed_job_leaves_nothing_in_the_callers_session(spark):
    def run_job():
        with start_engine(EngineOptions(), [], session=spark) as engine:
            engine.parallelize([1]).persist().collect()
            raise ValueError(f"{len(list_cache_files(spark))} file")

    with pytest.raises(ValueError, match="1 file"):
        run_job()
    assert (list_cache_files(spark), spark.sparkContext._jsc.getPersistentRDDs().size()) == ([], 0)


def test_repeated_passes_over_a_shuffle_map_files_and_survive_their_loss(backend, spark):
    pairs = backend.parallelize([0]).flat_map(lambda _: [(0, np.ones(3)), (1, np.ones(4))])
    persisted = pairs.reduce_by_key(operator.add, 2).persist()
    sums = persisted.map(lambda array: (array.sum(), int(not array.flags.writeable)))
    assert [sums.sum() for _ in range(4)] == [(7, 0), (7, 0), (7, 2), (7, 2)]
    list_cache_files(spark)[0].unlink()
    assert sums.sum() == (7, 0)


def test_a_reduction_sends_one_result_in_one_job(backend, spark, list_jobs, monkeypatch):
    monkeypatch.setattr(thresholds, "REDUCE_FAN_IN", 3)
    monkeypatch.setattr(thresholds, "CHUNK_BYTES", 300_000)
    shuffle_files = set(get_local_directory(spark).glob("*/shuffle_*"))
    total = backend.parallelize(range(5)).map(lambda number: np.full(100_000, number, np.int64)).sum()
    assert (set(total), len(list_jobs())) == ({10}, 1)
    assert sum_result_bytes(spark, list_jobs()) < 1.2 * total.nbytes
    deadline = time.monotonic() + 10  # Spark deletes the files asynchronously.
    while not shuffle_files.issuperset(get_local_directory(spark).glob("*/shuffle_*")):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_small_items_reach_the_driver_in_one_job(backend, list_jobs):
    assert (backend.parallelize(range(3)).persist_on_driver().collect(), len(list_jobs())) == ([0, 1, 2], 1)


@pytest.mark.parametrize("item_count", [4, 12], ids=["reread", "shuffled"])
def test_a_partition_that_is_recomputed_during_a_fetch_arrives_intact(item_count, backend, spark, monkeypatch):
    monkeypatch.setattr(thresholds, "CHUNK_BYTES", 300)
    monkeypatch.setattr(thresholds, "FETCH_PAGE_BYTES", 2_000)
    context = spark.sparkContext
    run_job = context.runJob
    job_sizes = []

    def lose_cache_once(*arguments):
        if len(job_sizes) == (item_count == 4):  # before the second page, or before the shuffle
            for rdd in context._jsc.getPersistentRDDs().values():
                context._jsc.sc().unpersistRDD(rdd.id(), True)
        page = run_job(*arguments)
        job_sizes.append(sum(key.size_bytes for key, _ in page))
        return page

    def generate_in_random_order(_):
        return (bytes([number]) * 700 + os.urandom(8) for number in np.random.default_rng().permutation(item_count))

    monkeypatch.setattr(context, "runJob", lose_cache_once)
    items = backend.parallelize([0]).flat_map(generate_in_random_order).collect()
    assert sorted(item[:700] for item in items) == [bytes([number]) * 700 for number in range(item_count)]
    assert max(job_sizes) <= 2_300


def test_shuffled_chunks_are_reassembled_in_any_order():
    chunks = [chunk for item in ("a" * 50, "b" * 70) for chunk in to_tagged_chunks(item, 10)]
    shuffled = (chunks[index] for index in np.random.default_rng(0).permutation(len(chunks)))
    assert sorted(from_tagged_chunks(shuffled)) == ["a" * 50, "b" * 70]
