"""--out-table replaces only a table's rows, only if its columns are the job's, and never an input's."""

import contextlib

import pytest

import fs_spark
from fs_spark.engine import catalog
from tests.storage.fault_injection import NEW_CORPUS
from tests.support import run_command

COLUMNS = "id string, tokens array<string>, label string"
OLD_ROWS = [("stale", ["old"])]
NEW_ROWS = [("a", ["new", "x"])] * 2 + [("b", ["y"])] * 2


@contextlib.contextmanager
def create_table(session, clauses="USING parquet", columns=COLUMNS):
    session.sql(f"CREATE TABLE output ({columns}) {clauses}")
    try:
        session.sql("INSERT INTO output VALUES (0, array('old'), 'stale')")
        yield
    finally:
        session.sql("DROP TABLE output")


def read_rows(session):
    return sorted(map(tuple, session.sql("SELECT label, tokens FROM output").collect()))


def fail_next_write(monkeypatch):
    """Make the next write fail inside its tasks, after Spark has analyzed the statement."""
    real_create_frame = catalog._create_frame
    failing_id = "if(label = 'b', string(raise_error('task failure')), id) AS id"

    def create_failing_frame(*arguments):
        monkeypatch.setattr(catalog, "_create_frame", real_create_frame)
        # The repartition stops the optimizer from evaluating the expression on the driver.
        return real_create_frame(*arguments).repartition(2).selectExpr(failing_id, "label", "tokens")

    monkeypatch.setattr(catalog, "_create_frame", create_failing_frame)


def test_an_external_partitioned_table_keeps_its_definition(spark, tmp_path):
    clauses = f"USING orc PARTITIONED BY (label) LOCATION '{tmp_path}/a b' TBLPROPERTIES ('team' = 'ml')"
    with create_table(spark, clauses):
        definition = spark.sql("SHOW CREATE TABLE output").collect()
        fs_spark.tokenize(NEW_CORPUS, out_table="output", overwrite=True)
        assert (read_rows(spark), spark.sql("SHOW CREATE TABLE output").collect()) == (NEW_ROWS, definition)


@pytest.mark.parametrize("first_column", ["customer string", "id int"])
def test_a_table_with_different_columns_is_rejected(first_column, spark, tmp_path):
    with create_table(spark, columns=COLUMNS.replace("id string", first_column)):
        with pytest.raises(fs_spark.UserError, match=f"has the columns .{first_column}"):
            fs_spark.tokenize(NEW_CORPUS, tmp_path / "run", out_table="output", overwrite=True)
        assert (read_rows(spark), list(tmp_path.iterdir())) == (OLD_ROWS, [])


def test_a_failed_write_leaves_the_old_rows(spark, monkeypatch):
    fail_next_write(monkeypatch)
    with create_table(spark):
        with pytest.raises(OSError, match="could not write the table output.*task failure"):
            fs_spark.tokenize(NEW_CORPUS, out_table="output", overwrite=True)
        assert read_rows(spark) == OLD_ROWS


def test_the_input_table_is_rejected_as_output_for_every_source_type(spark, tmp_path):
    with create_table(spark, f"USING parquet LOCATION '{tmp_path}'"):
        spark.table("output").createTempView("output_view")
        cached_frames = [spark.table("OUTPUT").cache(), spark.read.parquet(str(tmp_path)).cache()]
        subquery = "SELECT array('x') AS tokens, 'stale' AS label WHERE 'stale' IN (SELECT label FROM output)"
        sources = [{"inputs": source} for source in [*cached_frames, tmp_path]]
        for source in [*sources, {"table": "output_view"}, {"sql": subquery}]:
            with pytest.raises(fs_spark.UserError, match="is this job's input"):
                fs_spark.tokenize(**source, text_col="tokens", out_table="output", overwrite=True)
        with pytest.raises(fs_spark.UserError, match="is a view"):
            fs_spark.tokenize(NEW_CORPUS, out_table="output_view", overwrite=True)
        assert read_rows(spark) == OLD_ROWS
        spark.catalog.dropTempView("output_view")
        spark.catalog.clearCache()


def test_reuse_without_overwrite_requires_the_table_to_match_the_run(spark, review_file, tmp_path):
    options = {"out_table": "reused", "reuse": True, "k": 3}
    manifest = fs_spark.select(review_file, tmp_path / "run", **options).manifest
    assert fs_spark.select(review_file, tmp_path / "run", **options).manifest == manifest
    spark.sql("TRUNCATE TABLE reused")
    with pytest.raises(fs_spark.UserError, match="The table reused exists"):
        fs_spark.select(review_file, tmp_path / "run", **options)
    spark.sql("DROP TABLE reused")


@pytest.mark.spark
def test_an_in_memory_catalog_that_ends_with_the_job_is_rejected(review_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run_command("select", review_file, "--out-table", "features", "--master", "local[1]")
    assert (result.returncode, "in-memory" in result.stderr) == (2, True), result.stderr


def test_a_table_is_replaced_or_restored_through_connect(remote, monkeypatch):
    from pyspark.sql.connect.session import SparkSession

    session = SparkSession(remote)
    with contextlib.closing(session.client), create_table(session):
        options = {"remote": remote, "out_table": "output", "overwrite": True}
        with pytest.raises(fs_spark.UserError, match="is this job's input"):
            fs_spark.tokenize(session.table("output").cache(), text_col="tokens", out_table="output", overwrite=True)
        session.catalog.clearCache()
        with monkeypatch.context() as patch:
            fail_next_write(patch)
            with pytest.raises(OSError, match="could not write the table output.*task failure"):
                fs_spark.tokenize(NEW_CORPUS, **options)
        session.catalog.refreshTable("output")
        assert read_rows(session) == OLD_ROWS
        fs_spark.tokenize(NEW_CORPUS, **options)
        session.catalog.refreshTable("output")
        assert read_rows(session) == NEW_ROWS
