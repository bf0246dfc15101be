"""The nightly job of docs/cluster.md, with a Hive metastore and with an Iceberg catalog."""

import contextlib
import io
import json
import re
import shlex
from pathlib import Path

import pyspark
import pytest

import fs_spark
from fs_spark.cli import main
from tests.engine.servers import get_session, require_programs, run_cluster_script, start_driver
from tests.support import ROOT, make_table

pytestmark = require_programs("mvn")
HAS_ICEBERG = pyspark.__version__.startswith("3.5.")
TODAY_ROWS = [("a", "new x"), ("b", "y")] * 2
CATALOGS = {"hive": ("db", "STORED AS PARQUET"), "iceberg": ("lake.db", "USING iceberg")}


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    directory = tmp_path_factory.mktemp("catalogs")
    settings = {"spark.sql.catalogImplementation": "hive"}
    if HAS_ICEBERG:
        settings |= {
            "spark.driver.extraClassPath": run_cluster_script("iceberg-jar"),
            "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
            "spark.sql.catalog.lake.type": "hadoop",
            "spark.sql.catalog.lake.warehouse": str(directory / "lake"),
        }
    with start_driver(directory, settings) as call_in_driver:
        yield call_in_driver


def run_sql(statement):
    return [tuple(row) for row in get_session().sql(statement).collect()]


def insert_rows(table_name, day, rows):
    run_sql(f"INSERT INTO {table_name} PARTITION (day = '{day}') VALUES {', '.join(map(str, rows))}")


def run_cli(arguments):
    with contextlib.redirect_stdout(io.StringIO()) as stdout, contextlib.redirect_stderr(io.StringIO()) as stderr:
        return main(arguments), stdout.getvalue(), stderr.getvalue()


class NightlyJob:
    """A table partitioned by day, whose first partition is corrupt, and the documented job on its second."""

    def __init__(self, driver, catalog_type, runs_directory):
        self.driver = driver
        self.runs_directory = runs_directory
        self.database, storage_clause = CATALOGS[catalog_type]
        self.reviews_table = f"{self.database}.reviews"
        self.features_table = f"{self.database}.features"
        driver(run_sql, f"CREATE DATABASE {self.database}")
        definition = f"(label string, text string) {storage_clause} PARTITIONED BY (day string)"
        driver(run_sql, f"CREATE TABLE {self.reviews_table} {definition}")
        driver(insert_rows, self.reviews_table, "2024-01-01", [("a", "old")])
        [(first_file,)] = driver(run_sql, f"SELECT input_file_name() FROM {self.reviews_table}")
        Path(first_file.removeprefix("file:")).write_text("broken")
        driver(insert_rows, self.reviews_table, "2024-01-02", TODAY_ROWS)

    def run_unchecked(self, *extra_arguments):
        page = (ROOT / "docs/cluster.md").read_text("utf-8").replace("\\\n", "")
        command = re.search(r"select_features.py (--table db.reviews .*)", page)[1]
        command = command.replace("$DAY", "2024-01-02").replace("$RUNS", str(self.runs_directory))
        return self.driver(
            run_cli, ["select", *shlex.split(command.replace(" db.", f" {self.database}.")), *extra_arguments]
        )

    def run(self, *extra_arguments):
        """Return the JSON summary, and whether the previous run was reused."""
        exit_status, stdout, stderr = self.run_unchecked(*extra_arguments)
        assert exit_status == 0, stderr
        return json.loads(stdout), "is kept" in stderr

    def read_saved_terms(self):
        return sorted(term for (term,) in self.driver(run_sql, f"SELECT term FROM {self.features_table}"))


@pytest.fixture(scope="module", params=CATALOGS)
def nightly_job(request, tmp_path_factory):
    if request.param == "iceberg" and not HAS_ICEBERG:
        pytest.skip("Iceberg's runtime must match pyspark's version, and only 3.5 is tested")
    return NightlyJob(request.getfixturevalue("driver"), request.param, tmp_path_factory.mktemp("runs"))


