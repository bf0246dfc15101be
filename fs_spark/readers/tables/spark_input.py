"""Reads a DataFrame, a table or a query as Arrow batches."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from fs_spark.documents.cells import format_cell, normalize_name
from fs_spark.engine import Dataset, Engine
from fs_spark.engine.catalog import override_settings
from fs_spark.engine.cluster import ClusterEngine
from fs_spark.engine.dataframe_columns import list_nested_paths
from fs_spark.engine.dataframes import FrameReader, estimate_bytes, list_input_paths, take_rows
from fs_spark.readers.conditions import build_partition_filters, build_sql_filters, is_partition_excluded
from fs_spark.readers.inference.column_source import SAMPLE_ROWS, ColumnSource, Sample
from fs_spark.readers.inference.columns import choose_columns
from fs_spark.readers.input_splits import InputSplit, TableSplit, choose_split_count
from fs_spark.readers.listing.file_listing import parse_partitions
from fs_spark.readers.options import ColumnRequirements, InputOptions
from fs_spark.readers.read_plan import ReadPlan
from fs_spark.readers.row_converter import RowConverter
from fs_spark.storage import StoragePath, redact_uri
from fs_spark.storage.errors import is_outage
from fs_spark.utils import thresholds
from fs_spark.utils.errors import UserError

_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_SCALAR_TYPES = {"tinyint": pa.int8(), "smallint": pa.int16(), "int": pa.int32(), "bigint": pa.int64()}
_SCALAR_TYPES |= {"boolean": pa.bool_(), "float": pa.float32(), "double": pa.float64()}
_ARROW_TYPES = _SCALAR_TYPES | {f"array<{name}>": pa.list_(data_type) for name, data_type in _SCALAR_TYPES.items()}
_MAX_LISTED_DIRECTORIES = 1_000
_MIN_PARTITIONS_SETTING = "spark.sql.files.minPartitionNum"


def open_frame(
    frame: Any,
    paths: Sequence[str],
    options: InputOptions,
    requirements: ColumnRequirements,
    engine: Engine,
    partitions: int | None,
) -> tuple[ReadPlan, Dataset[InputSplit], int, list[StoragePath], list[str] | None]:
    """Return the fields of an `OpenedInput`. `frame` is None if Spark must load it from `paths` or `options`."""
    assert isinstance(engine, ClusterEngine)
    frame_reader: FrameReader = engine.frame_reader
    engine.cleanup.enter_context(frame_reader.enforce_strict_reads())
    name = options.table or (options.sql and "the query") or ", ".join(map(redact_uri, paths))
    name = name or options.format or "The DataFrame"
    is_loaded_here = frame is None
    if is_loaded_here:
        try:
            frame = frame_reader.load(paths, options.format, options.table, options.sql, dict(options.source_option))
        except OSError as error:
            raise (OSError if is_outage(error) else UserError)(f"Spark cannot open {name}: {error}") from None
    if frame.isStreaming:
        raise UserError("The DataFrame is a stream. Give a batch of it, as foreachBatch does.")
    snapshot = None
    if options.table and not options.source_option:  # An option may itself choose a snapshot or a branch.
        frame, snapshot = frame_reader.pin_snapshot(options.table, frame)
    schema_source = ColumnSource(name, Sample(frame.columns, lambda _: []))
    conditions = [
        dataclasses.replace(condition, column=column)
        for condition in options.where
        for column in schema_source.match_top_level(condition.column)
    ]
    has_unique_names = len(set(map(normalize_name, frame.columns))) == len(frame.columns)
    filters = build_sql_filters(conditions, dict(frame.dtypes)) if is_loaded_here and has_unique_names else []
    # The partition filters only repeat `filters`, and may be long, so the manifest omits them.
    table_partitions = frame_reader.list_iceberg_partitions(options.table) if filters and options.table else {}
    partition_filters = build_partition_filters(conditions, table_partitions)
    frame = functools.reduce(lambda rows, condition: rows.where(condition), [*filters, *partition_filters], frame)
    with engine.track_stage("Choosing the columns"):
        columns = choose_columns(ColumnSource(name, _sample_frame(frame)), options, requirements)
    converter = RowConverter(options, requirements, columns)
    files, directories = list_input_paths(frame)
    scanned = [path for path in directories if not is_partition_excluded(options.where, parse_partitions(path))]
    versions = {"table_versions": {name: snapshot}} if snapshot else {}
    listed_directories = list(map(redact_uri, scanned[:_MAX_LISTED_DIRECTORIES]))
    source = {"spark": name, "filters_in_spark": filters, "folders": listed_directories, **versions}
    column_names = converter.choose_table_columns(frame.columns)
    tables = frame_reader.read_frame(frame.repartition(partitions) if partitions else frame, column_names)
    splits: Dataset[InputSplit] = tables.map(lambda partition: TableSplit(partition[1], converter, f"{partition[0]}:"))
    addresses = [address for address in [*paths, *directories] if engine.storage.can_reach(address)]
    # Spark gives every file that it writes a unique name, so the names identify a plain table's state.
    is_spark_written = files and all(re.search(_UUID, path.rpartition("/")[2]) for path in files)
    is_state_known = is_spark_written and options.table and frame_reader.is_file_table(options.table)
    fingerprint = [frame.schema.json(), *files, *map(str, versions.values())] if is_state_known or snapshot else None
    size_bytes = estimate_bytes(frame, thresholds.MAX_SPLIT_BYTES)
    # By default, Spark sizes a scan's splits by the cores that have registered, and does so again in each pass.
    if is_loaded_here and frame_reader.session.conf.get(_MIN_PARTITIONS_SETTING, None) is None:
        settings = {_MIN_PARTITIONS_SETTING: str(partitions or choose_split_count(size_bytes, engine.core_count))}
        engine.cleanup.enter_context(override_settings(frame_reader.session, settings))
    return ReadPlan(source, columns), splits, size_bytes, list(map(engine.storage.locate, addresses)), fingerprint


def _sample_frame(frame: Any) -> Sample:
    """Make a lazy sample. Fetching rows runs a Spark job, which is deferred until a column's cells are needed."""
    get_first_rows = functools.cache(lambda: take_rows(frame, SAMPLE_ROWS))

    def get_cells(name: str) -> list[str]:
        index = frame.columns.index(name)
        return [format_cell(row[index]) for row in get_first_rows()]

    # Every batch has the same types, so they are needed only for the output type of labels.
    types = {name: _ARROW_TYPES[sql_type] for name, sql_type in frame.dtypes if sql_type in _ARROW_TYPES}
    list_columns = {name for name, sql_type in frame.dtypes if sql_type.startswith("array")}
    return Sample(frame.columns, get_cells, list_columns, types=types, struct_fields=list_nested_paths(frame.schema))
