"""The documents to be clustered, and the operations that all the algorithms use."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fs_spark.counting.count_block import CountBlock
from fs_spark.counting.document_block import DocumentBlock
from fs_spark.counting.passes import collect_counts
from fs_spark.documents.labels import Labels
from fs_spark.documents.stats import CorpusStats
from fs_spark.engine import Dataset, make_local_dataset
from fs_spark.feature_selection.filtering import select_features
from fs_spark.feature_selection.options import SelectionOptions
from fs_spark.models import kmeans
from fs_spark.scores import SCORES
from fs_spark.text.term_keys import make_keys
from fs_spark.utils.arrays import U32, FloatArray, find_indices, to_numpy
from fs_spark.utils.errors import UserError
from fs_spark.vectorization.decomposition import compute_svd
from fs_spark.vectorization.matrices import CompactRows, SparseMatrix, Vectors, make_sparse, normalize_rows
from fs_spark.vectorization.training_set import TrainingSet
from fs_spark.vectorization.weighting import TermWeightTransformer

INIT_SAMPLE_SIZE = 20_000
LSA_DIMENSIONS = 100


class Clustering(NamedTuple):
    centers: FloatArray
    term_scales: FloatArray  # 1 for a selected term, and less for the others
    biases: FloatArray | None = None  # set if the centers were fitted in another space, and projected into this one

    @property
    def names(self) -> list[str]:
        return [str(index) for index in range(len(self.centers))]


@dataclasses.dataclass(frozen=True)
class ClusterSpace:
    training_set: TrainingSet
    transformer: TermWeightTransformer

    @property
    def term_count(self) -> int:
        return len(self.training_set.keys)

    @functools.cached_property
    def rows(self) -> Dataset[CompactRows]:
        return self.training_set.blocks.map(functools.partial(_to_rows, self.transformer)).persist()

    @functools.cached_property
    def sample(self) -> DocumentBlock:
        return self.training_set.sample_documents(INIT_SAMPLE_SIZE, "The initialization")

    def vectorize_sample(self, term_scales: FloatArray) -> SparseMatrix:
        vectors = self.transformer.transform(self.sample)
        return Vectors(vectors.local, vectors.scales * term_scales, cosine=True).to_matrix()

    def project_to_lsa(self, vectors: SparseMatrix) -> FloatArray:
        """Return unit vectors in the LSA space of `vectors`, where documents on one topic need not share words."""
        vectors = vectors[:, np.flatnonzero(np.bincount(vectors.indices, minlength=vectors.shape[1]))]
        middle = vectors.shape[0] // 2
        halves = make_local_dataset(vectors[:middle], vectors[middle:], thread_count=None)
        svd = compute_svd(halves, LSA_DIMENSIONS, center=False, seed=self.training_set.context.seed)
        return normalize_rows(vectors @ svd.components)

    def init_centers(self, cluster_count: int, term_scales: FloatArray, restarts: int, uses_lsa: bool) -> Clustering:
        """Fit the initial centers on the sample, so that the full corpus needs few passes."""
        vectors = self.vectorize_sample(term_scales)
        rng = np.random.default_rng(self.training_set.context.seed)
        init_vectors = make_sparse(self.project_to_lsa(vectors)) if uses_lsa else vectors
        assignments = kmeans.fit_predict(init_vectors, cluster_count, restarts, rng)
        centers = kmeans.compute_centers(vectors, assignments, cluster_count)
        if len(self.sample) < self.training_set.size.stats.documents:
            sample_rows = make_local_dataset(CompactRows.from_matrix(vectors))
            centers, _ = kmeans.refine_centers(sample_rows, centers, np.ones(len(term_scales)))
        return Clustering(centers, term_scales)

    def run_kmeans(self, initial: Clustering, max_iterations: int = kmeans.MAX_ITERATIONS) -> Clustering:
        centers = normalize_rows(initial.centers * (initial.term_scales > 0))
        centers, _ = kmeans.refine_centers(self.rows, centers, initial.term_scales, max_iterations)
        return Clustering(centers, initial.term_scales)

    def count_terms(self, clustering: Clustering, method: str) -> CountBlock:
        """Count the original documents' terms, with clusters as classes and the sums that `method` needs."""
        transformer = self.transformer

        def label_block(block: DocumentBlock) -> DocumentBlock:
            clusters = assign_clusters(block, transformer, clustering)
            return block.replace_labels(Labels.from_indices(clustering.names, clusters))

        return collect_counts(self.training_set.blocks.map(label_block), SCORES[method].sums)

    def score_terms(self, clustering: Clustering, method: str) -> FloatArray:
        """Return each term's score with clusters as classes, or -inf if it has none."""
        options = SelectionOptions((method,), self.term_count, min_df=1)
        features = select_terms(self.count_terms(clustering, method), options)
        indices = find_indices(self.training_set.keys, make_keys(features))
        return np.append(to_numpy(features["score"]), -np.inf)[indices]


def _to_rows(transformer: TermWeightTransformer, block: DocumentBlock) -> CompactRows:
    return CompactRows.from_matrix(transformer.transform(block).to_matrix())


def assign_clusters(block: DocumentBlock, transformer: TermWeightTransformer, clustering: Clustering) -> U32:
    return kmeans.assign_clusters(_to_rows(transformer, block), *clustering).clusters


def select_terms(counts: CountBlock, options: SelectionOptions) -> pa.Table:
    return select_features(make_local_dataset(counts), options, _validate_cluster_count).features


def _validate_cluster_count(stats: CorpusStats) -> None:
    if len(stats.classes) < 2:
        raise UserError("The documents are too alike to form two clusters. Check --text-col, --stopwords and --min-df.")
