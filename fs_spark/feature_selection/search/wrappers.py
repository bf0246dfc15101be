"""Wrapper searches, which compare subsets by a classifier's cross-validated macro-F1."""

import dataclasses
import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from fs_spark.counting.document_block import DocumentBlock
from fs_spark.engine import Engine, make_local_dataset
from fs_spark.engine.dataset import Broadcast
from fs_spark.feature_selection.search import optimizers
from fs_spark.feature_selection.search.optimizers import Optimizer, SubsetSpace
from fs_spark.feature_selection.search.pool import Budget, Pool, record_interrupt, sort_by_score
from fs_spark.models import linear
from fs_spark.models.classifiers import CLASSIFIERS
from fs_spark.models.folds import assign_stratified_folds
from fs_spark.models.linear_scorer import LinearScorer
from fs_spark.models.metrics import compute_macro_f1
from fs_spark.models.training_data import TrainingData
from fs_spark.scores.association import compute_fisher_score
from fs_spark.scores.information import compute_information_gain
from fs_spark.utils import progress
from fs_spark.utils.arrays import I64, FloatArray
from fs_spark.vectorization.matrices import (
    SparseMatrix,
    Vectors,
    encode_one_hot,
    to_membership_matrix,
    to_presence_matrix,
)
from fs_spark.vectorization.training_set import TrainingSet
from fs_spark.vectorization.vectorizer import Encoder
from fs_spark.vectorization.weighting import WEIGHTINGS, TermWeightTransformer

_MAX_SAMPLE_DOCUMENTS = 10_000
_FOLD_COUNT = 3
_SOLVER_TOLERANCE = 0.02  # It is loose, because a search only compares its thousands of fits.
_RFE_STEP = 0.1  # the proportion of terms that each iteration drops
_Fold = tuple[SparseMatrix, SparseMatrix, SparseMatrix, I64]  # training matrix and classes; test matrix and classes


@dataclasses.dataclass(frozen=True)
class Fitness:
    """The cross-validated macro-F1 of a classifier on a subset of the columns, over fixed folds."""

    folds: Sequence[_Fold]
    scales: FloatArray
    cosine: bool
    classifier_name: str

    def __call__(self, subset: I64) -> float:
        classifier = CLASSIFIERS[self.classifier_name]
        true_classes, predictions = [], []
        for training, members, test, classes in self.folds:
            weights = np.ones(members.shape[1])
            cost = classifier.default_cost(members.shape[0])
            data = TrainingData(self._to_vectors(training, subset), members, weights, cost, tolerance=_SOLVER_TOLERANCE)
            parameters = classifier.fit_parameters(data)
            predictions.append(
                classifier.decision_function(parameters, self._to_vectors(test, subset), None).argmax(axis=1)
            )
            true_classes.append(classes)
        return compute_macro_f1(np.concatenate(true_classes), np.concatenate(predictions))

    def _to_vectors(self, matrix: SparseMatrix, subset: I64) -> Vectors:
        return Vectors(matrix[:, subset].tocsr(), self.scales[:, subset], self.cosine)


