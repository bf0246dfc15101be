"""The findings of dedupe."""

from collections.abc import Mapping
from typing import Any

from fs_spark.curation.duplicate_table import DuplicateStats
from fs_spark.documents.stats import CorpusStats
from fs_spark.runs.selection_findings import JobResult

DUPLICATE_METRICS = ("kept_documents", "kept_share", "duplicates", "duplicate_share", "largest_group")


def describe_duplicates(
    stats: CorpusStats, kept_classes: Mapping[str, int], duplicates: DuplicateStats, threshold: float
) -> JobResult:
    similarity_counts = duplicates.similarity_counts.tolist()
    duplicate_count = sum(similarity_counts)
    kept_count = stats.documents - duplicate_count
    groups = duplicates.largest_groups
    measures = {
        "kept_documents": kept_count,
        "kept_share": kept_count / stats.documents,
        "duplicates": duplicate_count,
        "duplicate_share": duplicate_count / stats.documents,
        "largest_group": 1 + (groups[0].duplicate_count if groups else 0),
    }
    facts = {
        "kept": f"{kept_count:,} ({measures['kept_share']:.1%})",
        "removed": f"{duplicate_count:,} with a similarity of at least {threshold:g} to a kept text",
    }
    findings: dict[str, Any] = {"measures": measures, "facts": facts, "duplicate_groups": duplicates.group_count}
    findings["kept_classes"] = dict(sorted(kept_classes.items()))
    findings["similarity_counts"] = {str(percent): count for percent, count in enumerate(similarity_counts) if count}
    if groups:
        facts["removed"] += f" (groups: {duplicates.group_count:,}; similarity 1: {similarity_counts[-1]:,})"
        rows = [[group.kept_id, f"{group.duplicate_count:,}", " ".join(group.excerpt.split())] for group in groups]
        findings["grids"] = [{"heading": ["kept id", "duplicates", "start of the text"], "rows": rows, "numbers": [1]}]
    return JobResult(stats, findings)
