"""One application on four isolated hosts, from HDFS to HDFS, with dynamic allocation."""

import json
import os
import subprocess

import psutil
import pytest

import fs_spark
from tests.engine.servers import require_programs, start_server
from tests.support import ROOT

pytestmark = [
    *require_programs("mvn", "ip"),
    pytest.mark.skipif(os.name != "posix" or os.getuid(), reason="needs root"),
]

JOB_SCRIPT = """
import json, os, socket, sys
import fs_spark
from pyspark import SparkContext

input_path, output_path, checkout = sys.argv[1:]
context = SparkContext()
hadoop = context._jvm.org.apache.hadoop.fs
hdfs = hadoop.FileSystem.get(context._jsc.hadoopConfiguration())
hdfs.mkdirs(hadoop.Path("/reviews"))
hdfs.copyFromLocalFile(hadoop.Path(input_path), hadoop.Path("/reviews"))
executor_count = context._jsc.sc().getExecutorIds().size()
fs_spark.train("hdfs:///reviews", "hdfs:///model", distributed=True)
hdfs.copyToLocalFile(hadoop.Path("/model"), hadoop.Path(output_path))

def describe_worker(_):
    visible_paths = [path for path in (input_path, checkout) if os.path.exists(path)]
    return socket.gethostname()[:-1], os.getuid() == 0, visible_paths

print(json.dumps([executor_count, *context.parallelize([0], 1).map(describe_worker).first()]))
"""


def test_train_on_isolated_hosts_matches_the_in_process_model(review_file, reviews, tmp_path):
    (tmp_path / "job.py").write_text(JOB_SCRIPT)
    state_directory = tmp_path / "cluster"
    with start_server("start-hosts", state_directory) as on_driver:
        pids = filter(psutil.pid_exists, map(int, (state_directory / "pids").read_text().split()))
        processes = [process for pid in pids for process in psutil.Process(pid).children(recursive=True)]
        command = [on_driver, "spark-submit", tmp_path / "job.py", review_file, tmp_path / "model", ROOT]
        result = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert result.returncode == 0, result.stderr[-5000:]
    assert json.loads(result.stdout.splitlines()[-1]) == [0, "worker", False, []]
    assert ([process for process in processes if process.is_running()], list(state_directory.iterdir())) == ([], [])

    run = fs_spark.load(tmp_path / "model")
    expected = fs_spark.train(review_file, distributed=True)
    texts = [text for _, text in reviews]
    assert run.features == expected.features
    assert run.predict(texts) == expected.predict(texts)
