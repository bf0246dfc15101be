"""The first pass of dedupe: finds the documents that share a band key with another. Only keys are shuffled."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fs_spark.curation.messages import Inbox, Outbox, deliver_messages, select_messages
from fs_spark.curation.minhash import compute_band_keys, hash_labels
from fs_spark.curation.row_numbers import ShardLayout, ShardSize
from fs_spark.documents.stats import CorpusStats
from fs_spark.engine import Dataset
from fs_spark.readers.input_splits import group_by_size
from fs_spark.readers.shards import Shard
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import I64, U64, U64Matrix

# An entry is a band key whose low bits are replaced with a row index. A false collision costs only time.
_ROW_BITS = 18
_ROW_MASK = np.uint64((1 << _ROW_BITS) - 1)


class ShardSummary(NamedTuple):
    position: str
    size: ShardSize
    entry_bytes: int


class KeyBlock(NamedTuple):
    """The band keys of consecutive documents of a shard."""

    shard_position: str
    row_offset: int
    entries: U64  # sorted, with one for each distinct key, so that a million copies send one entry from each block
    colliding_rows: I64  # the rows that share a key within the block


class _Entries(NamedTuple):
    first_row_number: int
    entries: U64


def sketch_shard(shard: Shard, band_width: int) -> Iterator[KeyBlock | ShardSummary | CorpusStats]:
    """Yield the blocks of `shard`, and then its summary and its statistics."""
    stats = CorpusStats()
    size_bytes = entry_bytes = row_offset = 0

    def iter_keys() -> Iterator[U64Matrix]:
        nonlocal stats, size_bytes
        for documents in shard.read():
            stats += documents.compute_stats()
            size_bytes += documents.texts.nbytes
            yield compute_band_keys(documents.texts, hash_labels(documents.labels), band_width)

    for key_batches in group_by_size(iter_keys(), lambda keys: keys.nbytes, thresholds.KEY_BLOCK_BYTES):
        all_keys = np.concatenate(key_batches)
        for start in range(0, len(all_keys), 1 << _ROW_BITS):
            block = _build_block(shard.position, row_offset + start, all_keys[start : start + (1 << _ROW_BITS)])
            entry_bytes += block.entries.nbytes
            yield block
        row_offset += len(all_keys)
    yield ShardSummary(shard.position, ShardSize(row_offset, size_bytes), entry_bytes)
    yield stats


def find_colliding_rows(blocks: Dataset[KeyBlock], layout: ShardLayout, partition_count: int) -> Dataset[I64]:
    """Return the numbers of the rows that share a key with another row. A number may occur several times."""
    shared_layout = blocks.engine.broadcast(layout)
    row_count = layout.row_count
    key_bounds = np.array([(index << 64) // partition_count for index in range(partition_count)], np.uint64)
    key_bounds &= ~_ROW_MASK

    def send_entries(block: KeyBlock) -> Outbox:
        first_row_number = shared_layout.value.row_ranges[block.shard_position].start + block.row_offset
        yield first_row_number * partition_count // row_count, block.colliding_rows + first_row_number
        offsets = [*np.searchsorted(block.entries, key_bounds).tolist(), len(block.entries)]
        for partition, (start, end) in enumerate(itertools.pairwise(offsets)):
            yield partition, _Entries(first_row_number, block.entries[start:end])

    return deliver_messages(blocks.flat_map(send_entries), partition_count).map(_find_collisions)


def _build_block(shard_position: str, row_offset: int, keys: U64Matrix) -> KeyBlock:
    keys &= ~_ROW_MASK
    keys |= np.arange(len(keys), dtype=np.uint64)[:, None]
    entries = keys.ravel()
    entries.sort()
    repeats = _find_repeats(entries)
    is_colliding = np.zeros(len(keys), bool)
    is_colliding[entries[repeats] & _ROW_MASK] = is_colliding[entries[repeats - 1] & _ROW_MASK] = True
    return KeyBlock(shard_position, row_offset, np.delete(entries, repeats), np.flatnonzero(is_colliding))


def _find_repeats(sorted_entries: U64) -> I64:
    """Return the indices of the entries that have the key of the previous one."""
    return np.flatnonzero(sorted_entries[1:] ^ sorted_entries[:-1] <= _ROW_MASK) + 1


def _find_collisions(inbox: Inbox) -> I64:
    messages = select_messages(inbox, _Entries)
    all_entries = np.concatenate([message.entries for message in messages])
    all_entries.sort()
    # The last element is a sentinel above every key.
    shared_keys = np.append(all_entries[_find_repeats(all_entries)] & ~_ROW_MASK, ~np.uint64(0))
    row_numbers = select_messages(inbox, np.ndarray)
    for first_row_number, entries in messages:
        keys = entries & ~_ROW_MASK
        is_shared = shared_keys[np.searchsorted(shared_keys, keys)] == keys
        row_numbers.append(np.unique((entries[is_shared] & _ROW_MASK).astype(np.int64)) + first_row_number)
    return np.concatenate(row_numbers)
