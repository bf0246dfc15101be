"""Converts JSON records to typed columns. The inferred types merge, so that all shards can share one schema."""

import functools
from typing import Any

import pyarrow as pa

from fs_spark.documents.whole_rows import RECORD_COLUMN, append_columns, format_json, list_records

# The name of a scalar type, a list with the type of the items, a dict of the members' types, or None for null.
JsonType = str | list[Any] | dict[str, Any] | None
_MAX_EXACT_FLOAT = 2**53
_MAX_DEPTH = 20  # Deeper values stay JSON text. Arrow's and Parquet's readers limit the nesting.
_SCALAR_TYPES = {"bool": pa.bool_(), "int": pa.int64(), "long": pa.int64(), "float": pa.float64()}
_WIDER_TYPES = {frozenset({"int", "long"}): "long", frozenset({"int", "float"}): "float"}


def infer_record_type(rows: pa.Table | None) -> JsonType:
    """Return the common type of the JSON records in `rows`, which are whole rows."""
    if rows is None or RECORD_COLUMN not in rows.column_names:
        return None
    return functools.reduce(merge_types, map(_infer_type, list_records(rows[RECORD_COLUMN])), None)


def merge_types(left: JsonType, right: JsonType) -> JsonType:
    """Return a type that holds the values of both exactly. If there is none, the values are strings of JSON."""
    if left is None or right is None or left == right:
        return right if left is None else left
    if isinstance(left, dict) and isinstance(right, dict):
        return {name: merge_types(left.get(name), right.get(name)) for name in left | right}
    if isinstance(left, list) and isinstance(right, list):
        return [merge_types(left[0], right[0])]
    if isinstance(left, str) and isinstance(right, str):
        return _WIDER_TYPES.get(frozenset({left, right}), "str")
    return "str"


def expand_records(rows: pa.Table, record_type: JsonType) -> pa.Table:
    """Replace the JSON records in `rows`, if it has any, with a column for each member of `record_type`."""
    if RECORD_COLUMN not in rows.column_names:
        return rows
    records = list_records(rows[RECORD_COLUMN])
    columns = {}
    for name, member_type in record_type.items() if isinstance(record_type, dict) else ():
        values = [_convert_value(record.get(name), member_type) for record in records]
        columns[_to_valid_text(name)] = pa.array(values, _to_arrow_type(member_type))
    added_columns = {name: rows[name] for name in rows.column_names if name != RECORD_COLUMN}
    return append_columns(pa.table(columns), added_columns)


def _infer_type(value: Any, depth: int = 0) -> JsonType:
    if value is None:
        return None
    if isinstance(value, dict) and depth < _MAX_DEPTH:
        return {name: _infer_type(member, depth + 1) for name, member in value.items()}
    if isinstance(value, list) and depth < _MAX_DEPTH:
        return [functools.reduce(merge_types, (_infer_type(item, depth + 1) for item in value), None)]
    if type(value) is int and abs(value) > _MAX_EXACT_FLOAT:
        return "long" if -(2**63) <= value < 2**63 else "str"
    return type(value).__name__ if isinstance(value, int | float) else "str"


def _to_arrow_type(json_type: JsonType) -> pa.DataType:
    if isinstance(json_type, list):
        return pa.list_(_to_arrow_type(json_type[0]))
    if isinstance(json_type, dict) and json_type:  # Parquet has no struct without fields.
        return pa.struct((_to_valid_text(name), _to_arrow_type(member)) for name, member in json_type.items())
    return _SCALAR_TYPES.get(str(json_type), pa.string())


def _convert_value(value: Any, json_type: JsonType) -> Any:
    if value is None or (isinstance(json_type, str) and json_type in _SCALAR_TYPES):
        return value
    if isinstance(json_type, list):
        return [_convert_value(item, json_type[0]) for item in value]
    if isinstance(json_type, dict) and json_type:
        return tuple(_convert_value(value.get(name), member_type) for name, member_type in json_type.items())
    return _to_valid_text(value) if isinstance(value, str) else format_json(value).decode()


def _to_valid_text(text: str) -> str:
    return text.encode(errors="surrogatepass").decode(errors="replace")
