"""The in-process back end: a thread pool with eager evaluation. Kernels, Arrow and numpy release the GIL."""

import contextlib
import dataclasses
import functools
import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, Generic

from fs_spark.engine.dataset import Broadcast, Dataset, Engine, R, T
from fs_spark.engine.memory import MemoryGuard, measure_bytes, spill_to_disk
from fs_spark.storage import Storage
from fs_spark.utils import progress, thresholds

_TOTAL_MEMORY_FACTOR = 3  # All live persisted datasets together may use this multiple of MAX_MEMORY_BYTES.


def make_local_dataset(*items: T, thread_count: int | None = 1) -> Dataset[T]:
    """Create an in-process dataset with one partition for each item. A `thread_count` of None uses every core."""
    return LocalEngine(thread_count).parallelize(items)


def count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclasses.dataclass(frozen=True)
class _LocalBroadcast(Generic[T]):
    value: T


class _PersistedItems(list[Any]):
    memory_bytes = 0


class LocalEngine(Engine):
    name = "in process"
    shares_disk = True

    def __init__(self, core_count: int | None = None) -> None:
        self.core_count = core_count or count_usable_cores()
        self.storage = Storage()
        self.persisted = weakref.WeakValueDictionary[int, _PersistedItems]()
        self._memory_guard = MemoryGuard()
        self._report_progress: progress.ProgressCallback = progress.ignore_progress

    def parallelize(self, items: Sequence[T]) -> Dataset[T]:
        return LocalDataset(self, items)

    def broadcast(self, value: T) -> Broadcast[T]:
        return _LocalBroadcast(value)

    @contextlib.contextmanager
    def track_stage(self, title: str) -> Iterator[None]:
        outer_callback = self._report_progress
        try:
            with progress.report_progress(title) as self._report_progress:
                yield
        finally:
            self._report_progress = outer_callback

    def run_job(self, partitions: Sequence[T], task: Callable[[T], Iterable[R]], consume: Callable[..., None]) -> None:
        """Run `task` on each partition, and call `consume(partition_index, value)` on its thread for each output."""
        stop_event = threading.Event()
        lock = threading.Lock()
        done_count = row_count = 0

        def add_progress(new_row_count: int, new_task_count: int = 0) -> None:
            nonlocal done_count, row_count
            with lock:
                done_count += new_task_count
                row_count += new_row_count
                self._report_progress(done_count, len(partitions), row_count)

        def run_partition(index: int, partition: T) -> None:
            with progress.observe_rows(add_progress):
                for value in task(partition):
                    if stop_event.is_set():
                        return
                    consume(index, value)
                    self._memory_guard.check_usage()

        if len(partitions) == 1:  # Starting a thread would take longer than a short pass over one block.
            return run_partition(0, partitions[0])
        pool = ThreadPoolExecutor(self.core_count, "fs-spark")
        try:
            futures = [pool.submit(run_partition, index, partition) for index, partition in enumerate(partitions)]
            for future in as_completed(futures):
                future.result()
                add_progress(0, new_task_count=1)
        finally:
            stop_event.set()
            pool.shutdown(cancel_futures=True)


@dataclasses.dataclass(frozen=True)
class LocalDataset(Dataset[T]):
    engine: LocalEngine

    def union(self, other: Dataset[T]) -> Dataset[T]:
        sources = (self, other)
        tasks = [functools.partial(source._task, partition) for source in sources for partition in source._partitions]
        return LocalDataset(self.engine, tasks, lambda compute: compute())

    def reduce_by_key(self: "LocalDataset[tuple[int, R]]", merge: Callable[[R, R], R], key_count: int) -> Dataset[R]:
        shuffle = _Shuffle(merge, key_count)
        self.engine.run_job(self._partitions, self._task, lambda _, pair: shuffle.insert(*pair))
        return LocalDataset(self.engine, shuffle.collect_values()).map(functools.partial(functools.reduce, merge))

    def persist(self) -> Dataset[T]:
        lock = threading.Lock()
        items = _PersistedItems()
        used_bytes = sum(existing.memory_bytes for existing in list(self.engine.persisted.values()))
        max_bytes = min(thresholds.MAX_MEMORY_BYTES, _TOTAL_MEMORY_FACTOR * thresholds.MAX_MEMORY_BYTES - used_bytes)

        def store_item(item: T) -> T:
            size_bytes = measure_bytes(item)
            with lock:
                if items.memory_bytes + size_bytes <= max_bytes:
                    items.memory_bytes += size_bytes
                    return item
            return spill_to_disk(item)

        items.extend(self.map(store_item).collect())
        self.engine.persisted[id(items)] = items
        return self.engine.parallelize(items)

    def collect(self) -> list[T]:
        by_partition: dict[int, list[T]] = defaultdict(list)
        self.engine.run_job(self._partitions, self._task, lambda index, item: by_partition[index].append(item))
        return [item for index in sorted(by_partition) for item in by_partition[index]]

    def to_local_iterator(self) -> Iterator[T]:
        return (item for partition in self._partitions for item in self._task(partition))

    def _reduce_items(self, combine: Callable[[T, T], T]) -> Iterator[T]:
        lock = threading.Lock()
        combined: list[T] = []  # empty before the first item, and then the one partial result

        def accumulate_item(_: int, item: T) -> None:
            with lock:
                combined[:] = [combine(combined[0], item) if combined else item]

        self.engine.run_job(self._partitions, self._task, accumulate_item)
        return iter(combined)

    def name_partitions(self) -> Dataset[tuple[str, Iterable[T]]]:
        indexed_partitions = self.engine.parallelize(list(enumerate(self._partitions)))
        return indexed_partitions.map(lambda pair: (f"{pair[0]:06}", self._task(pair[1])))


class _Shuffle:
    """Merges each key's values as they arrive, and spills a value that exceeds the per-key memory limit."""

    def __init__(self, merge: Callable[[Any, Any], Any], key_count: int) -> None:
        self._merge = merge
        self._max_value_bytes = 2 * thresholds.MAX_MEMORY_BYTES // key_count
        self._lock = threading.Lock()
        self._in_memory: dict[int, Any] = {}
        self._spilled: dict[int, list[Any]] = defaultdict(list)

    def insert(self, key: int, value: Any) -> None:
        """Merge outside the lock, so that tasks do not block each other."""
        while measure_bytes(value) <= self._max_value_bytes:
            with self._lock:
                if key not in self._in_memory:
                    self._in_memory[key] = value
                    return
                previous = self._in_memory.pop(key)
            value = self._merge(previous, value)
        self._spilled[key].append(spill_to_disk(value))

    def collect_values(self) -> list[list[Any]]:
        for key, value in self._in_memory.items():
            self._spilled[key].append(value)
        return [self._spilled[key] for key in sorted(self._spilled)]
