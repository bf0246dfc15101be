"""Filter selection over shards of counts: score each shard, merge the candidates, and apply the cut-offs."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from fs_spark.counting.contingency import sum_term_totals
from fs_spark.counting.corpus import CorpusValidator
from fs_spark.counting.count_block import CountBlock
from fs_spark.engine import Dataset
from fs_spark.feature_selection.cutoffs import apply_cutoffs, build_features_table, to_features
from fs_spark.feature_selection.options import SelectionOptions
from fs_spark.feature_selection.ranking import Ranking, find_top_rows
from fs_spark.feature_selection.round_robin import select_round_robin
from fs_spark.feature_selection.top_k import Statistics, TopKCandidates, count_eligible_terms, select_top_k
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import I64, take_rows, to_numpy, to_offsets
from fs_spark.utils.errors import UserError

_MAX_SUMMARY_TERMS = 100
_SAMPLES_PER_RANGE = 100


@dataclasses.dataclass(frozen=True)
class Selection:
    features: pa.Table
    top_k: TopKCandidates
    search_histories: Mapping[str, list[tuple[int, float]]] = dataclasses.field(default_factory=dict)  # by method
    has_all_terms: bool = True  # If False, terms too rare to be selected were never counted.
    # A distributed table, and its row count by method. If they are set, `features` has only the best rows.
    parts: Dataset[pa.Table] | None = None
    feature_counts: Mapping[str, int] | None = None


def select_features(
    shards: Dataset[CountBlock],
    options: SelectionOptions,
    validator: CorpusValidator,
    statistics: Statistics | None = None,
    may_be_empty: bool = False,
    may_distribute: bool = False,
) -> Selection:
    """Select the best terms. `validator` runs on the shards, because only they have the full corpus statistics."""

    def validate_shard(block: CountBlock) -> CountBlock:
        validator(block.stats)
        return block

    shards = shards.map(validate_shard)
    eligible = Counter[str]()
    if options.share:  # The number of terms depends on all shards.
        shards = shards.persist()
        eligible = shards.map(lambda block: count_eligible_terms(sum_term_totals(block), block.stats, options)).sum()
    limits = {method: options.get_max_terms(eligible[method]) for method in options.method}
    statistics = statistics or {}
    if options.aggregate == "round-robin":
        top_k = select_round_robin(shards, options, limits, statistics)
    else:
        # The Benjamini-Hochberg threshold depends on the terms below the top k too.
        shard_limits = dict.fromkeys(limits) if options.fdr else limits
        candidates = shards.map(lambda block: select_top_k(block, options, shard_limits, statistics))
        if options.error_rate or options.threshold is not None:
            candidates = apply_cutoffs(candidates.persist(), options)
            if may_distribute and (distributed := _select_distributed(candidates, options)):
                return distributed
        if options.fdr:
            candidates = candidates.map(lambda shard: shard.truncate(limits))
        top_k = candidates.reduce(TopKCandidates.merge)
    if not (top_k.eligible_counts.total() or may_be_empty):
        raise _make_no_terms_error(top_k, options)
    return Selection(build_features_table(top_k, options), top_k)


def _select_distributed(shards: Dataset[TopKCandidates], options: SelectionOptions) -> Selection | None:
    """Keep the features on the executors, if only their scores limit them and they exceed `MAX_DRIVER_FEATURES`."""
    if options.get_max_terms(0):
        return None
    feature_counts = shards.map(TopKCandidates.count_candidates).sum()
    if feature_counts.total() <= thresholds.MAX_DRIVER_FEATURES:
        return None
    limits = dict.fromkeys(options.method, _MAX_SUMMARY_TERMS)
    top_k = shards.map(lambda shard: shard.truncate(limits)).reduce(TopKCandidates.merge)
    rankings = [
        _sort_candidates(shards, Ranking.from_method(method, options, top_k.stats)) for method in options.method
    ]
    parts = functools.reduce(lambda left, right: left.union(right), rankings)
    return Selection(build_features_table(top_k, options), top_k, parts=parts, feature_counts=feature_counts)


def _make_no_terms_error(top_k: TopKCandidates, options: SelectionOptions) -> UserError:
    if not top_k.vocabulary_size:
        return UserError("The documents hold no terms. Check --text-col, and term options such as --pos.")
    min_df, max_df = options.get_df_range(options.method[0], top_k.stats.documents)
    hint = "Check --min-df and --max-df, where 1 is one document and 1.0 is all, and that --tokenizer suits the text."
    return UserError(f"None of the {top_k.vocabulary_size:,} terms is in {min_df:,} to {max_df:,} documents. {hint}")


def _sort_candidates(shards: Dataset[TopKCandidates], ranking: Ranking) -> Dataset[pa.Table]:
    """Range-partition and sort all candidates of `ranking`, and return them as parts of the features table."""
    tables = shards.map(lambda shard: shard.candidates[ranking.score.name])
    step = max(1, thresholds.ROWS_PER_SORT_RANGE // _SAMPLES_PER_RANGE)
    sample = tables.map(lambda table: _make_sort_keys(table)[::step].copy()).collect()
    bounds = np.unique(np.sort(np.concatenate(sample))[_SAMPLES_PER_RANGE::_SAMPLES_PER_RANGE])

    def find_range_starts(table: pa.Table) -> I64:
        return np.append(0, _make_sort_keys(table).searchsorted(bounds))

    def partition_table(table: pa.Table) -> Iterator[tuple[int, tuple[int, pa.Table]]]:
        for range_index, rows in enumerate(np.split(np.arange(len(table)), find_range_starts(table)[1:])):
            yield range_index, (range_index, take_rows(table, rows))

    range_starts, group_sizes = tables.map(
        lambda table: (find_range_starts(table), np.bincount(to_numpy(table["group"]), minlength=ranking.group_count))
    ).sum()
    group_starts = to_offsets(group_sizes)

    def rank_range(indexed_table: tuple[int, pa.Table]) -> pa.Table:
        range_index, table = indexed_table
        table = take_rows(table, find_top_rows(table, None))
        positions = range_starts[range_index] + np.arange(len(table))
        return to_features(table, 1 + positions - group_starts[to_numpy(table["group"])], ranking)

    return tables.flat_map(partition_table).reduce_by_key(_concat_range, len(bounds) + 1).map(rank_range)


def _make_sort_keys(table: pa.Table) -> Any:
    """Complex numbers sort by their real part first, so these keys sort by group and then by descending score."""
    return to_numpy(table["group"]) - 1j * to_numpy(table["score"])


def _concat_range(left: tuple[int, pa.Table], right: tuple[int, pa.Table]) -> tuple[int, pa.Table]:
    return left[0], pa.concat_tables([left[1], right[1]])
