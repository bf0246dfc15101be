"""A vector space for short texts, such as headlines, where two texts on one topic seldom share a word.

Each term gets a unit vector from its co-occurrences. A document's vector is the centered sum of its terms' vectors.
"""

import dataclasses

import numpy as np

from fs_spark.clustering.space import INIT_SAMPLE_SIZE, LSA_DIMENSIONS, Clustering, ClusterSpace
from fs_spark.engine import make_local_dataset
from fs_spark.models import kmeans
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import FloatArray
from fs_spark.vectorization.decomposition import compute_svd
from fs_spark.vectorization.matrices import CompactRows, SparseMatrix, make_sparse, normalize_rows

_MAX_MEAN_TERMS = 12  # per document
_MIN_DOCUMENTS = 2_000  # Fewer documents have too few co-occurrences.
_REFINEMENT_SAMPLE_SIZE = 100_000


def has_short_texts(space: ClusterSpace) -> bool:
    stats, entry_count = space.training_set.size
    is_short = entry_count < _MAX_MEAN_TERMS * stats.documents
    return is_short and stats.documents >= _MIN_DOCUMENTS and space.term_count > 2


@dataclasses.dataclass(frozen=True)
class TermSpace:
    space: ClusterSpace
    term_vectors: FloatArray
    document_mean: FloatArray

    @classmethod
    def fit(cls, space: ClusterSpace) -> "TermSpace":
        """Use the singular vectors of the degree-normalized matrix, except the first (Qin and Rohe 2013)."""
        transformer = space.transformer
        document_count = space.training_set.size.stats.documents
        matrices = space.training_set.blocks.map(lambda block: transformer.transform(block).to_matrix()).persist()
        term_sums = matrices.map(lambda matrix: matrix.sum(axis=0)).sum()

        def normalize_degrees(matrix: SparseMatrix) -> SparseMatrix:
            row_scales = 1 / np.sqrt(matrix.sum(axis=1) + term_sums.sum() / document_count + 1e-300)
            term_scales = 1 / np.sqrt(term_sums + term_sums.mean() + 1e-300)
            return make_sparse(matrix * row_scales[:, np.newaxis] * term_scales)

        normalized = matrices.map(normalize_degrees).persist()
        svd = compute_svd(normalized, LSA_DIMENSIONS, False, space.training_set.context.seed)
        initial_vectors = matrices.engine.broadcast(normalize_rows(svd.components[:, 1:]))

        def sum_document_vectors(matrix: SparseMatrix) -> FloatArray:
            """Sum the vectors of each term's documents, which is less noisy than a rare term's singular vector."""
            vectors = initial_vectors.value
            batch_size = max(1, thresholds.MAX_DENSE_ENTRIES_PER_BATCH * matrix.shape[0] // max(matrix.nnz, 1))
            batches = (matrix[start : start + batch_size] for start in range(0, matrix.shape[0], batch_size))
            mean = term_sums @ vectors / document_count
            return sum((batch.T @ normalize_rows(batch @ vectors - mean) for batch in batches), np.zeros(vectors.shape))

        term_vectors = normalize_rows(matrices.map(sum_document_vectors).sum())
        return cls(space, term_vectors, term_sums @ term_vectors / document_count)

    def transform(self, documents: SparseMatrix) -> FloatArray:
        return normalize_rows(documents @ self.term_vectors - self.document_mean)

    def run_kmeans(self, cluster_count: int, restarts: int) -> Clustering:
        """Cluster in this space. The nearest center is linear in the term weights, so the result is a linear model."""
        block = self.space.training_set.sample_documents(_REFINEMENT_SAMPLE_SIZE, "k-means")
        sample = make_sparse(self.transform(self.space.transformer.transform(block).to_matrix()))
        rng = np.random.default_rng(self.space.training_set.context.seed)
        centers, _ = kmeans.fit_centers(sample[:INIT_SAMPLE_SIZE], cluster_count, restarts, rng)
        halves = np.array_split(np.arange(sample.shape[0]), 2)
        rows = make_local_dataset(*(CompactRows.from_matrix(sample[half]) for half in halves), thread_count=None)
        centers, _ = kmeans.refine_centers(rows, centers, np.ones(sample.shape[1]))
        return Clustering(centers @ self.term_vectors.T, np.ones(self.space.term_count), -centers @ self.document_mean)