def select_terms(rows):
    return sorted(fs_spark.select(make_table(rows)).features["term"].to_pylist())


def test_the_job_reads_one_partition_and_reruns_only_when_it_changes(nightly_job):
    first_summary, _ = nightly_job.run()
    assert (first_summary["documents"], nightly_job.read_saved_terms()) == (4, select_terms(TODAY_ROWS))
    [source] = fs_spark.load(first_summary["path"]).manifest["inputs"]
    if "lake" in nightly_job.database:
        [(snapshot,)] = nightly_job.driver(run_sql, f"SELECT snapshot_id FROM {nightly_job.reviews_table}.refs")
        assert source["table_versions"] == {nightly_job.reviews_table: snapshot}
    else:
        assert [directory.rpartition("/")[2] for directory in source["folders"]] == ["day=2024-01-02"]
    assert nightly_job.run() == (first_summary, True)

    late_rows = [("a", "late")] * 2
    nightly_job.driver(insert_rows, nightly_job.reviews_table, "2024-01-02", late_rows)
    second_summary, was_reused = nightly_job.run()
    assert (second_summary["documents"], was_reused) == (6, False)
    assert nightly_job.read_saved_terms() == select_terms(TODAY_ROWS + late_rows)


def test_the_input_table_is_rejected_as_output_under_a_quoted_name(nightly_job):
    database, _, table_name = nightly_job.reviews_table.rpartition(".")
    exit_status, _, stderr = nightly_job.run_unchecked("--out-table", f"{database}.`{table_name}`")
    assert (exit_status, "is this job's input" in stderr) == (2, True), stderr


def test_a_table_that_the_query_reads_is_rejected_as_output(nightly_job):
    query = f"SELECT * FROM {nightly_job.reviews_table} WHERE day > '2024-01-01'"
    arguments = ["select", "--sql", query, "--out-table", nightly_job.reviews_table, "--overwrite"]
    exit_status, _, stderr = nightly_job.driver(run_cli, arguments)
    assert (exit_status, "is this job's input" in stderr) == (2, True), stderr


def test_a_hive_serde_table_is_filtered_by_partition(driver):
    driver(run_sql, "CREATE TABLE lines (label string, text string) STORED AS TEXTFILE PARTITIONED BY (day string)")
    driver(insert_rows, "lines", "2024-01-02", TODAY_ROWS)
    driver(insert_rows, "lines", "2024-01-03", TODAY_ROWS)
    assert driver(count_documents_and_list_directories, "lines", "day=2024-01-02") == (4, ["lines"])


def count_documents_and_list_directories(table_name, where):
    manifest = fs_spark.count(table=table_name, where=where).manifest
    return manifest["documents"], [directory.rpartition("/")[2] for directory in manifest["inputs"][0]["folders"]]


@pytest.mark.parametrize("storage_format", ["TEXTFILE", "ORC"])
def test_overwriting_a_partitioned_hive_table_keeps_its_definition_and_replaces_all_rows(storage_format, driver):
    table_name = f"tokens_{storage_format}"
    definition = f"(id string, tokens array<string>) STORED AS {storage_format} PARTITIONED BY (label string)"
    driver(run_sql, f"CREATE TABLE {table_name} {definition}")
    driver(run_sql, f"INSERT INTO {table_name} PARTITION (label = 'stale') VALUES ('0', array('old'))")
    driver(tokenize_into_table, table_name)
    assert (
        sorted(driver(run_sql, f"SELECT label, tokens[0] FROM {table_name}")) == [("a", "new")] * 2 + [("b", "y")] * 2
    )
    assert ("Provider", "hive", "") in driver(run_sql, f"DESC EXTENDED {table_name}")


def tokenize_into_table(table_name):
    fs_spark.tokenize(make_table(TODAY_ROWS), out_table=table_name, overwrite=True)
