"""Find each shard's top k terms. A shard has all the classes of its terms, so shards are scored independently."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from fs_spark.counting.contingency import iter_tiles, sum_term_totals
from fs_spark.counting.count_block import CountBlock
from fs_spark.counting.seen_texts import SeenTexts
from fs_spark.documents.stats import CorpusStats
from fs_spark.feature_selection.options import SelectionOptions
from fs_spark.feature_selection.ranking import ROUNDING_MARGIN, Ranking, find_top_rows, round_scores
from fs_spark.feature_selection.top_classes import add_class_columns
from fs_spark.text.term_keys import get_kinds, get_terms
from fs_spark.utils.arrays import I64, BoolArray, FloatArray, find_indices, take_rows, to_arrow, to_numpy
from fs_spark.utils.grouping import group_indices

Limits = Mapping[str, int | None]  # by method: the maximum number of candidates per group
Statistics = Mapping[str, pa.Table]  # by name: a key-value table that a pass over the documents computed


@dataclasses.dataclass(frozen=True)
class TopKCandidates:
    stats: CorpusStats
    vocabulary_size: int
    eligible_counts: Counter[str]  # by method: the number of terms within its document-frequency range
    limits: Limits
    candidates: Mapping[str, pa.Table]  # by method, sorted
    seen_texts: SeenTexts

    @classmethod
    def from_accumulators(
        cls, block: CountBlock, options: SelectionOptions, df: FloatArray, accumulators: Mapping[str, "TopKAccumulator"]
    ) -> "TopKCandidates":
        limits = {name: accumulator.k for name, accumulator in accumulators.items()}
        candidates = {name: accumulator.build_table(block) for name, accumulator in accumulators.items()}
        eligible = count_eligible_terms(df, block.stats, options)
        return cls(block.stats, len(block.keys), eligible, limits, candidates, block.seen_texts)

    def merge(self, other: "TopKCandidates") -> "TopKCandidates":
        tables = {name: pa.concat_tables([table, other.candidates[name]]) for name, table in self.candidates.items()}
        vocabulary_size = self.vocabulary_size + other.vocabulary_size
        eligible = self.eligible_counts + other.eligible_counts
        seen_texts = self.seen_texts + other.seen_texts
        merged = TopKCandidates(self.stats, vocabulary_size, eligible, self.limits, tables, seen_texts)
        return merged.truncate(self.limits)

    def truncate(self, limits: Limits) -> "TopKCandidates":
        tables = {name: take_rows(table, find_top_rows(table, limits[name])) for name, table in self.candidates.items()}
        return dataclasses.replace(self, limits=limits, candidates=tables)

    def count_candidates(self) -> Counter[str]:
        return Counter({method: len(table) for method, table in self.candidates.items()})


def count_eligible_terms(df: FloatArray, stats: CorpusStats, options: SelectionOptions) -> Counter[str]:
    return Counter(
        {name: int(Ranking.from_method(name, options, stats).is_eligible(df).sum()) for name in options.method}
    )


def select_top_k(
    block: CountBlock, options: SelectionOptions, limits: Limits, statistics: Statistics
) -> TopKCandidates:
    df = sum_term_totals(block)
    accumulators = {}
    masks = {}
    for method in options.method:
        ranking = Ranking.from_method(method, options, block.stats)
        accumulators[method] = TopKAccumulator(ranking, ranking.group_count, limits[method], block.keys, df)
        masks[method] = ranking.is_eligible(df)
    for method, terms, scores in iter_scores(block, options, df, masks, statistics):
        accumulators[method].add_scores(terms, scores)
    return TopKCandidates.from_accumulators(block, options, df, accumulators)


def iter_scores(
    block: CountBlock, options: SelectionOptions, df: FloatArray, masks: Mapping[str, BoolArray], statistics: Statistics
) -> Iterator[tuple[str, I64, FloatArray]]:
    """Yield a method, a tile's terms, and their scores by group. A term outside the method's mask scores -inf."""
    rankings = {method: Ranking.from_method(method, options, block.stats) for method in masks}
    terms = np.flatnonzero(np.logical_or.reduce(list(masks.values())))
    # Frequent terms tend to score high, so scoring them first raises the thresholds early.
    terms = terms[np.argsort(-np.log2(df[terms]).astype(np.int8), kind="stable")]
    term_statistics = {name: look_up_values(block.keys, table) for name, table in statistics.items()}
    for tile in iter_tiles(block, terms, term_statistics):
        for method, ranking in rankings.items():
            if (mask := masks[method][tile.terms]).any():
                yield method, tile.terms, np.where(mask, ranking.compute_scores(tile), -np.inf)


def look_up_values(keys: pa.Array, table: pa.Table) -> FloatArray:
    """Return each key's value in the key-value `table`, or 0 if it is absent."""
    return np.append(to_numpy(table["value"]), 0.0)[find_indices(keys, table["key"])]


