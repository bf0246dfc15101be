"""A large value crosses the JVM in rows of bounded size, since the JVM makes several copies of each row."""

from unittest import mock

import numpy as np
import pyarrow as pa

from fs_spark.engine import dataframes, spark
from fs_spark.utils import thresholds


def test_a_task_on_a_dataframe_returns_its_values_in_chunks(monkeypatch):
    monkeypatch.setattr(thresholds, "CHUNK_BYTES", 1_000)
    frame = mock.Mock()
    spark._run_on_partitions(frame, lambda _: [np.arange(10_000)])
    run_batches, _ = frame.mapInArrow.call_args.args
    row_sizes = [len(value.as_py()) for batch in run_batches(iter([])) for value in batch[0]]
    assert max(row_sizes) < 1_100 < 80_000 < sum(row_sizes)


def test_a_table_for_sparks_writer_is_sent_in_slices():
    table = pa.table({"values": [list(range(index, index + 50)) for index in range(1_000)]})
    rows = [content for (content,) in dataframes._serialize_slices(table, 10_000)]
    assert max(map(len, rows)) < 12_000
    assert pa.concat_tables(pa.ipc.open_stream(content).read_all() for content in rows) == table
