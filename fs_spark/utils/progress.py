"""Progress of one stage: a bar on a terminal, plain lines elsewhere, if the "fs_spark" logger is at INFO."""

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Protocol

log = logging.getLogger("fs_spark")

_LOG_INTERVAL_SECONDS = 5
_row_observer = ContextVar[Callable[[int], None]]("row_observer", default=lambda row_count: None)


class ProgressCallback(Protocol):
    def __call__(self, done_count: int, total_count: int, row_count: int = 0) -> None:
        """`total_count` is 0 if it is unknown. `row_count` is the input rows that the current pass has read."""


def ignore_progress(done_count: int, total_count: int, row_count: int = 0) -> None:
    pass


def is_enabled() -> bool:
    """Stages inside a task, or on another thread, are not reported."""
    return log.isEnabledFor(logging.INFO) and threading.current_thread() is threading.main_thread()


def report_progress(title: str, unit: str = "tasks") -> contextlib.AbstractContextManager[ProgressCallback]:
    if not is_enabled():
        return contextlib.nullcontext(ignore_progress)
    return _show_bar(title) if sys.stderr.isatty() else _log_lines(title, unit)


def record_rows(row_count: int) -> None:
    """Tell the engine that the current task has read `row_count` more input rows."""
    _row_observer.get()(row_count)


@contextlib.contextmanager
def observe_rows(observer: Callable[[int], None]) -> Iterator[None]:
    outer_observer = _row_observer.get()
    _row_observer.set(observer)
    try:
        yield
    finally:
        _row_observer.set(outer_observer)


@contextlib.contextmanager
def _log_lines(title: str, unit: str) -> Iterator[ProgressCallback]:
    log.info("%s", title)
    last_log_time = time.monotonic()
    last_row_count = 0

    def log_progress(done_count: int, total_count: int, row_count: int = 0) -> None:
        nonlocal last_log_time, last_row_count
        last_row_count = row_count or last_row_count
        if (done_count or total_count) and time.monotonic() - last_log_time >= _LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            total = f" of {total_count:,}" if total_count else ""
            rows = f", {row_count:,} rows read" if row_count else ""
            log.info("%s", f"{title}: {done_count:,}{total} {unit}{rows}")

    yield log_progress
    if last_row_count:
        log.info("%s", f"{title}: done, {last_row_count:,} rows read")


@contextlib.contextmanager
def _show_bar(title: str) -> Iterator[ProgressCallback]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, refresh_per_second=4) as progress:
        task_id = progress.add_task(title, total=None)

        def update_bar(done_count: int, total_count: int, row_count: int = 0) -> None:
            progress.update(task_id, completed=done_count, total=total_count or None)

        yield update_bar
