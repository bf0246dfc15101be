"""The live files of a Delta or Iceberg table, from its own library. Other lake tables are left to Spark."""

import contextlib
import dataclasses
import importlib.util
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np
import pyarrow as pa

from fs_spark.documents.cells import cast_views, format_cell
from fs_spark.readers.formats.base import FileRange, Reader, RowBatch
from fs_spark.readers.formats.columnar import ParquetReader, read_parquet_schema, sample_files, to_batches
from fs_spark.readers.inference.column_source import Sample
from fs_spark.readers.listing.input_file import InputFile
from fs_spark.readers.options import InputOptions
from fs_spark.readers.tables.lake_tables import ICEBERG_METADATA, LakeTable, list_iceberg_versions
from fs_spark.storage import Storage, StoragePath, get_scheme
from fs_spark.storage.local import LocalPath
from fs_spark.utils.arrays import I64, take_rows, to_numpy
from fs_spark.utils.errors import UserError, format_list, get_first_line

LIBRARIES = {"delta": "deltalake", "iceberg": "pyiceberg"}
_MAX_SAMPLED_FILES = 16
_DESCRIPTIONS = {
    "delta": "a Delta table",
    "iceberg": "an Iceberg table",
    "hudi": "a Hudi table",
    "stream": "the output of a Spark stream",
    "hive": "a transactional Hive table",
}


class Snapshot(NamedTuple):
    version: int | None
    files: list[tuple[InputFile, Reader]]
    sample: Sample


def has_library(kind: str | None) -> bool:
    return kind in LIBRARIES and importlib.util.find_spec(LIBRARIES[kind]) is not None


def read_snapshot(table: LakeTable, options: InputOptions) -> Snapshot:
    if not (has_library(table.kind) and table.root.opens_on_executors):
        raise _make_error(table, _format_spark_hint(table))
    with _translate_errors(table.name):
        return _read_delta(table) if table.kind == "delta" else _read_iceberg(table, options)


@dataclasses.dataclass(frozen=True)
class DeltaFileReader(ParquetReader):
    """One data file of a Delta table, without the rows of its deletion vector."""

    schema: pa.Schema = dataclasses.field(compare=False, repr=False)
    deleted_rows: I64 | None = dataclasses.field(compare=False, repr=False)  # sorted row indices

    def read(self, file_range: FileRange, columns: Sequence[str]) -> Iterator[RowBatch]:
        # Delta's names are case-insensitive, and a column that was added after the file was written is null.
        file_names = {name.lower(): name for name in read_parquet_schema(file_range.file).names}
        stored_names = {name: file_names[name.lower()] for name in columns if name.lower() in file_names}
        added_fields = [self.schema.field(name) for name in self.names if name in columns and name not in stored_names]
        nested_types = {field.name: field.type for field in self.schema if pa.types.is_nested(field.type)}
        preceding_range = file_range._replace(start=0, end=file_range.start)
        start = 0 if self.deleted_rows is None else self.count_records(preceding_range, columns)
        for rows in super().read(file_range, list(stored_names.values())):
            table = rows.table
            for name, stored_name in stored_names.items():
                # The cast adds the struct fields that are newer than the file, as nulls.
                column = table[stored_name].cast(nested_types[name]) if name in nested_types else table[stored_name]
                table = table.set_column(table.column_names.index(stored_name), name, column)
            for field in added_fields:
                table = table.append_column(field.name, pa.nulls(len(table), field.type))
            if self.deleted_rows is None:
                yield RowBatch(table)
                continue
            first, last = np.searchsorted(self.deleted_rows, [start, start + len(table)])
            live_rows = np.delete(np.arange(len(table)), self.deleted_rows[first:last] - start)
            start += len(table)
            table = take_rows(cast_views(table), live_rows)
            yield RowBatch(table, positions=live_rows, deleted_count=int(last - first))


@dataclasses.dataclass(frozen=True)
class DeltaScan(Reader):
    """A whole table with column mapping, which deltalake resolves only in its own scan."""

    format = "delta"

    version: int
    storage_options: Mapping[str, str] = dataclasses.field(compare=False, repr=False)

    def read(self, file_range: FileRange, columns: Sequence[str]) -> Iterator[RowBatch]:
        from deltalake import DeltaTable

        with _translate_errors(file_range.file.name):
            log = DeltaTable(file_range.file.location.path, self.version, dict(self.storage_options))
            # Row ids follow the row order, which varies if the scan has several partitions.
            config = {"datafusion.execution.target_partitions": 1}
            scan = log.scan([name for name in columns if name in self.names], session_config=config)
            for batch in pa.RecordBatchReader.from_stream(scan):
                yield from to_batches(pa.Table.from_batches([batch]))

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"version": self.version}


