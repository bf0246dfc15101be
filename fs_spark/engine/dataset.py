"""The interface between the algorithms and the execution back ends. No algorithm depends on a specific back end."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Generic, Protocol, TypeVar

import pyarrow as pa

from fs_spark.engine.table_files import TableFormat, WriteResult, add_task_file, write_part
from fs_spark.storage import FileStatus, Storage, StoragePath, map_concurrently
from fs_spark.utils.errors import UserError

T = TypeVar("T")
R = TypeVar("R")
T_co = TypeVar("T_co", covariant=True)
FILE_NAME_COLUMN = "name"  # Spark's writer puts each file of `write_files` in a directory, name=NAME.


class Broadcast(Protocol[T_co]):
    """A large read-only value that is sent to each executor once, however many tasks use it."""

    @property
    def value(self) -> T_co: ...


class Engine(ABC):
    """Creates datasets and runs their tasks. Tasks must be pure, since Spark may run one twice."""

    name: str
    core_count: int  # for the number of tasks only: on a cluster it is an estimate
    storage: Storage
    shares_disk = False  # whether tasks can always access the driver's local files
    application_id: str | None = None

    @abstractmethod
    def parallelize(self, items: Sequence[T]) -> "Dataset[T]":
        """Create a dataset with one partition for each item."""

    @abstractmethod
    def broadcast(self, value: T) -> Broadcast[T]: ...

    @abstractmethod
    def track_stage(self, title: str) -> AbstractContextManager[None]:
        """Label the work inside the context, for the progress bar and the Spark UI."""

    @property
    def frame_reader(self) -> Any:
        """The `FrameReader`, for DataFrames and Hadoop files. Only Spark has one."""
        raise UserError("This input needs Spark. Add --master 'local[*]', or use spark-submit.")

    def read_files(self, files: Sequence[StoragePath]) -> "Dataset[tuple[str, bytes | pa.Buffer]]":
        """Read each file entirely in a task, as a (path, content) pair."""
        return self.parallelize(files).map(lambda file: (file.path, file.read()))


@dataclasses.dataclass(frozen=True)
class Dataset(ABC, Generic[T]):
    """A lazy collection of a few large items, such as document blocks. Each pass recomputes them, unless persisted.

    A task's closure must not capture a dataset or an engine.
    """

    engine: Engine
    _partitions: Any  # The type depends on the back end. Each partition is one task.
    _task: Callable[[Any], Iterable[T]] = lambda partition: [partition]

    def map(self, function: Callable[[T], R]) -> "Dataset[R]":
        return self.map_partitions(lambda items: map(function, items))

    def flat_map(self, function: Callable[[T], Iterable[R]]) -> "Dataset[R]":
        return self.map_partitions(lambda items: (output for item in items for output in function(item)))

    def map_partitions(self, function: Callable[[Iterable[T]], Iterable[R]]) -> "Dataset[R]":
        task = self._task
        return dataclasses.replace(self, _task=lambda partition: function(task(partition)))  # type: ignore[arg-type, return-value]

    @abstractmethod
    def union(self, other: "Dataset[T]") -> "Dataset[T]": ...

    @abstractmethod
    def reduce_by_key(self: "Dataset[tuple[int, R]]", merge: Callable[[R, R], R], key_count: int) -> "Dataset[R]":
        """Shuffle (key, value) pairs with 0 <= key < `key_count`, and return each key's merged value in key order."""

    @abstractmethod
    def persist(self) -> "Dataset[T]":
        """Compute the items only once for all later passes. Their arrays may then be read-only views of a file."""

    @abstractmethod
    def collect(self) -> list[T]:
        """Return all items on the driver, in order."""

    @abstractmethod
    def to_local_iterator(self) -> Iterator[T]:
        """Yield the items on the driver, in order, without any process storing them all."""

    def unpersist(self) -> None:
        """Free the storage of `persist` before the job ends."""

    def persist_on_driver(self) -> "Dataset[T]":
        """Persist the items in the driver process, spilling to disk, so that more fit than with `collect`."""
        return self.persist()

    def prepare_for_iteration(self, size_bytes: int) -> "Dataset[T]":
        """Move the persisted items, about `size_bytes` in total, to the engine that runs many short passes fastest."""
        return self

    def reduce(self, combine: Callable[[T, T], T]) -> T:
        """Combine the items in an unspecified order."""
        for combined in self._reduce_items(combine):
            return combined
        raise UserError("The input has no documents.")

    def sum(self) -> T:
        """Sum the items, which are numbers, arrays or tuples of them."""
        return self.reduce(add_values)

    def write(self: "Dataset[tuple[pa.Table, R]]", directory: StoragePath, table_format: TableFormat) -> WriteResult[R]:
        """Write each partition's tables as part files in `directory`, and sum the summaries paired with them."""
        directory.make_directory()
        results = self.name_partitions().flat_map(lambda pair: write_part(*pair, directory, table_format, add_values))
        return results.reduce(lambda left, right: left.merge(right, add_values))

    def write_files(
        self: "Dataset[tuple[str, bytes | pa.Buffer]]", directory: StoragePath, last_byte: bytes, is_driver_local: bool
    ) -> int | None:
        """Write each (name, content) pair as a file that survives the driver, for `list_written_files`.

        Every content ends with the ASCII `last_byte`. Set `is_driver_local` if executors may have no access to
        `directory`. Return the number of files, or None if the back end does not report it.
        """

        def write_file(item: tuple[str, bytes | pa.Buffer]) -> int:
            add_task_file(directory, *item)
            return 1

        if is_driver_local and not self.engine.shares_disk:
            return sum(map(write_file, self.to_local_iterator()))
        return sum(self.map(write_file)._reduce_items(add_values))

    @abstractmethod
    def _reduce_items(self, combine: Callable[[T, T], T]) -> Iterator[T]:
        """Yield the reduction of the items, or nothing if there are none."""

    @abstractmethod
    def name_partitions(self) -> "Dataset[tuple[str, Iterable[T]]]":
        """Pair each partition's items with a name that sorts in order, and is stable when a task is retried."""


def list_written_files(directory: StoragePath) -> dict[str, tuple[StoragePath, int]]:
    """Return the location and size of each file that `Dataset.write_files` has finished, by name."""

    def find_file(entry: FileStatus) -> list[tuple[str, tuple[StoragePath, int]]]:
        location = directory / entry.name
        if not entry.is_directory:
            return [(entry.name, (location, entry.size_bytes))]
        parts = [part for part in location.list_directory() if part.name.startswith("part-")]
        name = entry.name.removeprefix(f"{FILE_NAME_COLUMN}=")
        return [(name, (location / part.name, part.size_bytes)) for part in parts]

    entries = [entry for entry in directory.list_directory() if not entry.name.startswith((".", "_"))]
    return dict(pair for pairs in map_concurrently(find_file, entries) for pair in pairs)


def add_values(left: Any, right: Any) -> Any:
    if not isinstance(left, tuple):
        return left + right
    sums = map(add_values, left, right)
    return type(left)(*sums) if hasattr(left, "_fields") else tuple(sums)
