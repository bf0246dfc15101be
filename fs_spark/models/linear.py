"""Linear classifiers: those that are stored as a row of coefficients and an intercept for each class."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from fs_spark.counting.document_block import DocumentBlock
from fs_spark.engine import Dataset, make_local_dataset
from fs_spark.models.dual_solver import fit_svm
from fs_spark.models.lbfgs import Lbfgs
from fs_spark.models.linear_scorer import LinearScorer
from fs_spark.models.loss_sums import LossBlock
from fs_spark.models.objective import LOGISTIC, SQUARED_HINGE, BinaryLinearModel
from fs_spark.models.primal_solver import minimize_losses, split_classes
from fs_spark.models.training_data import MAX_DENSE_COEFFICIENTS, TrainingData
from fs_spark.utils.arrays import FloatArray, to_offsets
from fs_spark.vectorization.matrices import (
    CompactRows,
    Vectors,
    compute_sq_distances,
    get_csr_structure,
    normalize_rows,
)
from fs_spark.vectorization.training_set import Parameters

_MIN_COEFFICIENT = 0.01  # Sparse storage drops smaller coefficients, as in Babbar and Schölkopf (2017).
_MIN_RELATIVE_COEFFICIENT = 0.01  # of the largest, for a model whose coefficients are all small
_MAX_SPARSE_COEFFICIENTS = 20_000_000
_SAMPLE_STRIDE = 8  # The preconditioner uses every eighth document.
PrunedModel = tuple[BinaryLinearModel, NDArray[np.int32] | None]  # with its coefficients' columns, if it is sparse


def compute_class_scores(parameters: Parameters, vectors: Vectors, _: DocumentBlock | None = None) -> FloatArray:
    """Return the (documents, classes) scores, using each class's own global weights."""
    scorer = LinearScorer.from_parameters(parameters, vectors.scales, vectors.cosine)
    return scorer.compute_scores(*get_csr_structure(vectors.local), np.asarray(vectors.local.data, float))


def compute_pooled_scores(parameters: Parameters, vectors: Vectors, _: DocumentBlock | None = None) -> FloatArray:
    max_scales = vectors.scales.max(axis=0, keepdims=True)
    return compute_class_scores(parameters, dataclasses.replace(vectors, scales=max_scales))


def list_classes_to_fit(class_count: int, multi_label: bool) -> range:
    """Return the indices of the classes that need a binary model. Two exclusive classes need only one."""
    return range(1 if class_count == 2 and not multi_label else 0, class_count)


class CoefficientPacker:
    """Packs binary models into parameters. For a large model, each is pruned as it arrives, and storage is sparse."""

    def __init__(self, class_count: int, feature_count: int) -> None:
        self._class_count = class_count
        self._is_sparse = class_count > 2 and class_count * feature_count > MAX_DENSE_COEFFICIENTS

    def prune(self, model: BinaryLinearModel) -> PrunedModel:
        if not self._is_sparse:
            return model, None
        magnitudes = np.abs(model.coefficients)
        columns = np.flatnonzero(magnitudes > min(_MIN_COEFFICIENT, _MIN_RELATIVE_COEFFICIENT * magnitudes.max()))
        max_columns = _MAX_SPARSE_COEFFICIENTS // self._class_count
        if len(columns) > max_columns:
            columns = np.sort(columns[np.argsort(-magnitudes[columns], kind="stable")[:max_columns]])
        values = model.coefficients[columns].astype(np.float32)
        return model._replace(coefficients=values), columns.astype(np.int32)  # type: ignore[arg-type]

    def pack(self, pruned_models: Iterable[PrunedModel]) -> Parameters:
        models, columns = zip(*pruned_models, strict=True)
        rows, intercepts, converged = zip(*models, strict=True)
        if len(rows) < self._class_count:
            rows, intercepts = (-rows[0], rows[0]), (-intercepts[0], intercepts[0])
        parameters = {"intercepts": np.array(intercepts), "converged": np.array(all(converged))}
        if not self._is_sparse:
            return parameters | {"coefficients": np.array(rows)}
        offsets = to_offsets(np.array(list(map(len, rows))))
        return parameters | {"values": np.concatenate(rows), "columns": np.concatenate(columns), "offsets": offsets}


def compute_default_cost(document_count: int) -> float:
    """Return the default C. The loss sums over documents, so more of them need a smaller C for equal regularization."""
    return float(np.clip((5_600 / max(document_count, 1)) ** 0.7, 0.2, 1))


