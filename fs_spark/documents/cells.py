"""Conversion of columns to cells (valid UTF-8 strings with no nulls), and normalization of cells for comparison.

A reader of an untyped format returns binary columns, so that later steps know that 1.0 may be the number 1.
"""

import contextlib
import datetime
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.utils.arrays import I64, TEXT, Utf8Buffers, combine_chunks, pack_bytes, to_arrow, to_numpy, to_scalar
from fs_spark.utils.errors import UserError, truncate_text
from fs_spark.utils.strings import compile_lazily
from fs_spark.utils.utf8 import is_valid_utf8

LIST_SEPARATOR = "\x1f"  # It follows each item in the cell of a list.
# One invalid byte corrupts one or two characters. A text with this many replacements is in another encoding.
_MIN_GARBLED_COUNT, _MIN_GARBLED_FRACTION = 6, 0.1
_MAX_EXACT_FLOAT = 2**53
_TO_HALF_WIDTH = {point + 0xFEE0: point for point in range(0x80) if chr(point).isalnum()}
_TO_HALF_WIDTH |= dict.fromkeys(map(ord, "\xa0\u2007\u202f"), ord(" "))  # no-break spaces


def is_list(data_type: pa.DataType) -> bool:
    return isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def get_python_type(data_type: pa.DataType | None) -> str:
    """Return the name of the Python type of a label column's values, or of its list items."""
    if data_type is None:
        return "str"
    if is_list(data_type) or pa.types.is_dictionary(data_type):
        return get_python_type(data_type.value_type)
    predicates = {"int": pa.types.is_integer, "float": pa.types.is_floating, "bool": pa.types.is_boolean}
    return next((name for name, has_type in predicates.items() if has_type(data_type)), "str")


def is_untyped(column: pa.Array | pa.ChunkedArray) -> bool:
    return bool(pa.types.is_large_binary(column.type))


def to_declared_type(data_type: pa.DataType) -> pa.DataType:
    """Return the type that stands for a schema's `data_type` in a read plan, where large_binary means untyped."""
    value_type = data_type.value_type if pa.types.is_dictionary(data_type) else data_type
    return pa.binary() if value_type in (pa.large_binary(), pa.binary_view()) else data_type


def to_raw_cells(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Convert to cells without validating UTF-8. Nulls and NaN are empty; nested values follow `format_cell`."""
    data_type = column.type
    if pa.types.is_dictionary(data_type):
        column = combine_chunks(column)
        cells = to_raw_cells(column.dictionary).take(column.indices)
    elif is_list(data_type) and not pa.types.is_nested(data_type.value_type) and not pa.types.is_map(data_type):
        cells = _join_lists(combine_chunks(column.cast(pa.large_list(data_type.value_type))))
    elif pa.types.is_nested(data_type):
        cells = format_cells(column.to_pylist())
    elif pa.types.is_floating(data_type):
        encoded = combine_chunks(column.cast(TEXT)).dictionary_encode()
        cells = format_cells([float(number) for number in encoded.dictionary.to_pylist()]).take(encoded.indices)
    elif pa.types.is_timestamp(data_type) and data_type.tz:
        # The zone is metadata that depends on the reader: Spark sets its session's, and Parquet stores none.
        cells = combine_chunks(column.cast(pa.timestamp(data_type.unit, "UTC")).cast(TEXT))
    else:
        cast_options = pc.CastOptions(TEXT, allow_invalid_utf8=True)
        cells = combine_chunks(column if data_type == TEXT else column.cast(options=cast_options))
    return pc.coalesce(cells, to_scalar("")) if cells.null_count else cells


def _join_lists(lists: pa.Array) -> pa.Array:
    # A null list may still cover the items that it had before it was masked.
    items = pa.LargeListArray.from_arrays(lists.offsets, to_raw_cells(lists.values))
    separator = to_scalar(LIST_SEPARATOR)
    cells = pc.binary_join_element_wise(pc.binary_join(items, separator), to_scalar(""), separator)
    return pc.if_else(pc.is_valid(lists), cells, to_scalar(""))


def format_cell(value: Any) -> str:
    """Format a value as a cell: a flat list with `LIST_SEPARATOR`, and any other nested value as JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="surrogateescape")
    if isinstance(value, list) and not any(isinstance(item, list | dict | tuple) for item in value):
        return LIST_SEPARATOR.join(map(format_cell, value)) + LIST_SEPARATOR
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=_format_scalar)
    if isinstance(value, float) and value.is_integer() and abs(value) <= _MAX_EXACT_FLOAT:
        return str(int(value))
    return "" if value is None or value != value else _format_scalar(value)  # Only NaN differs from itself.


