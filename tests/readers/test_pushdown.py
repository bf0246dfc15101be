"""Pushdown of --where to partitions, and catalog tables as input and output."""

import datetime
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

import fs_spark
from tests.support import read_documents, write_file


def test_a_corrupt_file_in_an_excluded_partition_is_never_opened(tmp_path):
    write_file(tmp_path, "day=2024-01-02/a.csv", "label,text\na,x\n")
    write_file(tmp_path, "day=2024-01-01/a.parquet", "not Parquet")
    run = fs_spark.tokenize(tmp_path, where="day>=2024-01-02")
    assert (run.manifest["documents"], run.manifest["dropped"]) == (1, {"file in a partition that --where excludes": 1})


@pytest.fixture(scope="module")
def partitioned_table(spark):
    """Yield the name of a partitioned table whose first partition has a corrupt file."""
    rows = [
        (f"w{day}", "a", day, datetime.date(2024, 1, day), f"2024-01-0{day}", f"It's{day}"[:: 1 if day == 3 else 4])
        for day in (1, 2, 3)
    ]
    frame = spark.createDataFrame(rows, "text string, label string, n int, day date, dt string, shop string")
    frame.write.partitionBy("n", "day", "dt", "shop").saveAsTable("days")
    first_file_uri = next(uri for uri in spark.table("days").inputFiles() if "n=1" in uri)
    Path(unquote(urlsplit(first_file_uri).path)).write_text("broken")
    yield "days"
    spark.sql("drop table days")


@pytest.mark.parametrize("where", ["n>1", ["n=2", "n=3"], "day>=2024/1/2", "dt>2024-01-01", ["shop=i2", "shop=it's3"]])
def test_spark_prunes_table_partitions(where, partitioned_table):
    assert sorted(read_documents(None, table=partitioned_table, where=where)) == [("a", "w2"), ("a", "w3")]


def test_a_job_reads_a_query_and_writes_a_table(partitioned_table, spark, tmp_path):
    options = {"sql": f"select label, text from {partitioned_table} where n > 1", "out_table": "words"}
    run = fs_spark.tokenize(None, tmp_path / "run", **options)
    assert sorted(row.tokens for row in spark.table("words").collect()) == [["w2"], ["w3"]]
    assert run.manifest["application"] == spark.sparkContext.applicationId
    with pytest.raises(fs_spark.UserError, match="The table words exists"):
        fs_spark.tokenize(**options)
    with pytest.raises(fs_spark.UserError, match="Spark cannot open the query"):
        fs_spark.tokenize(sql="select nothing from nowhere")
    with pytest.raises(fs_spark.UserError, match="sql needs one read-only query"):
        fs_spark.tokenize(sql="drop table words")
    spark.sql("drop table words")


def test_a_file_column_overrides_the_partition_directory(tmp_path):
    write_file(tmp_path, "lang=en/a.csv", "lang,text\nfr,un\nen,one\n")
    write_file(tmp_path, "lang=fr/a.csv", "lang,text\nfr,deux\n")
    assert [text for _, text in read_documents(tmp_path, where="lang=fr", labels=False)] == ["un", "deux"]
    assert len(read_documents(tmp_path / "lang=en", where="lang=fr", labels=False)) == 1


def test_out_table_never_replaces_the_input_and_is_rewritten_on_reuse(spark, tmp_path):
    spark.createDataFrame([("x", "en"), ("y", "en\r")], "text string, lang string").write.saveAsTable("source")
    spark.sql("create view narrow as select * from source where text = 'x'")
    assert len(read_documents(None, table="source", where="lang=en", labels=False)) == 2
    for table in ("source", "narrow"):
        with pytest.raises(fs_spark.UserError, match="is this job's input"):
            fs_spark.count(table=table, out_table="source", overwrite=True)

    options = {"reuse": True, "overwrite": True, "out_table": "result", "labels": False}
    first_run = fs_spark.tokenize(None, tmp_path / "all", table="source", **options)
    assert fs_spark.tokenize(None, tmp_path / "some", table="narrow", **options).manifest["fingerprint"] is None
    repeated_run = fs_spark.tokenize(None, tmp_path / "all", table="source", **options)
    assert (repeated_run.manifest, spark.table("result").count()) == (first_run.manifest, 2)
    for catalog_object in ("view narrow", "table source", "table result"):
        spark.sql(f"drop {catalog_object}")
