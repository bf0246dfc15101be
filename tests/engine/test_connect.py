"""Tests through a real Spark Connect server, which runs in a separate process."""

import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

import fs_spark
from tests.support import run_command

JOB_OPTIONS = {
    "select": {"examples": 1},
    "count": {},
    "tokenize": {},
    "discover": {"min_count": 3},
    "dedupe": {"threshold": 0.3},
    "keywords": {},
    "vectorize": {"libsvm": True},
    "train": {"k": 500},
    "evaluate": {"method": "chi", "k": 50, "folds": 2},
    "cluster": {"clusters": 2, "restarts": 1},
}


def get_sorted_rows(run):
    return sorted(map(str, run.to_arrow().to_pylist()))


@pytest.mark.parametrize("job", JOB_OPTIONS)
def test_every_job_matches_the_in_process_result(job, remote, review_file):
    actual = getattr(fs_spark, job)(review_file, remote=remote, partitions=2, **JOB_OPTIONS[job])
    expected = getattr(fs_spark, job)(review_file, **JOB_OPTIONS[job])
    assert "through Connect" in actual.manifest["engine"]
    assert get_sorted_rows(actual) == get_sorted_rows(expected) != []
    if job == "train":
        predicted = fs_spark.predict(review_file, model=actual, remote=remote)
        assert get_sorted_rows(predicted) == get_sorted_rows(fs_spark.predict(review_file, model=expected))
        baseline = fs_spark.train(pq.read_table(review_file)[:100], k=50)
        models = {"baseline": baseline, "model": fs_spark.train(pq.read_table(review_file)[:200])}
        compared = fs_spark.compare(review_file, remote=remote, partitions=2, **models)
        assert compared.metrics == fs_spark.compare(review_file, **models).metrics
    if job == "count":
        assert get_sorted_rows(fs_spark.select(actual, remote=remote)) == get_sorted_rows(fs_spark.select(expected))


def test_dataframes_tables_and_the_spark_ml_stages(remote, review_file):
    script = f"""
import fs_spark
from pyspark.sql import SparkSession
from fs_spark.ml.spark import TermSelector, TextClassifier, cut

spark = SparkSession.builder.remote({remote!r}).getOrCreate()
frame = spark.read.parquet({str(review_file)!r})
expected = fs_spark.vectorize({str(review_file)!r}, k=50)
assert fs_spark.select(frame, method="chi", k=50, out_table="best").terms() == expected.terms()
assert [row.term for row in spark.table("best").orderBy("rank").collect()] == expected.terms()
assert fs_spark.tokenize(sql="select term as text from best").manifest["documents"] == 50
vectorized = TermSelector(k=50).fit(frame).transform(frame)
first_row = vectorized.select("text", "features", cut("text").alias("words")).first()
assert abs(first_row.features.toArray() - expected.transform([first_row.text]).toarray()).max() < 1e-12
model = fs_spark.train(frame.toPandas(), k=99)
assert model.predict(frame).first().prediction == model.predict([first_row.text])[0]
model.register_udf(spark, "classify")
assert frame.selectExpr("classify(text).score").first()[0] == model.decision_function([first_row.text]).max()
assert TextClassifier(k=99).fit(frame).transform(frame).first().prediction == model.predict([first_row.text])[0]
assert first_row.words == fs_spark.cut([first_row.text])[0]
"""
    result = run_command("-c", script, program="python", env={"PYSPARK_PYTHON": sys.executable})
    assert result.returncode == 0, result.stderr[-3000:]


def test_each_key_hashes_to_a_distinct_partition(spark):
    from fs_spark.engine.connect import _find_partition_keys

    partition_keys = ", ".join(map(str, _find_partition_keys(7)))
    assert np.ravel(
        spark.sql(f"select pmod(hash(explode), 7) from explode(array({partition_keys})) t(explode)").collect()
    ).tolist() == list(range(7))


def test_an_unreachable_server_exits_with_status_1_and_redacts_the_token(review_file, tmp_path):
    import socket

    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"sc://127.0.0.1:{unused_socket.getsockname()[1]}/;token=secret"
        result = run_command("select", review_file, "--out", tmp_path / "run", "--remote", address)
    assert (result.returncode, "Cannot reach" in result.stderr, "secret" in result.stderr) == (1, True, False)
