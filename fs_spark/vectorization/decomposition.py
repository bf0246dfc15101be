"""Truncated SVD and PCA of a sparse matrix that is stored in blocks."""

from typing import NamedTuple

import numpy as np

from fs_spark.engine import Dataset
from fs_spark.scores.arithmetic import safe_divide
from fs_spark.utils.arrays import FloatArray
from fs_spark.vectorization.matrices import SparseMatrix, normalize_rows

_OVERSAMPLING = 10
# A large matrix gets the usual few passes of a randomized SVD. A small one iterates until it converges.
_MIN_PASSES, _MAX_PASSES = 6, 500
_OPERATION_BUDGET = 500_000_000
_TOLERANCE = 1e-9
_STEP_COUNT, _BATCH_SIZE, _LEARNING_RATE = 300, 1_000, 0.5  # for Hebbian PCA


class Decomposition(NamedTuple):
    components: FloatArray  # (columns, dimensions)
    singular_values: FloatArray
    mean: FloatArray  # zero unless centered


def compute_svd(blocks: Dataset[SparseMatrix], dimensions: int, center: bool, seed: int) -> Decomposition:
    """Run subspace iteration on X'X (Halko, Martinsson and Tropp 2011). A pass is one product with every block."""
    row_count, entry_count, column_sums = blocks.map(lambda x: (x.shape[0], x.nnz, x.sum(axis=0))).sum()
    mean = column_sums / row_count * center
    dimensions = min(dimensions, len(mean), row_count)
    basis_size = min(dimensions + _OVERSAMPLING, len(mean))
    operations_per_pass = basis_size * (entry_count + len(mean) * basis_size) + 1
    pass_count = np.clip(_OPERATION_BUDGET // operations_per_pass, _MIN_PASSES, _MAX_PASSES)
    image = np.random.default_rng(seed).standard_normal((len(mean), basis_size))
    for _ in range(pass_count):
        basis = _orthonormalize(image)
        image = _multiply_gram(blocks, basis)
        if center:
            image -= row_count * np.outer(mean, mean @ basis)
        eigenvalues, rotation = np.linalg.eigh(basis.T @ image)
        eigenvalues = np.maximum(eigenvalues[::-1][:dimensions], 0)
        rotation = rotation[:, ::-1][:, :dimensions]
        if pass_count > _MIN_PASSES:
            residual = image @ rotation - basis @ rotation * eigenvalues
            if np.abs(residual).max() <= _TOLERANCE * eigenvalues[0]:
                break
    return Decomposition(flip_signs(basis @ rotation), np.sqrt(eigenvalues), mean)


def flip_signs(components: FloatArray) -> FloatArray:
    """Flip each component so that its entry of largest magnitude is positive."""
    largest = components[np.abs(components).round(10).argmax(axis=0), np.arange(components.shape[1])]
    return components * np.where(largest < 0, -1, 1)


def _multiply_gram(blocks: Dataset[SparseMatrix], basis: FloatArray) -> FloatArray:
    return np.asarray(blocks.map(lambda x: x.T @ (x @ basis)).sum())


def _orthonormalize(columns: FloatArray) -> FloatArray:
    # Cholesky QR is several times faster than Householder QR on a tall matrix, but needs independent columns.
    gram = columns.T @ columns
    if np.linalg.cond(gram) < 1e6:
        return columns @ np.linalg.inv(np.linalg.cholesky(gram)).T
    return np.ascontiguousarray(np.linalg.qr(columns)[0])


def fit_hebbian_pca(rows: SparseMatrix, dimensions: int, seed: int) -> tuple[FloatArray, FloatArray]:
    """Return the components, as columns, and the mean. Each step is v += rate y (x - the partial reconstruction)."""
    rng = np.random.default_rng(seed)
    row_count, width = rows.shape
    mean = rows.mean(axis=0)
    components = normalize_rows(rng.standard_normal((min(dimensions, row_count, width), width))).T
    for step in range(_STEP_COUNT):
        batch = rows if row_count <= _BATCH_SIZE else rows[rng.choice(row_count, _BATCH_SIZE, replace=False)]
        outputs = batch @ components - mean @ components
        products = outputs.T @ outputs
        update = batch.T @ outputs - np.outer(mean, outputs.sum(axis=0)) - components @ np.triu(products)
        # Each rate is relative to its component's variance, and decays so that the mini-batch noise averages out.
        rates = safe_divide(_LEARNING_RATE * min(1, 2 * (1 - step / _STEP_COUNT)), np.diag(products))
        components = normalize_rows((components + update * rates).T).T
    return flip_signs(np.ascontiguousarray(components)), mean
