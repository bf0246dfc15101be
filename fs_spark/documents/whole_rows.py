"""Tables of whole input rows, and their conversion to JSON Lines.

A row of a JSON input is its record's bytes in `RECORD_COLUMN`. The table's other columns are added to each record.
"""

import base64
import datetime
import json
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.engine.spark_types import convert_table_for_spark
from fs_spark.utils.arrays import TEXT, combine_chunks, pack_bytes, to_arrow, to_numpy, to_scalar

RECORD_COLUMN = "\0record"
CONFLICT_PREFIX = "input_"
_DECODER = json.JSONDecoder(strict=False, parse_int=str)


def parse_json(content: bytes) -> Any:
    return json.loads(content.decode(errors="surrogateescape").removeprefix("\ufeff"), strict=False)


def format_json(value: Any) -> bytes:
    """Return `value` on one line. A lone surrogate, which UTF-8 cannot encode, becomes a JSON escape."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def list_records(records: pa.Array | pa.ChunkedArray) -> list[dict[str, Any]]:
    return [parse_json(record or b"{}") for record in combine_chunks(records).view(pa.large_binary()).to_pylist()]


def rename_conflicts(names: Collection[str], added_names: Collection[str]) -> list[str]:
    """Prefix each of `names` that equals one of `added_names`. Case is ignored, as in Spark."""
    added_keys = {name.lower() for name in added_names}
    used_keys = added_keys | {name.lower() for name in names}
    new_names = []
    for name in names:
        new_name = name
        while name.lower() in added_keys and new_name.lower() in used_keys:
            new_name = CONFLICT_PREFIX + new_name
        used_keys.add(new_name.lower())
        new_names.append(new_name)
    return new_names


def append_columns(rows: pa.Table, columns: Mapping[str, pa.Array | pa.ChunkedArray]) -> pa.Table:
    return pa.table([*rows.columns, *columns.values()], [*rename_conflicts(rows.column_names, columns), *columns])


def to_json_lines(rows: pa.Table) -> pa.Array:
    """Return each row as a JSON object and a line feed. A record's own bytes are copied, not parsed."""
    members: list[pa.Array | pa.Scalar] = []
    columns = rows.drop_columns(RECORD_COLUMN) if RECORD_COLUMN in rows.column_names else rows
    for name, column in zip(columns.column_names, convert_table_for_spark(columns).columns, strict=True):
        separator = "," if members else ""
        members += [to_scalar(f"{separator}{format_json(name).decode()}:"), _format_values(combine_chunks(column))]
    if RECORD_COLUMN not in rows.column_names:
        return _concatenate(to_scalar("{"), *members, to_scalar("}\n"))
    records = pc.coalesce(combine_chunks(rows[RECORD_COLUMN]), to_scalar("{}"))
    if not members:
        return _concatenate(records, to_scalar("\n"))
    records = _rename_members(records, columns.column_names)
    open_records = pc.binary_slice(records.view(pa.large_binary()), 0, -1).view(TEXT)
    is_empty = pc.ends_with(pc.ascii_rtrim_whitespace(open_records), "{")
    return _concatenate(open_records, pc.if_else(is_empty, to_scalar(""), to_scalar(",")), *members, to_scalar("}\n"))


def _concatenate(*parts: pa.Array | pa.Scalar) -> pa.Array:
    return pc.binary_join_element_wise(*parts, to_scalar(""))


def _rename_members(records: pa.Array, added_names: Collection[str]) -> pa.Array:
    """Apply `rename_conflicts` to the records, since a JSON object must not have a name twice."""
    may_conflict = np.zeros(len(records), bool)
    for name in added_names:
        for spelling in {json.dumps(name), format_json(name).decode()}:
            pattern = rf"(?i)\Q{spelling}\E"  # RE2 searches for a literal faster than match_substring does.
            may_conflict |= to_numpy(pc.match_substring_regex(records, pattern))
    if not may_conflict.any():
        return records
    mask = to_arrow(may_conflict)
    conflicting_records = records.filter(mask).view(pa.large_binary()).to_pylist()
    renamed_records = (_replace_names(record, added_names) for record in conflicting_records)
    return pc.replace_with_mask(records, mask, pack_bytes(renamed_records).to_arrow())


def _replace_names(record: bytes, added_names: Collection[str]) -> bytes:
    """Rename the conflicting top-level members. The other bytes stay, since parsing would round long numbers."""
    text = record.decode(errors="surrogateescape")
    names, name_bounds = [], []
    offset = 0
    while (start := text.find('"', offset)) >= 0:
        name, end = _DECODER.raw_decode(text, start)
        names.append(name)
        name_bounds.append((start, end))
        value_start = next(index for index in range(end, len(text)) if text[index] not in ": \t\r\n")
        _, offset = _DECODER.raw_decode(text, value_start)
    members = list(zip(names, rename_conflicts(names, added_names), name_bounds, strict=True))
    for name, new_name, (start, end) in reversed(members):
        if new_name != name:
            text = text[:start] + json.dumps(new_name) + text[end:]
    return text.encode(errors="surrogateescape")


def _format_values(column: pa.Array) -> pa.Array:
    if column.type == pa.float64() and not column.null_count and np.isfinite(values := to_numpy(column)).all():
        # Arrow formats 1.0 as 1, which a reader would infer to be an integer.
        suffixes = pc.if_else(
            to_arrow((values == np.rint(values)) & (abs(values) < 1e9)), to_scalar(".0"), to_scalar("")
        )
        return _concatenate(column.cast(TEXT), suffixes)
    return pack_bytes(format_json(_to_json_value(value, column.type)) for value in column.to_pylist()).to_arrow()


def _to_json_value(value: Any, data_type: pa.DataType) -> Any:
    """Convert as Spark's JSON writer does, except that NaN and infinities are null, and decimals are strings."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, dict):
        return {field.name: _to_json_value(value[field.name], field.type) for field in data_type}
    if pa.types.is_map(data_type):
        keys = (str(_to_json_value(key, data_type.key_type)) for key, _ in value)
        return dict(zip(keys, (_to_json_value(item, data_type.item_type) for _, item in value), strict=True))
    if isinstance(value, list):
        return [_to_json_value(item, data_type.value_type) for item in value]
    return value.isoformat() if isinstance(value, datetime.date) else str(value)
