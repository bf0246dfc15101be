"""The columns that --keep copies from the input to the output."""

import json
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.documents import cells
from fs_spark.documents.whole_rows import CONFLICT_PREFIX
from fs_spark.readers.inference.columns import Columns
from fs_spark.utils.arrays import TEXT, map_masked, to_arrow
from fs_spark.utils.errors import UserError, get_first_line

_REPLACEABLE_NAMES = ("id", "label")  # The output has these as strings; --keep restores their input types.


def extract_passthrough(rows: pa.Table, columns: Columns) -> pa.Table | None:
    role_columns = {"id": columns.id, "label": columns.label}
    passthrough = {}
    for name, data_type in columns.passthrough:
        has_conflict = name.lower() in _REPLACEABLE_NAMES and role_columns[name.lower()] != name
        passthrough[CONFLICT_PREFIX + name if has_conflict else name] = cast_column(rows[name], data_type, name)
    return pa.table(passthrough) if passthrough else None


def make_output_table(job_columns: Mapping[str, pa.Array], passthrough: pa.Table | None) -> pa.Table:
    """Append `passthrough` to `job_columns`, prefixing names that conflict. Case is ignored, as in Spark."""
    columns = dict(job_columns)
    for name in passthrough.column_names if passthrough is not None else ():
        used_names = {used_name.lower() for used_name in columns} - set(_REPLACEABLE_NAMES)
        output_name = name.lower() if name.lower() in _REPLACEABLE_NAMES else name
        while output_name.lower() in used_names:
            output_name = CONFLICT_PREFIX + output_name
        columns[output_name] = passthrough[name]  # type: ignore[index]
    return pa.table(columns)


def cast_column(column: pa.ChunkedArray, data_type: pa.DataType | None, name: str) -> pa.Array | pa.ChunkedArray:
    """Cast `column` to `data_type`, its type in the first file, since all parts of a table need one schema."""
    is_json_text = data_type is None and column.type == TEXT  # JSON cells are read as untyped text.
    data_type = column.type if data_type is None else cells.replace_view_types(data_type)
    data_type = data_type.value_type if pa.types.is_dictionary(data_type) else data_type
    if is_json_text or data_type == pa.large_binary():
        text = cells.to_cells(column)
        return map_masked(_format_json_list, text, pc.ends_with(text, cells.LIST_SEPARATOR))
    if (cells.is_untyped(column) and data_type != pa.binary()) or (column.type == TEXT != data_type):  # "" is null.
        text = cells.to_cells(column)
        column = pc.if_else(to_arrow(cells.get_byte_sizes(text) > 0), text, pa.nulls(len(text), TEXT))
    if column.type == data_type:
        return column
    try:
        return column.cast(options=pc.CastOptions(data_type, allow_time_truncate=True))
    except pa.ArrowException as error:
        raise UserError(f"--keep {name} needs the type {data_type} throughout: {get_first_line(error)}") from None


def _format_json_list(cell: str) -> str:
    return json.dumps(list(filter(None, cells.parse_cell(cell))), ensure_ascii=False)
