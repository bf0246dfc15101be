"""Translates I/O errors from libraries into messages that name the file."""

import contextlib
import errno
import re
import tempfile
from collections.abc import Iterator

import pyarrow as pa

from fs_spark.utils.errors import UserError, get_first_line

_OUTAGE_ERRNOS = (errno.EIO, errno.ESTALE, errno.ENOSPC, errno.EDQUOT, errno.ENETDOWN, errno.EHOSTUNREACH)
# Arrow and Hadoop report the type of a failure only in its message.
_OUTAGE_PATTERN = (
    r"NETWORK_CONNECTION|SLOW_DOWN|THROTTLING|INTERNAL_FAILURE|SERVICE_UNAVAILABLE|REQUEST_TIMEOUT|HTTP status 5\d\d"
    r"|(Connect|SocketTimeout|ConnectTimeout|NoRouteToHost|SafeMode|Standby|BlockMissing|AWSServiceIO)Exception"
)


def is_outage(error: BaseException) -> bool:
    """Return whether the storage service failed, so that a retry can succeed."""
    is_known = isinstance(error, ConnectionError | TimeoutError) or getattr(error, "errno", None) in _OUTAGE_ERRNOS
    return is_known or re.search(_OUTAGE_PATTERN, str(error)) is not None


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextlib.contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise UserError(f"{name} does not exist. On a cluster, every executor must have access to inputs.") from None
    except MemoryError:
        raise
    except (OSError, EOFError, pa.ArrowException, UnicodeError) as error:
        raise (OSError if is_outage(error) else UserError)(f"Cannot read {name}: {get_first_line(error)}") from None


@contextlib.contextmanager
def explain_full_disk(output_path: str | None) -> Iterator[None]:
    """Add the directories being written to an out-of-space error, since a failed write() names no path."""
    try:
        yield
    except OSError as error:
        if not is_full_disk(error):
            raise
        output_hint = f", or for the output {output_path}" if output_path else ""
        hint = f"Free space in the temporary directory {tempfile.gettempdir()} (set TMPDIR to use another)"
        raise OSError(error.errno, f"{error.strerror}. {hint}{output_hint}.") from None
