"""Conversions between document blocks, SciPy matrices and kernel arguments."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fs_spark.counting.document_block import DocumentBlock
from fs_spark.documents.labels import Labels
from fs_spark.native import kernel
from fs_spark.scores.arithmetic import safe_divide
from fs_spark.utils.arrays import F32, F64, I64, U32, FloatArray, to_offsets

SparseMatrix = Any  # scipy.sparse.csr_array; SciPy is imported only by the jobs that need it


def make_sparse(*args: Any, **kwargs: Any) -> SparseMatrix:
    from scipy.sparse import csr_array

    return csr_array(*args, **kwargs)


def make_csr(offsets: I64, columns: NDArray[Any], values: NDArray[Any], width: int) -> SparseMatrix:
    """Build a CSR matrix. Use 32-bit offsets if they fit, since otherwise SciPy copies `columns` to 64 bits."""
    indptr = offsets.astype(np.int32) if len(values) < 2**31 else offsets
    return make_sparse((values, columns, indptr), shape=(len(offsets) - 1, width))


def make_block_matrix(block: DocumentBlock, values: NDArray[Any]) -> SparseMatrix:
    """Return a (documents, terms) matrix of `values`. It shares the block's indices, so never sort it in place."""
    return make_csr(block.doc_terms.offsets, block.doc_terms.terms.view(np.int32), values, len(block.keys))


def to_presence_matrix(block: DocumentBlock) -> SparseMatrix:
    return make_block_matrix(block, np.ones(len(block.doc_terms.terms)))


def to_count_matrix(block: DocumentBlock) -> SparseMatrix:
    return make_block_matrix(block, block.doc_terms.counts.astype(float))


def encode_one_hot(indices: NDArray[Any], width: int) -> SparseMatrix:
    return make_sparse((np.ones(len(indices)), indices, np.arange(len(indices) + 1)), shape=(len(indices), width))


def to_membership_matrix(labels: Labels, classes: Sequence[str]) -> SparseMatrix:
    """Return the (documents, classes) label indicator matrix."""
    class_index = {label: index for index, label in enumerate(classes)}
    index_sets = [[class_index[label] for label in label_set if label in class_index] for label_set in labels.sets]
    columns = np.array([index for indices in index_sets for index in indices], np.int32)
    offsets = to_offsets(np.array(list(map(len, index_sets)), np.int64))
    return make_csr(offsets, columns, np.ones(len(columns), np.int8), len(classes))[labels.codes]


def stack_rows(parts: Sequence[SparseMatrix]) -> SparseMatrix:
    from scipy.sparse import vstack

    return parts[0] if len(parts) == 1 else vstack(parts, format="csr")


def normalize_rows(dense: FloatArray) -> FloatArray:
    return safe_divide(dense, np.linalg.norm(dense, axis=1, keepdims=True))


def compute_sq_distances(rows: SparseMatrix, centers: FloatArray) -> FloatArray:
    squared_norms = rows.multiply(rows).sum(axis=1)[:, np.newaxis]
    return np.asarray(squared_norms - 2 * (rows @ centers.T) + (centers**2).sum(axis=1))


def get_csr_structure(rows: SparseMatrix) -> tuple[I64, U32]:
    """Return the row offsets and column indices, in the types that kernels take."""
    return rows.indptr.astype(np.int64), rows.indices.astype(np.int32, copy=False).view(np.uint32)


class CompactRows(NamedTuple):
    """A CSR matrix for kernels. Values are float32, since each pass reads them all; sums are still float64."""

    offsets: I64
    columns: U32
    values: F32

    @classmethod
    def from_matrix(cls, rows: SparseMatrix) -> "CompactRows":
        return cls(*get_csr_structure(rows), rows.data.astype(np.float32, copy=False))


@dataclasses.dataclass(frozen=True)
class Vectors:
    """Local weights, with the global weights not yet applied, since a supervised weighting has a set per class."""

    local: SparseMatrix
    scales: FloatArray  # the global weights: (1, terms) or (classes, terms)
    cosine: bool

    @classmethod
    def from_dense(cls, dense: FloatArray, cosine: bool = False) -> "Vectors":
        return cls(make_sparse(dense), np.ones((1, dense.shape[1])), cosine)

    def __len__(self) -> int:
        return int(self.local.shape[0])

    def to_matrix(self) -> SparseMatrix:
        """Return the weighted vectors, using each term's maximum global weight over the classes."""
        scale = np.ascontiguousarray(self.scales.max(axis=0))
        values = np.empty(len(self.local.data))
        _scale_rows(*get_csr_structure(self.local), self.local.data, scale, self.cosine, values)
        return self.replace_values(values)

    def replace_values(self, values: NDArray[Any]) -> SparseMatrix:
        return make_sparse((values, self.local.indices, self.local.indptr), shape=self.local.shape)


@kernel
def _scale_rows(offsets: I64, columns: U32, local: F64, scale: F64, cosine: int, values: F64) -> int:
    for row in range(len(offsets) - 1):
        start, end = np.uint64(offsets[row]), np.uint64(offsets[row + 1])
        squared_norm = 0.0
        for entry in range(start, end):
            values[entry] = local[entry] * scale[columns[entry]]
            squared_norm += values[entry] * values[entry]
        if cosine and squared_norm > 0:
            inverse_norm = 1 / np.sqrt(squared_norm)
            for entry in range(start, end):
                values[entry] *= inverse_norm
    return 0
