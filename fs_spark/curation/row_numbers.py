"""Numbers the documents of all shards consecutively, and joins sets of these numbers back to the shards."""

import dataclasses
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fs_spark.curation.messages import Inbox, Outbox, deliver_messages, group_by_destination, select_messages
from fs_spark.documents.batch import DocumentBatch
from fs_spark.engine import Dataset
from fs_spark.readers.shards import Shard
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import I64, U8, BoolArray, to_offsets


class ShardSize(NamedTuple):
    document_count: int
    size_bytes: int


@dataclasses.dataclass(frozen=True)
class ShardLayout:
    """The row numbers of each shard, and a partitioning of the shards into consecutive runs."""

    row_ranges: Mapping[str, range]  # by `Shard.position`
    partition_starts: I64  # the first row number of each partition

    @classmethod
    def from_sizes(cls, sizes: Mapping[str, ShardSize], partition_count: int) -> "ShardLayout":
        positions = sorted(sizes)
        document_counts, byte_counts = np.array([sizes[position] for position in positions], np.int64).T
        row_offsets, byte_offsets = to_offsets(document_counts), to_offsets(byte_counts)
        partitions = (byte_offsets[:-1] + byte_counts // 2) * partition_count // (byte_offsets[-1] + 1)
        first_shards = np.unique(partitions, return_index=True)[1]
        row_ranges = map(range, row_offsets.tolist(), row_offsets[1:].tolist())
        return cls(dict(zip(positions, row_ranges, strict=True)), np.unique(row_offsets[first_shards]))

    @property
    def row_count(self) -> int:
        return sum(map(len, self.row_ranges.values()))

    def find_partitions(self, row_numbers: I64) -> I64:
        return np.searchsorted(self.partition_starts, row_numbers, "right") - 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class MarkedShard(Shard):
    row_range: range
    marked_row_numbers: I64  # sorted

    @classmethod
    def from_shard(cls, shard: Shard, row_range: range, marked_row_numbers: I64) -> "MarkedShard":
        fields = {field.name: getattr(shard, field.name) for field in dataclasses.fields(Shard)}
        return cls(**fields, row_range=row_range, marked_row_numbers=marked_row_numbers)

    def read_marked(self) -> Iterator[tuple[DocumentBatch, int, BoolArray]]:
        """Yield each batch, the number of its first row, and the mask of its marked rows."""
        start = self.row_range.start
        for documents in self.read():
            first, last = np.searchsorted(self.marked_row_numbers, [start, start + len(documents)])
            is_marked = np.zeros(len(documents), bool)
            is_marked[self.marked_row_numbers[first:last] - start] = True
            yield documents, start, is_marked
            start += len(documents)
        if start != self.row_range.stop:
            counts = f"one pass counted {len(self.row_range):,} documents, and another counted"
            raise OSError(f"The input changed while it was read: {counts} {start - self.row_range.start:,}.")


def mark_rows(shards: Dataset[Shard], layout: ShardLayout, row_numbers: Dataset[I64]) -> Dataset[MarkedShard]:
    """Return `shards`, each with its part of `row_numbers`, which may have repeats."""
    if layout.row_count <= thresholds.MAX_BROADCAST_ROW_MASK_BITS:
        return _join_by_broadcast(shards, layout, row_numbers)
    return _join_by_shuffle(shards, layout, row_numbers)


def _join_by_broadcast(shards: Dataset[Shard], layout: ShardLayout, row_numbers: Dataset[I64]) -> Dataset[MarkedShard]:
    row_count = layout.row_count

    def build_bitmap(arrays: Iterable[I64]) -> Iterator[U8]:
        is_marked = np.zeros(row_count, bool)
        for numbers in arrays:
            is_marked[numbers] = True
        yield np.packbits(is_marked)

    shared = shards.engine.broadcast((layout, row_numbers.map_partitions(build_bitmap).reduce(operator.or_)))

    def mark_shard(shard: Shard) -> MarkedShard:
        shared_layout, bitmap = shared.value
        row_range = shared_layout.row_ranges[shard.position]
        is_marked = np.unpackbits(bitmap[row_range.start // 8 : row_range.stop // 8 + 1])[row_range.start % 8 :]
        numbers = np.flatnonzero(is_marked[: len(row_range)]) + row_range.start
        return MarkedShard.from_shard(shard, row_range, numbers)

    return shards.map(mark_shard)


def _join_by_shuffle(shards: Dataset[Shard], layout: ShardLayout, row_numbers: Dataset[I64]) -> Dataset[MarkedShard]:
    """A file's shard is shuffled without its rows, unless they are loaded."""
    shared_layout = shards.engine.broadcast(layout)
    partition_count = len(layout.partition_starts)

    def send_shard(shard: Shard) -> tuple[int, Shard]:
        start = shared_layout.value.row_ranges[shard.position].start
        return int(shared_layout.value.find_partitions(np.array([start]))[0]), shard.materialize()

    def send_rows(numbers: I64) -> Outbox:
        for partition, indices in group_by_destination(shared_layout.value.find_partitions(numbers), partition_count):
            yield partition, numbers[indices]

    def join_rows(inbox: Inbox) -> Iterator[MarkedShard]:
        numbers = np.sort(np.concatenate([np.zeros(0, np.int64), *select_messages(inbox, np.ndarray)]))
        for shard in sorted(select_messages(inbox, Shard), key=lambda shard: shard.position):
            row_range = shared_layout.value.row_ranges[shard.position]
            first, last = np.searchsorted(numbers, [row_range.start, row_range.stop])
            yield MarkedShard.from_shard(shard, row_range, numbers[first:last])

    # The shards are on the left, where a union preserves the partition ids in their positions.
    messages = shards.map(send_shard).union(row_numbers.flat_map(send_rows))
    return deliver_messages(messages, partition_count).flat_map(join_rows)
