"""Benchmarks fs-spark and its peers on a corpus: a Parquet file or directory with `label` and `text` columns."""

import argparse
import contextlib
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import corpus_variants
from agreement import describe_agreement
from cases import CASES, Benchmark
from measurement import Measurement, measure_command

CLUSTER_SCRIPT = Path(__file__).parents[1] / "cluster"
ENVIRONMENT = os.environ | {
    "PYSPARK_PYTHON": sys.executable,
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "SPARK_LOCAL_IP": "127.0.0.1",
}


def run_benchmark(benchmark: Benchmark, corpus: Path, run_count: int, timeout: float, output_path: Path) -> Measurement:
    """Return the median time and peak memory of `run_count` runs, and move the first run's output to `output_path`."""
    needs_cluster = "{master}" in benchmark.command
    needs_connect_server = any("{remote}" in argument for argument in benchmark.command)
    with (
        tempfile.TemporaryDirectory() as temp_directory,
        _start_cluster(Path(temp_directory), needs_cluster) as (master, cluster_pids),
        _start_connect_server(Path(temp_directory), needs_connect_server) as remote,
    ):
        placeholders = {
            "corpus": benchmark.prepare_corpus(corpus, Path(temp_directory)),
            "model": Path(temp_directory, "model"),
            "master": master,
            "remote": remote,
        }
        if benchmark.trainer:
            placeholders["label"] = corpus_variants.get_first_label(corpus)
            sample = corpus_variants.write_sample(corpus, Path(temp_directory))
            train_command = _format_command(benchmark.trainer, corpus=sample, out=placeholders["model"])
            measure_command(train_command, ENVIRONMENT, math.inf)
        commands = (
            _format_command(benchmark, out=Path(temp_directory, f"out{index}"), **placeholders)
            for index in range(run_count)
        )
        results = [measure_command(command, ENVIRONMENT, timeout, cluster_pids) for command in commands]
        if Path(temp_directory, "out0").exists():
            Path(temp_directory, "out0").rename(output_path)
    seconds = statistics.median(result.seconds for result in results)
    return Measurement(seconds, max(result.peak_bytes for result in results), results[0].summary)


def _format_command(benchmark: Benchmark, **placeholders: object) -> list[str]:
    return [argument.format(**placeholders) for argument in benchmark.command]


@contextlib.contextmanager
def _start_cluster(temp_directory: Path, enabled: bool) -> Iterator[tuple[str, Sequence[int]]]:
    if not enabled:
        yield "", ()
        return
    master = subprocess.check_output([CLUSTER_SCRIPT, "start", temp_directory / "cluster"], text=True).strip()
    try:
        yield master, [int(pid) for pid in (temp_directory / "cluster/pids").read_text().split()]
    finally:
        subprocess.run([CLUSTER_SCRIPT, "stop", temp_directory / "cluster"], check=True)


@contextlib.contextmanager
def _start_connect_server(temp_directory: Path, enabled: bool) -> Iterator[str]:
    if not enabled:
        yield ""
        return
    script = CLUSTER_SCRIPT.with_name("connect-server")
    try:
        yield subprocess.check_output([script, "start", temp_directory / "connect"], text=True).strip()
    finally:
        subprocess.run([script, "stop", temp_directory / "connect"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("cases", nargs="*", default=["select"], help=f"any of {', '.join(CASES)} (default: select)")
    parser.add_argument("--runs", type=int, default=1, help="number of runs; the median time is reported")
    parser.add_argument("--skip", default="^$", metavar="REGEX", help="skip the benchmarks whose names match REGEX")
    parser.add_argument("--lead", type=float, default=math.inf, help="peer timeout, as a multiple of fs-spark's time")
    arguments = parser.parse_args()
    if unknown_cases := set(arguments.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown_cases)}")

    subprocess.run([sys.executable, "-m", "fs_spark.api.warmup"], check=True)
    print("| corpus | case | contender | seconds | peak MB | fastest peer / this | result |")
    print("|---|---|---|--:|--:|--:|---|")
    for case in arguments.cases:
        benchmarks = [benchmark for benchmark in CASES[case] if not re.search(arguments.skip, benchmark.name)]
        run_case(case, benchmarks, arguments.corpus.resolve(), arguments.runs, arguments.lead)


def run_case(case: str, benchmarks: Sequence[Benchmark], corpus: Path, run_count: int, max_slowdown: float) -> None:
    """Print one table row per benchmark. A peer times out at `max_slowdown` times the slowest fs-spark benchmark."""
    with tempfile.TemporaryDirectory() as output_directory:
        outputs = {benchmark.name: Path(output_directory, str(index)) for index, benchmark in enumerate(benchmarks)}
        fs_spark_results = {
            benchmark.name: run_benchmark(benchmark, corpus, run_count, math.inf, outputs[benchmark.name])
            for benchmark in benchmarks
            if not benchmark.is_peer
        }
        timeout = max_slowdown * max((result.seconds for result in fs_spark_results.values()), default=math.inf)
        peer_results = {
            benchmark.name: run_benchmark(benchmark, corpus, run_count, timeout, outputs[benchmark.name])
            for benchmark in benchmarks
            if benchmark.is_peer
        }
        for name, result in peer_results.items():
            if fs_spark_results and result.seconds < timeout:
                agreement = describe_agreement(outputs[next(iter(fs_spark_results))], outputs[name])
                peer_results[name] = result._replace(summary="; ".join(filter(None, [result.summary, agreement])))
    min_peer_seconds = min((result.seconds for result in peer_results.values()), default=None)
    for name, result in (fs_spark_results | peer_results).items():
        speedup = ""
        if min_peer_seconds and name in fs_spark_results:
            prefix = "> " if min_peer_seconds == timeout else ""
            speedup = f"{prefix}{min_peer_seconds / result.seconds:.1f}"
        cells = [f"{result.seconds:.2f}", f"{result.peak_bytes / 1e6:.0f}", speedup, result.summary]
        print(f"| {' | '.join([corpus.stem, case, name, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
