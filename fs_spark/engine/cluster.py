"""Code shared by classic Spark and Spark Connect, whose tasks run in executor processes."""

import contextlib
import dataclasses
import functools
import itertools
import pickle
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from fs_spark.engine.dataframes import get_partition_id
from fs_spark.engine.dataset import Dataset, Engine, R, T
from fs_spark.engine.local import make_local_dataset
from fs_spark.engine.spark_errors import encode_task_errors, parse_task_error
from fs_spark.native import cache
from fs_spark.native.kernel import compile_kernels
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import pack_bytes

Task = Callable[[Any], Iterable[Any]]


class ClusterEngine(Engine, contextlib.AbstractContextManager["ClusterEngine"]):
    def __init__(self) -> None:
        self.cleanup = contextlib.ExitStack()

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        with contextlib.suppress(Exception) if error else contextlib.nullcontext():
            self.cleanup.close()
        if isinstance(error, Exception) and (cause := parse_task_error(error)):
            raise cause from None


@dataclasses.dataclass(frozen=True)
class ClusterDataset(Dataset[T]):
    """`_partitions` is a function that runs a task on each partition, and returns an RDD or DataFrame of the output."""

    _release: Callable[[], object] = lambda: None

    def union(self, other: Dataset[T]) -> Dataset[T]:
        def run_on_both(task: Task) -> Any:
            left = self._partitions(_compose_tasks(self._task, task))
            return left.union(other._partitions(_compose_tasks(other._task, task)))

        return type(self)(self.engine, run_on_both, iter)

    def collect(self) -> list[T]:
        return list(self.to_local_iterator())

    def unpersist(self) -> None:
        self._release()

    def persist_on_driver(self) -> Dataset[T]:
        return make_local_dataset(self.to_local_iterator(), thread_count=None).flat_map(iter).persist()

    def prepare_for_iteration(self, size_bytes: int) -> Dataset[T]:
        return self if size_bytes > thresholds.MIN_DISTRIBUTED_PASS_BYTES else self.persist_on_driver()

    def name_partitions(self) -> Dataset[tuple[str, Iterable[T]]]:
        call_counts = Counter[int]()  # One Spark partition can contain several of this dataset's partitions.

        def add_name(items: Iterable[T]) -> Iterator[tuple[str, Iterable[T]]]:
            partition_id = get_partition_id()
            call_counts[partition_id] += 1
            yield f"{partition_id:06}-{call_counts[partition_id]:03}", items

        return self.map_partitions(add_name)


def is_local_master(master: str) -> bool:
    return re.match(r"local($|\[)", master) is not None


def estimate_core_count(registered_count: int, get_setting: Callable[[str], str | None]) -> int:
    """Return the number of cores to plan for. A cluster's executors register later, or only when tasks are pending."""
    if is_local_master(get_setting("spark.master") or "") or get_setting("spark.default.parallelism"):
        return registered_count
    if max_core_count := get_setting("spark.cores.max"):
        return int(max_core_count)
    requested_count = int(get_setting("spark.executor.instances") or 0) * int(get_setting("spark.executor.cores") or 1)
    return max(registered_count, requested_count, thresholds.MIN_CLUSTER_CORES)


def attach_cache(function: Callable[..., R], broadcasts: dict[str, Any], broadcast: Callable[..., Any]) -> Any:
    """Wrap `function` to load the driver's kernels and dictionaries, so that no executor compiles or needs a disk.

    `broadcasts` records the cache entries that a session already has, so that each is broadcast only once. An entry
    that the driver has evicted is removed, and Spark deletes its broadcast when no plan refers to it.
    """
    compile_kernels()
    with cache.lock:
        entries = cache.get_entries()
        for name in broadcasts.keys() - entries.keys():
            del broadcasts[name]
        snapshot = dict(broadcasts)
    new_names = [name for name in entries if name not in snapshot]
    # A dictionary has its own broadcast, so that it can be deleted alone.
    bundles = [[name] for name in new_names if cache.is_evictable(name)]
    bundles.append([name for name in new_names if not cache.is_evictable(name)])
    for names in filter(None, bundles):
        snapshot |= dict.fromkeys(names, broadcast({name: entries[name] for name in names}))
    with cache.lock:
        broadcasts |= snapshot

    def load_entry(name: str) -> Any:
        return snapshot[name].value[name]

    def call_function(*arguments: Any) -> R:
        for name in snapshot:
            cache.get_or_load(name, functools.partial(load_entry, name))
        return function(*arguments)

    return call_function


def forward_errors(function: Callable[..., Any], yields: bool = False) -> Callable[..., Any]:
    """Wrap `function` so that its UserError or OSError reaches the driver. Set `yields` for a generator function."""

    def call_function(*arguments: Any) -> Any:
        with encode_task_errors():
            return function(*arguments)

    def iter_results(*arguments: Any) -> Iterator[Any]:
        with encode_task_errors():
            yield from function(*arguments)

    return iter_results if yields else call_function


def reduce_partition(combine: Callable[[T, T], T], values: Iterable[T]) -> Iterator[T]:
    """Yield the reduction of `values`, or nothing for an empty partition."""
    remaining = iter(values)
    for first in remaining:
        yield functools.reduce(combine, remaining, first)


def pickle_to_column(value: Any) -> pa.Array:
    """Pickle `value` as a binary column of one row, so that it can pass through a DataFrame."""
    content = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    return pack_bytes([content]).to_arrow().view(pa.large_binary()).cast(pa.binary())


def _compose_tasks(upstream: Task, downstream: Task) -> Task:
    """Compose two tasks lazily: `upstream` starts only after `downstream` has set up the executor."""
    return lambda partition: downstream(itertools.chain.from_iterable(map(upstream, [partition])))
