"""Parquet, ORC and Arrow IPC, with Hugging Face's `ClassLabel` columns decoded to class names."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fs_spark.documents.cells import estimate_row_bytes, is_list
from fs_spark.readers.formats.base import FileRange, InferredFormat, Reader, RowBatch, register_format
from fs_spark.readers.inference.column_source import SAMPLE_ROWS, Sample
from fs_spark.readers.listing.input_file import InputFile
from fs_spark.readers.options import InputOptions
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import combine_chunks, to_arrow, to_strings
from fs_spark.utils.errors import UserError

_UNLABELED_INDEX = -1
_LIST_FEATURES = ("Sequence", "List", "LargeList")
ARROW_FILE_MAGIC = b"ARROW1"
_MAX_INDEX_BYTES = 3  # A column with fewer bytes per value, excluding its dictionary, stores only indices.
_MIN_DICTIONARY_BYTES = 1_000
_ALWAYS_DECODED_BYTES = 1 << 30
_MAX_EXPANSION = 10_000  # A batch over `_ALWAYS_DECODED_BYTES` may decode to this multiple of its file's size.


def find_class_features(schema: pa.Schema) -> dict[str, Any]:
    """Return the Hugging Face feature of each column that contains a `ClassLabel`."""
    metadata = (schema.metadata or {}).get(b"huggingface", b"")
    if b'"ClassLabel"' not in metadata:
        return {}
    try:
        features = json.loads(metadata)["info"]["features"].items()
    except (ValueError, LookupError, TypeError, AttributeError):
        raise pa.ArrowInvalid('its "huggingface" metadata is not JSON with info.features') from None
    return {name: feature for name, feature in features if '"ClassLabel"' in json.dumps(feature)}


def decode_class_labels(table: pa.Table, features: Mapping[str, Any]) -> pa.Table:
    """Replace the class indices in `table` with their names. The index -1 becomes null."""
    for index, name in enumerate(table.column_names):
        if name in features:
            table = table.set_column(index, name, _decode_array(combine_chunks(table[index]), features[name], name))
    return table


def _decode_array(array: pa.Array, feature: Any, column_name: str) -> pa.Array:
    if isinstance(feature, list):  # `[feature]` is the older notation of a list.
        feature = {"_type": "List", "feature": feature[0]}
    if not isinstance(feature, dict):
        return array
    is_sequence = feature.get("_type") in _LIST_FEATURES
    inner_feature = feature["feature"] if is_sequence else feature
    if is_list(array.type):
        lists = pa.concat_arrays([array.cast(pa.large_list(array.type.value_type))])  # The copy has no offset.
        values = _decode_array(lists.values, inner_feature, column_name)
        return pa.LargeListArray.from_arrays(lists.offsets, values, mask=lists.is_null())
    if pa.types.is_struct(array.type):  # A `Sequence` of a dict is stored as a struct of lists.
        fields = zip(array.type.names, array.flatten(), strict=True)
        members = [_decode_array(member, inner_feature.get(name), column_name) for name, member in fields]
        return pa.StructArray.from_arrays(members, array.type.names, mask=array.is_null())
    if feature.get("_type") != "ClassLabel" or not feature.get("names") or not pa.types.is_integer(array.type):
        return array
    names = to_strings(map(str, feature["names"]))
    valid_indices = to_arrow(np.arange(len(names)))
    indices = pc.index_in(array.cast(pa.int64()), valid_indices)
    for value in array.filter(indices.is_null()).unique().to_pylist():
        if value not in (None, _UNLABELED_INDEX):
            expected = f"-1 to {len(names) - 1}"
            raise pa.ArrowInvalid(f'the ClassLabel column "{column_name}" has the index {value}; expected {expected}')
    return names.take(indices)


@register_format("parquet", ".parquet", ".parq", ".pq")
def infer_parquet(file: InputFile, options: InputOptions) -> InferredFormat:
    return _infer_from_schema(ParquetReader, file, read_parquet_schema(file))


def read_parquet_schema(file: InputFile) -> pa.Schema:
    with file.location.open() as stream:
        parquet = pq.ParquetFile(stream)
        return _replace_types(parquet.schema_arrow, _find_int96_types(parquet))


@dataclasses.dataclass(frozen=True)
class _ClassLabelReader(Reader):
    """A reader of a format in which Hugging Face stores `ClassLabel` columns. Each file has its own class names."""

    class_features: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False, repr=False, kw_only=True)


def list_class_names(reader: Reader, path: Sequence[str]) -> list[str]:
    """Return the `ClassLabel` names of the column or nested field at `path`, if it has any."""
    feature: Any = reader.class_features if isinstance(reader, _ClassLabelReader) else None
    for step in path:
        feature = feature.get(step, feature if step.isdecimal() else None) if isinstance(feature, dict) else None
        while isinstance(feature, list) or (isinstance(feature, dict) and feature.get("_type") in _LIST_FEATURES):
            feature = feature[0] if isinstance(feature, list) else feature["feature"]
    is_class_label = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    return list(map(str, feature.get("names") or ())) if is_class_label else []


def _infer_from_schema(reader_type: type[_ClassLabelReader], file: InputFile, schema: pa.Schema) -> InferredFormat:
    reader = reader_type(tuple(schema.names), class_features=find_class_features(schema))

    def get_sample() -> Sample:
        empty_table = pa.table([pa.nulls(0, field.type) for field in schema], schema.names)
        return sample_files([(file, reader)], decode_class_labels(empty_table, reader.class_features).schema)

    return InferredFormat(reader, get_sample)


def sample_files(files: Sequence[tuple[InputFile, Reader]], schema: pa.Schema) -> Sample:
    """Sample each column lazily, from the first of `files` whose first batch has a value in it."""

    def read_first_cells(name: str) -> pa.ChunkedArray:
        cells = pa.chunked_array([], schema.field(name).type)
        for file, reader in files:
            for batch in islice(reader.read(FileRange(file, reader, 0, file.size), [name]), 1):
                cells = batch.table[name][:SAMPLE_ROWS]
            if cells.null_count < len(cells):
                break
        return cells

    return Sample.from_schema(schema, read_first_cells)


class ParquetReader(_ClassLabelReader):
    format = "parquet"

    def is_splittable(self, file: InputFile) -> bool:
        # Spark's own reader splits the files on Hadoop, and it would return the class indices.
        return file.location.opens_on_executors or not self.class_features

    def read(self, file_range: FileRange, columns: Sequence[str]) -> Iterator[RowBatch]:
        with _open_parquet(file_range.file) as parquet:
            int96_types = _find_int96_types(parquet)
            for index, rows in _iter_row_groups(parquet.metadata, file_range):
                group = parquet.metadata.row_group(index)
                rows_per_batch = max(1, thresholds.BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1))
                rows_per_batch = min(rows_per_batch, thresholds.MAX_BATCH_ROWS)
                offset = 0
                for batch in parquet.iter_batches(rows_per_batch, [index], columns, use_threads=False):
                    if offset + len(batch) > rows.start:
                        batch_slice = batch[max(rows.start - offset, 0) : rows.stop - offset]
                        if int96_types:
                            batch_slice = batch_slice.cast(_replace_types(batch_slice.schema, int96_types))
                        table = decode_class_labels(pa.Table.from_batches([batch_slice]), self.class_features)
                        yield from to_batches(table, file_range.file)
                    offset += len(batch)
                    if offset >= rows.stop:
                        break

    def count_records(self, file_range: FileRange, columns: Sequence[str]) -> int:
        with file_range.file.location.open() as stream:
            return sum(len(rows) for _, rows in _iter_row_groups(pq.read_metadata(stream), file_range))


def _open_parquet(file: InputFile) -> pq.ParquetFile:
    """Open `file`. Columns that repeat long values stay dictionary-encoded, as their decoded size is unknown."""
    stream = file.location.open()
    metadata = pq.read_metadata(stream)
    encoded_paths = set()
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for column in map(group.column, range(group.num_columns)):
            if column.physical_type == "BYTE_ARRAY" and column.has_dictionary_page:
                index_bytes = column.total_compressed_size - (column.data_page_offset - column.dictionary_page_offset)
                has_only_indices = index_bytes < _MAX_INDEX_BYTES * column.num_values
                if has_only_indices and column.total_uncompressed_size > _MIN_DICTIONARY_BYTES:
                    encoded_paths.add(column.path_in_schema)
    return pq.ParquetFile(
        stream,
        metadata=metadata,
        read_dictionary=encoded_paths.intersection(metadata.schema.names),  # top-level columns only
        buffer_size=1 << 20,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",  # Nanoseconds overflow after the year 2262.
    )


def _find_int96_types(parquet: pq.ParquetFile) -> dict[str, pa.DataType]:
    """Return the types of the columns with INT96 values, which are UTC instants but have no time zone in Arrow."""
    is_int96 = [column.physical_type == "INT96" for column in parquet.schema]
    if not any(is_int96):
        return {}
    leaf_is_int96 = iter(is_int96)  # Parquet lists the leaf columns depth first.

    def convert_field(field: pa.Field) -> pa.Field:
        data_type = getattr(field.type, "storage_type", field.type)
        if not data_type.num_fields:
            return field.with_type(pa.timestamp("us", "UTC")) if next(leaf_is_int96) else field
        children = [data_type.field(index) for index in range(data_type.num_fields)]
        converted = list(map(convert_field, children))
        if converted == children:
            return field
        if pa.types.is_map(data_type):
            return field.with_type(pa.map_(*converted[0].type))
        return field.with_type(pa.struct(converted) if pa.types.is_struct(data_type) else pa.list_(converted[0]))

    fields = [(field, convert_field(field)) for field in parquet.schema_arrow]
    return {field.name: converted.type for field, converted in fields if converted != field}


def _replace_types(schema: pa.Schema, types: Mapping[str, pa.DataType]) -> pa.Schema:
    return pa.schema([field.with_type(types.get(field.name, field.type)) for field in schema], schema.metadata)


def _iter_row_groups(metadata: Any, file_range: FileRange) -> Iterator[tuple[int, range]]:
    """Yield the index of each row group that has rows in `file_range`, and those rows."""
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    bounds = [0, *accumulate(group.total_byte_size + group.num_rows for group in groups)]
    for index, (start, end) in enumerate(pairwise(bounds)):
        if rows := _assign_rows(file_range, groups[index].num_rows, range(start, end), bounds[-1]):
            yield index, rows


@register_format("orc", ".orc")
def infer_orc(file: InputFile, options: InputOptions) -> InferredFormat:
    schema = _open_orc(file).schema
    reader = OrcReader(tuple(schema.names))
    return InferredFormat(reader, lambda: sample_files([(file, reader)], schema))


class OrcReader(Reader):
    format = "orc"

    def is_splittable(self, file: InputFile) -> bool:
        return True

    def read(self, file_range: FileRange, columns: Sequence[str]) -> Iterator[RowBatch]:
        orc = _open_orc(file_range.file)
        stored_columns = [name for name in columns if name in self.names]
        for stripe in range(orc.nstripes):
            if _assign_rows(file_range._replace(max_slices=1), 1, range(stripe, stripe + 1), orc.nstripes):
                yield from to_batches(pa.Table.from_batches([orc.read_stripe(stripe, stored_columns)]))


def _open_orc(file: InputFile) -> Any:
    from pyarrow import orc

    return orc.ORCFile(file.location.open())


@register_format("arrow", ".arrow", ".arrows", ".ipc")
@register_format("feather", ".feather")
def infer_arrow(file: InputFile, options: InputOptions) -> InferredFormat:
    with file.location.open() as stream:
        return _infer_from_schema(ArrowReader, file, _open_ipc(stream).schema)


class ArrowReader(_ClassLabelReader):
    format = "arrow"  # the IPC stream format, and the IPC file format (Feather)

    def read(self, file_range: FileRange, columns: Sequence[str]) -> Iterator[RowBatch]:
        stored_columns = [name for name in columns if name in self.names]
        with file_range.file.location.open() as stream:
            batches = ipc = _open_ipc(stream)
            if isinstance(ipc, pa.RecordBatchFileReader):
                batches = map(ipc.get_batch, range(ipc.num_record_batches))
            for batch in batches:
                table = pa.Table.from_batches([batch.select(stored_columns)])
                table.validate(full=True)  # The IPC reader does not check offsets or dictionary indices.
                yield from to_batches(decode_class_labels(table, self.class_features), file_range.file)


def _open_ipc(stream: pa.NativeFile) -> pa.RecordBatchFileReader | pa.RecordBatchStreamReader:
    is_file_format = stream.read(len(ARROW_FILE_MAGIC)) == ARROW_FILE_MAGIC
    stream.seek(0)
    return pa.ipc.open_file(stream) if is_file_format else pa.ipc.open_stream(stream)


def _assign_rows(file_range: FileRange, row_count: int, extent: range, total_work: int) -> range:
    """Return the rows of a row group that belong to `file_range`. The group covers `extent` of `total_work`.

    A range gets the slices of the group whose midpoints it contains. Without slices, a file with one large row group,
    as pandas writes, would use only one core.
    """
    file_bytes = file_range.file.size
    total_work = max(total_work, 1)
    # Adjacent ranges must agree on the slices, so their count depends on the file and not on the range.
    slice_count = len(extent) * file_bytes // (total_work * thresholds.MIN_ROW_GROUP_SLICE_BYTES)
    slice_count = max(1, min(file_range.max_slices, slice_count))
    bounds = [row_count * index // slice_count for index in range(slice_count + 1)]
    midpoints = [extent.start + len(extent) * (2 * index + 1) // (2 * slice_count) for index in range(slice_count)]
    offsets = [midpoint * file_bytes // total_work for midpoint in midpoints]
    indices = [index for index, offset in enumerate(offsets) if file_range.start <= offset < file_range.end]
    return range(bounds[indices[0]], bounds[indices[-1] + 1]) if indices else range(0)


def to_batches(table: pa.Table, file: InputFile | None = None) -> Iterator[RowBatch]:
    """Split `table` into batches that each decode to about `thresholds.BATCH_BYTES`."""
    end_offsets = np.cumsum(sum(map(estimate_row_bytes, table.columns), np.ones(len(table), np.int64)))
    total_bytes = int(end_offsets[-1]) if len(table) else 0
    if file and total_bytes > max(_ALWAYS_DECODED_BYTES, _MAX_EXPANSION * file.size):
        raise UserError(
            f"{file.name} has {file.size:,} bytes and unpacks to over {total_bytes / 1e9:.1f} GB, more than the limit "
            f"of {_MAX_EXPANSION:,} times its size. Remove its repeated texts, or save it without dictionary encoding."
        )
    split_offsets = np.arange(thresholds.BATCH_BYTES, total_bytes - thresholds.BATCH_BYTES // 2, thresholds.BATCH_BYTES)
    split_rows = np.searchsorted(end_offsets, split_offsets).tolist()
    return (RowBatch(table[start:end]) for start, end in pairwise(sorted({0, *split_rows, len(table)})))