def _format_scalar(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.tzinfo:
        value = value.astimezone(datetime.UTC)
    return str(value)


def format_cells(values: Sequence[Any]) -> pa.Array:
    # A lone surrogate becomes invalid UTF-8, and is counted as undecodable.
    return pack_bytes(format_cell(value).encode(errors="surrogatepass") for value in values).to_arrow()


def cast_views(table: pa.Table) -> pa.Table:
    """Cast the view types of polars and Delta to non-view types, since Arrow's `take` does not support them."""
    fields = [field.with_type(replace_view_types(field.type)) for field in table.schema]
    return table if fields == list(table.schema) else table.cast(pa.schema(fields))


def replace_view_types(data_type: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(data_type):
        return pa.dictionary(data_type.index_type, replace_view_types(data_type.value_type))
    if pa.types.is_struct(data_type):
        return pa.struct(field.with_type(replace_view_types(to_declared_type(field.type))) for field in data_type)
    if pa.types.is_binary_view(data_type):
        return pa.large_binary()
    if is_list(data_type) and replace_view_types(data_type.value_type) != data_type.value_type:
        return pa.large_list(replace_view_types(data_type.value_type))
    return TEXT if pa.types.is_string_view(data_type) else data_type


def extract_path(column: pa.ChunkedArray, steps: Sequence[str]) -> pa.Array | pa.ChunkedArray:
    """Return the value at the dotted path `steps` in each row of a column of structs, lists or JSON."""
    if not steps:
        return column
    if has_path(column.type, steps) is False:
        raise UserError(
            f'A dotted path names the field "{".".join(steps)}", which a column of type {column.type} does not have. '
            "Every file of the input needs that field."
        )
    if pa.types.is_struct(column.type):
        return extract_path(pc.struct_field(column, [column.type.get_field_index(steps[0])]), steps[1:])
    if pa.types.is_map(column.type):
        return format_cells([get_nested_value(dict(pairs or ()), steps) for pairs in column.to_pylist()])
    return format_cells([get_nested_value(parse_cell(cell), steps) for cell in to_cells(column).to_pylist()])


def has_path(data_type: pa.DataType | None, steps: Sequence[str]) -> bool | None:
    """Return whether `data_type` has the nested field `steps`, or None if that depends on the values, as in JSON."""
    if not steps:
        return True
    if data_type is not None and pa.types.is_struct(data_type):
        index = data_type.get_field_index(steps[0])
        return index >= 0 and has_path(data_type[index].type, steps[1:])
    if data_type is not None and is_list(data_type) and not pa.types.is_map(data_type):
        return steps[0].isdecimal() and has_path(data_type.value_type, steps[1:])
    return None


def parse_cell(cell: str) -> Any:
    """Parse a cell that holds a list or a JSON object."""
    if not cell or cell.endswith(LIST_SEPARATOR):
        return cell.split(LIST_SEPARATOR)[:-1]
    with contextlib.suppress(ValueError, RecursionError):
        if cell.startswith(("{", "[")):
            return json.loads(cell)
    raise UserError(f'A dotted path leads into "{truncate_text(cell, 40)}", which is neither an object nor a list.')


def get_nested_value(value: Any, steps: Sequence[str]) -> Any:
    """Return the value at the path `steps`, or None if it is missing."""
    for step in steps:
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def iter_dotted_paths(value: Any, prefix: str, depth: int = 8) -> Iterator[tuple[str, Any]]:
    """Yield the dotted path and value of each leaf. Of a list of objects, only the first item is visited."""
    if isinstance(value, list) and value and isinstance(value[0], dict | list):
        value = {"0": value[0]}
    if not (isinstance(value, dict) and depth):
        yield prefix, value
        return
    for key, member in value.items():
        yield from iter_dotted_paths(member, f"{prefix}.{key}", depth - 1)


def strip_list_end(cells: pa.Array) -> pa.Array:
    """Strip the trailing `LIST_SEPARATOR` from list cells. Text normalization treats the others as spaces."""
    return pc.ascii_rtrim(cells, LIST_SEPARATOR)


def get_byte_sizes(cells: pa.Array) -> I64:
    offsets = Utf8Buffers.from_arrow(cells).offsets
    return offsets[1:] - offsets[:-1]


def estimate_row_bytes(column: pa.ChunkedArray) -> I64:
    """Estimate the bytes of each row as a cell. `nbytes` underestimates them for a dictionary-encoded column."""
    if not pa.types.is_dictionary(column.type):
        return np.full(len(column), 1 + column.nbytes // max(len(column), 1))
    sizes = [to_arrow(get_byte_sizes(to_raw_cells(part.dictionary))).take(part.indices) for part in column.chunks]
    return to_numpy(pc.coalesce(pa.chunked_array(sizes, pa.int64()), to_arrow(np.zeros(1, np.int64))[0]))


def repair_utf8(cells: pa.Array) -> tuple[pa.Array, list[int], list[int]]:
    """Replace invalid bytes with U+FFFD. Return the cells, the repaired rows, and the garbled rows among those."""
    if is_valid_utf8(cells):
        return cells, [], []
    raw_cells = cells.view(pa.large_binary()).to_pylist()
    texts = [cell.decode(errors="replace") for cell in raw_cells]
    counts = [text.count("\ufffd") - raw.count("\ufffd".encode()) for text, raw in zip(texts, raw_cells, strict=True)]
    repaired_rows = [row for row, count in enumerate(counts) if count]
    return format_cells(texts), repaired_rows, [row for row in repaired_rows if _is_garbled(texts[row], counts[row])]


def _is_garbled(text: str, replacement_count: int) -> bool:
    non_ascii_count = len(text) - len(text.encode("ascii", "ignore"))
    return replacement_count >= max(_MIN_GARBLED_COUNT, _MIN_GARBLED_FRACTION * non_ascii_count)


def to_cells(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    return repair_utf8(to_raw_cells(column))[0]


# Controls and zero-width characters. Joiners and variation selectors stay after emoji, Arabic and Indic letters.
_INVISIBLE = compile_lazily(
    r"[\0-\x08\x0e-\x1b\x7f-\x9f\xad\u034f\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u206f\u3164\ufeff\uffa0]"
    r"|(?<![\u0600-\u0dff\u2190-\u2bff\ufe0f\U0001f000-\U0001faff])[\u200c\u200d\ufe00-\ufe0f]"
)
_MAX_NORMALIZED_LENGTH = 1_000  # Normalizing takes quadratic time in a run of accents.
_INTEGRAL_FLOAT = compile_lazily(r"(-?\d+)\.0+")
NUMBER = compile_lazily(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,3})?")


def normalize_cell(cell: str) -> str:
    """Normalize a cell, so that "1", " 1" and "１" are one value, and so are the two ways to encode "é"."""
    cell = _INVISIBLE.sub("", cell).strip()
    return unicodedata.normalize("NFC", cell).translate(_TO_HALF_WIDTH) if len(cell) <= _MAX_NORMALIZED_LENGTH else cell


def strip_trailing_zeros(cell: str) -> str:
    """Convert "1.0" to "1". pandas writes integers that way in a column with missing values."""
    match = _INTEGRAL_FLOAT.fullmatch(cell)
    return match[1] if match else cell


def normalize_name(name: str) -> str:
    """Normalize the case, character width and spacing of a column name."""
    name = unicodedata.normalize("NFKC", normalize_cell(name[:_MAX_NORMALIZED_LENGTH]))
    return re.sub(r"[\s_\"-]+", "", name).casefold()
