"""Selects candidate terms from a sample's counts. They are not ranked, which would take several times as long."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.counting.contingency import sum_term_totals
from fs_spark.counting.count_block import CountBlock
from fs_spark.engine import Dataset
from fs_spark.feature_selection.options import DEFAULT_MIN_DF, SelectionOptions
from fs_spark.feature_selection.ranking import Ranking
from fs_spark.feature_selection.top_k import TopKAccumulator, find_kth_scores, iter_scores
from fs_spark.utils.arrays import I64, FloatArray, take_rows
from fs_spark.utils.grouping import hash_strings

_CANDIDATES_PER_FEATURE = 3
_MIN_CANDIDATES = 50_000
_MAX_JITTER = 1e-5  # Many rare terms have equal scores, so a hash of each term breaks the ties.


class _Entries(NamedTuple):
    """The top `limit` terms of each group of the ranking, in no order."""

    groups: I64
    scores: FloatArray
    keys: pa.Array
    group_count: int
    limit: int

    def merge(self, other: "_Entries") -> "_Entries":
        groups, scores = np.concatenate([self.groups, other.groups]), np.concatenate([self.scores, other.scores])
        rows = np.flatnonzero(scores >= find_kth_scores(groups, scores, self.group_count, self.limit)[groups])
        keys = take_rows(pa.concat_arrays([self.keys, other.keys]), rows)
        return self._replace(groups=groups[rows], scores=scores[rows], keys=keys)


def make_sample_options(options: SelectionOptions, document_count: int, sample_fraction: float) -> SelectionOptions:
    """Return the options that select the candidates for `options` on a sample of a corpus of `document_count`."""
    candidate_count = max(_CANDIDATES_PER_FEATURE * (options.get_max_terms(0) or 0), _MIN_CANDIDATES)
    min_df = int(options.get_df_range(options.method[0], document_count)[0])
    # Half the expected frequency in the sample leaves a margin for sampling error.
    sample_min_df = max(min(min_df, DEFAULT_MIN_DF), int(min_df * sample_fraction / 2))
    return dataclasses.replace(options, k=candidate_count, min_df=sample_min_df)


def select_candidates(shards: Dataset[CountBlock], options: SelectionOptions) -> pa.Array:
    """Return the keys of about `options.k` terms, with an equal share from each group of the ranking."""
    assert options.k
    entry_count = options.k
    while True:
        entries = shards.map(functools.partial(_find_entries, options, entry_count)).reduce(_Entries.merge)
        keys = pc.unique(entries.keys)
        is_truncated = np.bincount(entries.groups).max(initial=0) >= entries.limit
        if 2 * len(keys) >= options.k or not is_truncated:
            return keys
        entry_count *= 4  # The classes' rankings overlap, or some classes have few terms.


def _find_entries(options: SelectionOptions, entry_count: int, block: CountBlock) -> _Entries:
    method = options.method[0]
    ranking = Ranking.from_method(method, options, block.stats)
    df = sum_term_totals(block)
    limit = math.ceil(entry_count / ranking.group_count)
    accumulator = TopKAccumulator(ranking, ranking.group_count, limit, block.keys, df)
    jitter = 1 + _MAX_JITTER * (hash_strings(block.keys) / 2.0**64)
    for _, terms, scores in iter_scores(block, options, df, {method: ranking.is_eligible(df)}, {}):
        accumulator.add_scores(terms, np.where(scores > 0, scores * jitter[terms], -np.inf))
    groups, terms, scores = accumulator.prune_by_score()
    rows = np.flatnonzero(scores >= find_kth_scores(groups, scores, ranking.group_count, limit)[groups])
    return _Entries(groups[rows], scores[rows], take_rows(block.keys, terms[rows]), ranking.group_count, limit)
