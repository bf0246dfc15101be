"""A killed filter or predict is finished by the same command, which skips the finished shards."""

import errno
import json
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections import Counter

import psutil
import pytest

import fs_spark
from fs_spark.readers.shards import Shard
from fs_spark.runs import shard_output, workspace
from tests.support import posix_only, write_file

SHARD_NAMES = list("abcde")
KILLED_JOB = """
import os, signal, sys
from fs_spark.cli import main
from fs_spark.readers.shards import Shard

read = Shard.read
Shard.read = lambda shard: os.kill(os.getpid(), signal.SIGKILL) if shard.file_name == "d" else read(shard)
main(sys.argv[1:])
"""


@pytest.fixture(scope="module")
def model(topics):
    return fs_spark.train(topics, ngrams=1)


def write_shards(directory, topics):
    rows = topics.to_pylist()
    for index, name in enumerate(SHARD_NAMES):
        write_file(directory, f"{name}.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows[index::5]))
    return directory


@pytest.fixture
def corpus(topics, tmp_path):
    return write_shards(tmp_path / "corpus", topics)


@pytest.fixture
def output_directory(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out/run"


@pytest.fixture
def shard_reads(monkeypatch):
    """Counts the reads of each shard, and calls `hooks[name, count]` before that read. Tasks run in order."""
    counts = Counter()
    counts.hooks = {}
    read_shard = Shard.read

    def read_and_count(shard):
        counts[shard.file_name] += 1
        counts.hooks.pop((shard.file_name, counts[shard.file_name]), lambda: None)()
        return read_shard(shard)

    monkeypatch.setattr(Shard, "read", read_and_count)
    monkeypatch.setattr("fs_spark.engine.local.count_usable_cores", lambda: 1)
    return counts


@pytest.fixture
def run_filter(model, corpus):
    def run(*arguments, **options):
        defaults = {"model": model, "target_class": "a", "threshold": None if "share" in options else 0.5}
        return fs_spark.filter(corpus, *arguments, **defaults | options)

    return run


def raise_interrupt():
    raise KeyboardInterrupt


def interrupt_job(run_job, shard_reads, read_number=1):
    shard_reads.clear()
    shard_reads.hooks["e", read_number] = raise_interrupt
    with pytest.raises(KeyboardInterrupt):
        run_job()
    shard_reads.clear()


def assert_same_result(run, expected):
    assert run.to_arrow() == expected.to_arrow()
    assert (run.manifest["findings"], run.metrics) == (expected.manifest["findings"], expected.metrics)


@posix_only("SIGKILL")
def test_a_rerun_after_sigkill_reads_only_the_unfinished_shards(
    model, corpus, output_directory, run_filter, shard_reads
):
    arguments = ["filter", corpus, "--out", output_directory, "--model", model.path, "--target-class", "a"]
    with subprocess.Popen([sys.executable, "-c", KILLED_JOB, *arguments, "--threshold", "0.5"]) as process:
        while psutil.Process(process.pid).status() != psutil.STATUS_ZOMBIE:  # Its PID exists until it is reaped.
            time.sleep(0.05)
        assert not output_directory.exists()
        run = run_filter(output_directory)
    assert process.returncode == -signal.SIGKILL
    assert list(shard_reads) == ["d", "e"]
    assert_same_result(run, run_filter())
    assert os.listdir(output_directory.parent) == ["run"]


def test_predict_resumes_inside_an_existing_run_with_the_same_metrics(
    topics, corpus, output_directory, shard_reads, tmp_path
):
    fs_spark.tokenize(corpus, output_directory)
    options = {"model": fs_spark.train(topics[:100], ngrams=1), "partitions": 5, "slice_by": "split"}
    for path in corpus.iterdir():  # A file that is not splittable is one shard.
        path.write_text(json.dumps(list(map(json.loads, path.read_text().splitlines()))))
    interrupt_job(lambda: fs_spark.predict(corpus, output_directory, overwrite=True, **options), shard_reads)
    assert fs_spark.load(output_directory).manifest["job"] == "tokenize"
    run = fs_spark.predict(corpus, output_directory, overwrite=True, **options)
    assert list(shard_reads) == ["e"]
    assert_same_result(run, fs_spark.predict(corpus, **options))
    assert not list(tmp_path.rglob(".*"))


def test_a_share_resumes_without_ranking_again(output_directory, run_filter, shard_reads):
    interrupt_job(lambda: run_filter(output_directory, share=0.3), shard_reads, read_number=2)
    run = run_filter(output_directory, share=0.3)
    assert shard_reads == {"e": 1}
    assert_same_result(run, run_filter(share=0.3))


@pytest.mark.parametrize("change", ["input", "removed input", "part", "marker", "threshold", "model", "share input"])
def test_a_shard_is_processed_again_if_it_could_differ(
    change, topics, corpus, output_directory, run_filter, shard_reads
):
    options = {"share": 0.3} if change == "share input" else {}
    interrupt_job(lambda: run_filter(output_directory, **options), shard_reads, read_number=1 + len(options))
    expected_names = SHARD_NAMES
    if change == "removed input":
        (corpus / "b.jsonl").unlink()
        expected_names = ["e"]
    elif change.endswith("input"):
        with (corpus / "b.jsonl").open("a") as file:
            file.write('{"text": "a1 a2 a3"}\n')
        expected_names = SHARD_NAMES if options else ["b", "e"]
    elif change in ("part", "marker"):
        (path,) = output_directory.parent.glob("*/*.000000001-*.finished" + (".*" if change == "part" else ""))
        path.write_bytes(path.read_bytes()[:50])
        expected_names = ["b", "e"]
    else:
        options = {"threshold": 0.6} if change == "threshold" else {"model": fs_spark.train(topics[:99], ngrams=1)}
    run = run_filter(output_directory, **options)
    assert list(shard_reads) == expected_names
    assert_same_result(run, run_filter(**options))
    assert os.listdir(output_directory.parent) == ["run"]


@pytest.mark.parametrize("host", ["same", "other"])
def test_the_checkpoint_of_a_live_job_is_not_taken(host, output_directory, run_filter, shard_reads, monkeypatch):
    monkeypatch.setattr(workspace, "LEASE_SECONDS", 2.0)
    is_paused, may_continue = threading.Event(), threading.Event()
    shard_reads.hooks["e", 1] = lambda: (is_paused.set(), may_continue.wait(60))
    runs = []
    thread = threading.Thread(target=lambda: runs.append(run_filter(output_directory, overwrite=True)))
    thread.start()
    assert is_paused.wait(60)
    try:
        if host == "other":
            monkeypatch.setattr(workspace, "_HOST_ID", "other")
        run_filter(output_directory, overwrite=True)
    finally:
        may_continue.set()
        thread.join()
    assert shard_reads == dict.fromkeys(SHARD_NAMES, 2)
    assert_same_result(runs[0], run_filter())


def test_the_checkpoint_of_another_host_is_taken_when_its_lease_expires(
    output_directory, run_filter, shard_reads, monkeypatch
):
    monkeypatch.setattr(workspace, "LEASE_SECONDS", 0.5)
    with monkeypatch.context() as patch:  # The job cannot clean up, as if it were killed.
        patch.setattr(workspace, "_HOST_ID", "other")
        patch.setattr("fs_spark.storage.local.LocalPath.move_to", lambda *_: 1 / 0)
        patch.setattr("fs_spark.storage.local.LocalPath.remove", lambda *_: None)
        interrupt_job(lambda: run_filter(output_directory), shard_reads)
    run_filter(output_directory)
    assert list(shard_reads) == ["e"]
    assert os.listdir(output_directory.parent) == ["run"]


def test_a_rejected_input_leaves_no_checkpoint(corpus, output_directory, run_filter, shard_reads):
    with (corpus / "e.jsonl").open("a") as file:
        file.write('{"text": "a1"}\n' * 300 + "broken\n")
    with pytest.raises(fs_spark.UserError, match="not a JSON object"):
        run_filter(output_directory)
    assert os.listdir(output_directory.parent) == []


def test_a_marker_loads_only_summary_types(tmp_path):
    from fs_spark.storage.local import LocalPath

    record = shard_output._ShardRecord("a", [], 0, b"", Counter(a=1))
    for summary, is_loaded in [(record.summary, True), (os.getcwd, False), (LocalPath("/"), False)]:
        path = write_file(tmp_path, "marker", pickle.dumps(record._replace(summary=summary)))
        assert (shard_output._read_record(LocalPath.from_string(str(path))) is not None) == is_loaded


def test_the_tasks_that_finished_on_hadoop_survive_a_failed_job(
    model, topics, spark, mounted_directory, monkeypatch, caplog
):
    corpus = write_shards(mounted_directory / "resumed/corpus", topics)
    options = {"model": model, "target_class": "a", "threshold": 0.5, "partitions": 5}
    arguments = (corpus.as_uri(), "viewfs://test/data/resumed/run")
    encode_shard = shard_output._encode_shard

    def fail_in_last_shard(shard, *rest):
        assert shard.file_name != "e", "the executor is lost"
        return encode_shard(shard, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(shard_output, "_encode_shard", fail_in_last_shard)
        with pytest.raises(Exception, match="the executor is lost"):
            fs_spark.filter(*arguments, **options)
    with caplog.at_level(logging.INFO, "fs_spark"):
        fs_spark.filter(*arguments, **options)
    assert "shards were already finished" in caplog.text
    assert_same_result(fs_spark.load(corpus.parent / "run"), fs_spark.filter(corpus, **options))
    assert sorted(os.listdir(corpus.parent)) == ["corpus", "run"]


@pytest.mark.parametrize(("error_number", "expected_read_count"), [(errno.ECONNRESET, 1), (errno.ENOSPC, 5)])
def test_an_outage_keeps_the_finished_shards_but_a_full_disk_does_not(
    error_number, expected_read_count, output_directory, run_filter, shard_reads
):
    def raise_error():
        raise OSError(error_number, "simulated")

    shard_reads.hooks["e", 1] = raise_error
    with pytest.raises(OSError, match="simulated"):
        run_filter(output_directory)
    shard_reads.clear()
    run_filter(output_directory)
    assert shard_reads.total() == expected_read_count
