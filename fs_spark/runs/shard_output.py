"""Writes a table shard by shard to a checkpoint directory, and skips the shards that a killed job finished.

A task writes a shard's part files and then its marker, named KEY.ATTEMPT.POSITION.STATE. The key is a hash of the
shard's input and of the settings. The markers of the current attempt list the table's shards, since only Spark knows
how it divides a file on Hadoop.
"""

import dataclasses
import io
import logging
import os
import pickle
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from fs_spark.engine import Dataset
from fs_spark.engine.dataset import add_values, list_written_files
from fs_spark.engine.table_files import WriteResult
from fs_spark.readers.shards import Shard
from fs_spark.runs.checkpoint import Checkpoint
from fs_spark.runs.part_formats import PartFormat
from fs_spark.storage import StoragePath, map_concurrently
from fs_spark.utils import thresholds
from fs_spark.utils.errors import UserError
from fs_spark.utils.strings import compute_checksum

log = logging.getLogger("fs_spark")

ShardFunction = Callable[[Shard], Iterable[tuple[pa.Table, Any]]]  # yields tables, each with a summable summary
_Files = Mapping[str, tuple[StoragePath, int]]  # location and size, by name
_MAX_NAME_LENGTH = 50
_LIBRARY_GLOBALS = r"collections\.Counter|numpy\.(ndarray|dtype|_?core\.\w+\.(_reconstruct|_frombuffer|scalar))"


class _Part(NamedTuple):
    name: str
    size_bytes: int
    checksum: str


class _ShardRecord(NamedTuple):
    """The content of a finished shard's marker."""

    file_name: str
    parts: list[_Part]
    row_count: int
    schema: bytes
    summary: Any  # None if the shard has no batch


class _Marker(NamedTuple):
    key: str
    attempt: str
    position: str
    state: str  # finished or skipped


@dataclasses.dataclass(frozen=True)
class ShardOutput:
    checkpoint: Checkpoint
    part_format: PartFormat
    settings_fingerprint: str | None  # None if a shard's output depends on more than its own input and the settings
    is_driver_local: bool

    def write(self, shards: Dataset[Shard], compute: ShardFunction, destination: StoragePath) -> WriteResult[Any]:
        directory = self.checkpoint.directory
        attempt = os.urandom(4).hex()
        finished_markers = _find_finished_markers(list_written_files(directory))
        finished_keys = shards.engine.broadcast(frozenset(finished_markers))
        part_format, settings_fingerprint = self.part_format, self.settings_fingerprint

        def iter_files(shard: Shard) -> Iterator[tuple[str, bytes | pa.Buffer]]:
            is_resumable = settings_fingerprint and shard.fingerprint
            identity = (settings_fingerprint, shard.fingerprint) if is_resumable else (attempt, shard.position)
            key = compute_checksum(repr(identity).encode())
            if key in finished_keys.value:
                yield ".".join(_Marker(key, attempt, shard.position, "skipped")), part_format.last_byte
                return
            marker_name = ".".join(_Marker(key, attempt, shard.position, "finished"))
            yield from _encode_shard(shard, compute, part_format, marker_name)

        written_count = shards.flat_map(iter_files).write_files(directory, part_format.last_byte, self.is_driver_local)
        files = list_written_files(directory)
        self.checkpoint.validate_owned()
        attempt_names = [name for name in files if f".{attempt}." in name]
        if written_count not in (None, len(attempt_names)):
            raise OSError(
                f"The staging directory {directory.path} has {len(attempt_names):,} files; expected {written_count:,}."
                " Nothing was published. On a cluster, --out must be on shared storage."
            )
        markers = sorted(filter(None, map(_parse_marker, attempt_names)), key=lambda marker: marker.position)
        if skipped_count := sum(marker.state == "skipped" for marker in markers):
            log.info("Resumed: %d of %d shards were already finished.", skipped_count, len(markers))
        marker_files = [finished_markers.get(marker.key) or files[".".join(marker)][0] for marker in markers]
        return self._move_parts(_iter_records(marker_files), files, destination)

    def _move_parts(
        self, records: Iterable[_ShardRecord | None], files: _Files, destination: StoragePath
    ) -> WriteResult[Any]:
        moves: dict[str, _Part] = {}
        total: WriteResult[Any] | None = None
        for shard_index, record in enumerate(records):
            if record is None or not _has_parts(record, files):
                raise OSError(f"Files in {self.checkpoint.directory.path} are damaged or missing. Run the job again.")
            source_name = re.sub(r"[^\w-]+", "_", record.file_name)[:_MAX_NAME_LENGTH]
            for part_index, part in enumerate(record.parts):
                stem = f"part-{shard_index:06}-{part_index:03}-{source_name or part.checksum}"
                moves[f"{stem}.{self.part_format.suffix}"] = part
            if record.summary is not None:
                result = WriteResult(record.summary, pa.ipc.read_schema(pa.py_buffer(record.schema)), record.row_count)
                total = total.merge(result, add_values) if total else result
        if total is None:
            raise UserError("The input has no documents.")
        destination.make_directory()
        map_concurrently(lambda name: files[moves[name].name][0].move_to(destination / name), list(moves))
        return dataclasses.replace(total, checksums={name: part.checksum for name, part in moves.items()})


