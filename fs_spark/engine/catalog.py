"""Saves rows as a table in Spark's catalog. An existing table keeps its definition, and its rows if the write fails."""

import contextlib
import functools
import importlib
import os
import pickle
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias
from urllib.parse import unquote

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from fs_spark.engine import dataframes
from fs_spark.engine.dataframes import Batches, describe_table, is_remote, iter_plan_leaves, read_parts, to_frame
from fs_spark.engine.dataset import Dataset, Engine
from fs_spark.engine.spark_types import convert_table_for_spark
from fs_spark.engine.start import engines_with_own_context
from fs_spark.storage import StoragePath
from fs_spark.utils import thresholds
from fs_spark.utils.errors import UserError, get_first_line

# A table on the driver, the URI of a Parquet directory, or tables on the executors with their schema
Rows: TypeAlias = pa.Table | str | tuple[Dataset[pa.Table], pa.Schema]
# Tables of these providers are plain files, with no transaction log.
_FILE_PROVIDERS = ("parquet", "orc", "json", "csv", "avro", "text", "xml", "hive")
_INSERT_SETTINGS = {
    "hive.exec.dynamic.partition.mode": "nonstrict",
    "spark.sql.sources.partitionOverwriteMode": "static",
}


class OutputTable:
    def __init__(self, engine: Engine, name: str) -> None:
        self.name = name
        self._storage = engine.storage
        self._session = engine.frame_reader.session
        try:
            self.exists = bool(self._session.catalog.tableExists(name))
            if self.exists and self._session.catalog.getTable(name).tableType in ("VIEW", "TEMPORARY"):
                raise UserError(f"--out-table {name} is a view; expected a table. Choose another --out-table.")
        except PySparkException as error:
            raise UserError(f"Spark cannot look for the table {name}: {get_first_line(error)}") from None
        if not self.exists and engine in engines_with_own_context and self._is_in_memory_catalog():
            raise UserError(
                f"--out-table {name} would be lost when this job ends: spark.sql.catalogImplementation is in-memory. "
                "Set it to hive, name a table of a persistent catalog, or use --out."
            )

    @functools.cached_property
    def directories(self) -> list[StoragePath]:
        """The table's location, and its partitions' locations, which may be outside it."""
        if not self.exists:
            return []
        file_uris = self._session.table(self.name).inputFiles() if self._provider != "hive" else []
        uris = {unquote(uri).rpartition("/")[0] for uri in file_uris} | {self._details.get("Location", "")}
        return [self._storage.locate(uri) for uri in uris if uri and self._storage.can_reach(uri)]

    def validate_absent(self) -> None:
        if self.exists:
            raise UserError(f"The table {self.name} exists. Choose another, or replace its rows with --overwrite.")

    def validate_not_input(self, locations: Sequence[StoragePath], frame: Any) -> None:
        """Raise if any of `locations` is in the table, or if `frame`, a DataFrame or None, reads it."""
        if not self.exists:
            return
        if frame is not None:
            locations = [*locations, *map(self._storage.locate, _list_root_paths(frame))]
        reads_files = any(directory.contains(location) for directory in self.directories for location in locations)
        qualified_name = _list_relation_names(self._session.table(self.name))[0]
        if reads_files or (frame is not None and qualified_name in _list_relation_names(frame)):
            raise UserError(f"The table {self.name} is this job's input, so it cannot be replaced. Change --out-table.")

    def save_rows(self, source: Rows, overwrite: bool) -> None:
        try:
            rows = _create_frame(source, self._session)
            if not self.exists:
                rows.write.saveAsTable(self.name, mode="error")
                return
            self._session.catalog.refreshTable(self.name)
            rows = self._align_columns(rows)
            if overwrite:
                self._replace_rows(rows)
            elif not _have_equal_rows(rows, self._session.table(self.name)):
                self.validate_absent()
        except (PySparkException, Py4JJavaError) as error:
            cause = error.java_exception.toString() if isinstance(error, Py4JJavaError) else error
            raise OSError(f"Spark could not write the table {self.name}: {get_first_line(cause)}") from None

    def _align_columns(self, rows: Any) -> Any:
        """Return `rows` in the table's column order. Raise unless the names and types are the same."""
        table = self._session.table(self.name)
        table_columns = [f"{name.lower()} {data_type.lower()}" for name, data_type in table.dtypes]
        row_columns = [f"{name.lower()} {data_type.lower()}" for name, data_type in rows.dtypes]
        if sorted(table_columns) != sorted(row_columns):
            raise UserError(
                f"The table {self.name} has the columns ({', '.join(table_columns)}); expected this job's "
                f"({', '.join(row_columns)}). Choose another --out-table, or drop the table first."
            )
        return rows.select(*(rows[row_columns.index(column)] for column in table_columns))

    def _replace_rows(self, rows: Any) -> None:
        if self._provider not in _FILE_PROVIDERS:
            # The classic functions dispatch to Connect only for a session that SparkSession.builder made.
            package = "pyspark.sql.connect" if is_remote(self._session) else "pyspark.sql"
            functions = importlib.import_module(f"{package}.functions")
            rows.writeTo(self.name).overwrite(functions.lit(True))
            return
        # INSERT OVERWRITE deletes a file table's rows before it writes the new ones.
        with override_settings(self._session, _INSERT_SETTINGS):
            if is_remote(self._session):
                self._overwrite_or_restore(rows)
            else:
                self._append_then_delete(rows)

    def _append_then_delete(self, rows: Any) -> None:
        table = self._session.table(self.name)
        if self._provider == "hive":  # inputFiles() gives only the directory of a table that a Hive SerDe reads.
            old_uris = [uri for (uri,) in table.selectExpr("input_file_name()").distinct().collect()]
        else:
            old_uris = table.inputFiles()
        old_files = [self._storage.locate(unquote(uri)) for uri in old_uris if uri]
        rows.write.insertInto(self.name)
        for file in old_files:
            file.remove()
        self._session.catalog.refreshTable(self.name)
        self._verify_row_count(rows)

    def _overwrite_or_restore(self, rows: Any) -> None:
        """Back up the old rows in another table, since a Spark Connect client cannot delete the table's files."""
        backup_name = re.sub("(`?)$", rf"_backup_{os.urandom(4).hex()}\1", self.name.strip(), count=1)
        self._session.table(self.name).write.saveAsTable(backup_name, "parquet", "error")
        try:
            rows.write.insertInto(self.name, overwrite=True)
        except BaseException:
            self._restore_backup(backup_name)
            raise
        self._drop_table(backup_name)
        self._verify_row_count(rows)

    def _restore_backup(self, backup_name: str) -> None:
        try:
            self._session.table(backup_name).write.insertInto(self.name, overwrite=True)
        except PySparkException as error:
            problem = f"Spark could neither write nor restore the table {self.name}: {get_first_line(error)}"
            raise OSError(f"{problem} Its old rows are in the table {backup_name}.") from None
        self._drop_table(backup_name)

    def _drop_table(self, name: str) -> None:
        self._session.sql("DROP TABLE IDENTIFIER(:name)", {"name": name}).collect()

    def _verify_row_count(self, rows: Any) -> None:
        actual_count = self._session.table(self.name).count()
        expected_count = rows.count()
        if actual_count != expected_count:
            raise OSError(
                f"The table {self.name} has {actual_count:,} rows after the write; expected {expected_count:,}. "
                "Check that no other job writes to it, and run this one again."
            )

    @functools.cached_property
    def _details(self) -> dict[str, str]:
        return describe_table(self._session, self.name)

    @property
    def _provider(self) -> str:
        return self._details.get("Provider", "").lower()

    def _is_in_memory_catalog(self) -> bool:
        name_parts = self._session._jsparkSession.sessionState().sqlParser().parseMultipartIdentifier(self.name)
        catalog = name_parts.head()
        is_catalog = catalog == "spark_catalog" or self._session.conf.get(f"spark.sql.catalog.{catalog}", None)
        if name_parts.size() == 1 or not is_catalog:
            catalog = self._session.catalog.currentCatalog()
        implementation = self._session.conf.get("spark.sql.catalogImplementation")
        return bool(catalog == "spark_catalog" and implementation == "in-memory")


