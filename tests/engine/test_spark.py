import json
import random
import re
import shutil

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fs_spark
from fs_spark.engine.spark_errors import preserve_interrupts
from fs_spark.native import cache
from tests.support import run_command, run_spark_submit


@pytest.fixture(scope="module")
def expected(review_table):
    return fs_spark.select(review_table)


@pytest.fixture(scope="module")
def frame(reviews, spark):
    return spark.createDataFrame(reviews, "label string, text string")


@pytest.mark.parametrize("partitions", [1, 2, 7, 40])
def test_features_do_not_depend_on_engine_partitions_or_order(partitions, review_table, expected, engine):
    shuffled = review_table.take(random.Random(partitions).sample(range(600), 600))
    run = fs_spark.select(shuffled, partitions=partitions, **engine)
    assert (run.features, run.manifest["classes"]) == (expected.features, expected.manifest["classes"])


@pytest.mark.spark
def test_spark_submit_selects_the_same_features_without_info_logs(review_file, expected, tmp_path):
    result = run_spark_submit("select_features.py", review_file, "--out", tmp_path / "run", "--partitions", 7, "--json")
    assert (result.returncode, " INFO " in result.stderr) == (0, False), result.stderr
    assert (json.loads(result.stdout)["documents"], "done, 600 rows read" in result.stderr) == (600, True)
    assert fs_spark.load(tmp_path / "run").features == expected.features


def test_a_dataframe_is_accepted_as_input(frame, expected):
    assert fs_spark.select(frame.repartition(3)).features == expected.features
    assert fs_spark.select(frame.toDF("a.b", "`c`")).features == expected.features


def test_a_catalog_table_and_a_named_data_source_are_read(frame, expected, tmp_path):
    frame.write.saveAsTable("reviews")
    assert fs_spark.select(table="reviews").features == expected.features
    frame.write.json(str(tmp_path / "rows"))
    run = fs_spark.select(tmp_path / "rows", format="org.apache.spark.sql.json", source_option="password=hunter2")
    assert (run.features, "hunter2" in str(run.manifest)) == (expected.features, False)
    with pytest.raises(fs_spark.UserError, match="Spark cannot open missing"):
        fs_spark.select(table="missing")


def test_pandas_polars_duckdb_and_spark_read_the_output(review_file, expected, spark, tmp_path):
    run = fs_spark.select(review_file, tmp_path / "run")
    path = tmp_path / "run/features.parquet"
    columns = [
        pd.read_parquet(path)["term"].tolist(),
        pl.read_parquet(path)["term"].to_list(),
        [row[0] for row in duckdb.sql(f"select term from '{path}/*.parquet'").fetchall()],
        [row.term for row in spark.read.parquet(str(path)).collect()],
        *(list(frame["term"]) for frame in (run.to_pandas(), run.to_polars())),
        *([row.term for row in source.to_spark().collect()] for source in (run, expected)),
    ]
    assert columns == [expected.features["term"].to_pylist()] * 8


def test_output_on_a_hadoop_file_system(review_file, expected, spark, mounted_directory):
    out = "viewfs://test/data/out/run"
    assert fs_spark.select(review_file, out).features == expected.features
    with pytest.raises(fs_spark.UserError, match="overwrite=True"):
        fs_spark.tokenize(review_file, out)
    fs_spark.tokenize(review_file, out, overwrite=True, partitions=3)
    assert (
        fs_spark.load(out).tokens.sort_by("id").to_pylist()
        == fs_spark.tokenize(review_file).tokens.sort_by("id").to_pylist()
    )
    assert [path.name for path in (mounted_directory / "out").iterdir()] == ["run"]
    assert fs_spark.select(fs_spark.count(review_file, out, overwrite=True)).features == expected.features


def test_a_path_without_a_scheme_uses_the_default_file_system(review_table, expected, spark, mounted_directory):
    pa.parquet.write_table(review_table, mounted_directory / "bare.parquet")
    hadoop_conf = spark.sparkContext._jsc.hadoopConfiguration()
    hadoop_conf.set("fs.defaultFS", "viewfs://test")
    try:
        assert fs_spark.select("/data/bare.parquet", master="local[2]").features == expected.features
    finally:
        hadoop_conf.set("fs.defaultFS", "file:///")


def test_an_existing_session_is_not_modified(frame, spark):
    context = spark.sparkContext
    context.setJobGroup("mine", "my job")
    initial_conf = dict(context.getConf().getAll())
    fs_spark.train(frame, ngrams=1)
    assert (context.getLocalProperty("spark.job.description"), dict(context.getConf().getAll())) == (
        "my job",
        initial_conf,
    )
    assert (frame.count(), context._jsc.getPersistentRDDs().size()) == (600, 0)
    first_job = context._jsc.sc().statusStore().job(min(context.statusTracker().getJobIdsForGroup("mine")))
    assert first_job.description().get() == "fs-spark: Choosing the columns"
    context.setLocalProperty("spark.jobGroup.id", None)
    with pytest.raises(fs_spark.UserError, match="already uses local"):
        fs_spark.select(frame, master="yarn")


