"""Overlaps blocking file system calls, such as the listings and footer reads that plan an input."""

import operator
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")
_MAX_THREADS = 32
_MIN_BLOCKED_SECONDS = 0.01
_thread_permits = threading.Semaphore(_MAX_THREADS)  # shared, so that nested calls do not multiply the threads


def map_concurrently(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `function` of each item, in order. If calls fail, raise the error of the first such item."""
    return _ConcurrentMap(function, items).run() if len(items) > 1 else list(map(function, items))


class _ConcurrentMap(Generic[T, R]):
    """The calling thread processes items too, so a nested call cannot deadlock on the permits."""

    def __init__(self, function: Callable[[T], R], items: Sequence[T]) -> None:
        self._function = function
        self._items = items
        self._indices = iter(range(len(items)))
        self._results: list[Any] = [None] * len(items)
        self._errors: dict[int, BaseException] = {}

    def run(self) -> list[R]:
        threads: list[threading.Thread] = []
        start_time = time.perf_counter()
        start_cpu_time = time.thread_time()
        while self._process_next_item():
            # Calls that do not block, as on a cached local disk, are slower on threads, which contend for the GIL.
            cpu_seconds = time.thread_time() - start_cpu_time
            blocked_seconds = time.perf_counter() - start_time - cpu_seconds
            if blocked_seconds > max(cpu_seconds, _MIN_BLOCKED_SECONDS):
                while operator.length_hint(self._indices) > 1 and _thread_permits.acquire(blocking=False):
                    threads.append(threading.Thread(target=self._process_items, name="fs-spark-io", daemon=True))
                    threads[-1].start()
        for thread in threads:
            thread.join()
        if self._errors:
            raise self._errors[min(self._errors)]
        return self._results

    def _process_items(self) -> None:
        try:
            while self._process_next_item():
                pass
        finally:
            _thread_permits.release()

    def _process_next_item(self) -> bool:
        """Return False if no item is left, or if a call has failed."""
        if self._errors or (index := next(self._indices, None)) is None:
            return False
        try:
            self._results[index] = self._function(self._items[index])
        except Exception as error:
            self._errors[index] = error
        except BaseException as interrupt:
            self._errors[-1] = interrupt
        return True