def fit_linear_svm(data: TrainingData) -> Parameters:
    return _fit_one_vs_rest(data, SQUARED_HINGE)


def _fit_one_vs_rest(data: TrainingData, loss: int) -> Parameters:
    packer = CoefficientPacker(data.class_count, data.vectors.local.shape[1])
    models = fit_binary_models(data, loss, list_classes_to_fit(data.class_count, data.is_multi_label))
    return packer.pack(models.map(packer.prune).collect())


def fit_binary_models(data: TrainingData, loss: int, classes: Sequence[int]) -> Dataset[BinaryLinearModel]:
    """Return the model of each of `classes`, to be fitted on the driver's threads."""
    return _fit_dual(data, classes) if loss == SQUARED_HINGE else _fit_primal(data, loss, classes)


def _fit_dual(data: TrainingData, classes: Sequence[int]) -> Dataset[BinaryLinearModel]:
    vectors = data.vectors
    rows = CompactRows.from_matrix(vectors.local)
    by_class = data.indicators.tocsc()
    order = data.compute_canonical_order()
    costs = data.costs

    def fit_class(index: int) -> BinaryLinearModel:
        is_positive = np.zeros(len(vectors), bool)
        is_positive[by_class.indices[by_class.indptr[index] : by_class.indptr[index + 1]]] = True
        scale = data.get_scale(index)
        return fit_svm(rows, scale, vectors.cosine, is_positive, costs, order, data.seed, data.tolerance)

    return make_local_dataset(*classes, thread_count=data.thread_count).map(fit_class)


def _fit_primal(data: TrainingData, loss: int, classes: Sequence[int]) -> Dataset[BinaryLinearModel]:
    data = data.take(data.compute_canonical_order())  # The sums are float32, so their order matters.
    sample = data.take(np.arange(0, len(data.vectors), _SAMPLE_STRIDE))
    width = data.vectors.local.shape[1]
    start = BinaryLinearModel(np.zeros(width), 0.0, converged=False)

    def fit_batch(batch: Sequence[int]) -> Iterator[BinaryLinearModel]:
        optimizers = [
            Lbfgs(start, data.get_scale(index), sample.to_loss_block(loss, [index]), data.tolerance) for index in batch
        ]
        blocks: Sequence[LossBlock] = [data.to_loss_block(loss, batch)]
        minimize_losses(make_local_dataset(blocks), [optimizers], thread_count=1)
        return map(Lbfgs.get_model, optimizers)

    parts = np.array_split(classes, min(data.thread_count, len(classes)))
    batches = [batch for part in parts for batch in split_classes(part.tolist(), width)]
    return make_local_dataset(*batches, thread_count=data.thread_count).flat_map(fit_batch)


def fit_fuzzy_svm(data: TrainingData) -> Parameters:
    classes = data.classes
    class_sizes, sums = data.compute_class_sums()
    centroids = sums / np.maximum(class_sizes, 1e-300)[:, np.newaxis]
    squared_distances = compute_sq_distances(data.vectors.to_matrix(), centroids)[np.arange(len(classes)), classes]
    distances = np.sqrt(np.maximum(squared_distances, 0))
    radii = np.zeros(len(centroids))
    np.maximum.at(radii, classes, distances)
    memberships = 1 - distances / (radii[classes] * 1.01 + 1e-9)
    # Sparse documents are all far from their centroid. With a mean membership of 1, --cost means the same as for svm.
    weights = memberships / memberships.mean() * (1 if data.document_weights is None else data.document_weights)
    return fit_linear_svm(dataclasses.replace(data, document_weights=weights))


def fit_logistic(data: TrainingData) -> Parameters:
    return _fit_one_vs_rest(data, LOGISTIC)


def fit_naive_bayes(class_sizes: FloatArray, sums: FloatArray) -> Parameters:
    likelihoods = (sums + 1) / (sums + 1).sum(axis=1, keepdims=True)
    priors = np.maximum(class_sizes, 1e-300) / class_sizes.sum()
    return {"coefficients": np.log(likelihoods), "intercepts": np.log(priors)}


def fit_centroids(class_sizes: FloatArray, sums: FloatArray) -> Parameters:
    return {"coefficients": normalize_rows(sums), "intercepts": np.zeros(len(class_sizes))}
