"""Common passes over a corpus's blocks: measure its size, count its terms, and merge the counts."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fs_spark.counting.count_block import CountBlock, PendingCounts, add_blocks, order_sum_names
from fs_spark.counting.document_block import DocumentBlock
from fs_spark.counting.seen_texts import SeenTexts
from fs_spark.documents.stats import CorpusStats
from fs_spark.engine import Dataset
from fs_spark.utils import thresholds
from fs_spark.utils.errors import InputChangedError


class CorpusSize(NamedTuple):
    stats: CorpusStats
    entry_count: int  # the (document, term) pairs

    @classmethod
    def from_blocks(cls, blocks: Dataset[DocumentBlock]) -> "CorpusSize":
        return blocks.map(cls.from_block).sum()

    @classmethod
    def from_block(cls, block: DocumentBlock) -> "CorpusSize":
        return cls(block.compute_feature_stats(), len(block.doc_terms.terms))


class UnmergedCounts(NamedTuple):
    blocks: Dataset[CountBlock]
    shard_count: int

    def shuffle(self) -> Dataset[CountBlock]:
        return shuffle_counts(self.blocks, self.shard_count)


def shuffle_counts(counts: Dataset[CountBlock], shard_count: int) -> Dataset[CountBlock]:
    """Hash-partition `counts` by term, and merge each shard."""
    sends_stats_once = shard_count > thresholds.MAX_STATS_COPIES

    def partition_block(block: CountBlock) -> Iterator[tuple[int, PendingCounts]]:
        for shard, part in enumerate(block.split_into_shards(shard_count)):
            yield shard, PendingCounts([part.drop_stats() if shard and sends_stats_once else part])

    merged = counts.flat_map(partition_block).reduce_by_key(PendingCounts.merge, shard_count)
    if not sends_stats_once:
        return merged.map(PendingCounts.compute_total)
    stats = counts.engine.broadcast(merged.map(PendingCounts.sum_stats).sum())

    def merge_with_stats(pending: PendingCounts) -> CountBlock:
        total = add_blocks([*pending.blocks, CountBlock.from_stats(stats.value, pending.blocks[0].sums)])
        return dataclasses.replace(total, stats=stats.value)

    return merged.map(merge_with_stats)


def count_terms_by_class(
    blocks: Dataset[DocumentBlock], sums: Sequence[str] = (), record_texts: bool = False
) -> Dataset[CountBlock]:
    return blocks.map(functools.partial(CountBlock.from_block, sums=order_sum_names(sums), record_texts=record_texts))


def collect_seen_texts(blocks: Dataset[DocumentBlock]) -> SeenTexts:
    return blocks.map(lambda block: SeenTexts.from_hashes(block.get_text_hashes())).sum()


def validate_document_count(expected: int, actual: int) -> None:
    """Fail a job whose passes over one corpus disagree, since what it fitted would mix different documents."""
    if actual != expected:
        raise InputChangedError(
            f"One pass over the input counted {expected:,} documents, and another counted {actual:,}. "
            "The input must return the same rows each time that it is read."
        )


def collect_counts(blocks: Dataset[DocumentBlock], sums: Sequence[str] = ()) -> CountBlock:
    """Sum on the driver the counts of blocks that share one bounded vocabulary. Term ids are unchanged."""
    pending = count_terms_by_class(blocks, sums).map(lambda block: PendingCounts([block]))
    return pending.reduce(PendingCounts.merge).compute_total()
