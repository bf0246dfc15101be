"""Writes files that tasks have encoded to a Hadoop file system, which Python executors cannot open.

Spark has no binary writer. Its text writer copies each row's bytes and appends a separator, so a file that is split at
occurrences of its own last byte is reassembled exactly.
"""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from fs_spark.engine.dataset import FILE_NAME_COLUMN

_WRITE_OPTIONS = {
    "compression": "none",
    "maxRecordsPerFile": "0",
    # Version 2 commits a task's files when the task ends, and not when the job does, so they survive the driver.
    "mapreduce.fileoutputcommitter.algorithm.version": "2",
}


def split_file(
    item: tuple[str, bytes | pa.Buffer], separator: bytes, min_bytes: int
) -> Iterator[tuple[str, int, bytes]]:
    """Yield (name, offset, content) rows of a little over `min_bytes`, since the JVM makes several copies of a row."""
    name, content = item[0], bytes(item[1])
    start = 0
    while start < len(content):
        end = content.index(separator, min(start + min_bytes, len(content) - 1))
        yield name, start, content[start:end]
        start = end + 1


def save_files(row_rdd: Any, uri: str, separator: bytes, session: Any) -> None:
    rows = session.createDataFrame(row_rdd, f"{FILE_NAME_COLUMN} string, start long, content binary")
    lines = rows.sortWithinPartitions(FILE_NAME_COLUMN, "start").selectExpr(
        FILE_NAME_COLUMN, "string(content) AS value"
    )
    writer = lines.write.mode("append").partitionBy(FILE_NAME_COLUMN).options(**_WRITE_OPTIONS)
    writer.text(uri, lineSep=separator.decode())
