"""Reading through Spark SQL neither writes, nor loses rows or fields."""

import datetime
import gzip
import random
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fs_spark
from tests.support import read_documents, write_file

IGNORE_FILE_ERROR_SETTINGS = ["spark.sql.files.ignoreCorruptFiles", "spark.sql.files.ignoreMissingFiles"]
WRITING_STATEMENTS = [
    "WITH q AS (SELECT 'new' AS text) INSERT OVERWRITE TABLE {0} SELECT * FROM q",
    "FROM (SELECT 'new' AS text) INSERT INTO {0} SELECT text INSERT INTO {0} SELECT text",
    "/* select */ DROP TABLE {0}",
    "BEGIN INSERT INTO {0} VALUES ('new'); SELECT 'a' AS text; END",
    "EXECUTE IMMEDIATE 'TRUNCATE TABLE {0}'",
    "SELECT * FROM {0}; TRUNCATE TABLE {0}",
]


@pytest.fixture(params=["classic", pytest.param("connect", marks=pytest.mark.spark)])
def session_and_options(request):
    """A session, and the job options that select its catalog."""
    if request.param == "classic":
        yield request.getfixturevalue("spark"), {}
        return
    address = request.getfixturevalue("remote")
    from pyspark.sql.connect.session import SparkSession

    session = SparkSession(address)
    yield session, {"remote": address}
    session.client.close()


@pytest.fixture
def lenient_spark(spark):
    for key in IGNORE_FILE_ERROR_SETTINGS:
        spark.conf.set(key, "true")
    yield spark
    values = [spark.conf.get(key) for key in IGNORE_FILE_ERROR_SETTINGS]
    for key in IGNORE_FILE_ERROR_SETTINGS:
        spark.conf.unset(key)
    assert values == ["true", "true"]


@pytest.mark.spark
def test_sql_runs_queries_and_rejects_other_statements(session_and_options):
    session, options = session_and_options
    session.sql("CREATE TABLE protected USING parquet AS SELECT 'old' AS text")
    for statement in WRITING_STATEMENTS:
        with pytest.raises(fs_spark.UserError, match="^sql needs one read-only query"):
            fs_spark.tokenize(sql=statement.format("protected"), **options)
    query = "-- comment\nWITH q AS (FROM protected SELECT text) SELECT * FROM q WHERE text != 'INSERT'; -- comment"
    assert read_documents(None, sql=query, **options) == [(None, "old")]
    session.sql("DROP TABLE protected")


@pytest.mark.spark
def test_variant_fields_are_read(session_and_options):
    session, _ = session_and_options
    if session.version < "4":
        pytest.skip("Spark 3.5 has no VARIANT")
    frame = session.sql(
        """SELECT parse_json(json) AS v, named_struct('v', parse_json(json)) AS s
        FROM VALUES ('{"body": "good room", "n": 1}'), ('{"body": "bad", "n": 2}'), (NULL) t(json)"""
    ).coalesce(1)
    rows = read_documents(frame, text_col="v.body", where="s.v.n!=2", labels=False)
    assert rows == [(None, "good room"), (None, "")]
    with pytest.raises(fs_spark.UserError, match=r'text_col="v\.bdoy" leads to nothing.*v\.body'):
        read_documents(frame, text_col="v.bdoy", labels=False)


def test_a_corrupt_or_missing_file_fails_the_job(lenient_spark, tmp_path):
    for name in ("a", "b"):
        pq.write_table(pa.table({"text": [name]}), tmp_path / f"{name}.parquet")
    lenient_spark.sql(f"CREATE TABLE corrupt (text string) USING parquet LOCATION '{tmp_path.as_uri()}'")
    frame = lenient_spark.read.parquet(str(tmp_path))
    (tmp_path / "b.parquet").write_text("not a Parquet file")
    assert [row.text for row in frame.collect()] == ["a"]
    with pytest.raises((fs_spark.UserError, OSError), match=r"b\.parquet"):
        fs_spark.tokenize(table="corrupt")
    (tmp_path / "b.parquet").unlink()
    with pytest.raises(OSError, match=r"b\.parquet"):
        fs_spark.tokenize(frame)
    lenient_spark.sql("DROP TABLE corrupt")


def test_a_truncated_gzip_file_on_hadoop_fails_the_job(lenient_spark, mounted_directory, monkeypatch):
    monkeypatch.setattr("fs_spark.utils.thresholds.MAX_WHOLE_HADOOP_FILE_BYTES", 1_000)
    rng = random.Random(0)
    lines = "".join(f'{{"id": {index}, "text": "w{rng.getrandbits(200)}"}}\n' for index in range(90_000))
    content = gzip.compress(lines.encode(), 1)
    write_file(mounted_directory, "truncated/rows.jsonl.gz", content[: len(content) * 2 // 3])
    with pytest.raises(OSError, match=r"Spark cannot read .*rows\.jsonl\.gz"):
        fs_spark.count("viewfs://test/data/truncated", labels=False)
    shutil.rmtree(mounted_directory / "truncated")


def test_overlapping_jobs_restore_the_settings_when_the_last_one_exits(lenient_spark):
    from fs_spark.engine.dataframes import FrameReader

    first_job, second_job = (FrameReader(lenient_spark, None).enforce_strict_reads() for _ in range(2))
    first_job.__enter__()
    with second_job:
        first_job.__exit__(None, None, None)
        assert [lenient_spark.conf.get(key) for key in IGNORE_FILE_ERROR_SETTINGS] == ["false", "false"]


def test_null_cells_extreme_timestamps_and_positions_in_a_query(spark):
    query = """SELECT * FROM VALUES ('a', NULL, TIMESTAMP'0001-01-01 00:00:00Z', named_struct('note', string(NULL))),
        ('b', 'x', TIMESTAMP'9999-12-31 23:59:59Z', NULL), ('c', 'y', NULL, NULL), ('d', 'z', NULL, NULL)
        t(text, tag, ts, meta)"""
    run = fs_spark.tokenize(sql=query, where=["tag=", "tag=X", "2=y", "meta.note="], labels=False, keep="ts")
    assert sorted(run.tokens["tokens"].to_pylist()) == [["a"], ["b"], ["c"]]
    assert datetime.datetime(1, 1, 1, tzinfo=datetime.UTC) in run.tokens["ts"].to_pylist()
