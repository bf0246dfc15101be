"""The table `duplicates`, in id order, and the statistics of its groups. A group is a kept text and its duplicates."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fs_spark.curation.messages import Inbox, Outbox, deliver_messages, group_by_destination, select_messages
from fs_spark.curation.near_duplicates import NearDuplicates, Removals
from fs_spark.curation.ranking import get_range_indices, sort_by_rank
from fs_spark.engine import Dataset
from fs_spark.utils.arrays import I64, TEXT, U64, take_rows, to_numpy

_SCHEMA = pa.schema({"id": TEXT, "kept_id": TEXT, "similarity": pa.float64()})
_MAX_LISTED_GROUPS = 10


class DuplicateGroup(NamedTuple):
    duplicate_count: int
    rank: int
    kept_id: str
    excerpt: str


@dataclasses.dataclass(frozen=True)
class DuplicateStats:
    # Element i counts the duplicates whose similarity rounds down to i%.
    similarity_counts: I64 = dataclasses.field(default_factory=lambda: np.zeros(101, np.int64))
    group_count: int = 0
    largest_groups: Sequence[DuplicateGroup] = ()

    def __add__(self, other: "DuplicateStats") -> "DuplicateStats":
        groups = sorted([*self.largest_groups, *other.largest_groups], key=lambda g: (-g.duplicate_count, g.rank))
        similarity_counts = self.similarity_counts + other.similarity_counts
        return DuplicateStats(similarity_counts, self.group_count + other.group_count, groups[:_MAX_LISTED_GROUPS])


class _Duplicates(NamedTuple):
    table: pa.Table


class _Pinned(NamedTuple):
    table: pa.Table


class _GroupSizes(NamedTuple):
    kept_ranks: U64
    duplicate_counts: I64


def build_duplicate_tables(result: NearDuplicates) -> Dataset[tuple[pa.Table, DuplicateStats]]:
    range_count = result.range_count

    def send_to_ranges(removals: Removals) -> Outbox:
        for message_type, table in ((_Duplicates, removals.duplicates), (_Pinned, removals.pinned)):
            for index, rows in group_by_destination(get_range_indices(to_numpy(table["rank"])), range_count):
                yield index, message_type(take_rows(table, rows))
        kept_ranks, counts = np.unique(to_numpy(removals.duplicates["kept_rank"]), return_counts=True)
        for index, rows in group_by_destination(get_range_indices(kept_ranks), range_count):
            yield index, _GroupSizes(kept_ranks[rows], counts[rows])

    # The empty message produces a table even if there are no duplicates.
    empty_message: Dataset[tuple[int, object]] = result.removals.engine.parallelize([(0, None)])
    messages = result.removals.flat_map(send_to_ranges).union(empty_message)
    return deliver_messages(messages, range_count).map(_build_table)


def _build_table(inbox: Inbox) -> tuple[pa.Table, DuplicateStats]:
    table = pa.Table.from_batches([], _SCHEMA)
    stats = _summarize_groups(select_messages(inbox, _Pinned), select_messages(inbox, _GroupSizes))
    if messages := select_messages(inbox, _Duplicates):
        table = sort_by_rank([message.table for message in messages]).select(_SCHEMA.names)
        percents = np.round(100 * to_numpy(table["similarity"]), 9).astype(np.int64)
        stats += DuplicateStats(np.bincount(percents, minlength=len(stats.similarity_counts)))
    return table, stats


def _summarize_groups(pinned_messages: Sequence[_Pinned], size_messages: Sequence[_GroupSizes]) -> DuplicateStats:
    if not size_messages:
        return DuplicateStats()
    pinned = sort_by_rank([message.table for message in pinned_messages])
    counts = np.zeros(len(pinned), np.int64)
    for kept_ranks, duplicate_counts in size_messages:
        counts[np.searchsorted(to_numpy(pinned["rank"]), kept_ranks)] += duplicate_counts
    group_count = int(np.count_nonzero(counts))
    rows = np.argsort(-counts, kind="stable")[: min(group_count, _MAX_LISTED_GROUPS)]
    columns = take_rows(pinned.select(["rank", "id", "text"]), rows).to_pydict().values()
    return DuplicateStats(
        group_count=group_count, largest_groups=list(map(DuplicateGroup, counts[rows].tolist(), *columns))
    )