def _encode_shard(
    shard: Shard, compute: ShardFunction, part_format: PartFormat, marker_name: str
) -> Iterator[tuple[str, bytes | pa.Buffer]]:
    total: WriteResult[Any] | None = None

    def iter_tables() -> Iterator[pa.Table]:
        nonlocal total
        for table, summary in compute(shard):
            result = WriteResult(summary, table.schema, len(table))
            total = total.merge(result, add_values) if total else result
            if len(table):
                yield table

    parts: list[_Part] = []
    for content in part_format.encode_tables(iter_tables()):
        checksum = compute_checksum(content)
        # Two task attempts may write different bytes, and must then not replace each other's files.
        parts.append(_Part(f"{marker_name}.{len(parts)}-{checksum}", len(content), checksum))
        yield parts[-1].name, content
    total = total or WriteResult(None, pa.schema([]), 0)
    record = _ShardRecord(shard.file_name, parts, total.row_count, total.schema.serialize().to_pybytes(), total.summary)
    yield marker_name, pickle.dumps(record) + part_format.last_byte


def _parse_marker(name: str) -> _Marker | None:
    fields = name.split(".")
    return _Marker(*fields) if len(fields) == len(_Marker._fields) else None


def _find_finished_markers(files: _Files) -> dict[str, StoragePath]:
    """Return the marker of each shard whose part files all exist, by key."""
    markers = [marker for marker in map(_parse_marker, files) if marker and marker.state == "finished"]
    locations = [files[".".join(marker)][0] for marker in markers]
    entries = zip(markers, locations, _iter_records(locations), strict=True)
    return {marker.key: location for marker, location, record in entries if record and _has_parts(record, files)}


def _has_parts(record: _ShardRecord, files: _Files) -> bool:
    return all(part.name in files and files[part.name][1] == part.size_bytes for part in record.parts)


def _iter_records(markers: list[StoragePath]) -> Iterator[_ShardRecord | None]:
    for start in range(0, len(markers), thresholds.MARKER_BATCH_FILES):
        yield from map_concurrently(_read_record, markers[start : start + thresholds.MARKER_BATCH_FILES])


def _read_record(marker: StoragePath) -> _ShardRecord | None:
    """Return None if the marker is damaged, or another release wrote it."""
    content = marker.read()
    try:
        record = _SummaryUnpickler(io.BytesIO(content)).load()
    except (pickle.UnpicklingError, EOFError, ImportError, AttributeError, TypeError, ValueError):
        return None
    return record if isinstance(record, _ShardRecord) else None


class _SummaryUnpickler(pickle.Unpickler):
    """Loads only arrays, counters and this package's summable values, so that a marker cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        if re.fullmatch(_LIBRARY_GLOBALS, f"{module}.{name}"):
            return super().find_class(module, name)
        value = super().find_class(module, name) if module.startswith("fs_spark.") else None
        if isinstance(value, type) and value.__module__ == module and hasattr(value, "__add__"):
            return value
        raise pickle.UnpicklingError(f"{module}.{name} is not a summary type")
