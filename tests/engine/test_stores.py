"""Tests on a real HDFS and a real S3 server. FS_SPARK_EVERY_STEP=1 kills the driver at every step, not a sample."""

import contextlib
import os
from pathlib import Path

import boto3
import pytest

import fs_spark
from fs_spark.engine.local import LocalEngine
from fs_spark.runs import commit
from fs_spark.storage import Storage
from tests.engine.servers import get_listening_addresses, get_session, require_programs, start_driver, start_server
from tests.storage.fault_injection import KILL_AT_EVERY_STEP, NEW_CORPUS, OLD_CORPUS, kill_and_rerun
from tests.support import format_delimited

pytestmark = require_programs("mvn", "micromamba")
# Steps during which the run is being moved, by scheme: (steps of a first write, steps of an overwrite).
SAMPLED_STEPS = {"hdfs": ([22], [22]), "s3a": ([22], [22]), "s3": ([11], [14, 22])}


@pytest.fixture(scope="module")
def state_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("stores")


@pytest.fixture(scope="module")
def s3(state_directory):
    """The test bucket. While this fixture is active, environment variables point every S3 client at its server."""
    with start_server("start-s3", state_directory / "s3") as conf_directory, pytest.MonkeyPatch.context() as patch:
        for line in Path(conf_directory, "aws.env").read_text().split():
            patch.setenv(*line.split("=", 1))
        yield boto3.Session().resource("s3").Bucket("corpus")


@pytest.fixture(scope="module")
def driver(s3, state_directory):
    with (
        start_server("start-hadoop", state_directory / "hadoop") as conf_directory,
        start_driver(
            state_directory, {}, HADOOP_CONF_DIR=conf_directory, SPARK_CONF_DIR=str(state_directory / "s3/conf")
        ) as call_in_driver,
    ):
        yield call_in_driver


def test_the_s3_server_listens_only_on_loopback(s3, state_directory):
    assert get_listening_addresses(state_directory / "s3") == {"127.0.0.1"}


def test_virtual_host_addressing(s3, review_file):
    s3.upload_file(review_file, "virtual/reviews.parquet")
    # Arrow's HTTP client resolves any subdomain of localhost to the loopback address, without DNS.
    host = os.environ["AWS_ENDPOINT_URL"].replace("http://127.0.0.1", "localhost")
    query = f"?force_virtual_addressing=true&endpoint_override={host}&scheme=http&region=us-east-1"
    fs_spark.select(f"s3://corpus/virtual/reviews.parquet{query}", f"s3://corpus/virtual/run{query}")
    assert fs_spark.load("s3://corpus/virtual/run?region=us-east-1").features == fs_spark.select(review_file).features


def test_a_run_that_was_just_deleted_can_be_written_again(s3):
    out = "s3://corpus/deleted/run?region=us-east-1"
    fs_spark.select(OLD_CORPUS, out)
    s3.objects.filter(Prefix="deleted/").delete()  # This server still lists the empty directories.
    assert "new" in fs_spark.select(NEW_CORPUS, out).terms()


def select_then_tokenize(source, out):
    features = fs_spark.select(source, out).features
    fs_spark.tokenize(source, out, overwrite=True, partitions=3)
    return features, fs_spark.load(out).tokens["tokens"].to_pylist()


def test_input_and_output_on_s3a(driver, s3, reviews, review_table):
    for name, rows in {"第 1 部分.csv": reviews[:300], "100%+.csv": reviews[300:]}.items():
        s3.put_object(Key=f"s3a/in/{name}", Body=format_delimited([("label", "text"), *rows]).encode("gb18030"))
    features, tokens = driver(select_then_tokenize, "s3a://corpus/s3a/in", "s3a://corpus/s3a/run")
    assert features == fs_spark.select(review_table).features
    assert sorted(tokens) == sorted(fs_spark.tokenize(review_table).tokens["tokens"].to_pylist())
    keys = [s3_object.key for s3_object in s3.objects.filter(Prefix="s3a/") if not s3_object.key.endswith("/")]
    assert {key.split("/")[1] for key in keys} == {"in", "run"}


def kill_and_rerun_with_local_engine(*arguments):
    """Count with threads, which are faster than Spark tasks. In select, only the driver modifies the store."""
    engine = LocalEngine()
    context = get_session().sparkContext
    engine.storage = Storage(context._jvm, context._jsc.hadoopConfiguration())
    with pytest.MonkeyPatch.context() as patch:
        for module in ("request", "run"):
            patch.setattr(f"fs_spark.api.{module}.start_engine", lambda *_, **__: contextlib.nullcontext(engine))
        return kill_and_rerun(*arguments)


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("store", ["hdfs://", "s3a://corpus", "s3://corpus"])
def test_a_rerun_from_another_host_succeeds_after_a_driver_crash_at_any_step(store, overwrite, driver):
    scheme = store.partition(":")[0]
    uri_template = f"{store}/killed-{scheme}-{overwrite}/{{}}" + ("?region=us-east-1" if scheme == "s3" else "")
    steps = None if KILL_AT_EVERY_STEP else SAMPLED_STEPS[scheme][overwrite]
    assert driver(kill_and_rerun_with_local_engine, uri_template, overwrite, steps) == KILL_AT_EVERY_STEP


def read_attributes_across_two_runs(out):
    """Return the directory's attributes initially and after each run, and each staging directory's parent."""
    hadoop = get_session()._jvm.org.apache.hadoop.fs
    path = hadoop.Path(out)
    file_system = path.getFileSystem(get_session()._jsc.hadoopConfiguration())
    file_system.mkdirs(path)
    file_system.createEncryptionZone(path, "test")
    file_system.setOwner(path, "etl", "ml")
    file_system.setPermission(path, hadoop.permission.FsPermission("750"))
    file_system.setQuota(path, 1_000, 1 << 40)
    file_system.setStoragePolicy(path, "ONE_SSD")
    parent_acl = hadoop.permission.AclEntry.parseAclSpec("default:user:guest:rwx", True)
    file_system.modifyAclEntries(path.getParent(), parent_acl)
    staging_parents = []
    real_commit = commit.commit_run

    def read_attributes():
        status = file_system.getFileStatus(path)
        return (
            f"{status.getOwner()}:{status.getGroup()} {status.getPermission().toShort():o}",
            file_system.getQuotaUsage(path).getQuota(),
            file_system.getStoragePolicy(path).getName(),
            status.hasAcl(),
            status.isEncrypted(),
        )

    def record_commit(staging, *arguments):
        staging_parents.append(staging.parent.name)
        real_commit(staging, *arguments)

    attributes = [read_attributes()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(commit, "commit_run", record_commit)
        for corpus in (OLD_CORPUS, NEW_CORPUS):
            fs_spark.select(corpus, out, overwrite=True)
            attributes.append(read_attributes())
    return attributes, staging_parents, fs_spark.load(out).terms()[0]


def test_an_existing_directory_on_hdfs_keeps_its_attributes(driver):
    attributes, staging_parents, top_term = driver(read_attributes_across_two_runs, "hdfs:///private/features")
    assert attributes == [("etl:ml 750", 1_000, "ONE_SSD", False, True)] * 3
    assert (staging_parents, top_term) == (["features"] * 2, "new")
