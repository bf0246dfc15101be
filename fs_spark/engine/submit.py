"""Detects spark-submit, and reaches its standard error. It is separate from session.py, which imports pyspark."""

import contextlib
import io
import os
from typing import Any, TextIO


def is_spark_submit() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ


def open_submit_stderr() -> TextIO:
    """Open the standard error of spark-submit's JVM, which copies this process's own to standard output."""
    from pyspark import SparkContext

    SparkContext._ensure_initialized()
    jvm: Any = SparkContext._jvm
    return io.TextIOWrapper(_JavaStream(jvm.System.err), "utf-8", "backslashreplace", line_buffering=True)


class _JavaStream(io.BytesIO):
    def __init__(self, print_stream: Any) -> None:
        self._print_stream = print_stream

    def write(self, content: Any) -> int:
        from py4j.protocol import Py4JError

        with contextlib.suppress(Py4JError, OSError):  # Once the JVM has exited, no stream has a reader.
            self._print_stream.write(bytes(content), 0, len(content))
        return len(content)
