"""The command's entry point. Exit status: 0 success, 2 invalid input or options, 3 failed --require, 1 other."""

import atexit
import errno
import gc
import io
import json
import logging
import os
import signal
import sys
import time
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn, TextIO

import fs_spark
from fs_spark.api import is_command_line
from fs_spark.cli.parser import parse_arguments
from fs_spark.engine.submit import is_spark_submit, open_submit_stderr
from fs_spark.feature_selection.search.pool import TerminationRequest
from fs_spark.report.terminal import escape_unprintable
from fs_spark.utils.errors import RequirementError, UserError

_OMITTED_JSON_KEYS = ("inputs", "files", "checksums", "checksum")


def main(arguments: Sequence[str] | None = None) -> int:
    _set_up_process()
    token = is_command_line.set(True)
    try:
        command, options = parse_arguments(sys.argv[1:] if arguments is None else arguments)
        return _run_command(command, options)
    except UserError as error:
        return _report_error(str(error), 2)
    except RequirementError as error:
        return _report_error(str(error), 3)
    except OSError as error:
        return _report_error(str(error), 1)
    except MemoryError as error:
        return _report_error(f"Out of memory. {error} Lower -k, raise --partitions, or run it on a cluster.", 1)
    except KeyboardInterrupt:
        return _report_error("Interrupted.", 1)
    finally:
        is_command_line.reset(token)


def _run_command(command: str, options: dict[str, Any]) -> int:
    """Run the command, print its summary and return the exit status."""
    if command == "methods":
        from fs_spark.report.methods import format_methods_markdown, format_methods_text

        text = format_methods_markdown() if options.get("markdown") else format_methods_text(options.get("all", False))
        _print_line(text, sys.stdout)
        return 0
    if command == "warmup":
        from fs_spark.api.warmup import warm_up_cache

        _print_line(f"The cache is ready in {warm_up_cache(options.get('model'))}.", sys.stdout)
        return 0
    as_json = options.pop("json", False)
    if as_json and is_spark_submit():
        sys.stderr = open_submit_stderr()
    run: Any = fs_spark.load(options["run"]) if command == "show" else getattr(fs_spark, command)(**options)
    if command == "show":
        _export_run(run, options)
    summary = run
    if as_json:
        fields = {name: value for name, value in run.manifest.items() if name not in _OMITTED_JSON_KEYS}
        path = run.path if options.keys() & {"out", "run"} else None
        summary = json.dumps({"path": path, "metrics": run.metrics, **fields})
    _print_line(summary, sys.stdout)
    if command != "show" and run.manifest.get("interrupted"):
        return _report_error("Interrupted. The run holds the search's best subset so far.", 1)
    return 0


def _export_run(run: Any, options: dict[str, Any]) -> None:
    overwrite = options.get("overwrite", False)
    if "csv" in options:
        run.to_csv(options["csv"], options.get("table"), overwrite)
    if "xlsx" in options:
        run.to_xlsx(options["xlsx"], overwrite)
    if "html" in options:
        run.to_html(options["html"], overwrite)


def _print_line(message: object, stream: TextIO) -> None:
    """Discard the output if the pipe has no reader, as after `| head`. That does not affect the job or its status."""
    try:
        print(message, file=stream, flush=True)
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows reports a broken pipe as EINVAL.
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _raise_termination_request(*_: object) -> NoReturn:
    raise TerminationRequest


def _set_up_process() -> None:
    # Imports allocate many objects and no garbage. Scanning them at start-up and exit takes 10% of a small job.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # OpenBLAS's idle threads would spin on the cores that the tasks need. This is 2^18 cycles, and its default 2^28.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    sys.stderr = sys.stderr or io.StringIO()  # It is None if the descriptor was closed, as by `2>&-`.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")  # its pandas API is not used here
    log = logging.getLogger("fs_spark")
    log.handlers, log.propagate = [_StderrHandler()], False
    log.setLevel(logging.INFO)
    # py4j logs a traceback for Ctrl-C, partly on the root logger. It also raises real failures.
    logging.getLogger("py4j").setLevel(logging.CRITICAL)
    logging.getLogger().addFilter(lambda record: record.module != "java_gateway")
    # SIGTERM from a scheduler triggers the same cleanup as Ctrl-C.
    signal.signal(signal.SIGTERM, _raise_termination_request)
    if sys.platform == "win32":  # The Windows equivalent is Ctrl-Break.
        signal.signal(signal.SIGBREAK, _raise_termination_request)


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, since the progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        timestamp = "" if sys.stderr.isatty() else time.strftime("%Y-%m-%dT%H:%M:%S%z ", time.localtime(record.created))
        _print_line(timestamp + record.getMessage(), sys.stderr)


def _report_error(message: str, status: int) -> int:
    _print_line(f"error: {escape_unprintable(message)}", sys.stderr)
    return status
