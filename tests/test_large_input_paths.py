"""With all thresholds scaled down, every job takes the large-input paths, and gives the small-input result."""

import functools
import itertools
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import fs_spark
from fs_spark.cli.parser import JOBS
from fs_spark.models.objective import TOLERANCE
from fs_spark.readers.input_splits import TableSplit
from fs_spark.utils import thresholds

SCALED_DOWN = {
    "MAX_SPLIT_BYTES": 60_000,
    "MIN_SPLIT_BYTES": 10_000,
    "MIN_RESUMABLE_SPLIT_BYTES": 20_000,
    "BATCH_BYTES": 40_000,
    "MAX_BATCH_ROWS": 110,
    "MIN_ROW_GROUP_SLICE_BYTES": 5_000,
    "PERSISTED_BATCH_BYTES": 60_000,
    "INFERENCE_BATCH_FILES": 2,
    "MARKER_BATCH_FILES": 2,
    "MAX_VERIFIED_BYTES": 0,
    "TEXT_SLICE_BYTES": 5_000,
    "MAX_POOLED_ANALYZER_SYMBOLS": 100,
    "DISTANCE_TILE_CELLS": 50_000,
    "MAX_BLOCK_ENTRIES": 20_000,
    "MAX_BLOCK_TERMS": 15_000,
    "MAX_BLOCK_DOCUMENTS": 70,
    "MAX_WEIGHTED_BLOCK_ENTRIES": 1_000,  # Some blocks are larger than this, and some are smaller.
    "MIN_SKETCHED_BYTES": 0,
    "MAX_PERSISTED_NGRAM_BYTES": 0,
    "BYTES_PER_SHARD": 100_000,
    "MIN_BYTES_PER_SHARD": 60_000,
    "STORED_BYTES_PER_SHARD": 100_000,
    "MIN_COMPACTION_PAIRS": 0,
    "MAX_STATS_COPIES": 1,
    "MAX_GROUP_PAIRS_PER_TASK": 3_000,
    "TERM_PAIRS_PER_SHARD": 2_000,
    "SCORE_TILE_CELLS": 4_000,
    "MAX_DRIVER_FEATURES": 10,
    "MAX_ROUND_ROBIN_CANDIDATES": 100,
    "MIN_CLASSES_FOR_SHARED_QUEUES": 0,
    "MIN_COMPACTED_BUCKET_BYTES": 0,
    "OUTPUT_SLICE_BYTES": 20_000,
    "MAX_EXPLAINED_OCCURRENCES": 500,
    "ROWS_PER_SORT_RANGE": 100,
    "KEY_BLOCK_BYTES": 10_000,
    "MAX_PERSISTED_ROW_BYTES": 0,
    "MAX_BROADCAST_ROW_MASK_BITS": 0,
    "MIN_WEIGHT_TABLE_ENTRIES": 0,
    "MAX_DRIVER_FIT_BYTES": 0,
    "MAX_COEFFICIENTS_PER_PASS": 1,
    "MAX_SCORES_PER_BATCH": 90,
    "MAX_KNN_CELLS_PER_BATCH": 5_000,
    "MAX_DENSE_ENTRIES_PER_BATCH": 500,
    "MAX_BROADCAST_ENTRIES": 0,
    "MAX_MEMORY_BYTES": 50_000,
    "CHUNK_BYTES": 50_000,
    "MIN_DISTRIBUTED_PASS_BYTES": 0,
    "MAX_WHOLE_HADOOP_FILE_BYTES": 1_000,
    "FETCH_PAGE_BYTES": 100_000,
    "MAX_DESCRIPTION_BYTES": 20_000,
    "MIN_CLUSTER_CORES": 3,
    "MAX_CLOSURE_BYTES": 0,
    "ROWS_PER_FRAME_PARTITION": 100,
    "OUTPUT_FILE_BYTES": 10_000,
    "REDUCE_FAN_IN": 4,
}
# A medium input passes all thresholds but these.
LARGE_ONLY = {"MAX_PERSISTED_NGRAM_BYTES", "MAX_DRIVER_FIT_BYTES", "MIN_DISTRIBUTED_PASS_BYTES"}
LARGE_ONLY |= {"MAX_PERSISTED_ROW_BYTES"}
MEDIUM = {name: SCALED_DOWN[name] for name in SCALED_DOWN.keys() - LARGE_ONLY}

