"""An approximate inverse Hessian of one class: the corpus's diagonal, and a sample's leading eigenvectors."""

from typing import NamedTuple

import numpy as np

from fs_spark.models.loss_sums import LossBlock, multiply_hessian, sum_losses
from fs_spark.utils.arrays import F32, F32Matrix, FloatArray
from fs_spark.vectorization.packed_rows import DenseOperand

_RANK = 16
# The n-grams of one phrase have a large diagonal, but their differences have a curvature of 1. Dividing by the whole
# diagonal would make those directions the slowest to converge.
_DIAGONAL_EXPONENT = 0.6
_MIN_RELATIVE_EIGENVALUE = 1e-6


class Preconditioner(NamedTuple):
    """The matrix S (I - V diag(`reductions`) V') S, where S is diag(`scale`) and V is `eigenvectors`."""

    scale: F32
    eigenvectors: F32Matrix
    reductions: F32

    @classmethod
    def from_sample(cls, sample: LossBlock, term_scale: F32, weights: F32, diagonal: F32) -> "Preconditioner":
        """`sample` has one class. `diagonal` is that of the whole corpus's Hessian at `weights`, intercept last."""
        _, row_curvatures = sum_losses(sample, DenseOperand.from_matrix((weights * term_scale)[:, np.newaxis]), True)
        # Every document has the intercept, so this makes the sample's total curvature that of the corpus.
        row_curvatures *= (diagonal[-1] - 1) / max(row_curvatures.sum(), 1e-9)
        scale = diagonal ** np.float32(-_DIAGONAL_EXPONENT / 2)
        column_scale = (scale * term_scale)[:, np.newaxis]

        def multiply(vectors: F32Matrix) -> F32Matrix:
            return column_scale * multiply_hessian(sample, row_curvatures.ravel(), column_scale * vectors)

        # A randomized Nyström approximation (Halko, Martinsson and Tropp 2011), after one power iteration.
        random_vectors = np.random.default_rng(0).random((len(scale), _RANK), np.float32) - np.float32(0.5)
        basis, _ = _orthonormalize(multiply(random_vectors))
        if not basis.shape[1]:  # No document of the sample is inside the margin.
            return cls(scale, basis, np.zeros(0, np.float32))
        products = multiply(basis)
        eigenvectors, eigenvalues = _orthonormalize(products @ _compute_inverse_root(basis.T @ products)[0])
        floor = max(float(eigenvalues.min()), 1.0)  # The leading eigenvalues are reduced to this, and the rest kept.
        reductions = 1 - floor / np.maximum(eigenvalues, floor)
        return cls(scale / np.float32(np.sqrt(floor)), eigenvectors, reductions.astype(np.float32))

    def apply(self, gradient: F32) -> F32:
        scaled = gradient * self.scale
        scaled -= self.eigenvectors @ (self.reductions * (scaled @ self.eigenvectors))
        return scaled * self.scale


def _orthonormalize(vectors: F32Matrix) -> tuple[F32Matrix, FloatArray]:
    """Return the left singular vectors and the squared singular values. This is ten times as fast as an SVD."""
    precise_vectors = vectors.astype(float)
    inverse_root, eigenvalues = _compute_inverse_root(precise_vectors.T @ precise_vectors)
    return vectors @ inverse_root, eigenvalues


def _compute_inverse_root(gram: F32Matrix | FloatArray) -> tuple[F32Matrix, FloatArray]:
    """Return R such that R' `gram` R = I, and the eigenvalues of `gram`, without those that are almost 0."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram.astype(float))
    is_significant = eigenvalues > _MIN_RELATIVE_EIGENVALUE * eigenvalues.max()
    eigenvalues = eigenvalues[is_significant]
    return (eigenvectors[:, is_significant] / np.sqrt(eigenvalues)).astype(np.float32), eigenvalues
