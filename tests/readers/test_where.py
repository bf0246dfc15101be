"""--where and dotted paths, without Spark."""

import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fs_spark
from tests.support import format_delimited, read_documents, write_file

METADATA_ROW = ('{"ImportId":"QID1"}', '{"ImportId":"QID2"}', "meta")


@pytest.mark.parametrize("where", [["label=pos", "label=neg"], "kind!=meta"])
@pytest.mark.parametrize("excluded_count", [1, 300])
def test_a_nested_label_in_excluded_rows_raises_no_error(where, excluded_count, tmp_path):
    rows = [("label", "text", "kind"), *[METADATA_ROW] * excluded_count, ("pos", "good", "x"), ("neg", "bad", "x")]
    path = write_file(tmp_path, "a.csv", format_delimited(rows))
    assert read_documents(path, where=where) == [("pos", "good"), ("neg", "bad")]
    with pytest.raises(fs_spark.UserError, match="holds nested values"):
        read_documents(path, where="kind!=x")


def test_the_label_encoding_is_inferred_from_the_included_rows():
    corpus = {"text": ["a", "b", "c"], "label": ["unknown", "[0, 0, 1]", "[0, 1, 0]"], "use": ["n", "y", "y"]}
    assert read_documents(corpus, where="use=y") == [(["2"], "b"), (["1"], "c")]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Shanghai", "America/Los_Angeles"])
def test_a_timestamp_column_compares_in_utc_in_any_time_zone(zone):
    instants = [datetime.datetime(2024, 3, 1, hour, tzinfo=datetime.UTC) for hour in (1, 23)]
    column = pa.array(instants, pa.timestamp("us", zone))
    events = pa.ListArray.from_arrays([0, 1, 2], pa.StructArray.from_arrays([column], ["ts"]))
    corpus = pa.table({"text": ["a", "b"], "ts": column, "events": events})
    for name in ("ts", "events.0.ts"):
        assert len(read_documents(corpus, where=f"{name}=2024-03-01", labels=False)) == 2
        assert read_documents(corpus, where=f"{name}>=2024-03-02T00:00+08:00", labels=False) == [(None, "b")]


@pytest.mark.parametrize(("where", "expected"), [("n=07", "a"), ("n=1e3", "b"), ("x>5", "b")])
def test_a_numeric_column_compares_by_value(where, expected):
    corpus = {"text": ["a", "b"], "n": [7, 1000], "x": [1.0, float("inf")]}
    assert read_documents(corpus, where=where, labels=False) == [(None, expected)]


@pytest.mark.parametrize(("path", "make_cell"), [("doc.body", dict), ("doc.0.body", lambda fields: [fields])])
def test_a_field_that_a_later_file_lacks_is_an_error(path, make_cell, tmp_path):
    pq.write_table(pa.table({"doc": [make_cell({"body": "good"})]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"doc": [make_cell({"content": "bad"})]}), tmp_path / "b.parquet")
    with pytest.raises(fs_spark.UserError, match=r'body", which a column of type .*content'):
        read_documents(tmp_path, text_col=path, labels=False)


def test_a_declared_field_may_be_null_in_every_sampled_row():
    corpus = pa.table({"text": ["a"] * 300 + ["b"], "meta": [None] * 300 + [{"tag": "x"}]})
    assert read_documents(corpus, where="meta.tag=x", labels=False) == [(None, "b")]
    with pytest.raises(fs_spark.UserError, match=r'where="meta\.tga" leads to nothing'):
        read_documents(corpus, where="meta.tga=x", labels=False)


@pytest.mark.parametrize(
    ("values", "where", "expected"),
    [
        (["1", "2"], "p=01", "a"),
        (["01", "02"], "p!=1", "b"),
        (["1.0", "beta"], "p=1.0", "a"),
        (["7", "007"], "p=007", "b"),
        (["1.1", "1.10"], "p=1.1", "a"),
    ],
)
def test_partition_values_compare_as_numbers_unless_that_merges_two(values, where, expected, tmp_path):
    for value, text in zip(values, "ab", strict=True):
        write_file(tmp_path, f"p={value}/rows.csv", f"text\n{text}\n")
    assert read_documents(tmp_path, where=where, labels=False) == [(None, expected)]


@pytest.mark.parametrize("where", [["stars>3", "year>2020"], ["year>2020", "stars>3"]])
def test_a_row_that_one_condition_excludes_raises_no_error_in_other_columns(where):
    corpus = {"doc": ["not JSON", '{"body": "good"}'], "stars": ["n/a", "5"], "year": [2019, 2024]}
    assert read_documents(corpus, text_col="doc.body", where=where, labels=False) == [(None, "good")]
    with pytest.raises(fs_spark.UserError, match='holds "n/a"'):
        read_documents(corpus, text_col="doc.body", where="stars>3", labels=False)
    with pytest.raises(fs_spark.UserError, match='leads into "not JSON"'):
        read_documents(corpus, text_col="doc.body", labels=False)
