"""Converts between Spark's DataFrames and Arrow, on Spark 3.5 and 4."""

import contextlib
import dataclasses
import functools
import re
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark import TaskContext
from pyspark.errors import ParseException, PySparkException
from pyspark.sql import SparkSession, functions
from pyspark.sql.types import StructType

from fs_spark.engine.dataset import Dataset
from fs_spark.engine.spark_types import convert_table_for_spark
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import to_arrow
from fs_spark.utils.errors import UserError, get_first_line, truncate_text

Batches = Iterator[pa.RecordBatch]
# Each is a read option, and also a session setting under spark.sql.files. If true, Spark drops rows without an error.
_STRICT_READ_OPTIONS = {"ignoreCorruptFiles": "false", "ignoreMissingFiles": "false"}
_overridden_settings = weakref.WeakKeyDictionary[Any, dict[str, str]]()
_strict_job_counts = weakref.WeakKeyDictionary[Any, int]()
_settings_lock = threading.Lock()
_MAX_PLAUSIBLE_BYTES = 1 << 40  # Spark reports Long.MaxValue for an unknown size, and overestimates joins.
_MIN_ASSUMED_PARTITIONS = 16
_VECTOR_TYPE = pa.struct(
    [
        pa.field("type", pa.int8(), nullable=False),
        pa.field("size", pa.int32()),
        pa.field("indices", pa.list_(pa.field("element", pa.int32(), nullable=False))),
        pa.field("values", pa.list_(pa.field("element", pa.float64(), nullable=False))),
    ]
)


