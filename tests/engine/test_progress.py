import logging

import pytest

from fs_spark.engine import EngineOptions, start_engine
from fs_spark.utils import progress


@pytest.fixture
def messages(caplog, monkeypatch):
    monkeypatch.setattr(progress, "_LOG_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(progress.log, "handlers", [caplog.handler])
    monkeypatch.setattr(progress.log, "propagate", False)
    caplog.set_level(logging.INFO, "fs_spark")
    return lambda: [message for message in caplog.messages if message.startswith("Reading")]


def test_a_line_omits_what_is_unknown(messages):
    with progress.report_progress("Reading") as report:
        report(0, 0)
        report(3, 0)
        report(1, 2, 1_500)
    assert messages() == [
        "Reading",
        "Reading: 3 tasks",
        "Reading: 1 of 2 tasks, 1,500 rows read",
        "Reading: done, 1,500 rows read",
    ]


def test_rows_that_are_read_again_are_counted_once(engine, messages):
    def read_rows(row_count):
        progress.record_rows(row_count)
        progress.record_rows(1)

    with start_engine(EngineOptions(**engine), []) as backend, backend.track_stage("Reading"):
        splits = backend.parallelize([10, 20]).map(read_rows)
        splits.collect()
        splits.collect()
        backend.parallelize([1]).collect()
    assert messages()[-1] == "Reading: done, 32 rows read"
    assert not any("of 0" in message for message in messages())


def test_a_task_that_spark_runs_twice_is_counted_once(spark):
    from fs_spark.engine.spark_progress import _RowCountsParam

    row_counts = spark.sparkContext.accumulator({}, _RowCountsParam())
    for update in ({(0, 0): 5}, {(0, 1): 7}, {(0, 0): 5}):
        row_counts.add(update)
    assert sum(row_counts.value.values()) == 12