def _run_optimizer(optimizer: Optimizer, fitness: Fitness, pool: Pool) -> I64:
    """Return the best subset evaluated, which is never worse than the filter's top k. Ctrl-C returns it early."""
    max_evaluations = pool.budget.max_evaluations
    deadline = time.monotonic() + (pool.budget.seconds or math.inf)
    best_subset = np.arange(pool.k)
    cache = {best_subset.tobytes(): fitness(best_subset)}
    evaluation_count = 1
    engine = pool.training_set.blocks.engine
    broadcast_fitness = engine.broadcast(fitness)
    pool.history.append((evaluation_count, cache[best_subset.tobytes()]))
    try:
        with progress.report_progress("Searching", "evaluations") as report:
            subsets = next(optimizer)
            while evaluation_count < max_evaluations and time.monotonic() < deadline:
                batch_size = int(min(max_evaluations - evaluation_count, len(subsets)))
                subsets = [np.sort(subset) for subset in subsets[:batch_size]]
                uncached = {subset.tobytes(): subset for subset in subsets if subset.tobytes() not in cache}
                cache |= _evaluate_subsets(list(uncached.values()), broadcast_fitness, engine)
                best_subset = max([best_subset, *subsets], key=lambda subset: cache[subset.tobytes()])
                evaluation_count += batch_size
                pool.history.append((evaluation_count, cache[best_subset.tobytes()]))
                report(evaluation_count, int(max_evaluations) if math.isfinite(max_evaluations) else 0)
                if evaluation_count < max_evaluations:
                    subsets = optimizer.send(np.array([cache[subset.tobytes()] for subset in subsets]))
    except StopIteration:
        pass
    except KeyboardInterrupt as interrupt:
        record_interrupt(interrupt)
        note = f"The search was interrupted after {evaluation_count:,} evaluations; the best set until then is kept."
        pool.training_set.context.add_note(note)
    return best_subset


def _evaluate_subsets(subsets: Sequence[I64], fitness: Broadcast[Fitness], engine: Engine) -> dict[bytes, float]:
    if not subsets:
        return {}
    task_count = min(engine.core_count, len(subsets))
    batches = engine.parallelize([subsets[task::task_count] for task in range(task_count)])
    return dict(batches.flat_map(lambda batch: ((ids.tobytes(), fitness.value(ids)) for ids in batch)).collect())


@dataclasses.dataclass(frozen=True)
class SearchProblem:
    """A pool, with the sample of documents on which its subsets are evaluated."""

    pool: Pool
    block: DocumentBlock
    vectors: Vectors

    def make_space(self) -> SubsetSpace:
        rng = np.random.default_rng(self.pool.training_set.context.seed)
        return SubsetSpace(self.pool.size, self.pool.k, rng, self.pool.budget.rates)

    def find_best_subset(self, optimizer: Optimizer) -> I64:
        training_set = self.pool.training_set
        members = to_membership_matrix(self.block.labels, training_set.classes)
        hashes = self.block.get_text_hashes()
        fold_ids = assign_stratified_folds(hashes, self.block.labels, _FOLD_COUNT, training_set.context.seed)
        matrix = self.vectors.local
        # In CSC format, taking a subset of columns costs only their entries.
        folds = [
            (matrix[~is_test].tocsc(), members[~is_test], matrix[is_test].tocsc(), members[is_test].indices)
            for is_test in (fold_ids == fold for fold in range(_FOLD_COUNT))
        ]
        fitness = Fitness(folds, self.vectors.scales, self.vectors.cosine, self.pool.budget.classifier_name)
        return _run_optimizer(optimizer, fitness, self.pool)


def run_wrapper(make_optimizer: Callable[[SearchProblem], Optimizer], pool: Pool) -> list[int]:
    block = pool.training_set.sample_documents(_MAX_SAMPLE_DOCUMENTS, "The search")
    # The weighting is unsupervised, so no labels leak into the fitness's test folds.
    weighting = WEIGHTINGS[CLASSIFIERS[pool.budget.classifier_name].unsupervised_weighting]
    problem = SearchProblem(
        pool, block, TermWeightTransformer.fit(make_local_dataset(block), weighting).transform(block)
    )
    return list(problem.find_best_subset(make_optimizer(problem)).tolist())


def run_harmony_search(problem: SearchProblem) -> Optimizer:
    """Harmony search for two thresholds, on the filter's score and on Fisher's."""
    return optimizers.run_harmony_search(problem.make_space(), sort_by_score(compute_fisher_score(problem.pool.table)))


