"""One block's terms of the objective and of its derivatives, for many classes in one pass."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fs_spark.models.objective import evaluate_loss
from fs_spark.native import LANE_COUNT, kernel
from fs_spark.utils.arrays import F32, F64, F32Matrix, FloatArray, U8Matrix
from fs_spark.vectorization.packed_rows import DenseOperand, PackedRows, add_outer_product, allocate_lanes, multiply_row


class LossBlock(NamedTuple):
    """Documents, with a column in each matrix for each class being fitted."""

    rows: PackedRows  # the local weights
    inverse_norms: F32Matrix
    is_positive: U8Matrix
    costs: F64
    loss: int

    @classmethod
    def from_rows(
        cls, rows: PackedRows, is_positive: U8Matrix, costs: F64, loss: int, scales: FloatArray | None
    ) -> "LossBlock":
        """`scales` has the (terms, classes) global weights if the vectors are normalized, and is None otherwise."""
        inverse_norms = np.ones(is_positive.shape, np.float32)
        if scales is not None:
            operand = DenseOperand.from_matrix(scales**2)
            _fill_inverse_norms(rows, operand, allocate_lanes(operand.width), inverse_norms)
        return cls(rows, inverse_norms, is_positive, costs, loss)

    def take_classes(self, columns: Sequence[int]) -> "LossBlock":
        return self._replace(
            inverse_norms=self.inverse_norms.take(columns, axis=1), is_positive=self.is_positive.take(columns, axis=1)
        )


class LossSums(NamedTuple):
    """The matrices are (terms + 1, classes), with the intercept last."""

    losses: FloatArray
    gradient: FloatArray
    curvature: FloatArray  # the Hessian's diagonal; no rows if it was not requested


class _Sums(NamedTuple):
    losses: F64
    gradient: DenseOperand
    curvature: DenseOperand
    row_curvatures: F32Matrix  # the second derivative of each document's weighted loss


class _RowBuffers(NamedTuple):
    products: F32
    slopes: F32
    curvatures: F32

    @classmethod
    def allocate(cls, width: int) -> "_RowBuffers":
        return cls(allocate_lanes(width), allocate_lanes(width), allocate_lanes(width))


def sum_losses(block: LossBlock, coefficients: DenseOperand, with_curvature: bool) -> tuple[LossSums, F32Matrix]:
    """Return the sums, and each document's curvature for each class if `with_curvature`."""
    row_count, width = coefficients.to_matrix().shape
    sums = _Sums(
        np.zeros(width),
        DenseOperand.allocate(row_count, width),
        DenseOperand.allocate(row_count * with_curvature, width),
        np.zeros((len(block.costs) * with_curvature, width), np.float32),
    )
    intercepts = np.zeros((2, width))  # Every document adds to these, so float32 would lose precision.
    _sum_losses(block, coefficients, with_curvature, _RowBuffers.allocate(width), sums, *intercepts)
    gradient, curvature = sums.gradient.to_matrix(), sums.curvature.to_matrix()
    gradient[-1] = intercepts[0]
    curvature[-1:] = intercepts[1]
    return LossSums(sums.losses, gradient, curvature), sums.row_curvatures


def multiply_hessian(block: LossBlock, row_curvatures: F32, vectors: F32Matrix) -> F32Matrix:
    """Return the Hessian of the loss of the block's one class times `vectors`, which is (terms + 1, n)."""
    totals = DenseOperand.allocate(*vectors.shape)
    buffers = _RowBuffers.allocate(totals.width)
    operand = DenseOperand.from_matrix(vectors)
    _multiply_hessian(block.rows, block.inverse_norms.ravel(), row_curvatures, operand, buffers, totals)
    return totals.to_matrix()


@kernel
def _fill_inverse_norms(rows: PackedRows, squared_scales: DenseOperand, products: F32, inverse_norms: F32Matrix) -> int:
    for row in range(len(inverse_norms)):
        multiply_row(rows, row, True, squared_scales, products)
        for column in range(squared_scales.width):
            inverse_norms[row, column] = 1 / math.sqrt(np.float64(products[column])) if products[column] > 0 else 0
    return 0


@kernel
def _sum_losses(
    block: LossBlock,
    coefficients: DenseOperand,
    with_curvature: int,
    buffers: _RowBuffers,
    sums: _Sums,
    intercept_slopes: F64,
    intercept_curvatures: F64,
) -> int:
    intercepts = coefficients.values[len(coefficients.values) - LANE_COUNT - coefficients.width :]
    for row in range(len(block.costs)):
        multiply_row(block.rows, row, False, coefficients, buffers.products)
        for column in range(coefficients.width):
            inverse_norm = np.float64(block.inverse_norms[row, column])
            sign = 2.0 * block.is_positive[row, column] - 1
            margin = sign * (buffers.products[column] * inverse_norm + intercepts[column])
            loss, slope, curvature = evaluate_loss(block.loss, margin)
            slope, curvature = slope * sign * block.costs[row], curvature * block.costs[row]
            sums.losses[column] += loss * block.costs[row]
            intercept_slopes[column] += slope
            buffers.slopes[column] = slope * inverse_norm
            if with_curvature:
                intercept_curvatures[column] += curvature
                buffers.curvatures[column] = curvature * inverse_norm * inverse_norm
                sums.row_curvatures[row, column] = curvature
        add_outer_product(block.rows, row, False, buffers.slopes, sums.gradient)
        if with_curvature:
            add_outer_product(block.rows, row, True, buffers.curvatures, sums.curvature)
    return 0


@kernel
def _multiply_hessian(
    rows: PackedRows,
    inverse_norms: F32,
    row_curvatures: F32,
    vectors: DenseOperand,
    buffers: _RowBuffers,
    totals: DenseOperand,
) -> int:
    intercept_offset = len(vectors.values) - LANE_COUNT - vectors.width
    for row in range(len(row_curvatures)):
        if row_curvatures[row] > 0:
            multiply_row(rows, row, False, vectors, buffers.products)
            for column in range(vectors.width):
                product = buffers.products[column] * inverse_norms[row] + vectors.values[intercept_offset + column]
                totals.values[intercept_offset + column] += product * row_curvatures[row]
                buffers.slopes[column] = product * row_curvatures[row] * inverse_norms[row]
            add_outer_product(rows, row, False, buffers.slopes, totals)
    return 0
