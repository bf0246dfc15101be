"""Fits a classifier, distributed or on the driver. The choice never depends on the available memory."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fs_spark.counting.document_block import DocumentBlock
from fs_spark.documents.stats import NO_FEATURE_REASON, CorpusStats
from fs_spark.models.classifiers import CLASSIFIERS, CommonTrainingOptions, TrainingOptions
from fs_spark.models.data_encoder import DataEncoder
from fs_spark.models.distributed_fit import LinearProblem, fit_distributed
from fs_spark.models.model import Model
from fs_spark.models.objective import TOLERANCE
from fs_spark.models.training_data import TrainingData
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import FloatArray
from fs_spark.utils.errors import UserError
from fs_spark.vectorization.matrices import to_membership_matrix
from fs_spark.vectorization.projections import PROJECTIONS
from fs_spark.vectorization.training_set import Parameters, TrainingSet
from fs_spark.vectorization.vectorizer import Encoder

_BYTES_PER_ENTRY, _BYTES_PER_DOCUMENT = 8, 200
_MAX_SAMPLED_ENTRIES = 20_000_000
_MIN_FEATURELESS_DOCUMENTS, _MIN_FEATURELESS_FRACTION = 20, 0.02
_MAX_COEFFICIENTS = 50_000_000  # for the classifiers that store one per class and feature


def validate_classifier_options(
    name: str, projection: str | None, options: CommonTrainingOptions, distributed: bool = False
) -> None:
    classifier = CLASSIFIERS[name]
    if distributed and not classifier.loss:
        raise UserError(f"--distributed is for {_format_distributed_names()}, not {name}.")
    if options.weight_col and "weight_col" not in classifier.options:
        raise UserError(f"{name} cannot weight documents, so it cannot be used with --weight-col.")
    if projection and classifier.needs_sequences:
        raise UserError(f"{name} reads term sequences, so it cannot be used with --project.")
    if projection and PROJECTIONS[projection].is_signed and not classifier.accepts_negatives:
        raise UserError(f"{name} cannot take the negative features of {projection}. Choose another --classifier.")


def validate_training_corpus(name: str, stats: CorpusStats, feature_count: int) -> None:
    classifier = CLASSIFIERS[name]
    if stats.multi_labelled and not classifier.multi_label:
        names = " or ".join(key for key, candidate in CLASSIFIERS.items() if candidate.multi_label)
        raise UserError(f"{name} needs one label a document, and {stats.multi_labelled:,} have several. Use {names}.")
    class_count = len(stats.classes)
    if classifier.handles_many_features and not classifier.loss and class_count * feature_count > _MAX_COEFFICIENTS:
        raise UserError(
            f"With {class_count:,} classes, {name} allows {_MAX_COEFFICIENTS // class_count:,} features at most. "
            f"Lower -k, or use {_format_distributed_names()}."
        )


class FitRequest(NamedTuple):
    training_set: TrainingSet
    encoder: Encoder
    classifier: str
    options: TrainingOptions

    @property
    def entry_count(self) -> int:
        stats, entry_count = self.training_set.size
        return stats.documents * self.encoder.width if self.encoder.projection else entry_count

    @property
    def fits_on_driver(self) -> bool:
        document_count = self.training_set.size.stats.documents
        size_bytes = _BYTES_PER_ENTRY * self.entry_count + _BYTES_PER_DOCUMENT * document_count
        return size_bytes <= thresholds.MAX_DRIVER_FIT_BYTES


def fit_models(requests: Sequence[FitRequest], distributed: bool = False) -> list[Model]:
    """Fit a model for each request. The training sets have one source, so that distributed fits can share passes."""
    for request in requests:
        validate_training_corpus(request.classifier, request.training_set.size.stats, request.encoder.width)
    data_encoders = list(map(_make_data_encoder, requests))
    problems = {}
    for index, request in enumerate(requests):
        if (loss := CLASSIFIERS[request.classifier].loss) and (distributed or not request.fits_on_driver):
            problems[index] = LinearProblem(request.training_set.get_source()[1], data_encoders[index], loss)
    parameters = {}
    if problems:
        source, _ = requests[0].training_set.get_source()
        parameters = dict(zip(problems, fit_distributed(source, list(problems.values())), strict=True))
    return [
        _make_model(request, parameters.get(index) or _fit_on_driver(request, data_encoders[index]))
        for index, request in enumerate(requests)
    ]


def _make_data_encoder(request: FitRequest) -> DataEncoder:
    training_set, encoder, name, options = request
    stats = training_set.size.stats
    classes = training_set.classes
    class_counts = np.array([stats.classes[label] for label in classes], float)
    class_weights = class_counts.mean() / class_counts if options.class_weight == "balanced" else np.ones(len(classes))
    cost = options.cost or CLASSIFIERS[name].default_cost(stats.documents)
    # The default C and naive Bayes' smoothing assume a mean weight of 1. An explicit C applies to the raw weights.
    mean_weight = compute_mean_weight(training_set) if options.weight_col and not options.cost else 1.0
    broadcast = training_set.blocks.engine.broadcast(encoder)
    return DataEncoder(broadcast, classes, class_weights, cost, mean_weight, training_set.context.seed)


def _fit_on_driver(request: FitRequest, data_encoder: DataEncoder) -> Parameters:
    """Fit from class sums, or minimize a loss on all documents, or else fit on a sample."""
    training_set, encoder, name, options = request
    classifier = CLASSIFIERS[name]
    if classifier.fit_from_sums:
        class_sizes, sums = training_set.blocks.map(lambda block: data_encoder.encode(block).compute_class_sums()).sum()
        return classifier.fit_from_sums(class_sizes * data_encoder.class_weights, sums)
    if classifier.loss:
        scales = np.ones((1, encoder.width)) if encoder.is_dense else encoder.weight_transformer.scales
        parts = training_set.blocks.flat_map(
            lambda block: [_compact_data(data_encoder.encode(block, np.float32))] if len(block) else []
        )
        data = TrainingData.concatenate(parts.to_local_iterator(), request.entry_count).replace_vectors(scales=scales)
    else:
        document_count = training_set.size.stats.documents
        sample_size = document_count * _MAX_SAMPLED_ENTRIES // max(request.entry_count, _MAX_SAMPLED_ENTRIES)
        sample_size = min(sample_size, classifier.max_documents or sample_size)
        sample = training_set.sample_documents(max(1, sample_size), name)
        data = data_encoder.encode(sample)
        data = dataclasses.replace(data, block=sample, training_set=training_set, channels=options.channels)
    context = training_set.context
    tolerance = context.svm_tolerance or TOLERANCE
    return classifier.fit_parameters(dataclasses.replace(data, thread_count=context.thread_count, tolerance=tolerance))


def _make_model(request: FitRequest, parameters: Parameters) -> Model:
    training_set, encoder, name, options = request
    is_multi_label = training_set.size.stats.multi_labelled > 0
    priors = _compute_priors(training_set, options)
    model = Model(encoder, name, parameters, training_set.classes, is_multi_label, priors=priors)
    if not model.converged:
        training_set.context.add_note(describe_non_convergence(name))
    return model


def describe_non_convergence(subject: str) -> str:
    return (
        f"{subject} did not converge: it reached its iteration limit. "
        "Lower --cost, or use a weighting that gives vectors of unit length."
    )


def compute_mean_weight(training_set: TrainingSet) -> float:
    total = training_set.blocks.map(lambda block: 0.0 if block.weights is None else float(block.weights.sum())).sum()
    mean_weight = total / training_set.size.stats.documents
    return float(f"{mean_weight:.7g}")  # Round, so that the result is independent of the summation order.


def _compute_priors(training_set: TrainingSet, options: TrainingOptions) -> FloatArray | None:
    """Return the class priors, or None if featureless documents are common enough to determine the intercepts."""
    stats, classes = training_set.size.stats, training_set.classes
    if stats.flagged[NO_FEATURE_REASON] >= max(_MIN_FEATURELESS_DOCUMENTS, _MIN_FEATURELESS_FRACTION * stats.documents):
        return None
    if not options.weight_col:
        return np.array([stats.classes[label] / stats.documents for label in classes])

    def sum_weights(block: DocumentBlock) -> tuple[FloatArray, float]:
        weights = np.zeros(0) if block.weights is None else block.weights
        return weights @ to_membership_matrix(block.labels, classes), float(weights.sum())

    class_totals, total = training_set.blocks.map(sum_weights).sum()
    return (class_totals / total).astype(np.float32).astype(float)


def _compact_data(data: TrainingData) -> TrainingData:
    """Convert the values to float32, and drop the scales, which are the same for all blocks."""
    local = data.vectors.replace_values(data.vectors.local.data.astype(np.float32, copy=False))
    return data.replace_vectors(local=local, scales=np.zeros((0, 0)))


def _format_distributed_names() -> str:
    return " or ".join(name for name, classifier in CLASSIFIERS.items() if classifier.loss)