def run_recursive_elimination(problem: SearchProblem) -> Optimizer:
    """Fit SVMs, drop the tenth of the terms with the least weight, repeat."""
    pool = problem.pool
    context = pool.training_set.context
    matrix = problem.vectors.local.tocsc()
    members = to_membership_matrix(problem.block.labels, pool.training_set.classes)
    weights = np.ones(members.shape[1])
    cost = linear.compute_default_cost(members.shape[0])
    terms = np.arange(pool.size)
    while len(terms) > pool.k:
        vectors = Vectors(matrix[:, terms].tocsr(), problem.vectors.scales[:, terms], problem.vectors.cosine)
        data = TrainingData(vectors, members, weights, cost, context.seed, context.thread_count)
        scorer = LinearScorer.from_parameters(linear.fit_linear_svm(data), vectors.scales, vectors.cosine)
        importances = np.bincount(scorer.get_coordinates()[0], scorer.coefficients**2, len(terms)).astype(float)
        terms = np.sort(terms[sort_by_score(importances)[: max(pool.k, int(len(terms) * (1 - _RFE_STEP)))]])
    yield [terms]


def run_rough_set_search(problem: SearchProblem) -> Optimizer:
    """Add the term that separates the most documents from all other classes."""
    # A cell is a set of documents that agree on the selected terms. It is pure if they have one class.
    pool = problem.pool
    presence = to_presence_matrix(problem.block).tocsr(copy=True)
    classes = problem.block.labels.to_class_indices(pool.training_set.classes)
    class_count = len(pool.training_set.classes)
    ig_order = sort_by_score(compute_information_gain(pool.table))
    cells = np.zeros(len(classes), np.int64)
    selected: list[int] = []
    while len(selected) < pool.k:
        pairs, pair_ids, pair_sizes = np.unique(cells * class_count + classes, return_inverse=True, return_counts=True)
        cell_sizes, cell_class_counts = np.bincount(cells), np.bincount(pairs // class_count)
        pairs_to_cells = encode_one_hot(pairs // class_count, len(cell_sizes)).T.tocsr()
        pair_df = (encode_one_hot(pair_ids, len(pairs)).T @ presence).tocsr()
        # One product packs three sums for each cell and term: the documents that have the term, the classes that
        # they are in, and the classes whose documents all have it.
        covers_class = pair_df.data == np.repeat(pair_sizes, np.diff(pair_df.indptr))
        pair_df.data = pair_df.data + _MAX_SAMPLE_DOCUMENTS * 2 * (1 + class_count * 2 * covers_class)
        packed = (pairs_to_cells @ pair_df).tocoo()
        packed_classes, with_term = np.divmod(packed.data, _MAX_SAMPLE_DOCUMENTS * 2)
        covered_classes, classes_with = np.divmod(packed_classes, class_count * 2)
        without_term = cell_sizes[packed.row] - with_term
        classes_without = cell_class_counts[packed.row] - covered_classes
        pure_counts = with_term * (classes_with == 1) + without_term * (classes_without == 1)
        gain = np.bincount(packed.col, pure_counts * (cell_class_counts[packed.row] > 1), pool.size)
        gain[selected] = -1
        selected.append(int(ig_order[gain[ig_order].argmax()]))
        cells = np.unique(2 * cells + (presence[:, [selected[-1]]].toarray().ravel() > 0), return_inverse=True)[1]
    yield [np.array(selected)]


def select_lsa_dimensions(training_set: TrainingSet, encoder: Encoder, budget: Budget) -> Encoder:
    """Keep the half of the LSA dimensions that a genetic search finds best."""
    block = training_set.sample_documents(_MAX_SAMPLE_DOCUMENTS, "The search")
    pool = Pool(training_set, encoder.width, (encoder.width + 1) // 2, budget)
    problem = SearchProblem(pool, block, encoder.encode(block))
    dimensions = problem.find_best_subset(optimizers.run_genetic_algorithm(problem.make_space()))
    parameters = {name: array[..., dimensions] for name, array in encoder.parameters.items()}
    return dataclasses.replace(encoder, parameters=parameters)
