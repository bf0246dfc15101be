"""Persisted partitions as files on an executor's disk. A task memory-maps them, so no array is copied or unpickled."""

import contextlib
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from fs_spark.engine.memory import map_file, read_values, write_value

_registry_lock = threading.Lock()


class FileCache:
    """The file cache of one Spark application. Each task has a copy, which tells it the datasets that were released."""

    def __init__(self) -> None:
        self._directory_name = f"fs-spark-{os.urandom(4).hex()}"
        # The next dataset id and the live ids. They are one value, since another thread may be pickling this object.
        self._registry = (0, frozenset[int]())

    def register_dataset(self) -> int:
        with _registry_lock:
            dataset_id, live_ids = self._registry
            self._registry = (dataset_id + 1, live_ids | {dataset_id})
        return dataset_id

    def release_dataset(self, dataset_id: int) -> None:
        """Mark the dataset's files for deletion by the next task on each executor."""
        with _registry_lock:
            next_id, live_ids = self._registry
            self._registry = (next_id, live_ids - {dataset_id})

    def delete_released_files(self) -> None:
        for root in self._list_roots():
            for directory in root.glob("*"):
                if self._is_released(int(directory.name)):
                    shutil.rmtree(directory, ignore_errors=True)  # Another task may be deleting it too.

    def read_partition(self, dataset_id: int, index: int) -> Iterator[Any] | None:
        """Return the items of partition `index`, or None if this executor has no file for it."""
        try:
            return read_values(map_file(self._get_path(dataset_id, index)))
        except FileNotFoundError:
            return None

    def write_partition(self, dataset_id: int, index: int, items: Iterable[Any]) -> None:
        path = self._get_path(dataset_id, index)
        for directory in (path.parent.parent, path.parent):
            directory.mkdir(0o700, exist_ok=True)
        descriptor, temp_name = tempfile.mkstemp(dir=path.parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                for item in items:
                    write_value(file, item)
            # The dataset may have been released meanwhile. On Windows, another task may have mapped its own copy.
            with contextlib.suppress(FileNotFoundError, PermissionError):
                Path(temp_name).replace(path)
        finally:
            Path(temp_name).unlink(missing_ok=True)

    def read_or_compute(self, dataset_id: int, index: int, compute: Callable[[], Iterable[Any]]) -> Iterable[Any]:
        items = self.read_partition(dataset_id, index)
        if items is None and not self._is_released(dataset_id):
            self.write_partition(dataset_id, index, compute())
            items = self.read_partition(dataset_id, index)
        return compute() if items is None else items

    def _is_released(self, dataset_id: int) -> bool:
        next_id, live_ids = self._registry
        return dataset_id < next_id and dataset_id not in live_ids  # A higher id is newer than this copy.

    def _get_path(self, dataset_id: int, index: int) -> Path:
        roots = self._list_roots()
        return roots[index % len(roots)] / str(dataset_id) / str(index)

    def _list_roots(self) -> list[Path]:
        """In a Python worker, SPARK_LOCAL_DIRS names the executor's block directories, which Spark deletes."""
        return [Path(directory, self._directory_name) for directory in os.environ["SPARK_LOCAL_DIRS"].split(",")]
