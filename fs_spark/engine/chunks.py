"""Moves large values through the JVM in chunks, since it needs several times a value's size to store or serve it."""

import itertools
import os
import pickle
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fs_spark.utils import thresholds

Chunk = tuple[bytes, bool]  # a part of a pickled item, and whether it is the last part
TaggedChunk = tuple[bytes, int, Chunk]  # the item's id, the chunk's index in the item, and the chunk
_MAX_FETCH_ATTEMPTS = 4


class ChunkKey(NamedTuple):
    partition: int
    position: int
    size_bytes: int
    checksum: int


Pages = Sequence[Sequence[ChunkKey]]


def to_chunks(item: Any, chunk_bytes: int) -> Iterator[Chunk]:
    content = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
    for start in range(0, len(content), chunk_bytes):
        yield content[start : start + chunk_bytes], start + chunk_bytes >= len(content)


def from_chunks(chunks: Iterable[Chunk]) -> Iterator[Any]:
    item_chunks = []
    for chunk, is_last in chunks:
        item_chunks.append(chunk)
        if is_last:
            item = pickle.loads(b"".join(item_chunks))
            item_chunks.clear()
            yield item


def to_tagged_chunks(item: Any, chunk_bytes: int) -> Iterator[TaggedChunk]:
    """Split `item` for a shuffle, which guarantees no order."""
    item_id = os.urandom(16)
    return ((item_id, index, chunk) for index, chunk in enumerate(to_chunks(item, chunk_bytes)))


def from_tagged_chunks(tagged_chunks: Iterable[TaggedChunk]) -> Iterator[Any]:
    """Yield each item as soon as all its chunks have arrived."""
    received = defaultdict[bytes, dict[int, Chunk]](dict)
    chunk_counts = {}
    for item_id, index, chunk in tagged_chunks:
        received[item_id][index] = chunk
        if chunk[1]:
            chunk_counts[item_id] = index + 1
        if len(received[item_id]) == chunk_counts.get(item_id):
            yield from from_chunks(map(received.pop(item_id).pop, range(chunk_counts.pop(item_id))))


def fetch_items(
    keys: Sequence[ChunkKey],
    list_keys: Callable[[], Sequence[ChunkKey]],
    fetch_pages: Callable[[Pages], Iterable[Mapping[ChunkKey, Chunk]]],
) -> Iterator[Any]:
    """Yield the items of the cached chunks with `keys`, fetching `FETCH_PAGE_BYTES` at a time.

    Spark recomputes a lost partition, and its new chunks need not equal the old ones. A partition is therefore yielded
    only once all its chunks have arrived with the listed checksums. Otherwise `list_keys` is called to resume from it.
    """
    for _ in range(_MAX_FETCH_ATTEMPTS):
        pages = _split_into_pages(keys)
        chunks = (fetched.get(key) for page, fetched in zip(pages, fetch_pages(pages), strict=False) for key in page)
        for partition, partition_keys in itertools.groupby(keys, lambda key: key.partition):
            chunk_count = len(list(partition_keys))
            with tempfile.SpooledTemporaryFile(thresholds.FETCH_PAGE_BYTES, prefix="fs-spark-") as spool:
                is_complete = True
                for chunk in itertools.islice(chunks, chunk_count):
                    is_complete &= chunk is not None
                    pickle.dump(chunk, spool, pickle.HIGHEST_PROTOCOL)
                if not is_complete:
                    keys = [key for key in list_keys() if key.partition >= partition]
                    break
                spool.seek(0)
                yield from from_chunks(pickle.load(spool) for _ in range(chunk_count))
        else:
            return
    raise OSError(f"Spark lost cached partitions {_MAX_FETCH_ATTEMPTS} times while the driver was fetching them.")


def _split_into_pages(keys: Sequence[ChunkKey]) -> Pages:
    pages = defaultdict[int, list[ChunkKey]](list)
    offset = 0
    for key in keys:
        pages[offset // thresholds.FETCH_PAGE_BYTES].append(key)
        offset += key.size_bytes
    return list(pages.values())