TRAINING = {"k": 400, "stopwords": "en"}
CASES = {
    "select": ("select", {"k": 50, "examples": 1}),
    "select-threshold": ("select", {"method": "chi", "threshold": 2, "dedupe": True}),
    "select-groups": ("select", {"method": "chi", "k": 20, "group_by": "shop"}),
    "select-search": ("select", {"method": "chi", "k": 10, "search": "cmim", "pool": 60}),
    "select-counts": ("select", {"k": 50}),
    "count": ("count", {}),
    "tokenize": ("tokenize", {"keep": "shop"}),
    "discover": ("discover", {"min_count": 3}),
    "dedupe": ("dedupe", {"threshold": 0.5}),
    "keywords": ("keywords", {"k": 3}),
    "vectorize": ("vectorize", {"k": 300, "ngrams": "1-2", "weighting": "nb"}),
    "similar": ("similar", {"k": 2}),
    "train": ("train", TRAINING),
    "train-split": ("train", TRAINING | {"split_col": "split"}),
    "train-knn": ("train", {"k": 200, "classifier": "knn", "split_col": "split"}),
    "predict": ("predict", {"explain": 2}),
    "filter": ("filter", {"target_class": "pos", "share": 0.3, "output_format": "jsonl.gz"}),
    "evaluate": ("evaluate", {"method": "chi", "k": 100, "folds": 2, "classifier": "nb", "recipe": False}),
    "evaluate-recipe": ("evaluate", {"method": "df", "k": 20, "split_col": "split"}),
    "compare": ("compare", {}),
    "cluster": ("cluster", {"clusters": 3}),
}
# On Spark each pass is a job, so only the first case of each kind runs there.
SPARK_CASES = [*JOBS, "select-threshold", "train-split"]
SOLVER_JOBS = ("train", "evaluate")
MANIFEST_COUNTS = ("documents", "classes", "dropped", "flagged", "multi_labelled")


@pytest.fixture(scope="module")
def inputs(reviews, tmp_path_factory):
    """A Parquet file and a CSV file, with empty, repeated and unlabelled rows."""
    rows = [*reviews, *reviews[:20], *[("neg", ""), ("pos", " "), ("pos", "很\0好"), (None, "没有标签")] * 3]
    rows = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]
    table = pa.table(
        {
            "label": [label for label, _ in rows],
            "text": [text for _, text in rows],
            "split": ["test" if index % 4 == 0 else "train" for index in range(len(rows))],
            "shop": ["small" if index % 10 == 0 else "large" for index in range(len(rows))],
        }
    )
    directory = tmp_path_factory.mktemp("inputs")
    pq.write_table(table[:450], directory / "a.parquet", row_group_size=150)
    pa.csv.write_csv(table[450:], directory / "b.csv")
    return [directory / "a.parquet", directory / "b.csv"]


@pytest.fixture(scope="module")
def run_case(inputs):
    earlier_runs = {
        "select-counts": lambda: {"inputs": fs_spark.count(inputs, where="label!=")},
        "similar": lambda: {"vectors": fs_spark.vectorize(inputs, k=300)},
        "predict": lambda: {"model": fs_spark.train(inputs, where="split=train", **TRAINING)},
        "filter": lambda: get_earlier_runs("predict"),
        "compare": lambda: get_earlier_runs("predict") | {"baseline": fs_spark.train(inputs, where="shop=small", k=50)},
    }
    get_earlier_runs = functools.cache(lambda case: earlier_runs.get(case, dict)())

    @functools.cache
    def run(case, **engine_options):
        job, options = CASES[case]
        return getattr(fs_spark, job)(**{"inputs": inputs} | options | get_earlier_runs(case) | engine_options)

    return run


def scale_executor_thresholds(monkeypatch, values):
    """Spark's Python workers are reused by other tests, so each task patches the thresholds and restores them."""
    from fs_spark.engine import spark

    def wrap_task(function, yields=False, in_tasks=spark.forward_errors):
        def call(*arguments):
            with mock.patch.multiple("fs_spark.utils.thresholds", **values):
                return list(function(*arguments)) if yields else function(*arguments)

        return in_tasks(call, yields)

    monkeypatch.setattr(spark, "forward_errors", wrap_task)


