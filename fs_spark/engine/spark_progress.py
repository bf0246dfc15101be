"""Reports the tasks and rows that a classic Spark job has finished."""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pyspark import AccumulatorParam, SparkContext, TaskContext

from fs_spark.engine.dataset import R
from fs_spark.utils import progress

_JOB_PROPERTIES = ("spark.jobGroup.id", "spark.job.description")
_POLL_INTERVAL_SECONDS = 0.5
_RowCounts = dict[tuple[int, int], int]  # by Spark stage id and partition id
_accumulators = weakref.WeakKeyDictionary[SparkContext, Any]()  # pyspark never frees one, so jobs share it.


class _RowCountsParam(AccumulatorParam[_RowCounts]):
    """A task that runs again replaces its count, where a sum would include both attempts."""

    def zero(self, value: _RowCounts) -> _RowCounts:
        return {}

    def addInPlace(self, value1: _RowCounts, value2: _RowCounts) -> _RowCounts:
        value1.update(value2)
        return value1


class ProgressTracker:
    def __init__(self, context: SparkContext) -> None:
        self._context = context
        if context not in _accumulators:
            _accumulators[context] = context.accumulator({}, _RowCountsParam())
        self._row_counts = _accumulators[context]
        self._is_enabled = progress.is_enabled()
        self._current_report: progress.ProgressCallback | None = None  # that of the innermost stage

    def count_rows(self, task: Callable[..., Iterable[R]]) -> Callable[..., Iterable[R]]:
        """Wrap `task` to send the driver the number of input rows that it has read."""
        row_counts = self._row_counts

        def run_task(*arguments: Any) -> Iterator[R]:
            batch_sizes: list[int] = []
            with progress.observe_rows(batch_sizes.append):
                yield from task(*arguments)
            if batch_sizes and (context := TaskContext.get()):
                row_counts.add({(context.stageId(), context.partitionId()): sum(batch_sizes)})

        return run_task if self._is_enabled else task

    @contextlib.contextmanager
    def track_stage(self, title: str) -> Iterator[None]:
        context = self._context
        old_properties = {key: context.getLocalProperty(key) for key in _JOB_PROPERTIES}
        # Reuse the caller's job group, so that canceling it cancels this job too.
        group = old_properties["spark.jobGroup.id"] or f"fs-spark-{os.urandom(4).hex()}"
        for key, value in zip(_JOB_PROPERTIES, (group, f"fs-spark: {title}"), strict=True):
            context.setLocalProperty(key, value)
        try:
            with self._report_jobs(title, group) if progress.is_enabled() else contextlib.nullcontext():
                yield
        finally:
            for key, old_value in old_properties.items():
                context.setLocalProperty(key, old_value)  # type: ignore[arg-type]

    @contextlib.contextmanager
    def _report_jobs(self, title: str, group: str) -> Iterator[None]:
        tracker = self._context.statusTracker()
        earlier_jobs = set(tracker.getJobIdsForGroup(group))
        finished = threading.Event()
        outer_report = self._current_report

        def iter_job_stages() -> Iterator[set[int]]:
            """Yield the Spark stage ids of each job, the latest first."""
            job_ids = sorted(set(tracker.getJobIdsForGroup(group)) - earlier_jobs, reverse=True)
            return (set(job.stageIds) for job in map(tracker.getJobInfo, job_ids) if job)

        def poll_progress() -> None:
            with contextlib.suppress(Exception):  # The main thread reports a lost JVM.
                while not finished.wait(_POLL_INTERVAL_SECONDS):
                    stage_ids = next(iter_job_stages(), set())
                    active_ids = stage_ids.intersection(tracker.getActiveStageIds())  # Spark may skip the others.
                    stages = list(filter(None, map(tracker.getStageInfo, active_ids)))
                    if stages and self._current_report is report:
                        done_count = sum(min(stage.numCompletedTasks, stage.numTasks) for stage in stages)
                        report(done_count, sum(stage.numTasks for stage in stages), self._sum_rows(stage_ids))

        self._row_counts.value = {}
        with progress.report_progress(title) as report:
            self._current_report = report
            poller = threading.Thread(target=poll_progress, daemon=True)
            poller.start()
            try:
                yield
            finally:
                finished.set()
                poller.join()
                self._current_report = outer_report
            if self._row_counts.value:
                report(0, 0, next(filter(None, map(self._sum_rows, iter_job_stages())), 0))

    def _sum_rows(self, stage_ids: set[int]) -> int:
        return sum(count for (stage_id, _), count in self._row_counts.value.copy().items() if stage_id in stage_ids)
