"""The commands of docs/cluster.md, on a real YARN and from HDFS to HDFS."""

import os
import re
import subprocess
import sys

import pytest

import fs_spark
from tests.engine.servers import get_listening_addresses, require_programs
from tests.jvm import get_jvm_options, get_spark_env
from tests.support import BIN, ROOT

pytestmark = require_programs("mvn")
OUTPUT_URI = "hdfs:///data/features"


def get_documented_command(mode):
    page = (ROOT / "docs/cluster.md").read_text("utf-8").replace("\\\n", "")
    return re.search(rf"^spark-submit --master yarn --deploy-mode {mode} .* --out {OUTPUT_URI}$", page, re.M)[0]


class Gateway:
    """A shell on the host that submits jobs, in a working directory with the repository's layout."""

    def __init__(self, directory):
        self.directory = directory
        self.state_directory = directory / "cluster"
        (directory / "jobs").symlink_to(ROOT / "jobs")
        (directory / ".venv").symlink_to(sys.prefix)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("PYSPARK_")}
        self.env |= get_spark_env()
        self.env["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"

    def run(self, *command, **env):
        result = subprocess.run(
            command, cwd=self.directory, env=self.env | env, capture_output=True, text=True, timeout=600, check=False
        )
        assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-5000:] + self.read_container_logs()
        return result.stdout.strip()

    def read_container_logs(self):
        """Return the ends of the last container logs. In cluster mode, only they contain the driver's error."""
        logs = sorted(self.state_directory.glob("hadoop/**/container_*/std*"))[-6:]
        return "".join(f"\n{log}:\n{log.read_text(errors='replace')[-2000:]}" for log in logs)

    def run_hdfs(self, *arguments):
        # SPARK_CONF_DIR would come first on the class path, which disables the class archive.
        env = {"JDK_JAVA_OPTIONS": get_jvm_options(), "SPARK_CONF_DIR": ""}
        return self.run("spark-class", "org.apache.hadoop.fs.FsShell", *arguments, **env)

    def submit(self, mode, script, out):
        self.run(
            "bash", "-c", get_documented_command(mode).replace("select_features.py", script).replace(OUTPUT_URI, out)
        )

    def download_run(self, out, directory):
        self.run_hdfs("-get", out, directory / "run")
        return fs_spark.load(directory / "run")


@pytest.fixture(scope="module")
def yarn(tmp_path_factory, archive, review_file):
    gateway = Gateway(tmp_path_factory.mktemp("yarn"))
    (gateway.directory / "dist").mkdir()
    (gateway.directory / "dist/fs-spark.tar.gz").symlink_to(archive)
    conf_directory = gateway.run(
        ROOT / "scripts/cluster", "start-hadoop", gateway.state_directory, PYSPARK_DRIVER_PYTHON=sys.executable
    )
    try:
        gateway.env |= {"HADOOP_CONF_DIR": conf_directory, "SPARK_CONF_DIR": conf_directory}
        gateway.run_hdfs("-mkdir", "-p", "/data/reviews")
        gateway.run_hdfs("-put", review_file, "/data/reviews")
        yield gateway
    finally:
        gateway.run(ROOT / "scripts/cluster", "stop", gateway.state_directory)


def test_the_cluster_listens_only_on_loopback(yarn):
    assert get_listening_addresses(yarn.state_directory) == {"127.0.0.1"}


def test_select_in_client_mode_matches_the_in_process_features(yarn, review_file, tmp_path):
    yarn.submit("client", "select_features.py", OUTPUT_URI)
    assert yarn.download_run(OUTPUT_URI, tmp_path).features == fs_spark.select(review_file).features


def test_train_in_cluster_mode_matches_the_in_process_predictions(yarn, review_file, reviews, tmp_path):
    out = "hdfs:///data/model"
    yarn.submit("cluster", "train_model.py", out)
    run = yarn.download_run(out, tmp_path)
    expected = fs_spark.train(review_file)
    texts = [text for _, text in reviews]
    assert run.features == expected.features
    assert run.predict(texts) == expected.predict(texts)


def test_a_run_on_hdfs_can_be_overwritten(yarn, review_file, tmp_path):
    previous_features = fs_spark.select(review_file, min_df=20, out=tmp_path / "nightly/features").features
    yarn.run_hdfs("-put", tmp_path / "nightly", "/")
    # Only HDFS matters here, and a local master avoids uploading the archive again.
    yarn.run(
        "fs-spark",
        "select",
        "hdfs:///data/reviews",
        "--out",
        "hdfs:///nightly/features",
        "--overwrite",
        "--master",
        "local[2]",
    )
    assert (
        previous_features
        != yarn.download_run("/nightly/features", tmp_path).features
        == fs_spark.select(review_file).features
    )
    assert yarn.run_hdfs("-ls", "-C", "/nightly").split() == ["/nightly/features"]
