"""Brings an RDD's results to the driver, whose JVM never holds more than a few pages of them."""

import contextlib
import functools
import math
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pyspark import RDD, StorageLevel

from fs_spark.engine.chunks import (
    Chunk,
    ChunkKey,
    Pages,
    fetch_items,
    from_chunks,
    from_tagged_chunks,
    to_chunks,
    to_tagged_chunks,
)
from fs_spark.engine.cluster import reduce_partition
from fs_spark.engine.dataset import T
from fs_spark.utils import thresholds

_KeyedChunks = Iterable[tuple[ChunkKey, Chunk]]
_MAX_PAGES_PER_PARTITION = 4  # Each page rereads its partitions, so larger ones are shuffled into pages instead.


def persist_chunks(rdd: RDD[Any]) -> RDD[Chunk]:
    # Python unpickles the items in every pass anyway, so the page cache is as fast as the JVM's heap.
    chunks = rdd.flatMap(functools.partial(to_chunks, chunk_bytes=thresholds.CHUNK_BYTES))
    return chunks.persist(StorageLevel.DISK_ONLY)


def reduce_rdd(rdd: RDD[T], combine: Callable[[T, T], T]) -> list[T]:
    """Combine the items on the executors, in one job, so that the driver receives one result, or none for no items."""
    combine_items = functools.partial(reduce_partition, combine)
    results = rdd.mapPartitions(combine_items)
    with contextlib.ExitStack() as cleanup:
        while results.getNumPartitions() > 1:
            group_count = math.ceil(results.getNumPartitions() / thresholds.REDUCE_FAN_IN)
            keyed = results.mapPartitionsWithIndex(functools.partial(_key_by_partition, thresholds.CHUNK_BYTES))
            chunks = cleanup.enter_context(_shuffle(keyed, group_count))
            results = chunks.mapPartitions(from_tagged_chunks).mapPartitions(combine_items)
        return list(iterate_rdd(results))


def iterate_rdd(rdd: RDD[T]) -> Iterator[T]:
    """Yield the items in order. One job computes all partitions, and also returns them if each is small."""
    chunks = persist_chunks(rdd)
    keyed_chunks = chunks.mapPartitionsWithIndex(_add_keys)
    try:
        max_bytes = thresholds.FETCH_PAGE_BYTES // max(chunks.getNumPartitions(), 1)
        partitions = keyed_chunks.mapPartitions(functools.partial(_describe_partition, max_bytes)).collect()
        keys = [key for partition_keys, _ in partitions for key in partition_keys]
        small_chunks = [chunk for _, partition_chunks in partitions for chunk in partition_chunks]
        if len(small_chunks) == len(keys):
            yield from from_chunks(small_chunks)
        else:
            del partitions, small_chunks
            yield from fetch_items(keys, keyed_chunks.keys().collect, functools.partial(_fetch_pages, keyed_chunks))
    finally:
        chunks.unpersist()


def _fetch_pages(keyed_chunks: RDD[tuple[ChunkKey, Chunk]], pages: Pages) -> Iterator[dict[ChunkKey, Chunk]]:
    page_partitions = [sorted({key.partition for key in page}) for page in pages]
    page_counts = Counter(partition for partitions in page_partitions for partition in partitions)
    if max(page_counts.values()) <= _MAX_PAGES_PER_PARTITION:
        for page, partitions in zip(pages, page_partitions, strict=True):
            yield dict(keyed_chunks.context.runJob(keyed_chunks, functools.partial(_select, set(page)), partitions))
        return
    page_indices = {key: index for index, page in enumerate(pages) for key in page}
    by_page = keyed_chunks.flatMap(lambda pair: [(page_indices[pair[0]], pair)] if pair[0] in page_indices else [])
    with _shuffle(by_page, len(pages)) as paged:
        for index in range(len(pages)):
            yield dict(paged.context.runJob(paged, iter, [index]))


@contextlib.contextmanager
def _shuffle(pairs: RDD[tuple[int, T]], partition_count: int) -> Iterator[RDD[T]]:
    """Yield the values, partitioned by key. Spark alone would keep the shuffle files until a JVM garbage collection."""
    shuffled = pairs.partitionBy(partition_count, int)
    shuffle_id = shuffled._jrdd.rdd().dependencies().head().rdd().dependencies().head().shuffleId()
    try:
        yield shuffled.values()
    finally:
        pairs.context._jsc.sc().shuffleDriverComponents().removeShuffle(shuffle_id, False)


def _key_by_partition(chunk_bytes: int, index: int, items: Iterable[Any]) -> Iterator[tuple[int, Any]]:
    return ((index, chunk) for item in items for chunk in to_tagged_chunks(item, chunk_bytes))


def _add_keys(partition: int, chunks: Iterable[Chunk]) -> _KeyedChunks:
    for position, chunk in enumerate(chunks):
        yield ChunkKey(partition, position, len(chunk[0]), zlib.crc32(chunk[0])), chunk


def _describe_partition(max_bytes: int, keyed_chunks: _KeyedChunks) -> Iterator[tuple[list[ChunkKey], list[Chunk]]]:
    """Yield the partition's keys, and its chunks if they have at most `max_bytes`."""
    keys, chunks = [], []
    size_bytes = 0
    for key, chunk in keyed_chunks:
        keys.append(key)
        chunks.append(chunk)
        size_bytes += key.size_bytes
        if size_bytes > max_bytes:
            chunks.clear()
    yield keys, chunks


def _select(keys: set[ChunkKey], keyed_chunks: _KeyedChunks) -> _KeyedChunks:
    return (pair for pair in keyed_chunks if pair[0] in keys)