@dataclasses.dataclass(frozen=True)
class IcebergFileReader(ParquetReader):
    """One data file of an Iceberg table. pyiceberg resolves its columns by field id, and applies its deletes."""

    format = "iceberg"

    root: StoragePath = dataclasses.field(repr=False)
    metadata: Any = dataclasses.field(compare=False, repr=False)
    task: Any = dataclasses.field(compare=False, repr=False)

    def is_splittable(self, file: InputFile) -> bool:
        return self.task.file.file_format == "PARQUET" and not self.task.delete_files

    def read(self, file_range: FileRange, columns: Sequence[str]) -> Iterator[RowBatch]:
        from pyiceberg.expressions import AlwaysTrue
        from pyiceberg.io.pyarrow import ArrowScan

        with _translate_errors(file_range.file.name):
            projection = self.metadata.schema().select(*(name for name in columns if name in self.names))
            # ArrowScan loads a whole file in one task, so it is used only where the file differs from the table.
            if self.is_splittable(file_range.file) and self._has_fields(file_range.file, projection):
                yield from super().read(file_range, columns)
            elif file_range.start == 0:
                scan = ArrowScan(self.metadata, _create_file_io(self.root), projection, AlwaysTrue())
                for batch in scan.to_record_batches([self.task]):
                    yield from to_batches(pa.Table.from_batches([batch]))

    def _has_fields(self, file: InputFile, projection: Any) -> bool:
        """Return whether `file` stores every field of `projection` with the same id, name and type."""
        from pyiceberg.io.pyarrow import pyarrow_to_schema

        arrow_schema = read_parquet_schema(file)
        file_schema = pyarrow_to_schema(arrow_schema, self.metadata.name_mapping(), downcast_ns_timestamp_to_us=True)
        return all(field in file_schema.fields for field in projection.fields)


def _read_delta(table: LakeTable) -> Snapshot:
    from deltalake import DeltaTable

    storage_options = _get_delta_storage_options(table)
    log = DeltaTable(table.root.path, storage_options=storage_options)
    schema = pa.schema(log.schema().to_arrow())
    actions = pa.table(log.get_add_actions())
    if log.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        _validate_is_root(table)
        file = InputFile(table.root, table.name, sum(actions["size_bytes"].to_pylist()), None, "", None, table.fields)
        scan = DeltaScan(tuple(schema.names), log.version(), storage_options)
        return _make_snapshot(log.version(), [(file, scan)], schema)

    deleted_rows = {}
    if "deletionVectors" in (log.protocol().reader_features or ()):
        for batch in pa.RecordBatchReader.from_stream(log.deletion_vectors()):
            for uri, keep_mask in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
                location = _resolve_path(table.root, unquote(uri))
                deleted_rows[location.resolve()] = np.flatnonzero(~to_numpy(keep_mask.values))
    partition_columns = log.metadata().partition_columns
    names = tuple(name for name in schema.names if name not in partition_columns)
    files = []
    used_keys = {"path", "size_bytes", "partition", "deletion_vector"}.intersection(actions.column_names)
    for action in actions.select(used_keys).to_pylist():
        location = _resolve_path(table.root, unquote(action["path"]))
        if table.part == table.root or _is_under(location, table.part) or table.part.contains(location):
            partition = {name: format_cell(value) for name, value in (action.get("partition") or {}).items()}
            file = _make_file(table, location, action["size_bytes"], partition)
            file_deleted_rows = deleted_rows[location.resolve()] if action.get("deletion_vector") else None
            files.append((file, DeltaFileReader(names, schema, file_deleted_rows)))
    return _make_snapshot(log.version(), files, schema)


def _get_delta_storage_options(table: LakeTable) -> dict[str, str]:
    """Translate the settings of Arrow's S3 URI to deltalake's, which takes no Arrow file system."""
    if not get_scheme(table.root.path):
        return {}
    uri = urlsplit(table.address)
    query = dict(parse_qsl(uri.query))
    endpoint = query.get("endpoint_override", "")
    if endpoint and uri.scheme != "s3":
        raise _make_error(table, "deltalake takes endpoint_override only for s3://. Have Spark read it, with --table.")
    if endpoint and "://" not in endpoint:
        endpoint = f"{query.get('scheme', 'https')}://{endpoint}"
    if query.get("force_virtual_addressing") == "true":  # deltalake then expects the bucket in the endpoint.
        endpoint = endpoint.replace("://", f"://{uri.hostname}.")
    options = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,  # The environment variable would override AWS_ENDPOINT_URL.
        "AWS_ALLOW_HTTP": "true",
        "AWS_VIRTUAL_HOSTED_STYLE_REQUEST": query.get("force_virtual_addressing"),
        "AWS_REGION": query.get("region"),
        "AWS_ACCESS_KEY_ID": unquote(uri.username or ""),
        "AWS_SECRET_ACCESS_KEY": unquote(uri.password or ""),
    }
    return {key: value for key, value in options.items() if value and uri.scheme == "s3"}


