"""`DataEncoder` converts document blocks to a solver's input, on the driver or in a task."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from fs_spark.counting.document_block import DocTermCounts, DocumentBlock
from fs_spark.counting.packed_counts import PackedCounts
from fs_spark.engine.dataset import Broadcast
from fs_spark.models.loss_sums import LossBlock
from fs_spark.models.training_data import TrainingData
from fs_spark.utils.arrays import FloatArray
from fs_spark.vectorization.matrices import to_membership_matrix
from fs_spark.vectorization.packed_rows import PackedRows
from fs_spark.vectorization.vectorizer import Encoder


@dataclasses.dataclass(frozen=True)
class DataEncoder:
    encoder: Broadcast[Encoder]
    classes: Sequence[str]
    class_weights: FloatArray
    cost: float
    mean_weight: float  # The documents' weights are divided by it.
    seed: int

    @property
    def width(self) -> int:
        return self.encoder.value.width

    def encode(self, block: DocumentBlock, dtype: type = np.float64) -> TrainingData:
        vectors = self.encoder.value.encode(block, dtype)
        indicators = to_membership_matrix(block.labels, self.classes)
        weights = None if block.weights is None else block.weights / self.mean_weight
        return TrainingData(
            vectors, indicators, self.class_weights, self.cost, self.seed, 1, weights, block.exact_hashes
        )

    def to_loss_block(self, block: DocumentBlock, loss: int, class_indices: Sequence[int]) -> LossBlock:
        """An entry takes 4 bytes if its value depends only on its count, and otherwise 8."""
        encoder = self.encoder.value
        values = None if encoder.projection else encoder.weight_transformer.tabulate_local_weights(block)
        packed = None if values is None else PackedCounts.from_counts(block.doc_terms, len(block.keys))
        if values is None or packed is None:
            return self.encode(block, np.float32).to_loss_block(loss, class_indices)
        data = self.encode(dataclasses.replace(block, doc_terms=DocTermCounts.make_empty(len(block))))
        return data.to_loss_block(loss, class_indices, PackedRows(*packed, values.astype(np.float32)))