@dataclasses.dataclass(frozen=True)
class FrameReader:
    """Reads through Spark SQL. Each dataset has one item for each partition, which streams its rows."""

    session: Any
    _to_dataset: Callable[[Any], Dataset[Batches]]

    @contextlib.contextmanager
    def enforce_strict_reads(self) -> Iterator[None]:
        """Override the session's settings, since an existing DataFrame or view accepts no read options.

        Jobs on several threads can share a session, so the last one to exit restores the settings.
        """
        session = self.session
        with _settings_lock:
            original_values = _overridden_settings.setdefault(session, {})
            for option, strict_value in _STRICT_READ_OPTIONS.items():
                key = f"spark.sql.files.{option}"
                if (value := session.conf.get(key)) != strict_value:
                    original_values[key] = value
                    session.conf.set(key, strict_value)
            _strict_job_counts[session] = _strict_job_counts.get(session, 0) + 1
        try:
            yield
        finally:
            with _settings_lock:
                _strict_job_counts[session] -= 1
                if not _strict_job_counts[session]:
                    for key, value in _overridden_settings.pop(session).items():
                        session.conf.set(key, value)

    def load(
        self, paths: Sequence[str], source: str | None, table: str | None, query: str | None, options: Mapping[str, str]
    ) -> Any:
        try:
            reader = self.session.read.options(**options)
            if query:
                self._validate_query(query)
                frame = self.session.sql(query)
            else:
                frame = reader.table(table) if table else reader.load(list(paths) or None, source)
            _ = frame.schema  # Connect analyzes the plan, and so reports errors, only on this access.
            return frame
        except (PySparkException, Py4JJavaError) as error:
            cause = error.java_exception.getMessage() if isinstance(error, Py4JJavaError) else error
            raise OSError(get_first_line(cause)) from None

    def _validate_query(self, query: str) -> None:
        """Parse `query` with DESCRIBE QUERY, which accepts only queries. `session.sql` would execute a command."""
        try:
            self.session.sql(f"DESCRIBE QUERY {query}")
        except ParseException as error:
            problem = f'--sql needs one read-only query, such as SELECT, not "{truncate_text(query, 60)}"'
            raise UserError(f"{problem}: {get_first_line(error)}") from None

    def is_file_table(self, name: str) -> bool:
        """Return whether the table's data files alone define its rows, unlike a view or a lakehouse table."""
        details = self._describe_table(name)
        return details.get("Type") in ("managed", "external") and details.get("Provider") in ("parquet", "orc", "hive")

    def pin_snapshot(self, name: str, frame: Any) -> tuple[Any, int | None]:
        """Pin an Iceberg table's `frame` to its current snapshot, so that every pass reads the same rows."""
        match = re.search(r"current-snapshot-id=(\d+)", self._describe_table(name).get("Table Properties", ""))
        if match and not self.session.conf.get("spark.wap.branch", None):  # That setting reads another branch.
            with contextlib.suppress(PySparkException, Py4JJavaError):
                # Spark 3.5 cannot do this with IDENTIFIER(). It has already parsed the name as that of a table.
                pinned_frame = self.session.sql(f"SELECT * FROM {name}\nVERSION AS OF {match[1]}")
                if pinned_frame.schema == frame.schema:  # The schema may have changed since the snapshot.
                    return pinned_frame, int(match[1])
        return frame, None

    def list_iceberg_partitions(self, name: str) -> dict[str, set[str]]:
        """Return the values of each string partition column of an Iceberg table, or {} for any other table."""
        if self._describe_table(name).get("Provider") == "iceberg":
            with contextlib.suppress(PySparkException):  # An unpartitioned table has no `partition` column.
                frame = self.session.table(f"{name}.partitions").select("partition.*")
                rows = frame.collect()
                columns = [column for column, data_type in frame.dtypes if data_type == "string"]
                return {column: {row[column] for row in rows} - {None} for column in columns}
        return {}

    def _describe_table(self, name: str) -> dict[str, str]:
        with contextlib.suppress(PySparkException):
            return {key: value.lower() for key, value in describe_table(self.session, name).items()}
        return {}

    def read_frame(self, frame: Any, names: Sequence[str]) -> Dataset[tuple[int, Iterator[pa.Table]]]:
        """Return, for each partition, its id and an iterator of tables with the columns `names`."""
        columns = []
        for index in map(frame.columns.index, names):
            # Arrow would receive a VARIANT in its binary encoding, where its fields cannot be read.
            has_variant = _contains_type(frame.schema[index].dataType, "variant")
            columns.append(_encode_json(index) if has_variant else f"c{index}")
        dataset = self._to_dataset(_rename_by_index(frame).selectExpr(*columns))
        return dataset.map(lambda batches: (get_partition_id(), (pa.table(batch.columns, names) for batch in batches)))

    def read_file(self, path: str, source: str, names: Sequence[str]) -> Dataset[tuple[int, Iterator[pa.Table]]]:
        return self.read_frame(self._create_strict_reader().load(_escape_glob(path), source), names)

    def read_file_lines(self, path: str) -> Dataset[Batches]:
        """Return, for each partition, batches with the columns: file block start, block length, and line as bytes."""
        lines = self._create_strict_reader().text(_escape_glob(path), lineSep="\n")
        block_columns = ("_metadata.file_block_start", "_metadata.file_block_length")
        return self._to_dataset(lines.select(*block_columns, functions.col("value").cast("binary")))

    def read_binary_files(self, paths: Sequence[str]) -> Dataset[Iterator[tuple[str, bytes | pa.Buffer]]]:
        """Return, for each partition, the paths and contents of its files."""
        original_paths = {_normalize_uri(path): path for path in paths}

        def iter_files(batches: Batches) -> Iterator[tuple[str, pa.Buffer]]:
            for batch in batches:
                for uri, content in zip(batch[0].to_pylist(), batch[1], strict=True):
                    path = original_paths.get(_normalize_uri(unquote(uri))) or original_paths[_normalize_uri(uri)]
                    yield path, content.as_buffer()

        frame = self._create_strict_reader().format("binaryFile").load(list(map(_escape_glob, paths)))
        return self._to_dataset(frame.select("path", "content")).map(iter_files)

    def _create_strict_reader(self) -> Any:
        return self.session.read.options(**_STRICT_READ_OPTIONS)


def describe_table(session: Any, name: str) -> dict[str, str]:
    rows = session.sql("DESC EXTENDED IDENTIFIER(:name)", {"name": name}).collect()
    return {row[0]: row[1] or "" for row in rows}


