"""Files and directories on local disks, object stores and Hadoop file systems."""

from fs_spark.storage.concurrency import map_concurrently
from fs_spark.storage.errors import translate_read_errors
from fs_spark.storage.file_systems import Storage, needs_hadoop
from fs_spark.storage.paths import (
    FileStatus,
    MemoryFile,
    ReadableFile,
    StoragePath,
    get_scheme,
    redact_uri,
    redact_uris,
)

__all__ = [
    "FileStatus",
    "MemoryFile",
    "ReadableFile",
    "Storage",
    "StoragePath",
    "get_scheme",
    "map_concurrently",
    "needs_hadoop",
    "redact_uri",
    "redact_uris",
    "translate_read_errors",
]
