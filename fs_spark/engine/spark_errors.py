"""Propagates user errors from an executor to the driver, through Spark's stack traces."""

import contextlib
import re
from collections.abc import Iterator

from pyspark import TaskContext

from fs_spark.storage import redact_uri
from fs_spark.utils.errors import UserError


@contextlib.contextmanager
def encode_task_errors() -> Iterator[None]:
    try:
        yield
    except (UserError, OSError) as error:
        if TaskContext.get() is None:
            raise
        # Hex encoding protects the message from Spark's reformatting of the stack trace.
        tag = "user" if isinstance(error, UserError) else "os"
        raise RuntimeError(f"fs-spark:{tag}:{str(error).encode(errors='replace').hex()};") from error


@contextlib.contextmanager
def preserve_interrupts() -> Iterator[None]:
    """Re-raise a KeyboardInterrupt that a cleanup error masks: Ctrl-C during a py4j call breaks the connection."""
    try:
        yield
    except Exception as error:
        cause = error.__context__
        while cause and not isinstance(cause, KeyboardInterrupt):
            cause = cause.__context__
        if cause:
            raise cause from None
        raise


def parse_task_error(error: Exception) -> Exception | None:
    """Return the error in a Spark stack trace that the user can fix, or None."""
    if isinstance(error, UserError | OSError):
        return None
    trace = str(error)
    if match := re.search(r"ModuleNotFoundError: No module named '(\w+)", trace):
        hint = "Install fs-spark there, or send it with --archives (see docs/cluster.md)."
        return UserError(f"The executors' Python has no module named {match[1]}. {hint}")
    if match := re.search(r"\[PYTHON_VERSION_MISMATCH\] (.*)", trace):
        return UserError(match[1])
    if match := re.search(r"fs-spark:(user|os):([0-9a-f]*);", trace):
        return (UserError if match[1] == "user" else OSError)(bytes.fromhex(match[2]).decode())
    if match := re.search(r"(\S+) is not a Parquet file", trace):
        return UserError(f"{redact_uri(match[1])} is damaged or not Parquet. Restore it, or exclude it with --where.")
    if match := re.search(r"\[FAILED_READ_FILE[\w.]*\] Encountered error while reading file (\S+)\.", trace):
        causes = re.findall(r"^Caused by: (.*)", trace, re.M)
        return OSError(f"Spark cannot read {redact_uri(match[1])}. {''.join(causes[-1:])}")
    if match := re.search(r"java\.lang\.OutOfMemoryError.*", trace):
        return OSError(f"Spark's JVM ran out of memory ({match[0]}). Raise --driver-memory or --executor-memory.")
    return None
