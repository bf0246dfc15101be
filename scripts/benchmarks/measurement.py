"""Measures the wall-clock time and peak anonymous memory of a command and its child processes."""

import contextlib
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import psutil

_MAX_SAMPLE_INTERVAL_SECONDS = 0.2
_SUMMARY_PREFIXES = ("result:", "tested ", "against labels", "terms ", "kept ")


class Measurement(NamedTuple):
    seconds: float
    peak_bytes: int
    summary: str  # the last output line with one of _SUMMARY_PREFIXES, without its first word


def measure_command(
    command: Sequence[str], environment: Mapping[str, str], timeout: float, extra_pids: Sequence[int] = ()
) -> Measurement:
    """Run `command`, killing it after `timeout` seconds. Peak memory includes the process trees of `extra_pids`."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        start_time = time.perf_counter()
        peak_bytes = 0
        process = psutil.Popen(command, env=environment, stdout=output, stderr=subprocess.STDOUT)
        next_sample_time = start_time
        while process.poll() is None:
            if time.perf_counter() >= next_sample_time:
                next_sample_time += min(0.04 + (next_sample_time - start_time) / 20, _MAX_SAMPLE_INTERVAL_SECONDS)
                with contextlib.suppress(psutil.Error):
                    processes = _list_process_trees([process.pid, *extra_pids])
                    peak_bytes = max(peak_bytes, sum(map(_get_anonymous_bytes, processes)))
            if time.perf_counter() - start_time > timeout:
                for tree_process in _list_process_trees([process.pid]):
                    with contextlib.suppress(psutil.Error):
                        tree_process.kill()
                return Measurement(timeout, peak_bytes, "stopped at the limit")
            time.sleep(0.005)
        seconds = time.perf_counter() - start_time
        output.seek(0)
        lines = output.read().splitlines()
    if process.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n" + "\n".join(lines[-25:]))
    summaries = [" ".join(line.split()[1:]) for line in lines if line.startswith(_SUMMARY_PREFIXES)]
    return Measurement(seconds, peak_bytes, "".join(summaries[-1:]))


def _get_anonymous_bytes(process: psutil.Process) -> int:
    """Return the resident size minus file-backed pages, which the operating system can evict."""
    memory_info = process.memory_info()
    return memory_info.rss - getattr(memory_info, "shared", 0)


def _list_process_trees(root_pids: Sequence[int]) -> list[psutil.Process]:
    return [process for root in map(psutil.Process, root_pids) for process in [root, *root.children(recursive=True)]]
