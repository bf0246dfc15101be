"""A job's destinations: the output directory and the --out-table. Neither may replace an input."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from fs_spark.api.inputs import OpenedSource
from fs_spark.api.request import Request, RunOptions
from fs_spark.api.table_output import CatalogRunDirectory, RowRetainingWriter
from fs_spark.engine import Engine
from fs_spark.readers.options import InputOptions
from fs_spark.runs import commit
from fs_spark.runs.checkpoint import Checkpoint
from fs_spark.runs.directory import RunDirectory, conform_table, get_table_path, read_manifest
from fs_spark.runs.writer import RunWriter
from fs_spark.storage import StoragePath, translate_read_errors
from fs_spark.utils.errors import UserError

if TYPE_CHECKING:
    from fs_spark.engine.catalog import OutputTable, Rows

_DRIVER_PART = "part-000000.parquet"  # the only part of a table that the driver computed


@dataclasses.dataclass
class Outputs:
    request: Request
    engine: Engine
    directory: StoragePath
    table: "OutputTable | None"
    _retaining_writer: RowRetainingWriter | None = None

    @classmethod
    def open(cls, request: Request, engine: Engine, directory: StoragePath) -> Self:
        name = request.get_options(RunOptions).out_table
        if not name:
            return cls(request, engine, directory, None)
        from fs_spark.engine.catalog import OutputTable

        table = OutputTable(engine, name)
        if any(path.contains(directory) or directory.contains(path) for path in table.directories):
            raise UserError(f"--out {directory.path} overlaps the files of the table {name}. Choose another --out.")
        return cls(request, engine, directory, table)

    @property
    def _overwrite(self) -> bool:
        return self.request.get_options(RunOptions).overwrite

    def validate_replaceable(self, sources: Sequence[OpenedSource] = ()) -> None:
        """Raise if an output exists and may not be replaced, or if the directory contains any of `sources`."""
        locations = [location for source in sources for location in source.locations]
        with translate_read_errors(self.directory.path):
            commit.validate_target(self.directory, self._overwrite, locations)
        if self.table and not self._overwrite:
            self.table.validate_absent()

    def validate_table_not_input(self, sources: Sequence[OpenedSource]) -> None:
        if not self.table:
            return
        options = self.request.get_options(InputOptions)
        for locations, source in sources:
            frame = source.frame if source else None
            if source is self.request.source and (options.table or options.sql):
                frame = self.engine.frame_reader.load((), None, options.table, options.sql, dict(options.source_option))
            self.table.validate_not_input(locations, frame)

    def create_writer(self, staging: StoragePath, checkpoint: Checkpoint, is_scratch: bool) -> RunWriter:
        if self.table and not self.engine.shares_disk and (is_scratch or self._is_on_connect_client(staging)):
            self._retaining_writer = RowRetainingWriter(staging, checkpoint, is_driver_local=is_scratch)
        return self._retaining_writer or RunWriter(staging, checkpoint, is_driver_local=is_scratch)

    def open_published_run(self, manifest: dict[str, Any]) -> RunDirectory:
        main_rows = self._retaining_writer.main_rows if self._retaining_writer else None
        main_prefix = f"{get_table_path(next(iter(manifest['tables'])))}/"
        if not (self.table and main_rows) or any(name.startswith(main_prefix) for name in manifest["files"]):
            return RunDirectory(self.directory, manifest)
        frame = self.request.source.frame
        session = None if frame is None else frame.sparkSession
        options = self.request.get_options(RunOptions)
        return CatalogRunDirectory(self.directory, manifest, self.table.name, main_rows[1].names, options, session)

    def publish_run(self, staged: RunDirectory) -> None:
        if staged.manifest.get("interrupted") and (read_manifest(self.directory) or (self.table and self.table.exists)):
            raise KeyboardInterrupt  # A partial result replaces nothing.
        if self.table:  # The table comes first, so that a committed run always has it.
            commit.validate_target(self.directory, self._overwrite)
            commit.verify_staged_run(staged.location)
            self.save_table(staged)
        commit.commit_run(staged.location, self.directory, self._overwrite)

    def save_table(self, run: RunDirectory) -> None:
        """Save the run's main table as the --out-table, if there is one."""
        if self.table:
            self.table.save_rows(self._open_main_rows(run), self._overwrite)

    def _open_main_rows(self, run: RunDirectory) -> "Rows":
        if self._retaining_writer and self._retaining_writer.main_rows:
            return self._retaining_writer.main_rows
        name = next(iter(run.manifest["tables"]))
        if not run.location.opens_on_executors:
            return (run.location / get_table_path(name)).uri
        parts = run.list_parts(name)
        if parts == [f"{get_table_path(name)}/{_DRIVER_PART}"] or self._is_on_connect_client(run.location):
            return run.read_table(name)  # Executors may have no access to a file that the driver wrote.
        schema = run.read_schema(name)
        files = self.engine.parallelize(list(map(run.get_file, parts)))
        return files.map(lambda file: conform_table(file.read_table(), schema)), schema

    def _is_on_connect_client(self, location: StoragePath) -> bool:
        return self.engine.storage.jvm is None and not location.is_object_store
