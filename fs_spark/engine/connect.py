"""The Spark Connect back end. It has no RDDs, so a dataset is a DataFrame of keys and pickled values."""

import dataclasses
import functools
import itertools
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Generic

import numpy as np
import pyarrow as pa
from pyspark import SparkFiles, StorageLevel, cloudpickle

from fs_spark.engine import chunks, cluster
from fs_spark.engine.cluster import ClusterDataset, ClusterEngine, Task, forward_errors, reduce_partition
from fs_spark.engine.dataframes import Batches, FrameReader
from fs_spark.engine.dataset import Broadcast, Dataset, R, T
from fs_spark.engine.table_files import TableFormat, WriteResult
from fs_spark.storage import Storage, StoragePath
from fs_spark.storage.local import LocalPath
from fs_spark.utils import progress, thresholds
from fs_spark.utils.arrays import I64, to_arrow
from fs_spark.utils.strings import compute_checksum

_ROW_ID_PARTITION_SHIFT = 33  # monotonically_increasing_id() has the partition id above this many bits
_artifact_names = weakref.WeakKeyDictionary[Any, set[str]]()
_broadcasts = weakref.WeakKeyDictionary[Any, dict[str, Broadcast[Any]]]()


@dataclasses.dataclass(frozen=True)
class _Pickled(Generic[T]):
    """A small value is sent in the task's closure, and a large one as an artifact named by its checksum."""

    content: bytes | None
    file_name: str

    @functools.cached_property
    def value(self) -> T:
        return pickle.loads(self.content or Path(SparkFiles.get(self.file_name)).read_bytes())  # type: ignore[no-any-return]


def _serialize(value: Any) -> bytes:
    return bytes(cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL))  # type: ignore[no-untyped-call]


def _broadcast(session: Any, value: T) -> Broadcast[T]:
    content = _serialize(value)
    if len(content) <= thresholds.MAX_CLOSURE_BYTES:
        return _Pickled(content, "")
    name = f"fs-spark-{compute_checksum(content)}.pickle"
    if name not in _artifact_names.setdefault(session, set()):
        with tempfile.TemporaryDirectory(prefix="fs-spark-") as directory:
            Path(directory, name).write_bytes(content)
            session.addArtifacts(str(Path(directory, name)), file=True)
        _artifact_names[session].add(name)
    return _Pickled(None, name)


def attach_cache(session: Any, function: Callable[..., Any]) -> Any:
    return cluster.attach_cache(function, _broadcasts.setdefault(session, {}), functools.partial(_broadcast, session))


class ConnectEngine(ClusterEngine):
    def __init__(self, session: Any) -> None:
        super().__init__()
        self.session = session
        self.name = f"Spark {session.version} through Connect"
        self.storage = Storage()
        self.application_id = session.conf.get("spark.app.id", None)
        # Connect does not report the core count, but a range has one partition for each core.
        partition_ids = session.range(1 << 14).selectExpr("spark_partition_id() AS part")
        registered_count = partition_ids.groupBy().max("part").first()[0] + 1
        self.core_count = cluster.estimate_core_count(registered_count, lambda key: session.conf.get(key, None))

    @functools.cached_property
    def frame_reader(self) -> FrameReader:
        return FrameReader(self.session, lambda frame: ConnectDataset(self, functools.partial(_run_task, frame)))

    def parallelize(self, items: Sequence[T]) -> Dataset[T]:
        pickles = self.broadcast(list(map(_serialize, items)))

        def load_items(batches: Batches) -> Iterator[T]:
            return (pickle.loads(pickles.value[index]) for batch in batches for index in batch[0].to_pylist())

        indices = self.session.range(0, len(items), 1, max(len(items), 1))
        return ConnectDataset(self, functools.partial(_run_task, indices, decode=load_items))

    def broadcast(self, value: T) -> Broadcast[T]:
        return _broadcast(self.session, value)

    def track_stage(self, title: str) -> AbstractContextManager[Any]:
        return progress.report_progress(title)


