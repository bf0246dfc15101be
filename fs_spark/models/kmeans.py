"""Spherical k-means over blocks."""

import functools
from typing import Any, NamedTuple

import numpy as np

from fs_spark.engine import Dataset, make_local_dataset
from fs_spark.native import LANES_BYTES, add_scaled, inlined, kernel, load_lanes, store_lanes, to_signed
from fs_spark.utils.arrays import F64, U32, F64Matrix, FloatArray
from fs_spark.vectorization.matrices import (
    CompactRows,
    SparseMatrix,
    encode_one_hot,
    make_csr,
    make_sparse,
    normalize_rows,
)

MAX_ITERATIONS = 50
_ZERO_VECTOR_COSINE = 2.0  # a sentinel above any real cosine
_TILE_WIDTH = 2 * LANES_BYTES // 8  # A term's values then fill one cache line.
_TOLERANCE = 1e-4  # Iteration stops when the relative gain in mean cosine is at most this.


class Assignment(NamedTuple):
    clusters: U32
    cosines: F64  # with the cluster's center
    inverse_norms: F64  # of the scaled rows


class _TiledCenters:
    """The scaled centers in tiles of (terms, `_TILE_WIDTH` clusters), each small enough for the CPU cache.

    They are pickled as a sparse matrix, since a cluster lacks many terms.
    """

    def __init__(self, centers: FloatArray | SparseMatrix, scale: FloatArray) -> None:
        self._centers = centers if isinstance(centers, np.ndarray) else centers.toarray()
        self.scale = scale
        self.cluster_count = len(self._centers)

    @functools.cached_property
    def tiles(self) -> F64Matrix:
        tiles = np.zeros((-(-self.cluster_count // _TILE_WIDTH), len(self.scale), _TILE_WIDTH))
        for tile, first in zip(tiles, range(0, self.cluster_count, _TILE_WIDTH), strict=True):
            centers = self._centers[first : first + _TILE_WIDTH]
            tile[:, : len(centers)] = (centers * self.scale).T
        return tiles.reshape(len(tiles), -1)

    def __reduce__(self) -> tuple[Any, ...]:
        return _TiledCenters, (make_sparse(self._centers), self.scale)


class _Outlier(NamedTuple):
    """A document and its cosine with its center. The one with the lowest cosine reseeds an empty cluster."""

    cosine: float = _ZERO_VECTOR_COSINE
    columns: tuple[int, ...] = ()
    values: tuple[float, ...] = ()


class StepResult(NamedTuple):
    sizes: FloatArray
    sums: FloatArray | SparseMatrix  # of each cluster's unit vectors; dense in the result of `run_step`
    objective: float  # the sum of the cosines
    outlier: _Outlier

    def merge(self, other: "StepResult") -> "StepResult":
        outlier = min(self.outlier, other.outlier)
        return StepResult(self.sizes + other.sizes, self.sums + other.sums, self.objective + other.objective, outlier)


def assign_clusters(
    rows: CompactRows, centers: FloatArray, scale: FloatArray, biases: FloatArray | None = None
) -> Assignment:
    """Assign each row, multiplied by `scale` and normalized, to the center with the highest cosine plus bias."""
    return _assign_to_centers(rows, _TiledCenters(centers, scale), biases)


def _assign_to_centers(rows: CompactRows, centers: _TiledCenters, biases: FloatArray | None) -> Assignment:
    row_count = len(rows.offsets) - 1
    result = Assignment(np.zeros(row_count, np.uint32), np.zeros(row_count), np.zeros(row_count))
    biases = np.zeros(centers.cluster_count) if biases is None else biases
    _assign_rows(rows, centers.tiles, centers.scale, biases, np.zeros(_TILE_WIDTH), result)
    return result


def _sum_clusters(
    rows: CompactRows, scale: FloatArray, assignment: Assignment, cluster_count: int
) -> FloatArray | SparseMatrix:
    """Sum each cluster's unit vectors. The result is sparse if a dense one would be larger than `rows`."""
    if cluster_count * len(scale) <= len(rows.values):
        sums = np.zeros((cluster_count, len(scale)))
        _add_rows(rows, scale, assignment, sums)
        return sums
    row_indices = np.arange(len(assignment.clusters), dtype=np.int32)
    cells = (assignment.clusters.view(np.int32), row_indices)
    membership = make_sparse((assignment.inverse_norms, cells), shape=(cluster_count, len(row_indices)))
    values = rows.values * scale[rows.columns]
    return membership @ make_csr(rows.offsets, rows.columns.view(np.int32), values, len(scale))


def run_step(
    blocks: Dataset[CompactRows], centers: FloatArray, scale: FloatArray, biases: FloatArray | None = None
) -> StepResult:
    cluster_count = len(centers)
    tiled_centers = _TiledCenters(centers, scale)

    def process_block(rows: CompactRows) -> StepResult:
        assignment = _assign_to_centers(rows, tiled_centers, biases)
        clusters, cosines, _ = assignment
        sums = _sum_clusters(rows, scale, assignment, cluster_count)
        outlier = _Outlier()
        if len(cosines):
            row = cosines.argmin()
            entries = slice(rows.offsets[row], rows.offsets[row + 1])
            columns, values = rows.columns[entries].tolist(), rows.values[entries].tolist()
            outlier = _Outlier(float(cosines[row]), tuple(columns), tuple(values))
        sizes = np.bincount(clusters, minlength=cluster_count).astype(float)
        return StepResult(sizes, sums, float(cosines[cosines < _ZERO_VECTOR_COSINE].sum()), outlier)

    result = blocks.map(process_block).reduce(StepResult.merge)
    return result if isinstance(result.sums, np.ndarray) else result._replace(sums=result.sums.toarray())


def refine_centers(
    blocks: Dataset[CompactRows], centers: FloatArray, scale: FloatArray, iterations: int = MAX_ITERATIONS
) -> tuple[FloatArray, float]:
    """Run Lloyd's algorithm. Return the centers and the objective, which is the sum of the cosines."""
    objective = -np.inf
    for _ in range(iterations):
        result = run_step(blocks, centers, scale)
        empty_clusters = np.flatnonzero(~result.sums.any(axis=1))
        cosine, columns, values = result.outlier
        needs_reseed = len(empty_clusters) > 0 and cosine < 1 - 1e-6
        if needs_reseed:
            result.sums[empty_clusters[0], list(columns)] = np.array(values) * scale[list(columns)]
        centers = normalize_rows(result.sums)
        previous_objective, objective = objective, result.objective
        if objective - previous_objective <= _TOLERANCE * abs(objective) and not needs_reseed:
            break
    return centers, objective


def fit_predict(vectors: SparseMatrix, cluster_count: int, run_count: int, rng: np.random.Generator) -> U32:
    """Return each vector's cluster in the best of `run_count` runs."""
    centers, _ = fit_centers(vectors, cluster_count, run_count, rng)
    return assign_clusters(CompactRows.from_matrix(vectors), centers, np.ones(vectors.shape[1])).clusters


def fit_centers(
    vectors: SparseMatrix, cluster_count: int, run_count: int, rng: np.random.Generator
) -> tuple[FloatArray, float]:
    """Return the centers and the objective of the best of `run_count` runs, each initialized by k-means++."""
    rows = CompactRows.from_matrix(vectors)
    scale = np.ones(vectors.shape[1])
    initial = make_local_dataset(
        *(_init_centers(vectors, cluster_count, rng) for _ in range(run_count)), thread_count=None
    )
    runs = initial.map(lambda centers: refine_centers(make_local_dataset(rows), centers, scale)).collect()
    return max(runs, key=lambda run: round(run[1], 6))


def compute_centers(vectors: SparseMatrix, assignments: U32, cluster_count: int) -> FloatArray:
    return normalize_rows((encode_one_hot(assignments, cluster_count).T @ vectors).toarray())


def _init_centers(vectors: SparseMatrix, cluster_count: int, rng: np.random.Generator) -> FloatArray:
    distances = (np.diff(vectors.indptr) > 0).astype(float)
    centers = np.zeros((cluster_count, vectors.shape[1]))
    for center in centers:
        if distances.sum() > 1e-9:
            center[:] = vectors[[rng.choice(len(distances), p=distances / distances.sum())]].toarray()
            distances = np.minimum(distances, np.maximum(1 - vectors @ center, 0))
    return centers


@kernel
def _assign_rows(
    rows: CompactRows, tiles: F64Matrix, scale: F64, biases: F64, products: F64, result: Assignment
) -> int:
    best_products = result.cosines
    for row in range(len(result.clusters)):
        squared_norm = 0.0
        for entry in range(np.uint64(rows.offsets[row]), np.uint64(rows.offsets[row + 1])):
            value = rows.values[entry] * scale[rows.columns[entry]]
            squared_norm += value * value
        result.inverse_norms[row] = 1 / np.sqrt(squared_norm) if squared_norm > 0 else 0.0
    for tile in range(len(tiles)):
        first_cluster = tile * _TILE_WIDTH
        for row in range(len(result.clusters)):
            _multiply_tile(rows, row, tiles[tile], products)
            best, best_product = to_signed(result.clusters[row]), best_products[row] if tile else products[0]
            for cluster in range(first_cluster, min(first_cluster + _TILE_WIDTH, len(biases))):
                product = products[cluster - first_cluster]
                if (product - best_product) * result.inverse_norms[row] > biases[best] - biases[cluster]:
                    best, best_product = cluster, product
            result.clusters[row], best_products[row] = best, best_product
    for row in range(len(result.clusters)):
        inverse_norm = result.inverse_norms[row]
        result.cosines[row] = best_products[row] * inverse_norm if inverse_norm else _ZERO_VECTOR_COSINE
    return 0


@inlined
def _multiply_tile(rows: CompactRows, row: int, tile: F64, products: F64) -> None:
    products[:] = 0
    half_width = np.uint64(_TILE_WIDTH // 2)
    low_sums = high_sums = load_lanes(products, half_width)
    for entry in range(np.uint64(rows.offsets[row]), np.uint64(rows.offsets[row + 1])):
        start, value = rows.columns[entry] * np.uint64(_TILE_WIDTH), np.float64(rows.values[entry])
        low_sums = add_scaled(low_sums, load_lanes(tile, start), value)
        high_sums = add_scaled(high_sums, load_lanes(tile, start + half_width), value)
    store_lanes(products, np.uint64(0), low_sums)
    store_lanes(products, half_width, high_sums)


@kernel
def _add_rows(rows: CompactRows, scale: F64, assignment: Assignment, sums: F64Matrix) -> int:
    for row in range(len(assignment.clusters)):
        cluster = assignment.clusters[row]
        inverse_norm = assignment.inverse_norms[row]
        for entry in range(np.uint64(rows.offsets[row]), np.uint64(rows.offsets[row + 1])):
            term = rows.columns[entry]
            sums[cluster, term] += rows.values[entry] * scale[term] * inverse_norm
    return 0
