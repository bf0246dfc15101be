"""Finds the near-duplicates of a corpus: sketch all documents, fetch those that collide, and match them in rounds."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fs_spark.curation.collisions import KeyBlock, ShardSummary, find_colliding_rows, sketch_shard
from fs_spark.curation.matching import ROUND_COUNT, Round, RoundResult
from fs_spark.curation.messages import select_messages
from fs_spark.curation.minhash import choose_band_width, hash_labels
from fs_spark.curation.ranking import MAX_RANGES, rank_documents, sample_ids
from fs_spark.curation.row_numbers import MarkedShard, ShardLayout, mark_rows
from fs_spark.documents.stats import CorpusStats
from fs_spark.engine import Dataset
from fs_spark.engine.memory import measure_bytes
from fs_spark.readers.input_splits import choose_split_count, group_by_size
from fs_spark.readers.shards import Shard
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import take_rows, to_arrow, to_numpy


class Removals(NamedTuple):
    """A partition's result of one round, as in `RoundResult`."""

    duplicates: pa.Table
    pinned: pa.Table


class NearDuplicates(NamedTuple):
    stats: CorpusStats
    shards: Dataset[Shard]
    layout: ShardLayout
    removals: Dataset[Removals]
    range_count: int  # the number of id ranges in the ranks

    def mark_duplicates(self) -> Dataset[Any]:
        """Return the shards as `MarkedShard`s whose marked rows are the duplicates."""
        row_numbers = self.removals.map(lambda removals: to_numpy(removals.duplicates["row_number"]))
        return mark_rows(self.shards, self.layout, row_numbers)


@dataclasses.dataclass(frozen=True)
class NearDuplicateFinder:
    threshold: float
    partitions: int | None  # --partitions
    track_stage: Callable[[str], AbstractContextManager[Any]]

    def find_duplicates(self, shards: Dataset[Shard], can_reread: bool, size_bytes: int) -> NearDuplicates:
        """The documents of `shards` need ids. `can_reread` and `size_bytes` are as in `TextCorpus`."""
        with self.track_stage("Sketching"):
            if not can_reread or size_bytes <= thresholds.MAX_PERSISTED_ROW_BYTES:
                shards = _persist_in_groups(shards.flat_map(Shard.iter_loaded))
            band_width = choose_band_width(self.threshold)
            sketches = _persist_in_groups(shards.flat_map(functools.partial(sketch_shard, band_width=band_width)))
            stats = _select_items(sketches, CorpusStats).sum()
            stats.validate_documents()
            summaries = _select_items(sketches, ShardSummary).collect()
        with self.track_stage("Finding candidates"):
            shard_partition_count = self._count_partitions(shards, sum(shard.size.size_bytes for shard in summaries))
            layout = ShardLayout.from_sizes({shard.position: shard.size for shard in summaries}, shard_partition_count)
            key_partition_count = self._count_partitions(shards, sum(shard.entry_bytes for shard in summaries))
            row_numbers = find_colliding_rows(_select_items(sketches, KeyBlock), layout, key_partition_count)
            candidates = mark_rows(shards, layout, row_numbers).map_partitions(_read_candidates).persist()
            samples = candidates.map(sample_ids).collect()
            sketches.unpersist()
            del sketches, row_numbers
        if not samples:
            return NearDuplicates(stats, shards, layout, shards.engine.parallelize([[]]).flat_map(iter), 1)
        with self.track_stage("Verifying"):
            removals, range_count = self._match_candidates(candidates, pa.concat_tables(samples))
        return NearDuplicates(stats, shards, layout, removals, range_count)

    def _match_candidates(self, candidates: Dataset[pa.Table], sample: pa.Table) -> tuple[Dataset[Removals], int]:
        engine = candidates.engine
        size_bytes = int(to_numpy(sample["size"]).sum())
        documents = candidates.prepare_for_iteration(size_bytes)
        range_count = self._count_partitions(documents, size_bytes)
        documents = rank_documents(documents, sample, range_count)
        distributed_removals = []
        driver_removals: list[Removals] = []  # `prepare_for_iteration` bounds their size.
        for index in range(ROUND_COUNT):
            if not size_bytes:
                break
            current_round = Round(index, self.threshold, self._count_partitions(documents, size_bytes))
            results = current_round.run(documents).persist()
            size_bytes = results.map(RoundResult.estimate_remaining_bytes).sum()
            removals = results.map(lambda result: Removals(result.duplicates, result.pinned))
            if results.engine is engine:
                distributed_removals.append(removals)
            else:
                driver_removals += removals.collect()
            documents = results.map(lambda result: result.remaining).prepare_for_iteration(size_bytes)
        all_removals = engine.parallelize([driver_removals]).flat_map(iter)
        return functools.reduce(lambda left, right: left.union(right), distributed_removals, all_removals), range_count

    def _count_partitions(self, dataset: Dataset[Any], size_bytes: int) -> int:
        return min(self.partitions or choose_split_count(size_bytes, dataset.engine.core_count), MAX_RANGES)


def _persist_in_groups(dataset: Dataset[Any]) -> Dataset[Any]:
    """Each persisted item may become a task, which would be wasteful for the items of a small file."""
    groups = dataset.map_partitions(lambda items: group_by_size(items, measure_bytes, thresholds.PERSISTED_BATCH_BYTES))
    return groups.persist().flat_map(iter)


def _select_items(dataset: Dataset[Any], item_type: type[Any]) -> Dataset[Any]:
    return dataset.flat_map(lambda item: select_messages([item], item_type))


def _read_candidates(shards: Iterable[MarkedShard]) -> Iterator[pa.Table]:
    tables = (table for shard in shards for table in _read_marked_documents(shard))
    for group in group_by_size(tables, lambda table: table.nbytes, thresholds.PERSISTED_BATCH_BYTES):
        yield pa.concat_tables(group)


def _read_marked_documents(shard: MarkedShard) -> Iterator[pa.Table]:
    if not len(shard.marked_row_numbers):
        return
    for documents, first_row_number, is_marked in shard.read_marked():
        rows = np.flatnonzero(is_marked)
        if len(rows):
            columns = {
                "id": take_rows(documents.ids, rows),
                "text": take_rows(documents.texts, rows),
                "label_hash": to_arrow(hash_labels(documents.labels)[rows]),
                "row_number": to_arrow(rows + first_row_number),
                "is_pinned": to_arrow(np.zeros(len(rows), bool)),
            }
            yield pa.table(columns)
