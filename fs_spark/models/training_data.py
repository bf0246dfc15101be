"""`TrainingData`, the encoded documents in memory, and `Classifier`, a registry entry."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fs_spark.counting.document_block import DocumentBlock
from fs_spark.models.loss_sums import LossBlock
from fs_spark.models.objective import TOLERANCE
from fs_spark.scores.arithmetic import safe_divide
from fs_spark.utils.arrays import I64, U32, U64, FloatArray, to_offsets
from fs_spark.vectorization.matrices import SparseMatrix, Vectors, make_csr, stack_rows
from fs_spark.vectorization.packed_rows import PackedRows
from fs_spark.vectorization.training_set import Parameters, TrainingSet
from fs_spark.vectorization.weighting import Weighting

MAX_DENSE_COEFFICIENTS = 10_000_000  # Above this many classes x features, storage is sparse.


@dataclasses.dataclass(frozen=True)
class TrainingData:
    vectors: Vectors
    indicators: SparseMatrix  # the (documents, classes) label indicator matrix
    class_weights: FloatArray
    cost: float
    seed: int = 0
    thread_count: int = 1
    document_weights: FloatArray | None = None
    text_hashes: U64 | None = None
    tolerance: float = TOLERANCE  # of the solvers on the driver
    # The remaining fields are for a classifier that reads term sequences.
    block: DocumentBlock | None = None
    training_set: TrainingSet | None = None
    channels: int = 1

    @classmethod
    def concatenate(cls, stream: Iterable["TrainingData"], max_entries: int) -> "TrainingData":
        """Concatenate the parts in float32, and release each part's vectors before reading the next."""
        terms, values = np.empty(max_entries, np.int32), np.empty(max_entries, np.float32)
        parts, row_lengths = [], []
        end = 0
        for part in stream:
            rows = part.vectors.local
            start, end = end, end + rows.nnz
            terms[start:end], values[start:end] = rows.indices, rows.data
            row_lengths.append(np.diff(rows.indptr))
            parts.append(part.replace_vectors(local=None))
        local = make_csr(to_offsets(np.concatenate(row_lengths)), terms[:end], values[:end], rows.shape[1])
        return dataclasses.replace(
            parts[0].replace_vectors(local=local),
            indicators=stack_rows([part.indicators for part in parts]),
            document_weights=_concatenate_optional([part.document_weights for part in parts]),
            text_hashes=_concatenate_optional([part.text_hashes for part in parts]),
        )

    def replace_vectors(self, **changes: Any) -> "TrainingData":
        return dataclasses.replace(self, vectors=dataclasses.replace(self.vectors, **changes))

    @property
    def classes(self) -> I64:
        """The index of each document's first class."""
        return np.asarray(self.indicators.indices[self.indicators.indptr[:-1]], np.int64)

    @property
    def class_count(self) -> int:
        return int(self.indicators.shape[1])

    @property
    def is_multi_label(self) -> bool:
        return bool(self.indicators.nnz > self.indicators.shape[0])

    @functools.cached_property
    def weights(self) -> FloatArray:
        """The sample weights: each document's own weight times the mean weight of its classes."""
        by_class = safe_divide(self.indicators @ self.class_weights, np.diff(self.indicators.indptr).astype(float))
        return by_class if self.document_weights is None else by_class * self.document_weights

    @property
    def costs(self) -> FloatArray:
        return self.cost * self.weights

    def get_scale(self, class_index: int) -> FloatArray:
        """Return the class's global weights."""
        return np.asarray(self.vectors.scales[class_index % len(self.vectors.scales)])

    def take(self, rows: NDArray[Any]) -> "TrainingData":
        return dataclasses.replace(
            self.replace_vectors(local=self.vectors.local[rows]),
            indicators=self.indicators[rows],
            document_weights=None if self.document_weights is None else self.document_weights[rows],
            text_hashes=None if self.text_hashes is None else self.text_hashes[rows],
        )

    def to_loss_block(self, loss: int, class_indices: Sequence[int], rows: PackedRows | None = None) -> LossBlock:
        """`rows`, if set, replaces the local weights."""
        is_positive = np.ascontiguousarray(self.indicators[:, list(class_indices)].toarray() > 0).view(np.uint8)
        scales = np.column_stack(list(map(self.get_scale, class_indices))) if self.vectors.cosine else None
        rows = rows or PackedRows.from_matrix(self.vectors.local)
        return LossBlock.from_rows(rows, is_positive, self.costs, loss, scales)

    def compute_canonical_order(self) -> U32:
        """Return the row indices in an order that does not depend on the storage order."""
        if self.text_hashes is None:
            return np.arange(len(self.vectors), dtype=np.uint32)
        return np.lexsort((self.weights, self.classes, self.text_hashes)).astype(np.uint32)

    def compute_class_sums(self) -> tuple[FloatArray, FloatArray]:
        """Return each class's size and sum of vectors. Both can be summed across blocks."""
        by_class = self.indicators.T if self.document_weights is None else self.indicators.T * self.document_weights
        return by_class.sum(axis=1).astype(float), (by_class.tocsr() @ self.vectors.to_matrix()).toarray()


def _concatenate_optional(arrays: list[Any]) -> Any:
    return None if arrays[0] is None else np.concatenate(arrays)


@dataclasses.dataclass(frozen=True)
class Classifier:
    explanation: str
    decision_function: Callable[
        [Parameters, Vectors, DocumentBlock | None], FloatArray
    ]  # (documents, classes); higher is better
    fit: Callable[[TrainingData], Parameters] | None = None
    fit_from_sums: Callable[[FloatArray, FloatArray], Parameters] | None = None  # a distributed alternative to `fit`
    loss: int | None = None  # With a loss, the distributed solver can replace `fit`.
    weighting: str = "ltc"
    options: tuple[str, ...] = ("class_weight", "weight_col")  # the training options that it supports
    max_documents: int | None = None  # A larger corpus is sampled.
    default_cost: Callable[[int], float] = lambda document_count: 1.0  # the default C
    multi_label: bool = False
    handles_many_features: bool = False  # If true, train defaults to its large feature set.
    needs_sequences: bool = False  # It reads term sequences.
    scores_are_log_likelihoods: bool = False  # Only the differences between a document's scores are meaningful.
    accepts_negatives: bool = True  # negative feature values
    is_specialized: bool = False  # It is rarely useful, so help lists it only on request.
    prediction_packages: tuple[str, ...] = ()  # the packages that `decision_function` imports, besides SciPy

    @property
    def unsupervised_weighting(self) -> str:
        return "ltc" if Weighting.from_name(self.weighting).supervised else self.weighting

    def choose_weighting(self, projection: str | None, class_count: int, feature_count: int) -> str:
        """Return the default weighting. With many classes, a weight per class and feature needs too much memory."""
        if projection:
            return "ltc"
        return self.weighting if class_count * feature_count <= MAX_DENSE_COEFFICIENTS else self.unsupervised_weighting

    def fit_parameters(self, data: TrainingData) -> Parameters:
        if self.fit_from_sums:
            class_sizes, sums = data.compute_class_sums()
            return self.fit_from_sums(class_sizes * data.class_weights, sums)
        assert self.fit
        return self.fit(data)