def get_columns(table, job):
    """Returns the columns as lists. Rows of counts, and of what --dedupe shuffled, are in no fixed order."""
    if job == "count":
        table = table.sort_by([(name, "ascending") for name in ("term", "kind", "label")])
    if "group" in table.column_names and "rank" in table.column_names:
        table = table.sort_by([("group", "ascending"), ("rank", "ascending")])
    return table.to_pydict()


def assert_same_run(actual, expected, job, tolerance):
    assert [actual.manifest[key] for key in MANIFEST_COUNTS] == [expected.manifest[key] for key in MANIFEST_COUNTS]
    assert actual.manifest["tables"] == expected.manifest["tables"]
    assert actual.manifest["findings"].get("overlap") == expected.manifest["findings"].get("overlap")
    for name in expected.manifest["tables"]:
        expected_table = expected.to_arrow(name)
        actual_columns, expected_columns = get_columns(actual.to_arrow(name), job), get_columns(expected_table, job)
        if name == "mistakes" and tolerance > 1e-6:  # Near-ties in probability may swap ranks.
            assert sorted(actual_columns["id"]) == sorted(expected_columns["id"])
            continue
        for field in expected_table.schema:
            actual_values, expected_values = actual_columns[field.name], expected_columns[field.name]
            if "double" in str(field.type):
                np.testing.assert_allclose(
                    np.hstack(actual_values).astype(float),
                    np.hstack(expected_values).astype(float),
                    atol=tolerance if field.name in ("coefficient", "probability") else 1e-6,
                    err_msg=f"{name}.{field.name}",
                )
            else:
                assert actual_values == expected_values, f"{name}.{field.name}"


def check_case(case, run_case, monkeypatch, values, **engine_options):
    expected = run_case(case)
    for name, value in values.items():
        monkeypatch.setattr(thresholds, name, value)
    # Both solvers get one tolerance, so that the comparison shows only the differences between the paths.
    monkeypatch.setattr("fs_spark.models.distributed_fit.DISTRIBUTED_TOLERANCE", TOLERANCE)
    job = CASES[case][0]
    uses_distributed_solver = job in SOLVER_JOBS and "MAX_DRIVER_FIT_BYTES" in values
    assert_same_run(run_case(case, **engine_options), expected, job, 0.05 if uses_distributed_solver else 1e-6)


def test_every_threshold_and_every_job_is_covered():
    assert SCALED_DOWN.keys() == {name for name in vars(thresholds) if name.isupper()}
    assert {job for job, _ in CASES.values()} == JOBS.keys()


@pytest.mark.parametrize(("values", "partitions"), [(SCALED_DOWN, 1), (MEDIUM, 2), (SCALED_DOWN, 5)], ids="125")
@pytest.mark.parametrize("case", CASES)
def test_large_input_paths_give_the_small_input_result(case, values, partitions, run_case, monkeypatch):
    check_case(case, run_case, monkeypatch, values, partitions=partitions)


@pytest.mark.parametrize(("values", "partitions"), [(MEDIUM, 1), (SCALED_DOWN, 3)], ids="13")
@pytest.mark.parametrize("case", SPARK_CASES)
def test_large_input_paths_on_spark_give_the_small_input_result(case, values, partitions, run_case, spark, monkeypatch):
    scale_executor_thresholds(monkeypatch, values)
    check_case(case, run_case, monkeypatch, values, partitions=partitions, master="local[2]")


@pytest.mark.parametrize("job", ["train", "vectorize", "discover"])
def test_a_job_whose_passes_disagree_on_the_document_count_fails(job, review_table, monkeypatch, tmp_path):
    read_split, pass_numbers = TableSplit.read, itertools.count()

    def read_fewer_rows_each_time(split):
        return (batch.take(np.arange(next(pass_numbers), len(batch))) for batch in read_split(split))

    monkeypatch.setattr(TableSplit, "read", read_fewer_rows_each_time)
    monkeypatch.setattr(thresholds, "MIN_SKETCHED_BYTES", 0)
    monkeypatch.setattr(thresholds, "MAX_PERSISTED_NGRAM_BYTES", 0)
    options = {} if job == "discover" else {"ngrams": "1-2", "k": 100}
    with pytest.raises(OSError, match="another counted"):
        getattr(fs_spark, job)(review_table, tmp_path / "run", partitions=1, **options)
    assert not (tmp_path / "run").exists()
