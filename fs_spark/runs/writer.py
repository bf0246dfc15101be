"""Writes a run's files and manifest to its staging directory."""

import json
from collections.abc import Collection, Mapping
from typing import Any

import pyarrow as pa

from fs_spark.engine import Dataset
from fs_spark.engine.table_files import R, TableFormat, WriteResult, serialize_parquet
from fs_spark.readers.shards import Shard
from fs_spark.runs import directory
from fs_spark.runs.checkpoint import Checkpoint
from fs_spark.runs.part_formats import PARQUET, PartFormat
from fs_spark.runs.shard_output import ShardFunction, ShardOutput
from fs_spark.storage import StoragePath
from fs_spark.text.settings import TermSettings
from fs_spark.utils.errors import UserError, format_list
from fs_spark.utils.strings import compute_checksum
from fs_spark.version import __version__


class RunWriter:
    def __init__(self, location: StoragePath, checkpoint: Checkpoint, is_driver_local: bool = False) -> None:
        """Set `is_driver_local` if executors may not have access to `location`. The driver then writes every file."""
        self.location = location
        self.checkpoint = checkpoint
        self._is_driver_local = is_driver_local
        self._row_counts: dict[str, int] = {}
        self._checksums: dict[str, str] = {}
        self._spark_part_names: list[str] = []

    def write_file(self, name: str, content: bytes | pa.Buffer) -> None:
        (self.location / name).write(content)
        self._checksums[name] = compute_checksum(content)

    def write_table(self, name: str, table: pa.Table) -> None:
        self.write_file(f"{directory.get_table_path(name)}/part-000000.parquet", serialize_parquet(table))
        self._row_counts[name] = len(table)

    def write_arrays(self, arrays: Mapping[str, Any]) -> None:
        self.write_file(directory.ARRAYS_FILE, directory.serialize_arrays(arrays))

    def write_parts(self, name: str, tables: Dataset[tuple[pa.Table, R]]) -> R:
        """Write the table's part files from tasks, and return the sum of the summaries paired with `tables`."""
        result = self._write(directory.get_table_path(name), tables, "parquet")
        if not result.row_count:
            self.write_table(name, pa.Table.from_batches([], result.schema))
        self._row_counts[name] = result.row_count
        return result.summary

    def write_shards(
        self,
        name: str,
        shards: Dataset[Shard],
        compute: ShardFunction,
        settings_fingerprint: str | None,
        part_format: PartFormat = PARQUET,
    ) -> Any:
        """Write the tables that `compute` yields for each shard, and return the sum of the summaries paired with them.

        A shard is skipped if a killed job has finished it with the same `settings_fingerprint`.
        """
        path = directory.get_table_path(name)
        output = ShardOutput(self.checkpoint, part_format, settings_fingerprint, self._is_driver_local)
        result = output.write(shards, compute, self.location / path)
        if not result.row_count:
            (content,) = part_format.encode_tables([pa.Table.from_batches([], result.schema)])
            self.write_file(f"{path}/part-000000.{part_format.suffix}", content)
        checksums = {f"{path}/{part}": checksum for part, checksum in result.checksums.items()}
        if self.location.opens_on_executors:
            self._checksums |= checksums
        else:  # Hadoop has its own checksums, and verifying ours would read the files through the driver.
            self._spark_part_names += checksums
        self._row_counts[name] = result.row_count
        return result.summary

    def write_lines(self, name: str, tables: Dataset[pa.Table]) -> None:
        self._write(name, tables.map(lambda lines: (lines, 0)), "txt")

    def _write(self, name: str, tables: Dataset[tuple[pa.Table, R]], table_format: TableFormat) -> WriteResult[R]:
        if self._is_driver_local and not tables.engine.shares_disk:
            tables = tables.persist_on_driver()
        result = tables.write(self.location / name, table_format)
        if result.checksums:  # Spark's own writer returns none.
            self._remove_stale_parts(self.location / name, result.checksums)
            self._checksums |= {f"{name}/{part}": checksum for part, checksum in result.checksums.items()}
        else:
            parts = directory.list_files(self.location / name, is_root=False)
            self._spark_part_names += [f"{name}/{part}" for part in parts]
        return result

    def _remove_stale_parts(self, table_directory: StoragePath, parts: Collection[str]) -> None:
        existing_parts = {entry.name for entry in table_directory.list_directory()}
        if not existing_parts.issuperset(parts):
            raise UserError("The driver cannot see the part files. On a cluster, --out must be on shared storage.")
        for name in existing_parts.difference(parts):  # These are from killed or speculative task attempts.
            (table_directory / name).remove()

    def finish(self, description: Mapping[str, Any], settings: TermSettings) -> dict[str, Any]:
        self.write_file(directory.TERMS_FILE, _to_json(settings.to_json()))
        header = {"product": directory.PRODUCT, "version": __version__, "format_version": directory.FORMAT_VERSION}
        file_sizes = directory.list_files(self.location)
        if missing_names := [name for name in [*self._checksums, *self._spark_part_names] if name not in file_sizes]:
            problem = f"Files were removed from the staging directory {self.location.path}"
            raise OSError(f"{problem} ({format_list(missing_names, 3)}), so nothing was published. Run the job again.")
        files = {"tables": self._row_counts, "files": file_sizes, "checksums": dict(sorted(self._checksums.items()))}
        manifest: dict[str, Any] = json.loads(_to_json({**header, **description, **files}))
        manifest["checksum"] = directory.hash_manifest(manifest)
        (self.location / directory.MANIFEST_FILE).write(_to_json(manifest))
        return manifest


def _to_json(value: Any) -> bytes:
    return (json.dumps(value, ensure_ascii=False, indent=1, allow_nan=False) + "\n").encode(errors="replace")
