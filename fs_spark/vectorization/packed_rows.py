"""A sparse matrix in 4 bytes per entry, and the SIMD products of one row with a dense matrix."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fs_spark.counting.packed_counts import ENTRY_BITS
from fs_spark.native import LANE_COUNT, add_scaled, inlined, load_lanes, store_lanes
from fs_spark.utils.arrays import F32, I64, U32
from fs_spark.vectorization.matrices import CompactRows, SparseMatrix


class PackedRows(NamedTuple):
    """A CSR matrix. An entry has its column in the low `column_bits` bits, and an index into `values` in the others.

    If `column_bits` is `ENTRY_BITS`, `values` has one element per entry instead.
    """

    offsets: I64
    entries: U32
    column_bits: int
    values: F32

    @classmethod
    def from_matrix(cls, matrix: SparseMatrix) -> "PackedRows":
        offsets, columns, values = CompactRows.from_matrix(matrix)
        return cls(offsets, columns, ENTRY_BITS, values)


class DenseOperand(NamedTuple):
    """A row-major matrix with a row per sparse column. `values` is padded, since a SIMD load may pass the last row."""

    values: F32
    width: int

    @classmethod
    def allocate(cls, row_count: int, width: int) -> "DenseOperand":
        """Align the rows, so that one of `LANE_COUNT` values is within one cache line."""
        values = np.zeros(row_count * width + 2 * LANE_COUNT, np.float32)
        start = -values.ctypes.data // values.itemsize % LANE_COUNT
        return cls(values[start : start + row_count * width + LANE_COUNT], width)

    @classmethod
    def from_matrix(cls, matrix: NDArray[Any]) -> "DenseOperand":
        operand = cls.allocate(*matrix.shape)
        operand.to_matrix()[:] = matrix
        return operand

    def to_matrix(self) -> NDArray[Any]:
        return self.values[:-LANE_COUNT].reshape(-1, self.width)


def allocate_lanes(width: int) -> F32:
    """Return zeros for one row of a product, padded to whole SIMD registers."""
    return np.zeros(width + -width % LANE_COUNT, np.float32)


@inlined
def multiply_row(rows: PackedRows, row: int, is_squared: bool, operand: DenseOperand, products: F32) -> None:
    """Set `products` to the row, or to its elementwise square, times `operand`. The padding gets arbitrary values."""
    products[:] = 0
    width = np.uint64(operand.width)
    for lane in range(0, operand.width, LANE_COUNT):
        total = load_lanes(products, lane)
        for entry in range(np.uint64(rows.offsets[row]), np.uint64(rows.offsets[row + 1])):
            column, value = _read_entry(rows, entry, is_squared)
            total = add_scaled(total, load_lanes(operand.values, column * width + np.uint64(lane)), value)
        store_lanes(products, lane, total)


@inlined
def add_outer_product(rows: PackedRows, row: int, is_squared: bool, factors: F32, totals: DenseOperand) -> None:
    """Add the outer product of the row and `factors` to `totals`. The padding of `factors` must be 0."""
    width = np.uint64(totals.width)
    for lane in range(0, totals.width, LANE_COUNT):
        has_nonzero = False
        for index in range(lane, lane + LANE_COUNT):
            has_nonzero |= factors[index] != 0
        if has_nonzero:  # Most documents are outside most classes' margins.
            lanes = load_lanes(factors, lane)
            for entry in range(np.uint64(rows.offsets[row]), np.uint64(rows.offsets[row + 1])):
                column, value = _read_entry(rows, entry, is_squared)
                offset = column * width + np.uint64(lane)
                store_lanes(totals.values, offset, add_scaled(load_lanes(totals.values, offset), lanes, value))


@inlined
def _read_entry(rows: PackedRows, entry: int, is_squared: bool) -> tuple[np.uint64, np.float32]:
    packed, column_bits = np.uint64(rows.entries[entry]), np.uint64(rows.column_bits)
    value = rows.values[entry if rows.column_bits == ENTRY_BITS else packed >> column_bits]
    return packed & (np.uint64(1) << column_bits) - np.uint64(1), value * value if is_squared else value
