"""Logical types of columnar files that Arrow's default reader does not apply."""

from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fs_spark
from tests.support import read_documents

TIMESTAMPS = [
    datetime(2024, 3, 1, 1, tzinfo=UTC),
    datetime(2024, 3, 1, 3, tzinfo=UTC),
    datetime(9999, 12, 31, tzinfo=UTC),
]


@pytest.fixture
def int96_file(tmp_path):
    """Write timestamps as Spark does by default: INT96, with no Arrow schema."""
    columns = {
        "text": ["early", "late", "last"],
        "event": [{"name": "x", "ts": timestamp} for timestamp in TIMESTAMPS],
        "history": [[timestamp] for timestamp in TIMESTAMPS],
        "by_name": pa.array(
            [{"x": timestamp} for timestamp in TIMESTAMPS], pa.map_(pa.string(), pa.timestamp("us", "UTC"))
        ),
        "ts": TIMESTAMPS,
    }
    path = tmp_path / "int96.parquet"
    pq.write_table(pa.table(columns), path, use_deprecated_int96_timestamps=True, store_schema=False)
    return path


@pytest.mark.parametrize("column", ["ts", "event.ts"])
def test_int96_timestamps_compare_as_utc_instants(int96_file, column):
    rows = read_documents(int96_file, where=f"{column}>=2024-03-01T10:00:00+08:00")
    assert [text for _, text in rows] == ["late", "last"]


def test_int96_timestamps_are_kept_as_utc_instants(int96_file):
    tokens = fs_spark.tokenize(int96_file, keep=["ts", "event", "history", "by_name"]).tokens
    assert tokens["ts"].type == pa.timestamp("us", "UTC")
    assert tokens["ts"].to_pylist() == [event["ts"] for event in tokens["event"].to_pylist()] == TIMESTAMPS
    assert tokens["history"].to_pylist() == [[timestamp] for timestamp in TIMESTAMPS]
    assert tokens["by_name"].to_pylist() == [[("x", timestamp)] for timestamp in TIMESTAMPS]


@pytest.mark.parametrize("column", ["v", "v.typed_value", "outer.v"])
def test_a_variant_is_rejected_and_its_siblings_are_read(tmp_path, column):
    variant = {"metadata": b"\x01\x00\x00", "value": None, "typed_value": "shredded"}
    pq.write_table(pa.table({"v": [variant], "outer": [{"v": variant, "body": "plain"}]}), tmp_path / "v.parquet")
    with pytest.raises(fs_spark.UserError, match="VARIANT"):
        read_documents(tmp_path, text_col=column, labels=False)
    assert read_documents(tmp_path, text_col="outer.body", labels=False) == [(None, "plain")]
