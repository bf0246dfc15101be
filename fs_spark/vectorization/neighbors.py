"""Exact nearest-neighbor search by cosine or Minkowski distance."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.native import kernel
from fs_spark.scores.arithmetic import safe_divide
from fs_spark.utils import arrays, thresholds
from fs_spark.utils.arrays import F64, I64, U32, F64Matrix, FloatArray, take_rows, to_arrow, to_numpy
from fs_spark.vectorization.matrices import SparseMatrix, get_csr_structure, make_sparse

COSINE = 0.0  # the value of `power` that selects cosine distance
_DECIMALS = 9
_MIN_REMAINDER = 1e-3  # A difference below this fraction of its operands is inexact, so it is summed term by term.
_SORT_KEYS = [("query", "ascending"), ("distance", "ascending"), ("id", "ascending")]


class _CsrRows(NamedTuple):
    offsets: I64
    columns: U32
    values: F64

    @classmethod
    def from_matrix(cls, rows: SparseMatrix) -> "_CsrRows":
        return cls(*get_csr_structure(rows), rows.data)


def find_nearest(queries: SparseMatrix, rows: SparseMatrix, ids: pa.Array, power: float, k: int) -> pa.Table:
    """Return each query's `k` nearest rows, with the columns `query`, `distance`, `row` and `id`."""
    no_indices = pa.array([], pa.int64())
    best = pa.table({"query": no_indices, "distance": pa.array([], pa.float64()), "row": no_indices, "id": ids[:0]})
    max_distances = np.full(queries.shape[0], 1 - 10.0**-_DECIMALS if power == COSINE else np.finfo(float).max)
    max_distances[np.diff(queries.indptr) == 0] = -1  # A featureless query has no neighbors.
    for start, distances in _iter_distance_tiles(queries, rows, power):
        if start == 0 and len(distances) > k:
            max_distances = np.minimum(max_distances, np.partition(distances, k - 1, axis=0)[k - 1])
        tile_rows, query_rows = np.nonzero(distances <= max_distances)
        columns = map(to_arrow, (query_rows, distances[tile_rows, query_rows], start + tile_rows))
        best = keep_nearest([best, pa.table([*columns, take_rows(ids, start + tile_rows)], best.column_names)], k)
        kth_neighbors = arrays.filter_rows(best, compute_ranks(best) == k)
        max_distances[to_numpy(kth_neighbors["query"])] = to_numpy(kth_neighbors["distance"])
    return best


def zero_featureless_rows(rows: SparseMatrix, empty_vector: SparseMatrix) -> SparseMatrix:
    """Zero the rows of featureless texts, which some projections map to `empty_vector` instead of 0."""
    if not empty_vector.nnz:
        return rows
    dense = rows.toarray()
    is_featureless = np.isclose(dense, empty_vector.toarray(), rtol=0, atol=1e-12).all(axis=1, keepdims=True)
    return make_sparse(dense * ~is_featureless)


def keep_nearest(tables: Iterable[pa.Table], k: int) -> pa.Table:
    """Keep each query's `k` nearest rows. Ties go to the lower id, so the result is independent of partitioning."""
    table = pa.concat_tables(tables)
    table = table.take(pc.sort_indices(table, _SORT_KEYS))
    return arrays.filter_rows(table, compute_ranks(table) <= k)


def compute_ranks(neighbors: pa.Table) -> I64:
    return 1 + arrays.enumerate_groups(np.bincount(to_numpy(neighbors["query"])))


def _iter_distance_tiles(queries: SparseMatrix, rows: SparseMatrix, power: float) -> Iterator[tuple[int, FloatArray]]:
    """Yield each tile's first row and its (rows, queries) distances. Only terms common to both vectors are read."""
    queries_by_term = _CsrRows.from_matrix(queries.T.tocsr())
    tile_size = max(1, thresholds.DISTANCE_TILE_CELLS // queries.shape[0])
    query_norms, row_norms = (abs(matrix).power(power or 2).sum(axis=1) for matrix in (queries, rows))  # sum |x|^p
    scratch = np.zeros(queries.shape[1])
    for start in range(0, rows.shape[0], tile_size):
        tile = _CsrRows.from_matrix(rows[start : start + tile_size])
        tile_norms = row_norms[start : start + tile_size, np.newaxis]
        overlaps = np.zeros((len(tile_norms), queries.shape[0]))
        _add_overlaps(tile, queries_by_term, np.array([power]), overlaps)
        if power == COSINE:
            distances = (1 - safe_divide(overlaps, np.sqrt(tile_norms * query_norms))).clip(min=0)
        else:
            norm_sums = tile_norms + query_norms
            power_sums = norm_sums - overlaps
            pairs = np.argwhere(power_sums < _MIN_REMAINDER * norm_sums).ravel()
            _sum_differences(tile, _CsrRows.from_matrix(queries), pairs, np.array([power]), scratch, power_sums)
            distances = power_sums ** (1 / power)
            distances[tile_norms[:, 0] == 0] = np.inf
        yield start, distances.round(_DECIMALS)


@kernel
def _add_overlaps(rows: _CsrRows, by_term: _CsrRows, powers: F64, overlaps: F64Matrix) -> int:
    power = powers[0]
    for row in range(len(rows.offsets) - 1):
        for entry in range(rows.offsets[row], rows.offsets[row + 1]):
            term, a = rows.columns[entry], rows.values[entry]
            for posting in range(by_term.offsets[term], by_term.offsets[term + 1]):
                query, b = by_term.columns[posting], by_term.values[posting]
                if power == 0:
                    overlaps[row, query] += a * b
                elif power == 2:
                    overlaps[row, query] += 2 * a * b
                else:
                    overlaps[row, query] += abs(a) ** power + abs(b) ** power - abs(a - b) ** power
    return 0


@kernel
def _sum_differences(rows: _CsrRows, queries: _CsrRows, pairs: I64, powers: F64, scratch: F64, sums: F64Matrix) -> int:
    """Set sums[row, query] to sum |a - b|^power for each row and query in `pairs`. `scratch` is left all zeros."""
    for index in range(0, len(pairs), 2):
        row, query = pairs[index], pairs[index + 1]
        total = 0.0
        for entry in range(queries.offsets[query], queries.offsets[query + 1]):
            scratch[queries.columns[entry]] = queries.values[entry]
        for entry in range(rows.offsets[row], rows.offsets[row + 1]):
            total += abs(rows.values[entry] - scratch[rows.columns[entry]]) ** powers[0]
            scratch[rows.columns[entry]] = 0
        for entry in range(queries.offsets[query], queries.offsets[query + 1]):
            total += abs(scratch[queries.columns[entry]]) ** powers[0]
            scratch[queries.columns[entry]] = 0
        sums[row, query] = total
    return 0
