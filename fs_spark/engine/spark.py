"""The classic Spark back end: `flatMap` and `reduceByKey` on RDDs of a few large Python values."""

import contextlib
import dataclasses
import functools
import gc
import itertools
import pickle
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
from pyspark import RDD, SparkContext, StorageLevel, cloudpickle

from fs_spark.engine import cluster
from fs_spark.engine.chunks import Chunk, from_chunks, to_chunks
from fs_spark.engine.cluster import ClusterDataset, ClusterEngine, Task, forward_errors
from fs_spark.engine.dataframes import Batches, FrameReader, rdd_to_dataframe, to_spark_schema
from fs_spark.engine.dataset import Broadcast, Dataset, R, T, add_values
from fs_spark.engine.file_cache import FileCache
from fs_spark.engine.hadoop_files import save_files, split_file
from fs_spark.engine.rdd_results import iterate_rdd, persist_chunks, reduce_rdd
from fs_spark.engine.spark_progress import ProgressTracker
from fs_spark.engine.table_files import TableFormat, WriteResult
from fs_spark.storage import Storage, StoragePath
from fs_spark.utils import thresholds

_PASSES_BEFORE_FILE_COPY = 2  # Copying Spark's cache to files pays off only for a dataset with more passes.
_CACHE_MISS = NotImplemented  # a sentinel that keeps its identity when pickled
_broadcasts = weakref.WeakKeyDictionary[SparkContext, dict[str, Any]]()
_file_caches = weakref.WeakKeyDictionary[SparkContext, FileCache]()


class SparkEngine(ClusterEngine):
    def __init__(self, context: SparkContext, session: Any = None, stops_context: bool = False) -> None:
        super().__init__()
        self.context = context
        self._session = session
        self.name = f"Spark {context.version} on {context.master}"
        settings = context._jsc.sc().conf()
        self.core_count = cluster.estimate_core_count(context.defaultParallelism, lambda key: settings.get(key, None))
        self.storage = Storage(context._jvm, context._jsc.hadoopConfiguration())
        self.application_id = context.applicationId
        self.shares_disk = cluster.is_local_master(str(context.master))
        self.file_cache = _file_caches.setdefault(context, FileCache())
        self.can_cache_files = not settings.getBoolean("spark.io.encryption.enabled", False)  # They are not encrypted.
        self._progress = ProgressTracker(context)
        self._stops_context = stops_context
        self._file_dataset_ids: list[int] = []

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        for dataset_id in self._file_dataset_ids:
            self.file_cache.release_dataset(dataset_id)
        is_interrupted = error is not None and not isinstance(error, Exception)
        if self._file_dataset_ids and not (self._stops_context or is_interrupted):
            self.cleanup.callback(self._delete_released_files)
        super().__exit__(error_type, error, traceback)

    def wrap_task(self, task: Callable[..., Iterable[R]]) -> Callable[..., Iterable[R]]:
        file_cache = self.file_cache
        loaded_task = attach_cache(self.context, self._progress.count_rows(task))

        def run_task(*arguments: Any) -> Iterator[R]:
            file_cache.delete_released_files()
            yield from loaded_task(*arguments)
            _freeze_imported_objects()

        return forward_errors(run_task, yields=True)

    def register_file_dataset(self) -> int:
        dataset_id = self.file_cache.register_dataset()
        self._file_dataset_ids.append(dataset_id)
        return dataset_id

    def _delete_released_files(self) -> None:
        """Run a task for each executor. Spark assigns them round-robin, and a later job cleans a busy executor."""
        process_count = len(self.context._jsc.sc().statusTracker().getExecutorInfos())  # including the driver
        if task_count := 1 if self.shares_disk else process_count - 1:
            file_cache = self.file_cache
            self.context.parallelize(range(task_count), task_count).foreach(
                lambda _: file_cache.delete_released_files()
            )

    @functools.cached_property
    def frame_reader(self) -> FrameReader:
        """Created lazily: files that Python can read need no Spark SQL session, which is slow to start."""
        from pyspark.sql import SparkSession

        session = self._session or SparkSession.getActiveSession() or SparkSession.builder.getOrCreate()
        return FrameReader(session, lambda frame: SparkDataset(self, functools.partial(_run_on_partitions, frame)))

    def parallelize(self, items: Sequence[T]) -> Dataset[T]:
        rdd = self.context.parallelize(list(enumerate(items)), max(len(items), 1))
        return SparkDataset(self, rdd.flatMap, lambda pair: [pair[1]], _source=_Descriptions(rdd, items))

    def broadcast(self, value: T) -> Broadcast[T]:
        broadcast = self.context.broadcast(value)
        self.cleanup.callback(broadcast.destroy)
        return broadcast

    def read_files(self, files: Sequence[StoragePath]) -> Dataset[tuple[str, bytes | pa.Buffer]]:
        if all(file.opens_on_executors for file in files):
            return super().read_files(files)
        return self.frame_reader.read_binary_files([file.path for file in files]).flat_map(iter)

    def track_stage(self, title: str) -> contextlib.AbstractContextManager[None]:
        return self._progress.track_stage(title)


