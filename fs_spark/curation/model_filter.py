"""Keeps the rows that a model gives a high probability for one class."""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fs_spark.curation.kept_rows import RowSelection
from fs_spark.documents.batch import DocumentBatch
from fs_spark.documents.stats import NO_FEATURE_REASON, CorpusStats
from fs_spark.engine import Dataset
from fs_spark.engine.dataset import Broadcast
from fs_spark.models.predictor import Predictor
from fs_spark.readers.listing.document_runs import PROBABILITY_COLUMN
from fs_spark.readers.shards import Shard
from fs_spark.utils.arrays import F64, I64, BoolArray, to_arrow
from fs_spark.utils.errors import InputChangedError

BIN_COUNT = 100
_DIGIT_BITS = 16


class Cutoff(NamedTuple):
    """A row is kept if it is above `probability`, or if it equals that and is early enough in the input."""

    probability: float
    last_position: str | None = None  # the last shard whose tied rows are kept; None if all tied rows are
    last_tie_count: int = 0  # how many of that shard's tied rows are kept
    document_count: int | None = None  # of the corpus that the cutoff was found for

    def count_kept_ties(self, position: str) -> float:
        if self.last_position is None or position < self.last_position:
            return math.inf
        return self.last_tie_count if position == self.last_position else 0


class FilterTotals(NamedTuple):
    stats: CorpusStats
    kept_stats: CorpusStats
    histogram: I64  # the number of documents in each of `BIN_COUNT` equal ranges of the probability
    kept_histogram: I64


class _BatchScores(NamedTuple):
    probabilities: F64
    featureless_count: int


@dataclasses.dataclass(frozen=True)
class _ScoredShard(Shard):
    scores: list[_BatchScores]  # of each batch that `read` yields


@dataclasses.dataclass(frozen=True)
class ModelFilter:
    predictor: Broadcast[Predictor]
    class_index: int

    def score_shard(self, shard: Shard) -> Shard:
        """Attach the scores to `shard`, which must be materialized, so that `select_rows` can reuse them."""
        scores = list(map(self._score_documents, shard.read()))
        return _ScoredShard(shard.position, shard.file_name, shard.fingerprint, shard.split, scores)

    def select_rows(self, shard: Shard, cutoff: Cutoff) -> Iterator[RowSelection]:
        remaining_tie_count = cutoff.count_kept_ties(shard.position)
        for documents, (probabilities, featureless_count) in self._iter_scores(shard):
            is_tied = probabilities == cutoff.probability
            keep_mask = (probabilities > cutoff.probability) | (is_tied & (np.cumsum(is_tied) <= remaining_tie_count))
            remaining_tie_count -= np.count_nonzero(is_tied)
            totals = _compute_totals(documents, probabilities, keep_mask, featureless_count)
            yield RowSelection(documents, keep_mask, {PROBABILITY_COLUMN: to_arrow(probabilities)}, totals)

    def _iter_scores(self, shard: Shard) -> Iterator[tuple[DocumentBatch, _BatchScores]]:
        if isinstance(shard, _ScoredShard):
            return zip(shard.read(), shard.scores, strict=True)
        return ((documents, self._score_documents(documents)) for documents in shard.read())

    def _score_documents(self, documents: DocumentBatch) -> _BatchScores:
        predictor = self.predictor.value
        probabilities = np.empty(len(documents))
        featureless_count = 0
        for batch in predictor.iter_batches(documents.texts, None):
            probabilities[batch.rows] = np.exp(predictor.model.predict_log_proba(batch.scores)[:, self.class_index])
            featureless_count += len(batch.scores.featureless_rows)
        return _BatchScores(probabilities, featureless_count)


def _compute_totals(
    documents: DocumentBatch, probabilities: F64, keep_mask: BoolArray, featureless_count: int
) -> FilterTotals:
    stats = documents.compute_stats() + CorpusStats(flagged=Counter({NO_FEATURE_REASON: featureless_count}))
    kept_stats = documents.labels.take(keep_mask).compute_stats()
    bins = np.minimum((probabilities * BIN_COUNT).astype(np.int64), BIN_COUNT - 1)
    histograms = (np.bincount(indices, minlength=BIN_COUNT) for indices in (bins, bins[keep_mask]))
    return FilterTotals(stats, kept_stats, *histograms)


def count_share(share: float, document_count: int) -> int:
    return max(1, math.ceil(round(share * document_count, 6)))


def find_cutoff(scored_shards: Dataset[Shard], share: float) -> Cutoff:
    """Return the cutoff that keeps exactly the best `share` of the rows. Of equal rows, the earliest are kept.

    This is a radix selection: probabilities sort as their bits do, and each pass finds 16 bits from a histogram.
    """
    probabilities = scored_shards.map(_get_probabilities).persist()
    document_count = probabilities.map(lambda item: len(item[1])).sum()
    if not document_count:
        return Cutoff(0.0)
    remaining_count = count_share(share, document_count)  # the rows to keep, of those whose bits start with `prefix`
    prefix = 0
    for shift in range(64 - _DIGIT_BITS, -1, -_DIGIT_BITS):
        counts = probabilities.map(functools.partial(_count_digits, prefix=prefix, shift=shift)).sum()
        digit = int(np.flatnonzero(np.cumsum(counts[::-1])[::-1] >= remaining_count)[-1])
        remaining_count -= int(counts[digit + 1 :].sum())
        prefix = prefix << _DIGIT_BITS | digit
    probability = float(np.uint64(prefix).view(np.float64))
    tie_counts = probabilities.map(lambda item: (item[0], int(np.count_nonzero(item[1] == probability)))).collect()
    probabilities.unpersist()
    for position, tie_count in sorted(tie_counts):
        if tie_count >= remaining_count:
            return Cutoff(probability, position, remaining_count, document_count)
        remaining_count -= tie_count
    raise InputChangedError("Two passes over the input gave different probabilities. Run the job again.")


def _get_probabilities(shard: Shard) -> tuple[str, F64]:
    assert isinstance(shard, _ScoredShard)
    return shard.position, np.concatenate([np.zeros(0), *(scores.probabilities for scores in shard.scores)])


def _count_digits(item: tuple[str, F64], prefix: int, shift: int) -> I64:
    high_bits = item[1].view(np.int64) >> shift  # The sign bit is 0.
    digits = high_bits[high_bits >> _DIGIT_BITS == prefix] - (prefix << _DIGIT_BITS)
    return np.bincount(digits, minlength=1 << _DIGIT_BITS)
