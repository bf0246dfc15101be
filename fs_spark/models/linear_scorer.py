"""A linear model in term-major layout, so that scoring a document reads only the coefficients of its terms."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fs_spark.native import LANES_BYTES, add_scaled, inlined, kernel, load_lanes, store_lanes
from fs_spark.utils.arrays import F64, I64, U32, F64Matrix, FloatArray
from fs_spark.vectorization.matrices import make_csr
from fs_spark.vectorization.training_set import Parameters

_LANE_COUNT = LANES_BYTES // 8


class LinearScorer(NamedTuple):
    """Term t has coefficients[offsets[t] : offsets[t + 1]]: one per class or, if sparse, one per entry of `classes`."""

    offsets: I64
    classes: U32
    coefficients: F64
    scales: F64Matrix  # the global weights: (terms, 1) or (terms, classes)
    intercepts: F64
    cosine: int
    products: F64  # if dense, a row per term: coefficients x scales, then the squared scales

    @classmethod
    def from_parameters(cls, parameters: Parameters, scales: FloatArray, cosine: bool) -> "LinearScorer":
        intercepts = np.array(parameters["intercepts"], float)
        width = scales.shape[1]
        if "coefficients" in parameters:
            offsets = np.arange(width + 1, dtype=np.int64) * len(intercepts)
            classes = np.zeros(0)
            values = parameters["coefficients"].T.ravel()
            products = _interleave_products(parameters["coefficients"], np.asarray(scales, float))
        else:
            by_term = make_csr(parameters["offsets"], parameters["columns"], parameters["values"], width).tocsc()
            offsets = by_term.indptr.astype(np.int64)
            classes, values = by_term.indices, by_term.data
            products = np.zeros(0)
        term_scales = np.ascontiguousarray(scales.T, float)
        return cls(
            offsets, classes.astype(np.uint32), np.asarray(values, float), term_scales, intercepts, cosine, products
        )

    def compute_scores(self, offsets: I64, terms: U32, local_weights: F64) -> FloatArray:
        scores = np.empty((len(offsets) - 1, len(self.intercepts)))
        _score_rows(self, offsets, terms, local_weights, np.empty((2, len(self.intercepts) + _LANE_COUNT)), scores)
        return scores

    def get_scales(self, terms: NDArray[Any], classes: NDArray[Any]) -> FloatArray:
        """Return the global weight of each (term, class) pair. If `scales` has one column, all classes share it."""
        return np.asarray(self.scales[terms, classes % self.scales.shape[1]])

    def get_coordinates(self) -> tuple[I64, I64]:
        """Return the term index and the class index of each coefficient."""
        terms = np.repeat(np.arange(len(self.scales)), np.diff(self.offsets))
        return terms, self.classes.astype(np.int64) if self.is_sparse else np.arange(len(terms)) % len(self.intercepts)

    @property
    def is_sparse(self) -> bool:
        return len(self.classes) == len(self.coefficients)


def _interleave_products(coefficients: FloatArray, scales: FloatArray) -> F64:
    """Return `LinearScorer.products` for the (classes, terms) `coefficients` and their `scales`."""
    class_count, term_count = coefficients.shape
    width = class_count + len(scales)
    products = np.zeros(term_count * width + _LANE_COUNT)  # The last row's lanes extend past its end.
    rows = products[:-_LANE_COUNT].reshape(term_count, width)
    rows[:, :class_count], rows[:, class_count:] = (coefficients * scales).T, (scales * scales).T
    return products


@kernel
def _score_rows(
    scorer: LinearScorer, offsets: I64, terms: U32, weights: F64, totals: F64Matrix, scores: F64Matrix
) -> int:
    sums, squares = totals[0], totals[1]
    stride = np.uint64(scorer.scales.shape[1] > 1)  # With one weight for all classes, every class reads index 0.
    for row in range(len(scores)):
        sums[:], squares[:] = 0, 0
        row_terms, row_weights = terms[offsets[row] : offsets[row + 1]], weights[offsets[row] : offsets[row + 1]]
        if len(scorer.products):
            _sum_dense(scorer, row_terms, row_weights, stride, sums, squares)
        else:
            _sum_sparse(scorer, row_terms, row_weights, stride, sums, squares)
        for column in range(np.uint64(scores.shape[1])):
            squared_norm = squares[column * stride]
            norm = np.sqrt(squared_norm) if scorer.cosine and squared_norm > 0 else 1.0
            scores[row, column] = sums[column] / norm + scorer.intercepts[column]
    return 0


@inlined
def _sum_dense(scorer: LinearScorer, terms: U32, weights: F64, stride: np.uint64, sums: F64, squares: F64) -> None:
    """Sum a few classes at a time, in registers. Lanes past the last class sum values that nothing reads."""
    class_count = len(scorer.intercepts)
    width = np.uint64(class_count + scorer.scales.shape[1])
    for first_class in range(0, class_count, _LANE_COUNT):
        sum_column = np.uint64(first_class)
        square_column = np.uint64(class_count) + sum_column * stride
        sum_lanes, square_lanes = load_lanes(sums, sum_column), load_lanes(squares, sum_column)
        for entry in range(np.uint64(len(terms))):
            start, weight = terms[entry] * width, weights[entry]
            sum_lanes = add_scaled(sum_lanes, load_lanes(scorer.products, start + sum_column), weight)
            square_lanes = add_scaled(square_lanes, load_lanes(scorer.products, start + square_column), weight * weight)
        store_lanes(sums, sum_column, sum_lanes)
        store_lanes(squares, sum_column, square_lanes)


@inlined
def _sum_sparse(scorer: LinearScorer, terms: U32, weights: F64, stride: np.uint64, sums: F64, squares: F64) -> None:
    for entry in range(np.uint64(len(terms))):
        term, weight = terms[entry], weights[entry]
        scales = scorer.scales[term]
        for scale_index in range(len(scales)):
            squares[scale_index] += (weight * scales[scale_index]) * (weight * scales[scale_index])
        for index in range(np.uint64(scorer.offsets[term]), np.uint64(scorer.offsets[term + 1])):
            class_index = np.uint64(scorer.classes[index])
            sums[class_index] += weight * scales[class_index * stride] * scorer.coefficients[index]