@dataclasses.dataclass(frozen=True)
class _Descriptions:
    """The items of `parallelize`, from which any executor can compute a partition."""

    rdd: RDD[tuple[int, Any]]  # one (index, item) pair in each partition
    items: Sequence[Any]

    @functools.cached_property
    def is_small(self) -> bool:
        sizes = map(len, map(cloudpickle.dumps, self.items))
        return all(size_bytes <= thresholds.MAX_DESCRIPTION_BYTES for size_bytes in sizes)


class _SparkCache:
    """Items in Spark's cache, which only the JVM can recompute. Repeated reductions read a copy in the file cache."""

    def __init__(self, engine: SparkEngine, chunks: RDD[Chunk]) -> None:
        self._engine = engine
        self._chunks = chunks
        self._pass_count = 0
        self._file_copy: tuple[int, RDD[int]] | None = None  # the dataset id, and each partition's index
        self._can_copy = engine.can_cache_files

    def reduce_files(self, task: Task, combine: Callable[[Any, Any], Any]) -> list[Any] | None:
        """Reduce the output of `task` on the copy. Return None if the caller must use Spark's cache instead."""
        self._pass_count += 1
        if not self._can_copy or self._pass_count <= _PASSES_BEFORE_FILE_COPY:
            return None
        dataset_id, indices = self._file_copy = self._file_copy or self._copy_to_files()
        file_cache = self._engine.file_cache

        def run_on_file(index: int) -> Iterable[Any]:
            items = file_cache.read_partition(dataset_id, index)
            return [_CACHE_MISS] if items is None else itertools.chain.from_iterable(map(task, items))

        def combine_hits(left: Any, right: Any) -> Any:
            return _CACHE_MISS if left is _CACHE_MISS or right is _CACHE_MISS else combine(left, right)

        result = list(SparkDataset(self._engine, indices.flatMap, run_on_file)._reduce_items(combine_hits))
        if result and result[0] is _CACHE_MISS:  # A task ran on another executor, and later ones may too.
            self._release_file_copy()
            return None
        return result

    def release(self) -> None:
        self._release_file_copy()
        self._chunks.unpersist()

    def _copy_to_files(self) -> tuple[int, RDD[int]]:
        dataset_id = self._engine.register_file_dataset()
        file_cache = self._engine.file_cache

        def write_file(index: int, chunks: Iterable[Chunk]) -> Iterator[int]:
            file_cache.write_partition(dataset_id, index, from_chunks(chunks))
            yield index

        indices = self._chunks.mapPartitionsWithIndex(self._engine.wrap_task(write_file))
        return dataset_id, indices.persist(StorageLevel.MEMORY_AND_DISK)

    def _release_file_copy(self) -> None:
        self._can_copy = False
        if self._file_copy:
            dataset_id, indices = self._file_copy
            self._engine.file_cache.release_dataset(dataset_id)
            indices.unpersist()