def test_a_user_error_in_a_task_keeps_its_message(frame):
    with pytest.raises(fs_spark.UserError, match='^Every document has the label "pos"'):
        fs_spark.select(frame.where("label = 'pos'"))
    with pytest.raises(fs_spark.UserError, match="no documents"):
        fs_spark.select(frame.limit(0))


@pytest.mark.spark
def test_a_custom_log4j_configuration_is_respected(review_file, tmp_path):
    settings = "rootLogger.level=info\nrootLogger.appenderRef.e.ref=e\nappender.e.type=Console\nappender.e.name=e\n"
    (tmp_path / "log4j2.properties").write_text(settings + "appender.e.target=SYSTEM_ERR\n")
    result = run_spark_submit(
        "select_features.py", review_file, "--out", tmp_path / "run", env={"SPARK_CONF_DIR": str(tmp_path)}
    )
    assert (result.returncode, "Running Spark version" in result.stderr) == (0, True), result.stderr


@pytest.mark.spark
def test_a_program_can_start_and_stop_spark_twice(review_file):
    script = f"""
import fs_spark, psutil
print([len(fs_spark.select({str(review_file)!r}, master="local", k=k, method="chi").features) for k in (1, 2)])
print(psutil.Process().children())
"""
    assert run_command("-c", script, program="python").stdout == "[1, 2]\n[]\n"


@pytest.mark.spark
def test_the_class_archive_is_created_once_and_corruption_is_tolerated(review_file, expected, tmp_path):
    # Copy the cache, so that no kernel is recompiled.
    cache_directory = tmp_path / "cache"
    shutil.copytree(
        cache.get_directory(), cache_directory, ignore=shutil.ignore_patterns("fs_spark.classes-*", "dictionary-*")
    )

    def run_select(name):
        arguments = ["select", review_file, "--master", "local", "--json", "--out", tmp_path / name]
        result = run_command(*arguments, env={"FS_SPARK_CACHE": str(cache_directory)})
        assert json.loads(result.stdout)["tables"]["features"] == len(expected.features), result.stderr

    run_select("first")
    [archive] = cache_directory.glob("fs_spark.classes-*")
    archive.chmod(0o600)
    with archive.open("r+b") as file:
        file.seek(archive.stat().st_size // 2)
        file.write(bytes(1 << 20))
    run_select("second")
    assert list(cache_directory.glob("fs_spark.classes-*")) == [archive]


@pytest.mark.spark
def test_a_jvm_crash_reports_its_cause_and_exits_with_status_1(review_file, tmp_path):
    # The job's first call of parallelize allocates more than the JVM's maximum heap size.
    script = f"""
import sys
from pyspark import SparkContext
from fs_spark.cli import main
SparkContext.parallelize = lambda context, *_: context._jvm.java.nio.ByteBuffer.allocate(2_000_000_000)
sys.exit(main(["select", {str(review_file)!r}, "--out", {str(tmp_path / "run")!r}, "--master", "local"]))
"""
    jvm_options = "-XX:+ExitOnOutOfMemoryError -XX:+DisplayVMOutputToStderr"
    result = run_command("-c", script, program="python", env={"SPARK_SUBMIT_OPTS": jvm_options})
    assert (result.returncode, "Traceback" in result.stderr, list(tmp_path.iterdir())) == (1, False, []), result.stderr
    assert re.search("^error: Spark's JVM exited with status 3.*OutOfMemoryError", result.stderr, re.M), result.stderr


def test_a_cleanup_error_does_not_mask_keyboard_interrupt():
    def fail_during_interrupt_cleanup():
        try:
            raise KeyboardInterrupt
        finally:
            raise ConnectionError

    with pytest.raises(KeyboardInterrupt), preserve_interrupts():
        fail_during_interrupt_cleanup()
    with pytest.raises(ConnectionError), preserve_interrupts():
        raise ConnectionError


def test_a_corrupt_file_in_a_dataframe_is_named_in_the_error(review_table, spark, tmp_path):
    pq.write_table(review_table, tmp_path / "good.parquet")
    (tmp_path / "bad.parquet").write_bytes(b"not Parquet at all")
    frame = spark.read.schema("label string, text string").parquet(str(tmp_path))
    with pytest.raises(fs_spark.UserError, match=r"bad\.parquet is damaged"):
        fs_spark.select(frame)