def take_rows(frame: Any, row_count: int) -> list[list[Any]]:
    """Return the first rows as Python values, with VARIANT as JSON and timestamps as text."""
    # pyspark would convert a timestamp to the driver's time zone, and fail near the years 1 and 9999.
    columns = []
    for index, field in enumerate(frame.schema):
        needs_json = _contains_type(field.dataType, "variant") or _contains_type(field.dataType, "timestamp")
        columns.append(_encode_json(index) if needs_json else f"c{index}")
    rows = _rename_by_index(frame).selectExpr(*columns).take(row_count)
    return [list(row.asDict(recursive=True).values()) for row in rows]


def _rename_by_index(frame: Any) -> Any:
    """Name the columns c0, c1, ..., because Spark parses dots and backquotes in a name."""
    return frame.toDF(*(f"c{index}" for index in range(len(frame.columns))))


def _contains_type(data_type: Any, type_name: str) -> bool:
    children = [field.dataType for field in getattr(data_type, "fields", ())]
    children += [getattr(data_type, name) for name in ("elementType", "valueType") if hasattr(data_type, name)]
    return data_type.typeName() == type_name or any(_contains_type(child, type_name) for child in children)


def _encode_json(index: int) -> str:
    """Return SQL that encodes column `index` of a frame from `_rename_by_index` as JSON. A scalar has no quotes."""
    options = "map('timeZone', 'UTC', 'timestampFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSSX', 'ignoreNullFields', 'false')"
    return f"get_json_object(nullif(to_json(array(c{index}), {options}), '[null]'), '$[0]') AS c{index}"


def list_input_paths(frame: Any) -> tuple[list[str], list[str]]:
    """Return the files and directories that `frame` reads. An Iceberg or Hive SerDe table has only a directory."""
    locations = []
    for leaf in iter_plan_leaves(frame):
        if leaf.nodeName() == "HiveTableRelation":
            locations.append(unquote(leaf.tableMeta().location().toString()))
        elif leaf.nodeName() == "DataSourceV2Relation" and (location := leaf.table().properties().get("location")):
            locations.append(location)
    files = sorted(set(map(unquote, frame.inputFiles())).difference(locations))
    parent_directories = [path.rpartition("/")[0] for path in files]
    return files, list(dict.fromkeys(parent_directories + locations))


def iter_plan_leaves(frame: Any) -> Iterator[Any]:
    """Yield the leaf nodes of the analyzed plan. Spark Connect exposes none."""
    if not is_remote(frame.sparkSession):
        leaves = frame._jdf.queryExecution().analyzed().collectLeaves()
        yield from map(leaves.apply, range(leaves.size()))


def _escape_glob(path: str) -> str:
    return re.sub(r"[][{}*?\\]", r"\\\g<0>", path)


def _normalize_uri(path: str) -> str:
    return re.sub(r":/+", ":/", path, count=1)


def get_partition_id() -> int:
    context = TaskContext.get()
    return context.partitionId() if context else 0


def estimate_bytes(frame: Any, partition_bytes: int) -> int:
    if is_remote(frame.sparkSession):  # Connect reports the size only in the EXPLAIN output.
        match = re.search(r"sizeInBytes=([\d.]+) (\w)", frame._explain_string(mode="cost"))
        estimated_bytes = int(float(match[1]) * 1024 ** "BKMGTPE".index(match[2])) if match else _MAX_PLAUSIBLE_BYTES
        if estimated_bytes < _MAX_PLAUSIBLE_BYTES:
            return estimated_bytes
        return max(len(frame.inputFiles()), _MIN_ASSUMED_PARTITIONS) * partition_bytes
    estimated_bytes = int(str(frame._jdf.queryExecution().optimizedPlan().stats().sizeInBytes()))
    return estimated_bytes if estimated_bytes < _MAX_PLAUSIBLE_BYTES else frame.rdd.getNumPartitions() * partition_bytes


def is_remote(session: Any) -> bool:
    return ".connect." in type(session).__module__


def read_parts(uri: str, is_json_lines: bool = False, session: Any = None) -> Any:
    """Read a table of a run. The parts of `documents` may have different columns."""
    reader = (session or SparkSession.builder.getOrCreate()).read
    return reader.json(uri) if is_json_lines else reader.parquet(uri, mergeSchema=True)