@dataclasses.dataclass(frozen=True)
class ConnectDataset(ClusterDataset[T]):
    """`_partitions` returns a DataFrame of the (key, value) pairs that the task yields."""

    engine: ConnectEngine

    def reduce_by_key(self: "ConnectDataset[tuple[int, R]]", merge: Callable[[R, R], R], key_count: int) -> Dataset[R]:
        partition_keys = _find_partition_keys(key_count)
        merge = forward_errors(attach_cache(self.engine.session, merge))

        def combine_by_key(pairs: Iterable[tuple[int, R]]) -> Iterator[tuple[int, R]]:
            """Do the map-side combine, which a DataFrame shuffle lacks."""
            merged: dict[int, R] = {}
            for key, value in pairs:
                merged[key] = merge(merged[key], value) if key in merged else value
            return ((partition_keys[key], value) for key, value in merged.items())

        def merge_partition(batches: Batches) -> Iterator[R]:
            return reduce_partition(merge, _unpickle_values(batches))

        shuffled = self._to_frame(combine_by_key).repartition(key_count, "key")
        return ConnectDataset(self.engine, functools.partial(_run_task, shuffled, decode=merge_partition))

    def persist(self) -> Dataset[T]:
        frame = self._persist_chunks()
        self.engine.cleanup.callback(frame.unpersist)
        partitions = functools.partial(
            _run_task, frame, decode=lambda batches: chunks.from_chunks(_unpickle_values(batches))
        )
        return ConnectDataset(self.engine, partitions, _release=frame.unpersist)

    def write(self: "ConnectDataset[Any]", directory: StoragePath, table_format: TableFormat) -> WriteResult[Any]:
        """Write a local `directory` from the client, since executors cannot access the client's disk."""
        if isinstance(directory, LocalPath):
            return self.persist_on_driver().write(directory, table_format)
        return super().write(directory, table_format)

    def write_files(
        self: "ConnectDataset[Any]", directory: StoragePath, last_byte: bytes, is_driver_local: bool
    ) -> int | None:
        return super().write_files(directory, last_byte, is_driver_local or isinstance(directory, LocalPath))

    def to_local_iterator(self) -> Iterator[T]:
        """Fetch a page of chunks with each query, since the server buffers a query's entire result."""
        frame = self._persist_chunks()
        key_columns = (f"shiftright(row_id, {_ROW_ID_PARTITION_SHIFT})", "row_id", "length(value)", "crc32(value)")

        def list_keys() -> list[chunks.ChunkKey]:
            return [chunks.ChunkKey(*row) for row in frame.selectExpr(*key_columns).collect()]

        def fetch_page(page: Sequence[chunks.ChunkKey]) -> dict[chunks.ChunkKey, chunks.Chunk]:
            rows = frame.where(f"row_id BETWEEN {page[0].position} AND {page[-1].position}")
            keyed_rows = rows.selectExpr(*key_columns, "value").collect()
            return {chunks.ChunkKey(*key): pickle.loads(value) for *key, value in keyed_rows}

        try:
            yield from chunks.fetch_items(list_keys(), list_keys, functools.partial(map, fetch_page))
        finally:
            frame.unpersist()

    def _reduce_items(self, combine: Callable[[T, T], T]) -> Iterator[T]:
        """Combine the tasks' results in one more task, since the server would buffer them all for the client."""
        chunk_bytes = thresholds.CHUNK_BYTES
        results = self.map_partitions(functools.partial(reduce_partition, combine))
        tagged: Any = results.flat_map(functools.partial(chunks.to_tagged_chunks, chunk_bytes=chunk_bytes))

        def combine_results(batches: Batches) -> Iterator[chunks.Chunk]:
            for total in reduce_partition(combine, chunks.from_tagged_chunks(_unpickle_values(batches))):
                yield from chunks.to_chunks(total, chunk_bytes)

        partitions = functools.partial(_run_task, tagged._to_frame().repartition(1))
        rows = ConnectDataset(self.engine, partitions, combine_results)._to_frame().collect()
        return chunks.from_chunks(pickle.loads(row[1]) for row in rows)

    def _persist_chunks(self) -> Any:
        chunked: Any = self.flat_map(functools.partial(chunks.to_chunks, chunk_bytes=thresholds.CHUNK_BYTES))
        frame = chunked._to_frame().selectExpr("*", "monotonically_increasing_id() AS row_id")
        return frame.persist(StorageLevel.DISK_ONLY)

    def _to_frame(self, to_pairs: Task = lambda values: zip(itertools.repeat(0), values)) -> Any:
        task = self._task  # The closure must not capture `self`.
        keyed_task = attach_cache(self.engine.session, lambda partition: to_pairs(task(partition)))
        return self._partitions(forward_errors(keyed_task, yields=True))


def _run_task(frame: Any, task: Task, decode: Callable[[Batches], Iterable[Any]] = lambda batches: [batches]) -> Any:
    def run_batches(batches: Batches) -> Batches:
        for partition in decode(batches):
            for key, value in task(partition):
                columns = [to_arrow(np.array([key], np.int32)), cluster.pickle_to_column(value)]
                yield pa.record_batch(columns, ["key", "value"])

    return frame.mapInArrow(run_batches, "key int, value binary")


def _unpickle_values(batches: Batches) -> Iterator[Any]:
    return (pickle.loads(value.as_buffer()) for batch in batches for value in batch[1])


@functools.cache
def _find_partition_keys(partition_count: int) -> I64:
    """Return, for each partition, an int that Spark's Murmur3 hash maps to it, so that no two keys share a task."""

    def rotate_left(words: Any, bits: int) -> Any:
        return words << bits | words >> (32 - bits)

    keys = np.arange(40 * partition_count, dtype=np.uint32)
    hashes = (rotate_left(rotate_left(keys * 0xCC9E2D51, 15) * 0x1B873593 ^ 42, 13) * 5 + 0xE6546B64) ^ 4
    hashes = (hashes ^ hashes >> 16) * 0x85EBCA6B
    hashes = (hashes ^ hashes >> 13) * 0xC2B2AE35
    return np.unique((hashes ^ hashes >> 16).view(np.int32) % partition_count, return_index=True)[1]
