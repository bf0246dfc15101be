"""Evaluation of a model's predictions against the labels of held-out documents."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from fs_spark.counting.document_block import DocumentBlock
from fs_spark.counting.seen_texts import SeenTexts
from fs_spark.documents.labels import Labels
from fs_spark.documents.stats import CorpusStats
from fs_spark.engine import Dataset
from fs_spark.models.metrics import Histograms, JointCounts, LabelPairs, count_predictions
from fs_spark.models.model import Model, Scores
from fs_spark.models.slices import SliceCounts
from fs_spark.utils.arrays import I64, BoolArray, FloatArray

_BUCKET_COUNT = 20


class EvaluationCounts(NamedTuple):
    label_pairs: LabelPairs
    histograms: Histograms | Literal[0]  # 0, the identity of addition, for a model with no probabilities
    seen_count: int  # the labelled documents that are excluded, since their texts were seen in fitting
    slice_counts: SliceCounts

    @classmethod
    def from_predictions(
        cls,
        model: Model,
        labels: Labels,
        predicted: Labels,
        log_proba: FloatArray | None,
        is_seen: BoolArray | None,
        slices: Labels | None = None,
    ) -> "EvaluationCounts":
        seen_count = 0
        if is_seen is not None:
            seen_count = int(np.count_nonzero(labels.count_per_document()[is_seen]))
            labels = labels.mask_rows(is_seen)
        label_pairs = count_predictions(labels, predicted)
        slice_counts = SliceCounts.from_predictions(slices, labels, predicted)
        if log_proba is None:
            return cls(label_pairs, 0, seen_count, slice_counts)
        rows = np.flatnonzero(labels.count_per_document())
        y_true = labels.take(rows).to_indicators(model.classes)
        return cls(label_pairs, Histograms.from_predictions(log_proba[rows], y_true), seen_count, slice_counts)

    @classmethod
    def from_scores(
        cls, model: Model, block: DocumentBlock, scores: Scores, is_seen: BoolArray | None = None
    ) -> "EvaluationCounts":
        log_proba = model.predict_log_proba(scores) if model.calibration else None
        predicted, _ = model.predict_labels(scores)
        counts = cls.from_predictions(model, block.labels, predicted, log_proba, is_seen, block.slices)
        if counts.histograms and scores.missing_classes is not None:
            return counts._replace(histograms=counts.histograms.drop_classes(scores.missing_classes))
        return counts


def evaluate_on_split(
    model: Model, blocks: Dataset[DocumentBlock], seen_texts: SeenTexts
) -> tuple[CorpusStats, EvaluationCounts]:
    broadcast = blocks.engine.broadcast((model, seen_texts))

    def evaluate_block(block: DocumentBlock) -> Iterator[tuple[CorpusStats, EvaluationCounts]]:
        model, seen_texts = broadcast.value
        for batch in model.split_block(block):
            is_seen = seen_texts.contains(batch.get_text_hashes())
            counts = EvaluationCounts.from_scores(model, batch, model.compute_scores(batch), is_seen)
            yield batch.compute_feature_stats(), counts

    return blocks.flat_map(evaluate_block).sum()


def count_by_bucket(block: DocumentBlock, predicted: Labels) -> JointCounts:
    """Count by (true labels, predicted labels, bucket of the text's hash), so that two models' counts can be paired."""
    buckets = Labels.from_indices(list(map(str, range(_BUCKET_COUNT))), block.get_text_hashes() % _BUCKET_COUNT)
    return count_predictions(block.labels, predicted, buckets)


def count_label_pairs(
    models: Sequence[Model], model_terms: Sequence[I64 | None], blocks: Dataset[DocumentBlock]
) -> Sequence[JointCounts]:
    """Return `count_by_bucket` of each model's predictions. `model_terms` has its terms in the blocks' vocabulary."""
    broadcast = blocks.engine.broadcast((models, model_terms))

    def count_model(model: Model, block: DocumentBlock) -> JointCounts:
        counts = JointCounts()
        for batch in model.split_block(block):
            counts.update(count_by_bucket(batch, model.predict_labels(model.compute_scores(batch))[0]))
        return counts

    def count_block(block: DocumentBlock) -> tuple[JointCounts, ...]:
        models, model_terms = broadcast.value
        return tuple(map(count_model, models, block.iter_term_subsets(model_terms)))

    return blocks.map(count_block).sum()
