"""Converts output tables to column types and names that Spark 3.5 and 4 can read, from Parquet and from Arrow."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.utils.errors import UserError, get_first_line

_MAX_DECIMAL_PRECISION = 38
# Each replacement can store every value of the type that it replaces.
_REPLACEMENT_TYPES = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
    pa.binary_view(): pa.large_binary(),
}
_SUPPORTED_TYPES = {
    *(pa.bool_(), pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.float32(), pa.float64(), pa.date32()),
    *(pa.string(), pa.large_string(), pa.binary(), pa.large_binary()),
}


def make_names_unique(names: Iterable[str]) -> list[str]:
    """Append _2, _3, ... to each name that equals an earlier one ignoring case, as Spark compares them."""
    original_names = list(names)
    reserved_keys = {name.lower() for name in original_names}
    unique_names: dict[str, str] = {}
    for name in original_names:
        candidate = name
        suffix = 1
        while candidate.lower() in unique_names or (suffix > 1 and candidate.lower() in reserved_keys):
            suffix += 1
            candidate = f"{name}_{suffix}"
        unique_names[candidate.lower()] = candidate
    return list(unique_names.values())


def convert_table_for_spark(table: pa.Table) -> pa.Table:
    """Return `table` with supported types and unique names at every depth. Supported columns are not copied."""
    columns = map(_convert_column, table.columns, table.column_names)
    return pa.table(list(columns), make_names_unique(table.column_names))


def _convert_column(column: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    stored_type = _convert_type(column.type, for_cast=False)
    if stored_type == column.type:
        return column
    try:
        cast_type = _convert_type(column.type, for_cast=True)
        converted = column.cast(options=pc.CastOptions(cast_type, allow_time_truncate=True))
    except pa.ArrowException as error:
        raise UserError(
            f'The column "{name}" has the type {column.type}, which cannot be converted to a Spark SQL type '
            f"({get_first_line(error)}). Cast it in the input, or remove it from --keep."
        ) from None
    return pa.chunked_array([chunk.view(stored_type) for chunk in converted.chunks], stored_type)


def _convert_type(data_type: pa.DataType, for_cast: bool) -> pa.DataType:
    """Return the stored type or, with `for_cast`, a type of the same memory layout that one cast can produce.

    A cast matches struct fields by name, and does not rescale a duration that it converts to an integer.
    """
    if data_type in _SUPPORTED_TYPES:
        return data_type
    if isinstance(data_type, pa.BaseExtensionType):
        return _convert_type(data_type.storage_type, for_cast)
    if pa.types.is_dictionary(data_type):
        value_type = _convert_type(data_type.value_type, for_cast)
        return data_type if data_type.value_type in _SUPPORTED_TYPES else value_type
    if pa.types.is_map(data_type):
        return pa.map_(_convert_type(data_type.key_type, for_cast), _convert_type(data_type.item_type, for_cast))
    if isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        item = data_type.value_field.with_type(_convert_type(data_type.value_type, for_cast))
        return pa.large_list(item) if pa.types.is_large_list(data_type) else pa.list_(item)
    if pa.types.is_struct(data_type) and data_type.num_fields:
        names = data_type.names if for_cast else make_names_unique(data_type.names)
        return pa.struct(
            field.with_name(name).with_type(_convert_type(field.type, for_cast))
            for name, field in zip(names, data_type, strict=True)
        )
    if pa.types.is_timestamp(data_type):
        return pa.timestamp("us", "UTC" if data_type.tz else None)
    if pa.types.is_duration(data_type):
        return pa.duration("us") if for_cast else pa.int64()
    if pa.types.is_fixed_size_binary(data_type):
        return pa.binary()
    if pa.types.is_decimal(data_type) and 0 <= data_type.scale <= data_type.precision <= _MAX_DECIMAL_PRECISION:
        return pa.decimal128(data_type.precision, data_type.scale)
    return _REPLACEMENT_TYPES.get(data_type, pa.string())
