"""--out-table takes its rows from the executors."""

import contextlib
import pickle
from pathlib import Path

import pytest

import fs_spark
from fs_spark.engine.cluster import ClusterDataset
from fs_spark.engine.spark import SparkEngine
from fs_spark.runs.directory import RunDirectory
from tests.engine.test_output_table import NEW_ROWS, create_table, read_rows
from tests.storage.fault_injection import NEW_CORPUS

pytestmark = pytest.mark.spark
OPTIONS = {"out_table": "output", "overwrite": True}


@contextlib.contextmanager
def forbid_calls(*targets):
    with pytest.MonkeyPatch.context() as patch:
        for owner, name in targets:
            patch.setattr(owner, name, lambda *_, name=name: pytest.fail(f"The driver called {name}."))
        yield


def test_executors_read_the_parts_of_a_run_on_a_shared_disk(spark, tmp_path):
    with create_table(spark), forbid_calls((RunDirectory, "read_table")):
        fs_spark.tokenize(NEW_CORPUS, tmp_path / "run", partitions=2, **OPTIONS)
        assert read_rows(spark) == NEW_ROWS


def test_a_temporary_run_on_a_cluster_reads_its_rows_from_the_catalog(spark, monkeypatch):
    monkeypatch.setattr(SparkEngine, "shares_disk", property(lambda _: False, lambda *_: None))
    with create_table(spark):
        with forbid_calls((ClusterDataset, "persist_on_driver"), (RunDirectory, "read_table")):
            run = fs_spark.tokenize(NEW_CORPUS, partitions=2, **OPTIONS)
        assert (read_rows(spark), list(Path(run.path).rglob("*.parquet"))) == (NEW_ROWS, [])
        assert run.tokens.sort_by("id").to_pylist() == fs_spark.tokenize(NEW_CORPUS).tokens.to_pylist()
        with pytest.raises(fs_spark.UserError, match="only in the table output"):
            pickle.loads(pickle.dumps(run)).to_arrow()
        spark.sql("TRUNCATE TABLE output")
        with pytest.raises(fs_spark.UserError, match="has 0 rows; expected this run's 4"):
            run.to_arrow()


def test_no_rows_reach_a_connect_client(remote):
    from pyspark.sql.connect.dataframe import DataFrame
    from pyspark.sql.connect.session import SparkSession

    session = SparkSession(remote)
    with contextlib.closing(session.client), create_table(session):
        with forbid_calls((ClusterDataset, "persist_on_driver"), (DataFrame, "toArrow")):
            run = fs_spark.tokenize(NEW_CORPUS, remote=remote, **OPTIONS)
        session.catalog.refreshTable("output")
        assert (read_rows(session), len(run.tokens)) == (NEW_ROWS, 4)
        assert session.sql("SHOW TABLES LIKE 'output_backup*'").isEmpty()
