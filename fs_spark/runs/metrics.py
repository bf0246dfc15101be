"""A run's metrics: a flat dict that is derived from its manifest, so that runs of earlier releases have it too."""

import math
from collections.abc import Mapping
from typing import Any

from fs_spark.documents.batch import EMPTY_REASON
from fs_spark.documents.stats import WHERE_REASON
from fs_spark.models.intervals import ESTIMATE_METRICS
from fs_spark.readers.conditions import PRUNED_REASON

CORPUS_METRICS = ("documents", "classes", "smallest_class", "dropped_share", "empty_share")  # Every job has these.
CLASSIFICATION_METRICS = (*ESTIMATE_METRICS, "auc", "calibration_error", "tested_documents")


def compute_run_metrics(manifest: Mapping[str, Any]) -> dict[str, float]:
    """Return `CORPUS_METRICS` and the finite numbers in the job's `findings["measures"]`."""
    document_count = manifest["documents"]
    class_sizes = manifest["classes"].values()
    # The rows and files that --where excludes were not requested, and Spark does not count those that it skips.
    dropped = manifest["dropped"].items()
    dropped_count = sum(count for reason, count in dropped if reason not in (WHERE_REASON, PRUNED_REASON))
    metrics = {
        "documents": document_count,
        "classes": len(class_sizes),
        "smallest_class": min(class_sizes, default=None),
        "dropped_share": dropped_count / max(document_count + dropped_count, 1),
        "empty_share": manifest["flagged"].get(EMPTY_REASON, 0) / max(document_count, 1),
        "tested_documents": manifest["findings"].get("tested_documents"),
        **manifest["findings"].get("measures", {}),
    }
    return {name: value for name, value in metrics.items() if isinstance(value, int | float) and math.isfinite(value)}
