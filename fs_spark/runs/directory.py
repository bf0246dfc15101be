"""Reads a run directory, and rejects one that is corrupt or has a later format."""

import dataclasses
import functools
import io
import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fs_spark.documents.json_schema import expand_records, infer_record_type, merge_types
from fs_spark.documents.stats import CorpusStats
from fs_spark.readers.listing.document_runs import DOCUMENTS_TABLE
from fs_spark.runs.part_formats import JSON_LINES, decode_json_lines
from fs_spark.runs.workspace import Workspace
from fs_spark.storage import ReadableFile, StoragePath, map_concurrently, translate_read_errors
from fs_spark.text.settings import TermSettings
from fs_spark.utils import thresholds
from fs_spark.utils.errors import UserError, format_list, get_first_line
from fs_spark.utils.strings import compile_lazily, compute_checksum

PRODUCT = "fs-spark"
FORMAT_VERSION = 2  # Every earlier version is a subset of this one.
MANIFEST_FILE = "manifest.json"
TERMS_FILE = "terms.json"
ARRAYS_FILE = "model.npz"
REPORT_FILE = "report.html"
_SIDECAR_FILE = compile_lazily(
    r"_(SUCCESS|(common_)?metadata|started_\d+|committed_\w+|temporary)|\.(.*\.(crc|draft)|probe|DS_Store|_.*)"
    r"|Thumbs\.db|desktop\.ini"
)


@dataclasses.dataclass(frozen=True)
class RunFile:
    """A file of a run. Every read verifies its checksum, if the manifest has one."""

    location: ReadableFile
    checksum: str | None = None

    def read(self) -> bytes:
        with translate_read_errors(self.location.path):
            content = self.location.read()
        if self.checksum and compute_checksum(content) != self.checksum:
            raise _make_corrupt_error(self.location.path)
        return content

    def read_table(self, columns: Sequence[str] | None = None) -> pa.Table:
        with translate_read_errors(self.location.path):
            return pq.ParquetFile(pa.BufferReader(self.read())).read(columns)

    def read_schema(self) -> pa.Schema:
        with translate_read_errors(self.location.path), self.location.open() as stream:
            return pq.ParquetFile(stream).schema_arrow


@dataclasses.dataclass(frozen=True)
class RunDirectory:
    location: StoragePath
    manifest: dict[str, Any]

    @classmethod
    def open(cls, location: StoragePath, jobs: Sequence[str] = ()) -> "RunDirectory":
        """Open the run at `location`. If `jobs` is not empty, the run must be the output of one of them."""
        try:
            run = cls._load(location)
        except UserError:
            if not (backup := find_backup(location)):
                raise
            run = cls._load(backup)  # A commit was interrupted, so the backup is the valid run.
        if jobs and run.job not in jobs:
            hint = " Its tokens.parquet can be read as a corpus." if run.job == "tokenize" else ""
            raise UserError(f"{location.path} is the output of {run.job}; expected {' or '.join(jobs)}.{hint}")
        return run

    @classmethod
    def _load(cls, location: StoragePath) -> "RunDirectory":
        with translate_read_errors(location.path):
            manifest = read_manifest(location)
            if manifest is None and read_manifest(location.parent):
                raise UserError(f"{location.path} is only part of a run. Give its directory, {location.parent.path}.")
            if manifest is None:
                problem = f"is not a finished run: it has no fs-spark {MANIFEST_FILE}"
                raise UserError(f"{location.path} {problem if location.get_status() else 'does not exist'}.")
            if manifest.get("format_version") not in range(1, FORMAT_VERSION + 1):
                raise UserError(
                    f"{location.path} has format version {manifest.get('format_version')}, and this fs-spark reads "
                    f"up to version {FORMAT_VERSION}. Use release {manifest.get('version')}, which wrote it, or later."
                )
            if manifest.get("checksum") not in (None, hash_manifest(manifest)):
                raise _make_corrupt_error((location / MANIFEST_FILE).path)
            sizes = list_files(location)
        expected_sizes = manifest["files"]
        corrupt_names = [name for name, size in expected_sizes.items() if sizes.get(name) != size and "/_" not in name]
        if corrupt_names:
            name_list = format_list(corrupt_names, 3)
            raise UserError(f"{location.path} is incomplete: {name_list} is missing or has changed.")
        return cls(location, manifest)

    def validate_unchanged(self) -> "RunDirectory":
        """Return self, or raise UserError if another run has replaced this one since it was opened."""
        with translate_read_errors(self.location.path):
            if read_manifest(self.location) not in (None, self.manifest):
                raise UserError(f"{self.location.path} has been replaced by another run. Open that with fs_spark.load.")
        return self

    def verify(self) -> None:
        """Verify the checksums now, unless the run is large. Its files are then verified only when they are read."""
        if sum(self.manifest["files"].values()) <= thresholds.MAX_VERIFIED_BYTES:
            self.verify_checksums()

    def verify_checksums(self) -> None:
        for name in self.manifest.get("checksums", ()):
            self.get_file(name).read()

    def get_file(self, name: str) -> RunFile:
        return RunFile(self.location / name, self.manifest.get("checksums", {}).get(name))

    @property
    def job(self) -> str:
        return str(self.manifest["job"])

    @property
    def stats(self) -> CorpusStats:
        return CorpusStats.from_json(self.manifest)

    @functools.cached_property
    def settings(self) -> TermSettings:
        return TermSettings.from_json(json.loads(self.get_file(TERMS_FILE).read()))

    def read_arrays(self) -> dict[str, Any]:
        return deserialize_arrays(self.get_file(ARRAYS_FILE).read(), (self.location / ARRAYS_FILE).path)

    def list_parts(self, table: str) -> list[str]:
        table_names = self.manifest["tables"]
        if table not in table_names:
            raise UserError(f"{self.location.path} has no table named {table} (found: {format_list(table_names)}).")
        parts = [name for name in sorted(self.manifest["files"]) if name.startswith(f"{get_table_path(table)}/part-")]
        if not parts and (out_table := self.manifest["settings"].get("out_table")):
            raise UserError(f"This run's {table} are only in the table {out_table}. To keep a copy, pass `out` too.")
        return parts

    def has_json_lines(self, table: str) -> bool:
        return any(name.endswith(JSON_LINES.suffix) for name in self.list_parts(table))

    def read_schema(self, table: str) -> pa.Schema:
        """Return the union of the schemas of the table's Parquet parts."""
        schemas = map_concurrently(RunFile.read_schema, list(map(self.get_file, self.list_parts(table))))
        try:
            return pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException as error:
            problem = f"The parts of {table} have their inputs' types, which conflict ({get_first_line(error)})"
            raise UserError(f"{problem}. Read them separately, or write them with --output-format jsonl.gz.") from None

    def read_table(self, name: str) -> pa.Table:
        if name == DOCUMENTS_TABLE:
            return pa.concat_tables(self._iter_document_parts())
        parts = (self.get_file(part_name).read_table() for part_name in self.list_parts(name))
        return pa.concat_tables(parts, promote_options="permissive")

    def iter_batches(self, table: str, batch_size: int = 2_000) -> Iterator[pa.Table]:
        """Load one compressed part at a time. An empty part yields an empty batch, which still has the schema."""
        if table == DOCUMENTS_TABLE:
            for rows in self._iter_document_parts():
                yield from (rows[start : start + batch_size] for start in range(0, max(len(rows), 1), batch_size))
            return
        for name in self.list_parts(table):
            part = pq.ParquetFile(pa.BufferReader(self.get_file(name).read()))
            if not part.metadata.num_rows:
                yield part.read()
            yield from (pa.Table.from_batches([batch]) for batch in part.iter_batches(batch_size))

    def _iter_document_parts(self) -> Iterator[pa.Table]:
        """Yield the parts of `documents` with one schema, since each has only the columns of its input shard."""
        files = list(map(self.get_file, self.list_parts(DOCUMENTS_TABLE)))
        if not self.has_json_lines(DOCUMENTS_TABLE):
            schema = self.read_schema(DOCUMENTS_TABLE)
            return (conform_table(file.read_table(), schema) for file in files)
        part_types = (infer_record_type(decode_json_lines(file.read())) for file in files)
        record_type = functools.reduce(merge_types, part_types, None)
        return (expand_records(decode_json_lines(file.read()), record_type) for file in files)