@dataclasses.dataclass(frozen=True)
class SparkDataset(ClusterDataset[T]):
    engine: SparkEngine
    _source: _Descriptions | _SparkCache | None = None  # what `_partitions` reads, if it is one of these

    def reduce_by_key(self: "SparkDataset[tuple[int, R]]", merge: Callable[[R, R], R], key_count: int) -> Dataset[R]:
        merged = self._to_rdd().reduceByKey(self._wrap_function(merge), key_count, int)
        return SparkDataset(self.engine, merged.values().flatMap)

    def persist(self) -> Dataset[T]:
        if isinstance(self._source, _Descriptions) and self.engine.can_cache_files and self._source.is_small:
            return self._persist_in_files(self._source.rdd)
        chunks = persist_chunks(self._to_rdd())
        cache = _SparkCache(self.engine, chunks)
        self.engine.cleanup.callback(cache.release)
        partitions = chunks.mapPartitions(from_chunks).flatMap
        return SparkDataset(self.engine, partitions, _release=cache.release, _source=cache)

    def to_local_iterator(self) -> Iterator[T]:
        return iterate_rdd(self._to_rdd())

    def write(self: "SparkDataset[Any]", directory: StoragePath, table_format: TableFormat) -> WriteResult[Any]:
        if directory.opens_on_executors:
            return super().write(directory, table_format)
        # Python executors cannot open this file system, so the tables go back to the JVM for Spark's writer.
        persisted: Any = self.persist()
        results = persisted.map(lambda item: WriteResult(item[1], item[0].schema, len(item[0])))
        result: WriteResult[Any] = results.reduce(functools.partial(WriteResult.merge, combine=add_values))
        if result.row_count:
            tables = persisted._to_rdd().keys().filter(lambda table: len(table) > 0)
            frame = rdd_to_dataframe(tables, to_spark_schema(result.schema), self.engine.frame_reader.session)
            frame.write.save(directory.uri, "parquet" if table_format == "parquet" else "text")
        return result

    def write_files(
        self: "SparkDataset[Any]", directory: StoragePath, last_byte: bytes, is_driver_local: bool
    ) -> int | None:
        if directory.opens_on_executors:
            return super().write_files(directory, last_byte, is_driver_local)
        rows = self.flat_map(functools.partial(split_file, separator=last_byte, min_bytes=thresholds.CHUNK_BYTES))
        assert isinstance(rows, SparkDataset)
        save_files(rows._to_rdd(), directory.uri, last_byte, self.engine.frame_reader.session)
        return None

    def _reduce_items(self, combine: Callable[[T, T], T]) -> Iterator[T]:
        result = self._source.reduce_files(self._task, combine) if isinstance(self._source, _SparkCache) else None
        return iter(reduce_rdd(self._to_rdd(), self._wrap_function(combine)) if result is None else result)

    def _persist_in_files(self, descriptions: RDD[tuple[int, Any]]) -> Dataset[T]:
        # With the descriptions cached, Spark sends a partition's tasks to one executor, and keeps that executor.
        if not descriptions.is_cached:
            self.engine.cleanup.callback(descriptions.persist(StorageLevel.MEMORY_AND_DISK).unpersist)
        dataset_id = self.engine.register_file_dataset()
        file_cache = self.engine.file_cache
        task = self._task

        def read_items(pair: tuple[int, Any]) -> Iterable[T]:
            return file_cache.read_or_compute(dataset_id, pair[0], lambda: task(pair))

        return dataclasses.replace(self, _task=read_items, _release=lambda: file_cache.release_dataset(dataset_id))

    def _to_rdd(self) -> RDD[T]:
        return self._partitions(self.engine.wrap_task(self._task))  # type: ignore[no-any-return]

    def _wrap_function(self, function: Callable[..., R]) -> Callable[..., R]:
        return forward_errors(attach_cache(self.engine.context, function))


def attach_cache(context: SparkContext, function: Callable[..., Any]) -> Any:
    return cluster.attach_cache(function, _broadcasts.setdefault(context, {}), context.broadcast)


@functools.cache
def _freeze_imported_objects() -> None:
    """pyspark collects garbage after every task. Traversing the imported modules takes longer than a short task."""
    gc.collect()
    gc.freeze()


def _run_on_partitions(frame: Any, task: Task) -> Any:
    """Run `task` inside `mapInArrow`, so that text leaves the JVM only once. Its output passes through in chunks."""
    chunk_bytes = thresholds.CHUNK_BYTES

    def run_batches(batches: Batches) -> Batches:
        for value in task(batches):
            for chunk in to_chunks(value, chunk_bytes):
                yield pa.record_batch([cluster.pickle_to_column(chunk)], ["value"])

    rows = frame.mapInArrow(run_batches, "value binary").rdd
    return rows.map(lambda row: pickle.loads(row[0])).mapPartitions(from_chunks)
