"""Builds the table `slices`, and its part of a run's findings."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from fs_spark.models.intervals import COMPARISON_METRICS, ESTIMATE_METRICS, estimate_comparison, estimate_metrics
from fs_spark.models.slices import SliceCounts
from fs_spark.runs.selection_findings import JobResult
from fs_spark.runs.writer import RunWriter

_MAX_MANIFEST_SLICES = 100


def write_slices(
    writer: RunWriter, result: JobResult, counts: SliceCounts | None, is_paired: bool = False
) -> JobResult:
    """Write the table, and return `result` with its largest slices. `is_paired` is for the counts of two models."""
    estimate = estimate_comparison if is_paired else estimate_metrics
    slices = counts.merge_spellings() if counts and "measures" in result.findings else {}
    rows: list[Mapping[str, Any]] = [
        {"slice": value, "documents": label_counts.total(), **estimate(label_counts)}
        for value, label_counts in slices.items()
    ]
    metric_types = dict.fromkeys(COMPARISON_METRICS if is_paired else ESTIMATE_METRICS, pa.float64())
    schema = pa.schema({"slice": pa.string(), "documents": pa.int64()} | metric_types)
    writer.write_table("slices", pa.Table.from_pylist(rows, schema))
    if not rows:
        return result._replace(notes=[*result.notes, "The table slices is empty, since no metric was measured."])
    return result._replace(findings={**result.findings, "slices": rows[:_MAX_MANIFEST_SLICES]})
