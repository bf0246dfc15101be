"""A separate selection within each group, from the counts of one pass."""

import dataclasses
import functools
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fs_spark.counting.corpus import CorpusValidator
from fs_spark.counting.count_block import FIRST_CLASS, CountBlock, add_blocks
from fs_spark.counting.groups import add_group_column, split_by_group
from fs_spark.documents.groups import remove_groups, split_group_label, split_stats_by_group
from fs_spark.documents.stats import CorpusStats
from fs_spark.engine import Dataset, make_local_dataset
from fs_spark.feature_selection.features_table import count_by_method, take_top_per_class
from fs_spark.feature_selection.filtering import Selection
from fs_spark.utils import thresholds
from fs_spark.utils.errors import UserError

SelectFunction = Callable[[Dataset[CountBlock]], Selection]

_MAX_SUMMARY_TERMS = 50_000
_MAX_SUMMARY_TERMS_PER_CLASS = 50


class GroupResult(NamedTuple):
    group: str
    stats: CorpusStats
    top_features: pa.Table | None = None
    feature_counts: Mapping[str, int] = {}  # by method
    error: str | None = None  # why the group has no features


_GroupOutput = tuple[pa.Table, list[GroupResult]]


def select_by_group(
    shards: Dataset[CountBlock], select: SelectFunction, validator: CorpusValidator
) -> tuple[CorpusStats, Dataset[_GroupOutput]]:
    """Return the statistics of the whole corpus, and each group's features and result."""
    shards = shards.persist()
    stats, pair_counts = shards.map(_count_pairs_by_group).reduce(lambda left, right: (left[0], left[1] + right[1]))
    corpus_stats = remove_groups(stats)
    validator(corpus_stats)
    group_stats = split_stats_by_group(stats)
    terms_per_class = int(np.clip(_MAX_SUMMARY_TERMS // len(stats.classes), 3, _MAX_SUMMARY_TERMS_PER_CLASS))
    select_group = functools.partial(_select_group, select, terms_per_class)
    # Small groups are packed into tasks. Each large group is selected over all shards.
    sizes = {group: pair_counts[group.casefold()] for group in group_stats}
    costs = {group: size + 1_000 for group, size in sizes.items() if size <= thresholds.MAX_GROUP_PAIRS_PER_TASK}
    task_cost = min(thresholds.MAX_GROUP_PAIRS_PER_TASK, 1 + sum(costs.values()) // shards.engine.core_count)
    task_ids = dict(zip(costs, (np.cumsum([0, *costs.values()]) // task_cost).tolist(), strict=False))

    def partition_shard(shard: CountBlock) -> Iterator[tuple[int, list[tuple[str, CountBlock]]]]:
        for task_id, parts in itertools.groupby(split_by_group(shard, task_ids), lambda part: task_ids[part[0]]):
            yield task_id, list(parts)

    def select_small_groups(parts: list[tuple[str, CountBlock]]) -> Iterator[_GroupOutput]:
        parts = sorted(parts, key=lambda part: part[0].casefold())
        for group, group_parts in itertools.groupby(parts, lambda part: part[0]):
            blocks = [block for _, block in group_parts]
            yield select_group(group, blocks[0].stats, make_local_dataset(_merge_parts(blocks)))

    def select_large_group(group: str) -> _GroupOutput:
        group_shards = shards.map(lambda shard: _merge_parts([dict(split_by_group(shard, [group]))[group]]))
        return select_group(group, group_stats[group], group_shards)

    large_outputs = [select_large_group(group) for group in group_stats if group not in task_ids]
    outputs = [shards.engine.parallelize(large_outputs)] if large_outputs else []
    if task_ids:
        tasks = shards.flat_map(partition_shard).reduce_by_key(operator.add, max(task_ids.values()) + 1)
        outputs.append(tasks.flat_map(select_small_groups))
    return corpus_stats, functools.reduce(lambda left, right: left.union(right), outputs)


def _count_pairs_by_group(shard: CountBlock) -> tuple[CorpusStats, Counter[str]]:
    pair_counts = Counter[str]()
    column_counts = np.bincount(shard.pairs.columns, minlength=FIRST_CLASS + len(shard.classes))
    for name, count in zip(shard.classes, column_counts[FIRST_CLASS:].tolist(), strict=True):
        pair_counts[split_group_label(name)[0].casefold()] += count
    return shard.stats, pair_counts


def _merge_parts(blocks: list[CountBlock]) -> CountBlock:
    """Merge one group's parts. Each part already has the statistics of the whole group."""
    return dataclasses.replace(add_blocks(blocks), stats=blocks[0].stats)


def _select_group(
    select: SelectFunction, terms_per_class: int, group: str, stats: CorpusStats, shards: Dataset[CountBlock]
) -> _GroupOutput:
    """Select within `group`. An error, such as a single class, goes in the result so that other groups continue."""
    try:
        features = select(shards).features
    except UserError as error:
        return pa.table({}), [GroupResult(group, stats, error=str(error).partition(". ")[0].removesuffix("."))]
    features = add_group_column(features, group)
    top_features = take_top_per_class(features, terms_per_class)
    return features, [GroupResult(group, stats, top_features, count_by_method(features))]
