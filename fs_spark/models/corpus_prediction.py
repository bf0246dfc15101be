"""Prediction for a job's corpus, with the sums that its metrics need."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fs_spark.counting.block_builder import hash_documents
from fs_spark.counting.corpus import TextCorpus
from fs_spark.counting.seen_texts import SeenTexts
from fs_spark.documents.batch import DocumentBatch
from fs_spark.documents.label_matching import LabelMatcher
from fs_spark.documents.stats import NO_FEATURE_REASON, CorpusStats
from fs_spark.models.evaluation import EvaluationCounts
from fs_spark.models.model import Model
from fs_spark.models.predictor import Predictor
from fs_spark.readers.passthrough_columns import make_output_table
from fs_spark.readers.shards import Shard
from fs_spark.utils.arrays import to_strings


class PredictionTotals(NamedTuple):
    stats: CorpusStats
    predicted_stats: CorpusStats  # of the same documents, with their predicted labels
    evaluation_counts: EvaluationCounts


def make_shard_predictor(
    model: Model,
    seen_texts: SeenTexts,
    texts: TextCorpus,
    matcher: LabelMatcher,
    all_classes: bool,
    explain: int | None,
) -> Callable[[Shard], Iterator[tuple[pa.Table, PredictionTotals]]]:
    broadcast = texts.splits.engine.broadcast((Predictor(texts.settings, model), seen_texts))
    has_label_lists = texts.has_label_lists

    def predict_documents(documents: DocumentBatch) -> Iterator[tuple[pa.Table, PredictionTotals]]:
        predictor, seen_texts = broadcast.value
        documents = matcher.match_documents(documents)
        stats = documents.compute_stats()
        is_seen = np.zeros(len(documents), bool)
        if not seen_texts.is_empty:
            is_seen = seen_texts.contains(hash_documents(documents.texts, predictor.settings))
        for batch in predictor.iter_batches(documents.texts, None):
            metadata = documents.slice_metadata(batch.rows)
            labels, top_classes, log_p, columns = predictor.predict_batch(batch, all_classes)
            columns = {"id": metadata.ids or to_strings([])} | columns
            if has_label_lists is None:
                log_p = None
            else:
                columns["label"] = metadata.labels.to_arrow(has_label_lists)
            if explain:
                columns |= predictor.explain_batch(documents.texts[batch.rows], None, batch.block, top_classes, explain)
            counts = EvaluationCounts.from_predictions(
                predictor.model, metadata.labels, labels, log_p, is_seen[batch.rows], metadata.slices
            )
            stats += CorpusStats(flagged=Counter({NO_FEATURE_REASON: len(batch.scores.featureless_rows)}))
            totals = PredictionTotals(stats, labels.compute_stats(), counts)
            yield make_output_table(columns, metadata.passthrough), totals
            stats = CorpusStats()

    return lambda shard: (item for documents in shard.read() for item in predict_documents(documents))
