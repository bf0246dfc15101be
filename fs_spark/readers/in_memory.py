"""Converts pandas, polars and Arrow data to an Arrow table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from fs_spark.documents.cells import cast_views, format_cells, is_list
from fs_spark.documents.labels import Labels
from fs_spark.readers.inference.columns import PANDAS_INDEX
from fs_spark.readers.inference.label_columns import LabelColumns
from fs_spark.readers.options import InputOptions
from fs_spark.utils.arrays import to_arrow, to_lists, to_offsets
from fs_spark.utils.errors import UserError


def to_table(data: Any) -> pa.Table:
    library = type(data).__module__.partition(".")[0]
    if library == "pandas" and hasattr(data, "columns"):
        return _convert_pandas(data)
    if library == "polars":
        data = data.lazy().collect().to_arrow()
    try:
        if isinstance(data, Mapping):
            return pa.table({str(name): to_column(values) for name, values in data.items()})
        return cast_views(pa.table(data))
    except (TypeError, ValueError, pa.ArrowException):
        type_name = type(data).__name__
        raise UserError(f"The input is a {type_name}. Give paths, or a Spark, pandas, polars or Arrow table.") from None


def to_column(values: Any) -> pa.Array | pa.ChunkedArray:
    """Convert a list, an array or any library's Series to Arrow. pandas' missing values become nulls."""
    if isinstance(values, str | bytes):
        raise TypeError("a column cannot be one string")
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "__arrow_c_stream__") and not hasattr(values, "iloc"):
        return cast_views(pa.table([pa.chunked_array(values)], ["values"]))[0]
    values = values if hasattr(values, "dtype") else list(values)
    if isinstance(values, list) and all(isinstance(value, str) for value in values):
        return format_cells(values)  # This avoids importing pandas.
    if hasattr(values, "sparse"):
        values = values.sparse.to_dense()
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, ValueError, OverflowError):  # The types are mixed, such as a number among strings.
        import pandas as pd

        elements = [None if value is pd.NA or value is pd.NaT else value for value in values]
        if not any(isinstance(value, list | np.ndarray) for value in elements):
            return format_cells(elements)
        lists = [list(value) if isinstance(value, list | np.ndarray) else [value] for value in elements]
        offsets = to_offsets(np.array(list(map(len, lists))))
        return to_lists(offsets, format_cells([item for items in lists for item in items]))


def to_label_column(y: Any) -> pa.Array | pa.ChunkedArray:
    """Convert `y`, which is one label per document or scikit-learn's multi-label indicator matrix."""
    matrix = y.toarray() if hasattr(y, "toarray") else np.asarray(y if hasattr(y, "__len__") else list(y))
    if matrix.ndim < 2 or matrix.shape[1] == 1:
        return to_column(matrix.ravel())
    if not np.isin(matrix, [0, 1]).all():
        raise UserError("With several columns, y must be an indicator matrix of 0 and 1.")
    _, class_indices = np.nonzero(matrix)
    return to_lists(to_offsets(np.count_nonzero(matrix, axis=1)), to_arrow(class_indices))


def to_labels(y: Any) -> Labels:
    table = pa.table({"label": to_label_column(y)})
    labels = LabelColumns(("label",)).read(table, InputOptions(label_case="keep"))
    if not (is_list(table["label"].type) or labels.count_per_document().all()):
        raise UserError("y has missing labels.")
    return labels


def _convert_pandas(frame: Any) -> pa.Table:
    """Convert a DataFrame. A named index becomes a column. An unnamed index provides the ids if it is unique."""
    columns = [(str(name), frame.iloc[:, position]) for position, name in enumerate(frame.columns)]
    index = frame.index
    for level, name in enumerate(index.names):
        if name is not None and name not in frame:
            columns.append((str(name), index.get_level_values(level)))
    if index.nlevels == 1 and index.is_unique:
        columns.append((PANDAS_INDEX, index))
    return pa.table([to_column(values) for _, values in columns], [name for name, _ in columns])
