"""The co-evolutionary genetic search: each document evolves a term mask that maximizes similarity to its class."""

import dataclasses

import numpy as np

from fs_spark.engine import make_local_dataset
from fs_spark.feature_selection.search.pool import Hyperparameters, Pool, sort_by_score
from fs_spark.scores.arithmetic import safe_divide
from fs_spark.utils.arrays import I64, BoolArray, FloatArray
from fs_spark.vectorization.matrices import SparseMatrix
from fs_spark.vectorization.weighting import WEIGHTINGS, TermWeightTransformer

_MAX_SAMPLE_DOCUMENTS = 3_000
_POPULATION_SIZE = 8
_GENERATION_COUNT = 40


@dataclasses.dataclass(frozen=True)
class ClassEntries:
    """The non-zeros of one class's vectors. A mask has a bit for each."""

    documents: I64
    terms: I64
    weights: FloatArray
    document_count: int

    @classmethod
    def from_matrix(cls, rows: SparseMatrix) -> "ClassEntries":
        return cls(np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr)), rows.indices, rows.data, rows.shape[0])

    def compute_fitness(self, masks: BoolArray, representatives: BoolArray) -> FloatArray:
        """Return, for each mask and document, the mean cosine with the other documents under `representatives`."""
        n = self.document_count
        weights = self._normalize_weights(representatives)
        others_mean = (np.bincount(self.terms, weights)[self.terms] - weights) / max(n - 1, 1)
        return np.array([np.bincount(self.documents, self._normalize_weights(mask) * others_mean, n) for mask in masks])

    def _normalize_weights(self, mask: BoolArray) -> FloatArray:
        masked = self.weights * mask
        return safe_divide(masked, np.sqrt(np.bincount(self.documents, masked**2))[self.documents])


def select_by_coevolution(pool: Pool) -> list[int]:
    """Documents evolve masks for the best cosine with their class; keep the terms that distinguish a class's masks."""
    # A term's score is how much more often one class's best masks keep it than the other classes' masks do.
    training_set = pool.training_set
    block = training_set.sample_documents(_MAX_SAMPLE_DOCUMENTS, "The search")
    rng = np.random.default_rng(training_set.context.seed)
    vectors = TermWeightTransformer.fit(make_local_dataset(block), WEIGHTINGS["ltc"]).transform(block).to_matrix()
    class_indices = block.labels.to_class_indices(training_set.classes)
    classes, sizes = np.unique(class_indices, return_counts=True)
    votes = np.zeros((len(sizes), pool.size))
    for row, class_index in enumerate(classes):
        entries = ClassEntries.from_matrix(vectors[class_indices == class_index])
        if entries.document_count > 1 and len(entries.terms):
            keep_mask = evolve_masks(entries, pool.budget.rates, rng) & (entries.weights > 0)
            votes[row] = np.bincount(entries.terms, keep_mask, pool.size)
    sizes = sizes[:, np.newaxis]
    margins = votes / sizes - (votes.sum(axis=0, keepdims=True) - votes) / np.maximum(len(block) - sizes, 1)
    return list(sort_by_score(margins.max(axis=0))[: pool.k].tolist())


def evolve_masks(entries: ClassEntries, rates: Hyperparameters, rng: np.random.Generator) -> BoolArray:
    """Return every document's best mask. The populations of all documents evolve together."""
    documents = entries.documents
    columns = np.arange(len(entries.terms))
    masks = rng.random((_POPULATION_SIZE, len(columns))) < 0.5
    best_mask = np.ones(len(columns), bool)
    flip_probability = np.minimum(rates.mutation / np.bincount(documents)[documents], 0.5)
    for _ in range(_GENERATION_COUNT):
        masks[0] = best_mask
        fitness = entries.compute_fitness(masks, best_mask)
        best_mask = masks[fitness.argmax(axis=0)[documents], columns]
        cumulative_fitness = np.cumsum(fitness - fitness.min(axis=0) + 1e-9, axis=0)
        draws = rng.random((2, _POPULATION_SIZE, 1, entries.document_count)) * cumulative_fitness[-1]
        left_parents, right_parents = (draws > cumulative_fitness).sum(axis=2)[:, :, documents]
        has_crossover = (rng.random((_POPULATION_SIZE, entries.document_count)) < rates.crossover)[:, documents]
        parents = np.where(has_crossover & (rng.random(masks.shape) < 0.5), right_parents, left_parents)
        masks = masks[parents, columns] ^ (rng.random(masks.shape) < flip_probability)
    return best_mask
