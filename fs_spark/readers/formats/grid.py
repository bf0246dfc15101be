"""The base class of the CSV and worksheet readers, which drops empty rows and repeated headers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.documents.cells import get_byte_sizes, to_cells, to_raw_cells
from fs_spark.readers.formats.base import Reader, RowBatch
from fs_spark.readers.inference.header import Header
from fs_spark.utils.arrays import BoolArray, filter_rows, take_rows, to_numpy, to_strings
from fs_spark.utils.errors import UserError, truncate_text

_MAX_BLANK_BYTES = 16  # A longer cell is not checked for being all whitespace.
_MAX_COMPARED_NAMES = 50


class GridReader(Reader):
    header: Header

    @property
    def dropped_counts(self) -> Mapping[str, int]:
        return {"row above the header": self.header.title_count, "empty row": self.header.empty_count}

    @property
    def has_header(self) -> bool:
        return self.header.cells is not None

    def to_json(self) -> dict[str, Any]:
        cells, width, title_count, empty_count = self.header
        header = {"written": cells, "width": width, "titles": title_count, "empty_rows": empty_count}
        return super().to_json() | {"header": header}

    def filter_data_rows(self, batch: RowBatch, file_name: str) -> RowBatch:
        is_empty = np.ones(len(batch.table), bool)
        for column in batch.table.itercolumns():
            if is_empty.any():
                is_empty &= _find_blank_cells(to_raw_cells(column))
        batch = batch._replace(is_grid=True).drop_rows(is_empty, "empty row")
        if self.header.cells is None:
            return batch
        columns = list(map(to_raw_cells, batch.table.columns[:_MAX_COMPARED_NAMES]))
        is_header = _find_repeated_headers(columns, self.header.cells[:_MAX_COMPARED_NAMES], file_name)
        return batch.drop_rows(is_header, "repeated header")


def _find_blank_cells(column: pa.Array) -> BoolArray:
    byte_sizes = get_byte_sizes(column)
    is_blank: BoolArray = byte_sizes == 0
    short_rows = np.flatnonzero(~is_blank & (byte_sizes <= _MAX_BLANK_BYTES))
    if len(short_rows):
        is_blank[short_rows] = to_numpy(pc.utf8_is_space(to_cells(take_rows(column, short_rows))))
    return is_blank


def _find_repeated_headers(columns: Sequence[pa.Array], header_cells: Sequence[str], file_name: str) -> BoolArray:
    """Return a mask of the header rows of concatenated files, which may differ in BOM, spaces and case."""
    names = [name.lower() for name in header_cells]
    extra_bytes = np.sum(list(map(get_byte_sizes, columns)), axis=0) - len("".join(header_cells).encode())
    mask: BoolArray = (extra_bytes >= 0) & (extra_bytes <= len("\ufeff".encode()) + len(names))

    def get_names(column: pa.Array) -> pa.Array:
        return pc.utf8_trim(pc.utf8_lower(to_cells(filter_rows(column, mask))), "\ufeff ")

    for column in columns:
        if mask.any():
            mask[mask] = to_numpy(pc.is_in(get_names(column), to_strings(names)))
    if mask.any():
        rows = [list(row) for row in zip(*(get_names(column).to_pylist() for column in columns), strict=True)]
        if reordered := [row for row in rows if row != names and sorted(row) == sorted(names)]:
            details = "with the columns in another order. Pass the concatenated files separately."
            raise UserError(f'{file_name} has a second header, "{truncate_text(", ".join(reordered[0]))}", {details}')
        mask[mask] = [row == names for row in rows]
    return mask