def conform_table(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Cast `table` to `schema`, with nulls for the columns that it lacks."""
    return pa.concat_tables([pa.Table.from_batches([], schema), table], promote_options="permissive").cast(schema)


def get_table_path(table: str) -> str:
    """Return the table's directory in its run. That of `documents` has no suffix, since its format varies."""
    return table if table == DOCUMENTS_TABLE else f"{table}.parquet"


def hash_manifest(manifest: Mapping[str, Any]) -> str:
    return compute_checksum(json.dumps({key: value for key, value in manifest.items() if key != "checksum"}).encode())


def _make_corrupt_error(path: str) -> UserError:
    return UserError(f"{path} is damaged, or has changed since its run wrote it. Restore it, or run the job again.")


def read_manifest(location: StoragePath) -> dict[str, Any] | None:
    """Return the manifest, or None if `location` is not an fs-spark run."""
    status = (location / MANIFEST_FILE).get_status()
    try:
        manifest = json.loads((location / MANIFEST_FILE).read()) if status and not status.is_directory else None
    except ValueError:
        return None
    is_run = isinstance(manifest, dict) and manifest.get("product") == PRODUCT and "files" in manifest
    return manifest if is_run else None


def list_files(directory: StoragePath, is_root: bool = True) -> dict[str, int]:
    """Return file sizes by relative path, excluding the manifest, the report and other tools' sidecar files."""
    sizes: dict[str, int] = {}
    workspace = Workspace(directory, is_inside=True)
    for status in sorted(directory.list_directory()):
        is_reserved = is_root and (status.name in (MANIFEST_FILE, REPORT_FILE) or workspace.is_reserved(status.name))
        if is_reserved or _SIDECAR_FILE.fullmatch(status.name):
            continue
        if status.is_directory:
            nested_sizes = list_files(directory / status.name, is_root=False)
            sizes |= {f"{status.name}/{name}": size for name, size in nested_sizes.items()}
        else:
            sizes[status.name] = status.size_bytes
    return sizes


def find_backup(target: StoragePath) -> StoragePath | None:
    """Find the complete run that a job left in a workspace when it was killed during its commit."""
    outer, inner = Workspace.list_for(target)
    return next((path for path in (inner.previous, inner.pending, outer.previous) if read_manifest(path)), None)


def serialize_arrays(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, **arrays)
    return content.getvalue()


def deserialize_arrays(content: bytes, name: str) -> dict[str, NDArray[Any]]:
    try:
        return dict(np.load(io.BytesIO(content), allow_pickle=False))
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"{name} is damaged: {error}") from None
