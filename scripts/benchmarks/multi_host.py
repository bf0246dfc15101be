"""Runs jobs on the multi-host cluster, from HDFS to HDFS, and compares their results with in-process runs."""

import argparse
import json
import math
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
from bench import CLUSTER_SCRIPT, ENVIRONMENT
from cases import JOB_SCRIPTS
from measurement import measure_command

import fs_spark

# Each case's arguments. `{runs}` is the directory of the earlier runs, and `{queries}` a few documents.
CASES = {
    **{job: [job, "{corpus}"] for job in ("select", "count", "tokenize", "discover", "keywords", "vectorize")},
    "dedupe": ["dedupe", "{corpus}"],
    "similar": ["similar", "{queries}", "--vectors", "{runs}/vectorize"],
    "train": ["train", "{corpus}"],
    "distributed": ["train", "{corpus}", "--distributed"],
    "predict": ["predict", "{corpus}", "--model", "{runs}/train"],
    "compare": ["compare", "{corpus}", "--baseline", "{runs}/baseline", "--model", "{runs}/candidate"],
    "evaluate": ["evaluate", "{corpus}"],
    "cluster": ["cluster", "{corpus}", "--clusters", "200"],
}
_RESUME_CASE = "resume"
_KILL_FRACTION = 0.8
_QUERY_COUNT = 100
_COMPARED_PREDICTIONS = 20_000
_COMPARED_MODEL_DOCUMENTS = 5_000  # `compare` skips the texts that its models have seen


def summarize_event_log(directory: Path) -> tuple[int, int]:
    """Return the number of Spark jobs, and the bytes of all task results."""
    job_count = result_bytes = 0
    for path in directory.iterdir():
        for event in map(json.loads, path.read_text().splitlines()):
            job_count += event["Event"] == "SparkListenerJobStart"
            result_bytes += event.get("Task Metrics", {}).get("Result Size", 0)
    return job_count, result_bytes


def query_value(query: str) -> float:
    return float(duckdb.execute(query).fetchall()[0][0] or 0)


def compare_tables(left: Path, right: Path) -> str:
    """Return the fraction of rows with equal non-float columns, and the largest relative difference of a mean."""
    tables = [ds.dataset(path) for path in (left, right)]
    float_columns = [field.name for field in tables[0].schema if pa.types.is_floating(field.type)]
    names = [field.name for field in tables[0].schema if "double" not in str(field.type)]
    # A default id starts with the input's directory, which differs between the two runs.
    columns = ", ".join(f"parse_filename({name})" if name.endswith(("id", "query")) else f'"{name}"' for name in names)
    hashes = [f"SELECT hash({columns}) FROM '{path}/*.parquet'" for path in (left, right)]
    equal_count = query_value(f"SELECT count(*) FROM ({' INTERSECT ALL '.join(hashes)})")
    difference = 0.0
    for name in float_columns:
        queries = (f"SELECT avg(abs(\"{name}\")) FROM '{path}/*.parquet'" for path in (left, right))
        left_mean, right_mean = map(query_value, queries)
        difference = max(difference, abs(left_mean - right_mean) / (max(left_mean, right_mean) or 1))
    return f"{left.stem} {equal_count / max(1, *(table.count_rows() for table in tables)):.2%}, {difference:.0e}"


def compare_runs(job: str, left: Path, right: Path, corpus: Path) -> str:
    cells = [compare_tables(table, right / table.name) for table in sorted(left.glob("*.parquet"))]
    if job == "train":
        texts = ds.dataset(corpus).head(_COMPARED_PREDICTIONS)["text"]
        pairs = zip(*(fs_spark.load(run).predict(texts) for run in (left, right)), strict=True)
        cells.append(f"predictions {sum(labels[0] == labels[1] for labels in pairs) / len(texts):.2%}")
    return "; ".join(cells)


