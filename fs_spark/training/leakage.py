"""Checks that features from an earlier run were not selected with the labels that a job is about to test on."""

import operator

from fs_spark.counting.corpus import TokenizedCorpus
from fs_spark.counting.document_block import DocumentBlock
from fs_spark.counting.seen_texts import SeenTexts
from fs_spark.documents.batch import TRAIN_FOLD
from fs_spark.documents.stats import CorpusStats
from fs_spark.engine import Dataset
from fs_spark.feature_selection.feature_source import StoredFeatures
from fs_spark.utils.arrays import U64


def has_seen_majority(features: StoredFeatures, blocks: Dataset[DocumentBlock]) -> bool:
    return _is_majority_seen(blocks.map(DocumentBlock.get_text_hashes), features.seen_texts)


def has_seen_split(features: StoredFeatures, corpus: TokenizedCorpus, stats: CorpusStats, split: int) -> bool:
    """Ignore texts that are also in the training rows, since they are never tested."""
    if earlier_stats := features.labelled_stats:
        return (earlier_stats.documents, earlier_stats.classes) == (stats.documents, stats.classes)
    if features.seen_texts.is_empty:
        return False
    training_hashes, split_hashes = (
        corpus.select_split(held_out=True, fold=fold).get_hashes_and_labels().map(operator.itemgetter(0))
        for fold in (TRAIN_FOLD, split)
    )
    training_texts = corpus.blocks.engine.broadcast(training_hashes.map(SeenTexts.from_hashes).sum())
    new_hashes = split_hashes.map(lambda hashes: hashes[~training_texts.value.contains(hashes)])
    return _is_majority_seen(new_hashes, features.seen_texts)


def _is_majority_seen(hashes: Dataset[U64], seen_texts: SeenTexts) -> bool:
    """Return whether over half of the texts were seen, allowing for the filter's false positives."""
    if seen_texts.is_empty:
        return False
    broadcast = hashes.engine.broadcast(seen_texts)
    seen_count, text_count = hashes.map(lambda part: (int(broadcast.value.contains(part).sum()), len(part))).sum()
    return 2 * seen_count > (1 + seen_texts.false_positive_rate) * text_count
