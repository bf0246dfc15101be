"""Scores a baseline model and a candidate model on the same documents, in one pass."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fs_spark.counting.block_builder import hash_documents
from fs_spark.counting.corpus import TextCorpus
from fs_spark.counting.seen_texts import SeenTexts
from fs_spark.documents.batch import DocumentBatch
from fs_spark.documents.label_matching import LabelMatcher
from fs_spark.documents.labels import Labels
from fs_spark.documents.stats import CorpusStats
from fs_spark.models.metrics import LabelTriples, count_predictions
from fs_spark.models.predictor import Predictor
from fs_spark.models.slices import SliceCounts
from fs_spark.utils.arrays import BoolArray


class ComparedModel(NamedTuple):
    predictor: Predictor
    seen_texts: SeenTexts

    def predict_labels(self, documents: DocumentBatch) -> Labels:
        model = self.predictor.model
        batches = self.predictor.iter_batches(documents.texts, None)
        return Labels.concatenate([model.predict_labels(batch.scores)[0] for batch in batches])

    def find_seen(self, documents: DocumentBatch) -> BoolArray:
        """A text's hash depends on the term settings, so each model hashes the texts as its training did."""
        return self.seen_texts.contains(hash_documents(documents.texts, self.predictor.settings))


class ComparisonCounts(NamedTuple):
    stats: CorpusStats
    label_triples: LabelTriples
    seen_count: int  # the documents that are excluded, since either model saw their texts in fitting
    slice_counts: SliceCounts


def compare_models(models: Sequence[ComparedModel], texts: TextCorpus, matcher: LabelMatcher) -> ComparisonCounts:
    """Count the predictions of `models`, the baseline and then the candidate, for the texts that neither has seen."""
    broadcast = texts.splits.engine.broadcast(models)

    def count_batch(documents: DocumentBatch) -> ComparisonCounts:
        is_seen = np.any([model.find_seen(documents) for model in broadcast.value], axis=0)
        unseen = documents.take(np.flatnonzero(~is_seen))
        predictions = [matcher.match_labels(model.predict_labels(unseen)) for model in broadcast.value]
        label_triples = count_predictions(unseen.labels, *predictions)
        slice_counts = SliceCounts.from_predictions(unseen.slices, unseen.labels, *predictions)
        return ComparisonCounts(documents.compute_stats(), label_triples, len(documents) - len(unseen), slice_counts)

    return texts.splits.flat_map(lambda split: split.read()).map(matcher.match_documents).map(count_batch).sum()