def check_resume(launcher: Sequence[str], file_shell: Sequence[str], runs: str, arguments: Sequence[str]) -> str:
    """Run filter, then kill a second driver at `_KILL_FRACTION` of that time, and run that one's command again."""

    def run_filter(name: str, timeout: float) -> float:
        command = [*launcher, str(JOB_SCRIPTS["filter"]), *arguments, "--out", f"{runs}/resume/{name}"]
        return measure_command(command, ENVIRONMENT, timeout).seconds  # At the timeout, it sends SIGKILL.

    full_seconds = run_filter("uninterrupted", math.inf)
    if run_filter("resumed", _KILL_FRACTION * full_seconds) < _KILL_FRACTION * full_seconds:
        return "the job ended before the kill; use a larger corpus"
    rerun_seconds = run_filter("resumed", math.inf)
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run([*file_shell, "-get", f"{runs}/resume", directory], check=True)
        copies = sorted(Path(directory, "resume").iterdir())
        if [copy.name for copy in copies] != ["resumed", "uninterrupted"]:
            return f"left behind: {', '.join(copy.name for copy in copies)}"
        resumed, expected = map(fs_spark.load, copies)
        is_equal = resumed.documents == expected.documents and resumed.metrics == expected.metrics
    times = f"{full_seconds:.0f} s, rerun {rerun_seconds:.0f} s ({rerun_seconds / full_seconds:.0%})"
    return f"{times}; {'the same' if is_equal else 'DIFFERENT'} output"


def run_cases(cases: Sequence[str], corpus: Path, on_driver: str, directory: Path) -> None:
    file_shell = [on_driver, "spark-class", "org.apache.hadoop.fs.FsShell"]
    queries = directory / "queries"
    ds.write_dataset(ds.dataset(corpus).head(_QUERY_COUNT), queries, format="parquet")
    sample = ds.dataset(corpus).head(_COMPARED_MODEL_DOCUMENTS)
    models = [directory / "baseline", directory / "candidate"]
    fs_spark.train(sample, out=models[0], k=1000)
    fs_spark.train(sample, out=models[1])
    subprocess.run([*file_shell, "-put", corpus, queries, *models, "/"], check=True)
    local_paths = {"corpus": corpus, "queries": queries, "runs": directory}
    hdfs_paths = {"corpus": f"hdfs:///{corpus.name}", "queries": "hdfs:///queries", "runs": "hdfs://"}
    for case in cases:
        if case == _RESUME_CASE:
            label = str(sample["label"][0].as_py())
            arguments = [
                hdfs_paths["corpus"],
                "--model",
                "hdfs:///candidate",
                "--target-class",
                label,
                "--threshold=0.5",
            ]
            result = check_resume([on_driver, "spark-submit"], file_shell, "hdfs://", arguments)
            print(f"| {case} | | | | | | | {result} |", flush=True)
            continue
        job = CASES[case][0]
        arguments = [*CASES[case][1:], "--out", f"{{runs}}/{case}"]
        log_directory = directory / f"{case}-events"
        log_directory.mkdir()
        settings = {"enabled": "true", "dir": log_directory.as_uri(), "compress": "false", "rolling.enabled": "false"}
        submit = [
            on_driver,
            "spark-submit",
            *(f"--conf=spark.eventLog.{key}={value}" for key, value in settings.items()),
        ]
        command = [*submit, str(JOB_SCRIPTS[job]), *(argument.format(**hdfs_paths) for argument in arguments)]
        on_cluster = measure_command(command, ENVIRONMENT, math.inf)
        command = ["fs-spark", job, *(argument.format(**local_paths) for argument in arguments)]
        in_process = measure_command(command, ENVIRONMENT, math.inf)
        copy = directory / f"{case}-copy"
        subprocess.run([*file_shell, "-get", f"/{case}", copy], check=True)
        job_count, result_bytes = summarize_event_log(log_directory)
        cells = [f"{on_cluster.seconds:.0f}", f"{on_cluster.peak_bytes / 1e6:.0f}", str(job_count)]
        cells += [f"{result_bytes / 1e6:.0f}", f"{in_process.seconds:.0f}", f"{in_process.peak_bytes / 1e6:.0f}"]
        print(f"| {case} | {' | '.join(cells)} | {compare_runs(job, copy, directory / case, corpus)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a directory of Parquet files")
    names = [*CASES, _RESUME_CASE]
    parser.add_argument("cases", nargs="*", default=names, help=f"any of {', '.join(names)} (default: all)")
    arguments = parser.parse_args()
    print("| case | seconds | driver MB | Spark jobs | result MB | in-process seconds | MB | equal rows, difference |")
    print("|---|--:|--:|--:|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as directory:
        state_directory = Path(directory, "hosts")
        on_driver = subprocess.check_output([CLUSTER_SCRIPT, "start-hosts", state_directory], text=True).strip()
        try:
            run_cases(arguments.cases, arguments.corpus.resolve(), on_driver, Path(directory))
        finally:
            subprocess.run([CLUSTER_SCRIPT, "stop", state_directory], check=True)


if __name__ == "__main__":
    main()