def add_vectors(frame: Any, column: str, width: int, vectorize_batch: Callable[[pa.RecordBatch], Any]) -> Any:
    """Add a column of Spark ML vectors. `vectorize_batch` returns a SciPy matrix for each batch of rows."""
    from pyspark.ml.linalg import VectorUDT

    def append_vectors(batches: Batches) -> Batches:
        return (batch.append_column(column, _to_vector_column(vectorize_batch(batch))) for batch in batches)

    # With the size in the metadata, later stages need not read a row to find it.
    metadata = {"ml_attr": {"num_attrs": width}}
    return frame.mapInArrow(append_vectors, StructType(list(frame.schema)).add(column, VectorUDT(), metadata=metadata))


def to_frame(table: pa.Table, session: Any = None) -> Any:
    session = session or SparkSession.builder.getOrCreate()
    schema = to_spark_schema(table.schema)
    if is_remote(session):
        return session.createDataFrame(_convert_for_transfer(table), schema)
    batches = table.to_batches(thresholds.ROWS_PER_FRAME_PARTITION)
    tables = [pa.Table.from_batches([pa.concat_batches([batch])]) for batch in batches]
    return rdd_to_dataframe(session.sparkContext.parallelize(tables, max(len(tables), 1)), schema, session)


def rdd_to_dataframe(table_rdd: Any, schema: StructType, session: Any) -> Any:
    def deserialize_batches(batches: Batches) -> Batches:
        for batch in batches:
            for value in batch[0]:
                yield from _convert_for_transfer(pa.ipc.open_stream(value.as_py()).read_all()).to_batches()

    rows = table_rdd.flatMap(functools.partial(_serialize_slices, max_bytes=thresholds.BATCH_BYTES))
    return session.createDataFrame(rows, "value binary").mapInArrow(deserialize_batches, schema)


def _serialize_slices(table: pa.Table, max_bytes: int) -> Iterator[tuple[bytes]]:
    """Yield a row for each slice of about `max_bytes`. The JVM makes several copies of a row, in each running task."""
    for batch in table.to_batches(max(1, len(table) * max_bytes // max(table.nbytes, 1))):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_batch(batch)
        yield (sink.getvalue().to_pybytes(),)


def to_spark_schema(schema: pa.Schema) -> Any:
    from pyspark.sql.pandas.types import from_arrow_schema

    return from_arrow_schema(_convert_for_transfer(pa.Table.from_batches([], schema)).schema, prefer_timestamp_ntz=True)


def _to_vector_column(matrix: Any) -> pa.Array:
    """Convert a SciPy matrix with sorted indices to the layout of Spark ML's sparse vectors."""
    row_count, width = matrix.shape
    offsets = to_arrow(matrix.indptr.astype(np.int32))
    columns = [
        to_arrow(np.zeros(row_count, np.int8)),  # 0 is sparse
        to_arrow(np.full(row_count, width, np.int32)),
        pa.ListArray.from_arrays(offsets, to_arrow(matrix.indices.astype(np.int32)), _VECTOR_TYPE["indices"].type),
        pa.ListArray.from_arrays(offsets, to_arrow(matrix.data), _VECTOR_TYPE["values"].type),
    ]
    return pa.StructArray.from_arrays(columns, type=_VECTOR_TYPE)


def _to_transfer_type(data_type: pa.DataType) -> pa.DataType:
    """Return `data_type` without dictionary encoding, and with the 32-bit offsets that Spark's Arrow reader expects."""
    if pa.types.is_large_list(data_type) or pa.types.is_list(data_type):
        return pa.list_(_to_transfer_type(data_type.value_type))
    if pa.types.is_dictionary(data_type):
        return _to_transfer_type(data_type.value_type)
    if pa.types.is_struct(data_type):
        return pa.struct((field.name, _to_transfer_type(field.type)) for field in data_type)
    if pa.types.is_map(data_type):
        return pa.map_(_to_transfer_type(data_type.key_type), _to_transfer_type(data_type.item_type))
    if pa.types.is_large_binary(data_type):
        return pa.binary()
    return pa.string() if pa.types.is_large_string(data_type) else data_type


def to_transfer_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema([(field.name, _to_transfer_type(field.type)) for field in schema])


def _convert_for_transfer(table: pa.Table) -> pa.Table:
    table = convert_table_for_spark(table)
    return table.cast(to_transfer_schema(table.schema))