def _read_iceberg(table: LakeTable, options: InputOptions) -> Snapshot:
    from pyiceberg.io.pyarrow import schema_to_pyarrow
    from pyiceberg.serializers import FromInputFile
    from pyiceberg.table import DataScan

    file_io = _create_file_io(table.root)
    metadata = FromInputFile.table_metadata(file_io.new_input(_find_iceberg_metadata(table, options)))
    schema = schema_to_pyarrow(metadata.schema(), include_field_ids=False)
    names = tuple(schema.names)
    files = []
    # Every split carries the metadata, and needs none of its history.
    task_metadata = metadata.model_copy(update={"snapshots": [], "snapshot_log": [], "metadata_log": []})
    for task in DataScan(metadata, file_io).plan_files():
        file = _make_file(table, _resolve_path(table.root, task.file.file_path), task.file.file_size_in_bytes, {})
        files.append((file, IcebergFileReader(names, table.root, task_metadata, task)))
    return _make_snapshot(metadata.current_snapshot_id, files, schema)


def _create_file_io(root: StoragePath) -> Any:
    """Create pyiceberg's `FileIO`. On an object store it uses the client of `root`, with the URI's settings."""
    from pyiceberg.io.pyarrow import PyArrowFileIO

    from fs_spark.storage.object_stores import ObjectStorePath

    file_io = PyArrowFileIO()
    if isinstance(root, ObjectStorePath):
        file_io.fs_by_scheme = lambda scheme, netloc: root.store
    return file_io


def _find_iceberg_metadata(table: LakeTable, options: InputOptions) -> str:
    """Return the metadata file to read. A version hint shows that the table has no catalog, but it may be stale."""
    if ICEBERG_METADATA.fullmatch(table.part.name):
        return table.part.path
    directory = table.root / "metadata"
    versions = list_iceberg_versions(table.root)
    newest_paths = [(directory / name).path for version, name in versions if version == versions[-1][0]]
    has_hint = (directory / "version-hint.text").get_status() is not None
    _validate_is_root(table, "" if has_hint else "--format iceberg and ")
    if len(newest_paths) > 1:
        hint = f"Give one of its newest metadata files, {format_list(newest_paths)}"
    elif not (has_hint or options.format == "iceberg"):
        hint = f"Add --format iceberg to read its newest version, {newest_paths[0]}"
    else:
        return newest_paths[0]
    raise _make_error(table, f"{hint}, or ask its catalog: --table.")


def _make_snapshot(version: int | None, files: Sequence[tuple[InputFile, Reader]], schema: pa.Schema) -> Snapshot:
    files = sorted(files, key=lambda pair: pair[0].name)
    return Snapshot(version, files, sample_files(files[:: 1 + len(files) // _MAX_SAMPLED_FILES], schema))


def _resolve_path(root: StoragePath, path: str) -> StoragePath:
    """Resolve a log's `path`, which is a decoded URI, an absolute path, or relative to `root`."""
    scheme, root_scheme = get_scheme(path), get_scheme(root.path)
    if scheme == "file":
        return LocalPath.from_string(re.sub(r"^file:(//(localhost)?)?(/(?=[A-Za-z]:))?", "", path))
    if root_scheme and scheme.startswith(root_scheme):  # Hadoop writes s3a:// for s3://.
        return dataclasses.replace(root, path=root_scheme + path.removeprefix(scheme))
    if scheme:
        return Storage().locate(path)
    if not root_scheme:
        return LocalPath.from_string(str(Path(root.path, path)))
    bucket = dataclasses.replace(root, path=f"{root_scheme}://{urlsplit(root.path).netloc}")
    return (bucket if path.startswith("/") else root) / path.lstrip("/")


def _is_under(location: StoragePath, directory: StoragePath) -> bool:
    """Compare the paths without resolving symlinks."""
    return f"{location.path}/".startswith(f"{directory.path}/")


def _make_file(table: LakeTable, location: StoragePath, size_bytes: int, partition: Mapping[str, str]) -> InputFile:
    is_in_input = _is_under(location, table.part)
    name = table.name + location.path.removeprefix(table.part.path) if is_in_input else location.path
    return InputFile(location, name, size_bytes, None, ".parquet", None, {**table.fields, **partition})


def _validate_is_root(table: LakeTable, flags: str = "") -> None:
    if table.part != table.root:
        raise _make_error(table, f"Give the table itself, {shlex.quote(table.root.path)}, with {flags}--where.")


def _format_spark_hint(table: LakeTable) -> str:
    root = shlex.quote(table.root.path)
    if table.kind == "hive":
        return "Export it from Hive, with INSERT OVERWRITE DIRECTORY ... STORED AS PARQUET, and read that."
    source = "org.apache.spark.sql.parquet" if table.kind == "stream" else table.kind
    hint = f"Have Spark read it: give {root} with --format {source}, and choose rows with --where."
    if table.kind in LIBRARIES and table.root.opens_on_executors:
        return f"Run `pip install {LIBRARIES[table.kind]}`, and this command again. {hint.replace('Have', 'Or have')}"
    return hint


def _make_error(table: LakeTable, hint: str) -> UserError:
    relation = "is" if table.part == table.root else "is part of"
    description = _DESCRIPTIONS[table.kind]
    return UserError(f"{table.name} {relation} {description}, whose files include rows that are not live. {hint}")


@contextlib.contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (UserError, OSError, MemoryError):
        raise
    except Exception as error:  # The two libraries' errors have no base class in common.
        raise UserError(f"Cannot read the table {name}: {get_first_line(error)}") from None
