"""Keeps the main table's rows on the executors, for an --out-table of a run whose files only the driver can access."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from fs_spark.engine import Dataset, EngineOptions, start_engine
from fs_spark.engine.dataset import add_values
from fs_spark.engine.table_files import R, WriteResult
from fs_spark.readers.shards import Shard
from fs_spark.runs.directory import RunDirectory
from fs_spark.runs.part_formats import PARQUET, PartFormat
from fs_spark.runs.shard_output import ShardFunction
from fs_spark.runs.writer import RunWriter
from fs_spark.utils.errors import UserError


class RowRetainingWriter(RunWriter):
    """Persists the main table's rows as `main_rows`. A temporary run directory gets no copy of them."""

    main_rows: tuple[Dataset[pa.Table], pa.Schema] | None = None

    def write_parts(self, name: str, tables: Dataset[tuple[pa.Table, R]]) -> R:
        if self._row_counts:  # The main table is the first.
            return super().write_parts(name, tables)
        tables = tables.persist()
        results = tables.map(lambda item: WriteResult(item[1], item[0].schema, len(item[0])))
        result = results.reduce(functools.partial(WriteResult.merge, combine=add_values))
        if result.row_count:
            self.main_rows = tables.map(lambda item: item[0]), result.schema
        if not (self._is_driver_local and result.row_count):
            return super().write_parts(name, tables)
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
        """Skip no shard, since --out-table needs every row on the executors."""
        return self.write_parts(name, shards.flat_map(compute))


@dataclasses.dataclass(frozen=True)
class CatalogRunDirectory(RunDirectory):
    """A run whose main table is only in the catalog, from which it is read on access."""

    table_name: str
    column_names: Sequence[str]
    engine_options: EngineOptions
    session: Any  # that of the input DataFrame, if any

    def list_parts(self, table: str) -> list[str]:
        return [] if self._is_main_table(table) else super().list_parts(table)

    def read_table(self, name: str) -> pa.Table:
        return pa.concat_tables(self.iter_batches(name)) if self._is_main_table(name) else super().read_table(name)

    def iter_batches(self, table: str, batch_size: int = 2_000) -> Iterator[pa.Table]:
        if not self._is_main_table(table):
            yield from super().iter_batches(table, batch_size)
            return
        with start_engine(self.engine_options, [], needs_sql=True, session=self.session) as engine:
            frame = engine.frame_reader.load((), None, self.table_name, None, {})
            expected_count = self.manifest["tables"][table]
            if (row_count := frame.count()) != expected_count:
                raise UserError(
                    f"The table {self.table_name} has {row_count:,} rows; expected this run's {expected_count:,}. "
                    "To keep a run's rows after its table changes, pass `out`."
                )
            partitions = engine.frame_reader.read_frame(frame.toDF(*map(str.lower, frame.columns)), self._stored_names)
            for rows in partitions.flat_map(lambda partition: partition[1]).to_local_iterator():
                batches = rows.rename_columns(self.column_names).to_batches(batch_size)
                yield from (pa.Table.from_batches([batch]) for batch in batches)

    @property
    def _stored_names(self) -> list[str]:
        return list(map(str.lower, self.column_names))  # An existing table may spell the names in another case.

    def _is_main_table(self, name: str) -> bool:
        return bool(name == next(iter(self.manifest["tables"])))

    def __reduce__(self) -> Any:
        return RunDirectory, (self.location, self.manifest)  # A session cannot be pickled.