def find_kth_scores(groups: I64, scores: FloatArray, group_count: int, k: int) -> FloatArray:
    """Return each group's kth highest score, or -inf if it has fewer."""
    rows, offsets = group_indices(groups.astype(np.uint32), group_count)
    kth_scores = np.full(group_count, -np.inf)
    for group in np.flatnonzero(np.diff(offsets) >= k):
        kth_scores[group] = np.partition(scores[rows[offsets[group] : offsets[group + 1]]], -k)[-k]
    return kth_scores


class TopKAccumulator:
    """For each group, the (group, term, score) entries that can still be in its top k."""

    def __init__(self, ranking: Ranking, group_count: int, k: int | None, keys: pa.Array, df: FloatArray) -> None:
        self.ranking = ranking
        self.k = k
        self._keys, self._df = keys, df
        self._thresholds = np.full((group_count, 1), ranking.compute_min_score())
        self._entries = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
        self._entry_count = 0

    def add_scores(self, terms: I64, scores: FloatArray) -> None:
        if self.k and scores.shape[1] > self.k and len(self._entries) == 1:
            self._raise_thresholds(np.partition(scores, -self.k, axis=1)[:, -self.k])
        groups, columns = np.nonzero(scores >= self._thresholds)
        self._entries.append((groups, terms[columns], round_scores(scores[groups, columns])))
        self._entry_count += len(groups)
        if self.k and self._entry_count > 3 * self.k * len(self._thresholds) + 10_000:
            self.prune_by_score()
            if self._entry_count > 2 * self.k * len(self._thresholds):  # Many entries tie with the kth.
                self._prune_entries()

    def build_table(self, block: CountBlock) -> pa.Table:
        table = self._prune_entries()
        groups, terms, _ = self._entries[0]
        return add_class_columns(table, block, self._df, terms, groups if self.ranking.options.per_class else None)

    def prune_by_score(self) -> tuple[I64, I64, FloatArray]:
        """Drop the entries that score below their group's kth. Return the groups, terms and scores of the others."""
        groups, terms, scores = map(np.concatenate, zip(*self._entries, strict=True))
        if self.k:
            self._raise_thresholds(find_kth_scores(groups, scores, len(self._thresholds), self.k))
        keep_mask = scores >= self._thresholds[groups, 0]
        self._entries = [(groups[keep_mask], terms[keep_mask], scores[keep_mask])]
        self._entry_count = int(np.count_nonzero(keep_mask))
        return self._entries[0]

    def _prune_entries(self) -> pa.Table:
        groups, terms, scores = self.prune_by_score()  # Sorting by term is slow, so this comes first.
        keys = take_rows(self._keys, terms)
        columns = {"df": to_arrow(self._df[terms].astype(np.int64)), "term": get_terms(keys), "kind": get_kinds(keys)}
        table = pa.table(columns | {"group": to_arrow(groups), "score": to_arrow(scores)})
        rows = find_top_rows(table, self.k)
        self._entries = [(groups[rows], terms[rows], scores[rows])]
        self._entry_count = len(rows)
        return take_rows(table, rows)

    def _raise_thresholds(self, kth_scores: FloatArray) -> None:
        lower_bounds = kth_scores - np.abs(kth_scores) * ROUNDING_MARGIN
        self._thresholds[:, 0] = np.maximum(self._thresholds[:, 0], lower_bounds)
