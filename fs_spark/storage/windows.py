"""Windows file system specifics: drives and shares, long paths, and files that are in use."""

import re
import stat
import sys
import time
from collections.abc import Callable
from pathlib import Path

from fs_spark.storage.paths import decode_uri_path

IS_WINDOWS = sys.platform == "win32"
IN_USE_TIMEOUT_SECONDS = 3.0
# MAX_PATH is 260 characters, including the names of a run's files that are appended to a directory's path.
_MAX_UNPREFIXED_LENGTH = 140
_ERROR_INVALID_NAME = 123


def uri_to_path(uri: str) -> str:
    """Convert file:///C:/data or file://server/share to a path."""
    path = re.sub(r"^//localhost(?=/)", "", uri.partition(":")[2])
    path = re.sub(r"^/{4,}", "//", re.sub(r"^/+(?=[A-Za-z]:)|^//(?=/[^/])", "", path))
    return decode_uri_path(path)


def remove_long_prefix(path: str) -> str:
    """Remove the extended-length prefix from a forward-slash path, since its "?" would be parsed as a wildcard."""
    return re.sub(r"^//\?/UNC/", "//", path).removeprefix("//?/")


def add_long_prefix(path: str) -> str:
    """Add the extended-length prefix to a long absolute path, which lifts the MAX_PATH limit."""
    if len(path) <= _MAX_UNPREFIXED_LENGTH:
        return path
    return (f"//?/UNC{path[1:]}" if path.startswith("//") else f"//?/{path}").replace("/", "\\")


def is_invalid_name(error: OSError) -> bool:
    """Detect ERROR_INVALID_NAME, which Windows reports instead of "not found" for a name with a wildcard."""
    return getattr(error, "winerror", None) == _ERROR_INVALID_NAME


def retry_while_in_use(operation: Callable[[], object]) -> None:
    """Retry `operation`: Windows cannot rename or remove open files, and virus scanners briefly open new ones."""
    deadline = time.monotonic() + IN_USE_TIMEOUT_SECONDS
    while True:
        try:
            operation()
            return
        except PermissionError:
            if not IS_WINDOWS or time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def make_writable(directory: Path) -> None:
    """Clear the read-only attributes in `directory`, since Windows cannot remove a read-only file."""
    for path in [directory, *directory.rglob("*")]:
        if not path.lstat().st_mode & stat.S_IWRITE:
            path.chmod(stat.S_IREAD | stat.S_IWRITE)