def _create_frame(source: Rows, session: Any) -> Any:
    if isinstance(source, str):
        return read_parts(source, session=session)
    if isinstance(source, pa.Table):
        return to_frame(source, session)
    tables, schema = source
    batches: Any = tables.flat_map(_split_table)
    spark_schema = dataframes.to_spark_schema(schema)
    if not is_remote(session):
        return dataframes.rdd_to_dataframe(batches._to_rdd(), spark_schema, session)
    return batches._to_frame().mapInArrow(_unpickle_batches, spark_schema)


def _split_table(table: pa.Table) -> Iterator[pa.Table]:
    """Yield copies of slices of `table`. The JVM needs several times a value's size to pass it on."""
    row_count = max(1, len(table) * thresholds.BATCH_BYTES // max(table.nbytes, 1))
    return (pa.Table.from_batches([pa.concat_batches([batch])]) for batch in table.to_batches(row_count) if len(batch))


def _unpickle_batches(batches: Batches) -> Batches:
    for batch in batches:
        for value in batch["value"]:
            table = convert_table_for_spark(pickle.loads(value.as_buffer()))
            yield from table.cast(dataframes.to_transfer_schema(table.schema)).to_batches()


def _list_relation_names(frame: Any) -> list[str]:
    """List the qualified names in the analyzed plan, which expands views and subqueries and ignores caching."""
    if is_remote(frame.sparkSession):
        plan = frame._explain_string(extended=True).partition("== Analyzed Logical Plan ==")[2]
    else:
        plan = frame._jdf.queryExecution().analyzed().toString()
    return [name.lower() for name in re.findall(r"SubqueryAlias (.+)", plan)]


def _list_root_paths(frame: Any) -> Iterator[str]:
    """List the paths that `frame` scans. Its inputFiles() is empty once it is cached."""
    for leaf in iter_plan_leaves(frame):
        if leaf.nodeName() == "LogicalRelation" and leaf.relation().getClass().getSimpleName() == "HadoopFsRelation":
            paths = leaf.relation().location().rootPaths()
            yield from (paths.apply(index).toString() for index in range(paths.size()))


def _have_equal_rows(left: Any, right: Any) -> bool:
    """Compare the rows as JSON, since Spark cannot compare maps."""
    column_names = [str(index) for index in range(len(left.columns))]
    left, right = (frame.toDF(*column_names).selectExpr("to_json(struct(*))") for frame in (left, right))
    return bool(left.count() == right.count() and left.exceptAll(right).isEmpty())


@contextlib.contextmanager
def override_settings(session: Any, settings: dict[str, str]) -> Iterator[None]:
    old_values = {key: session.conf.get(key, None) for key in settings}
    try:
        for key, value in settings.items():
            session.conf.set(key, value)
        yield
    finally:
        for key, value in old_values.items():
            if value is None:
                session.conf.unset(key)
            else:
                session.conf.set(key, value)
