"""Writes one partition of a table as part files."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Generic, Literal, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from fs_spark.engine.spark_types import convert_table_for_spark
from fs_spark.storage import StoragePath
from fs_spark.utils import thresholds
from fs_spark.utils.errors import UserError
from fs_spark.utils.strings import compute_checksum

R = TypeVar("R")
TableFormat = Literal["parquet", "txt"]  # A txt table has one column, with one line in each row.


@dataclasses.dataclass(frozen=True)
class WriteResult(Generic[R]):
    summary: R
    schema: pa.Schema
    row_count: int
    checksums: Mapping[str, str] = dataclasses.field(default_factory=dict)  # by file name

    def merge(self, other: "WriteResult[R]", combine: Callable[[R, R], R]) -> "WriteResult[R]":
        schema = self.schema if self.row_count or not other.schema.names else other.schema
        checksums = {**self.checksums, **other.checksums}
        return WriteResult(combine(self.summary, other.summary), schema, self.row_count + other.row_count, checksums)


def write_part(
    partition_name: str,
    items: Iterable[tuple[pa.Table, R]],
    directory: StoragePath,
    table_format: TableFormat,
    combine: Callable[[R, R], R],
) -> Iterator[WriteResult[R]]:
    for index, group in enumerate(group_by_file(items)):
        tables, summaries = zip(*group, strict=True)
        non_empty_tables = [table for table in tables if len(table)]
        table = pa.concat_tables(non_empty_tables or [max(tables, key=lambda table: table.num_columns)])
        checksums = {}
        if len(table):
            content = serialize_parquet(table) if table_format == "parquet" else _serialize_lines(table)
            checksum = compute_checksum(content)
            # Two task attempts may write different bytes, and must then not replace each other's files.
            name = f"part-{partition_name}-{index:03}-{checksum}.{table_format}"
            add_task_file(directory, name, content)
            checksums[name] = checksum
        yield WriteResult(functools.reduce(combine, summaries), table.schema, len(table), checksums)


def add_task_file(directory: StoragePath, name: str, content: bytes | pa.Buffer) -> None:
    try:  # A speculative attempt that outlives the job must not recreate the staging directory.
        directory.add_file(name, content)
    except FileNotFoundError:
        problem = f"Executors cannot access {directory.path}"
        raise UserError(f"{problem}. On a cluster, --out must be on shared storage.") from None


def serialize_parquet(table: pa.Table) -> pa.Buffer:
    table = convert_table_for_spark(table)
    content = pa.BufferOutputStream()
    flat_columns = [field.name for field in table.schema if not pa.types.is_nested(field.type)]
    # Without Arrow's schema, every reader sees plain strings and lists. No reader uses a nested column's statistics.
    pq.write_table(table, content, store_schema=False, write_statistics=flat_columns)
    return content.getvalue()


def _serialize_lines(table: pa.Table) -> bytes:
    return "".join(f"{line}\n" for line in table[0].to_pylist()).encode()


def group_by_file(items: Iterable[tuple[pa.Table, R]]) -> Iterator[list[tuple[pa.Table, R]]]:
    total_bytes = 0

    def get_file_index(item: tuple[pa.Table, R]) -> int:
        nonlocal total_bytes
        total_bytes += item[0].nbytes
        return int(total_bytes - item[0].nbytes) // thresholds.OUTPUT_FILE_BYTES

    return (list(group) for _, group in itertools.groupby(items, get_file_index))
