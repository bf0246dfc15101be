"""Finds the text in a DataFrame that is passed to a fitted model or to an adapter."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.documents.cells import extract_path, strip_list_end, to_cells
from fs_spark.readers.in_memory import to_table
from fs_spark.readers.inference.column_source import Column, ColumnSource, Sample
from fs_spark.readers.inference.columns import TEXT_NAMES
from fs_spark.readers.options import InputOptions
from fs_spark.utils.arrays import to_scalar
from fs_spark.utils.errors import make_column_conflict_error


def is_local_frame(data: Any) -> bool:
    """Return whether `data` is a pandas or polars frame or an Arrow table, without importing pandas or polars."""
    return hasattr(type(data), "columns") and not hasattr(type(data), "mapInArrow")


def find_text_columns(source: ColumnSource, manifest: Mapping[str, Any] | None, text_col: Any) -> list[str]:
    """Find the columns of `text_col`, else those that the run read, else one with a common name.

    Each name is repeated by its weight.
    """
    explicit_names = InputOptions.parse({"text_col": text_col}).text_col
    training_names = manifest["settings"]["text_col"] if manifest else ()
    if explicit_names or len(training_names) > 1:
        weighted_names = map(source.find_weighted_column, explicit_names or training_names)
        return [name for name, weight in weighted_names for _ in range(weight)]
    records = manifest["inputs"] if manifest else ()
    training_name = next((record["columns"]["text"][0] for record in records if "columns" in record), "text")
    if names := source.find_inherited(training_name):
        return names
    if common_name := source.find_common_name(source.sample.names, TEXT_NAMES, "text_col"):
        return [common_name]
    if len(source.sample.names) == 1:
        return list(source.sample.names)
    raise source.create_missing_error(training_name, "text_col")


def extract_texts(data: Any, manifest: Mapping[str, Any] | None = None, text_col: Any = None) -> Any:
    """Return the text of each row if `data` is a local frame. Return any other `data` unchanged."""
    if not is_local_frame(data):
        return data
    table = to_table(data)
    if hasattr(data, "iloc"):  # `to_table` appends pandas' index.
        table = table.select(range(len(data.columns)))
    source = ColumnSource("The DataFrame", Sample.from_table(table))
    names = find_text_columns(source, manifest, text_col)
    paths = [source.nested_columns.get(name, Column(name)) for name in names]
    columns = [extract_path(table[root], steps) for root, steps in paths]
    if len(columns) == 1:
        return columns[0]
    return pc.binary_join_element_wise(*(strip_list_end(to_cells(column)) for column in columns), to_scalar("\n"))


def append_columns(frame: Any, columns: pa.Table) -> Any:
    """Return a copy of the local `frame`, of the same library, with `columns` appended."""
    is_arrow = isinstance(frame, pa.Table | pa.RecordBatch)
    names = list(frame.column_names if is_arrow else frame.columns)
    if conflicts := [name for name in columns.column_names if name in names]:
        raise make_column_conflict_error(conflicts)
    if is_arrow:
        return pa.table([*frame.columns, *columns.columns], [*names, *columns.column_names])
    if hasattr(frame, "iloc"):
        return frame.assign(**columns.to_pandas().set_axis(frame.index))
    import polars

    return frame.with_columns(polars.DataFrame(columns).get_columns())
