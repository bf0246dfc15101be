"""Tests on a real standalone master and two workers, whose executors have no home directory."""

import os
import shutil
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fs_spark
from tests.support import ROOT, run_spark_submit

pytestmark = pytest.mark.spark


def run_script(name, *arguments, **env):
    result = subprocess.run(
        [ROOT / "scripts" / name, *arguments], capture_output=True, text=True, env=os.environ | env, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.fixture(scope="module")
def state_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cluster")


@pytest.fixture(scope="module")
def cluster(state_directory):
    master_url = run_script(
        "cluster",
        "start",
        state_directory,
        PYSPARK_DRIVER_PYTHON=sys.executable,
        HOME=os.devnull,
        XDG_CACHE_HOME=os.devnull,
    )
    yield ("--master", master_url, "--driver-memory", "1g")
    run_script("cluster", "stop", state_directory)


def list_executors(state_directory):
    workers = map(psutil.Process, map(int, (state_directory / "pids").read_text().split()[1:]))
    return [child for worker in workers for child in worker.children() if child.status() != psutil.STATUS_ZOMBIE]


def list_external_links(archive):
    with tarfile.open(archive) as members:
        targets = {
            link.name: os.path.normpath(Path(link.name).parent / link.linkname) for link in members if link.issym()
        }
    return [name for name, target in targets.items() if target.startswith(("/", ".."))]


def test_packing_without_micromamba_names_the_alternative(tmp_path):
    for program in ("bash", "dirname"):
        (tmp_path / program).symlink_to(shutil.which(program))
    result = subprocess.run(
        [ROOT / "scripts/pack"], capture_output=True, text=True, env={"PATH": tmp_path}, check=False
    )
    assert (result.returncode, "needs micromamba" in result.stderr, "PYTHON=" in result.stderr) == (1, True, True)


def test_executors_need_only_the_packed_archive(cluster, state_directory, archive, review_file, tmp_path):
    assert list_external_links(archive) == ([] if shutil.which("micromamba") else ["./bin/python"])
    (tmp_path / "words.txt").write_text("服务态度很差\n")
    arguments = (review_file, "--out", tmp_path / "run", "--user-dict", tmp_path / "words.txt", "--partitions", 4)
    result = run_spark_submit(
        "select_features.py",
        *arguments,
        spark=(*cluster, "--archives", f"{archive}#env"),
        env={"PYSPARK_PYTHON": "./env/bin/python"},
    )
    assert result.returncode == 0, result.stderr
    assert (
        fs_spark.load(tmp_path / "run").features
        == fs_spark.select(review_file, user_dict=tmp_path / "words.txt").features
    )
    logs = "".join(log.read_text() for log in state_directory.glob("worker?/*/*/stderr"))
    assert (archive.name in logs, "compiling" in logs.lower()) == (True, False)


def test_only_the_driver_writes_files_when_out_is_omitted(cluster, review_file, tmp_path):
    # These executors share the driver's disk, so the script records which files the driver process writes.
    (tmp_path / "job.py").write_text(f"""
import fs_spark
from fs_spark.storage.local import LocalPath
added_names = []
real_add_file = LocalPath.add_file
def record_file(directory, name, content):
    added_names.append(name)
    real_add_file(directory, name, content)
LocalPath.add_file = record_file
run = fs_spark.tokenize({str(review_file)!r}, partitions=2)
parts = [name.partition("/")[2] for name in run.manifest["files"] if name.endswith(".parquet")]
added_parts = [name for name in added_names if name.endswith(".parquet")]
print(run.manifest["engine"].split()[-1], len(run.tokens), sorted(added_parts) == sorted(parts))
""")
    result = run_spark_submit(tmp_path / "job.py", spark=cluster)
    assert result.stdout.split()[-3:] == [cluster[1], "600", "True"], result.stderr


def test_killing_an_executor_does_not_change_the_result(cluster, state_directory, review_table, tmp_path):
    pq.write_table(pa.concat_tables([review_table] * 30), tmp_path / "rows.parquet", row_group_size=100)
    previous_logs = set(state_directory.glob("worker?/*/*/stderr"))

    def list_new_logs():
        return set(state_directory.glob("worker?/*/*/stderr")) - previous_logs

    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(
            run_spark_submit,
            "select_features.py",
            tmp_path / "rows.parquet",
            "--out",
            tmp_path / "run",
            "--partitions",
            60,
            spark=cluster,
        )
        # Wait until an executor has finished tasks, so that killing it loses their shuffle output.
        while not (active_logs := [log for log in list_new_logs() if log.read_text().count("Finished task") >= 3]):
            assert not job.done(), job.result().stderr
            time.sleep(0.05)
        next(
            process for process in list_executors(state_directory) if process.cwd() == str(active_logs[0].parent)
        ).kill()
    assert (job.result().returncode, len(list_new_logs())) == (0, 3), job.result().stderr
    run = fs_spark.load(tmp_path / "run")
    expected = fs_spark.select(tmp_path / "rows.parquet")
    assert run.features == expected.features
    assert all(run.manifest[name] == expected.manifest[name] for name in ("documents", "classes", "dropped", "flagged"))


def test_two_million_terms_with_a_small_driver(cluster, tmp_path):
    texts = [" ".join(f"t{row}x{index}" for index in range(100)) + f" mark{row % 2}" for row in range(20_000)]
    pq.write_table(
        pa.table({"label": ["a", "b"] * 10_000, "text": texts}), tmp_path / "rows.parquet", row_group_size=2_000
    )
    result = run_spark_submit(
        "select_features.py", tmp_path / "rows.parquet", "--out", tmp_path / "run", "--min-df", 1, spark=cluster
    )
    assert result.returncode == 0, result.stderr
    run = fs_spark.load(tmp_path / "run")
    assert (run.manifest["findings"]["vocabulary"], run.terms()[:2]) == (2_000_002, ["mark0", "mark1"])
