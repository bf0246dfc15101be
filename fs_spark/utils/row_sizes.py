"""Measures a table's rows in bytes, so that an output that repeats them can be built in slices of bounded size."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.utils.arrays import I64, to_arrow, to_numpy, to_offsets

_BINARY_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_OFFSET_BYTES = 8


def measure_rows(table: pa.Table) -> I64:
    """Return the approximate size in bytes of each row."""
    sizes = np.zeros(len(table), np.int64)
    for column in table.columns if len(table) else ():
        sizes += np.concatenate([_measure_values(chunk) for chunk in column.chunks])
    return sizes


def find_slice_bounds(row_sizes: I64, slice_bytes: int) -> I64:
    """Return the row offsets of one or more slices, each at most `slice_bytes` plus its last row."""
    slice_indices = to_offsets(row_sizes)[:-1] // slice_bytes
    return np.concatenate([[0], np.flatnonzero(np.diff(slice_indices)) + 1, [len(row_sizes)]])


def _measure_values(values: pa.Array) -> I64:
    if not len(values):
        return np.zeros(0, np.int64)
    if isinstance(values, pa.ExtensionArray):
        return _measure_values(values.storage)
    if values.type in _BINARY_TYPES:
        lengths = pc.coalesce(pc.binary_length(values), to_arrow(np.zeros(1, np.int32))[0])
        return to_numpy(lengths).astype(np.int64) + _OFFSET_BYTES
    if isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):  # A map is a ListArray.
        if isinstance(values, pa.FixedSizeListArray):
            offsets = (values.offset + np.arange(len(values) + 1)) * values.type.list_size
        else:
            offsets = to_numpy(values.offsets)
        item_sizes = _measure_values(values.values[offsets[0] : offsets[-1]])
        list_sizes: I64 = np.diff(to_offsets(item_sizes)[offsets - offsets[0]])
        return list_sizes + _OFFSET_BYTES
    if isinstance(values, pa.StructArray):
        return sum(map(_measure_values, values.flatten()), np.zeros(len(values), np.int64))
    return np.full(len(values), values.nbytes // len(values))
