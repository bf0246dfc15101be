"""Builds the table and the manifest findings of the compare job."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from fs_spark.documents.label_matching import LabelMatcher
from fs_spark.models.comparison import ComparedModel, ComparisonCounts
from fs_spark.models.intervals import METRICS, SIGNIFICANCE_LEVEL, estimate_comparison
from fs_spark.models.metrics import is_multi_label
from fs_spark.runs.estimates import (
    INTERVAL_LEGEND,
    format_difference,
    format_estimate,
    format_p_value,
    get_main_metrics,
)
from fs_spark.runs.model_findings import describe_overlap, has_enough_unseen
from fs_spark.runs.selection_findings import JobResult
from fs_spark.utils.errors import UserError, format_list

# The key in `findings["measures"]` of each column of the table `comparison`. {} is the row's metric.
_KEY_BY_COLUMN = {"baseline": "baseline_{}", "candidate": "{}", "difference": "{}_difference"}
_KEY_BY_COLUMN |= {"ci_low": "{}_difference_low", "ci_high": "{}_difference_high", "p_value": "{}_p_value"}


def describe_comparison(
    counts: ComparisonCounts, baseline: ComparedModel, candidate: ComparedModel, matcher: LabelMatcher
) -> JobResult:
    tested_count = counts.label_triples.total()
    if not has_enough_unseen(tested_count, counts.seen_count):
        raise UserError(
            f"--baseline or --model was fitted on {counts.seen_count:,} of the {counts.stats.documents:,} labelled "
            "documents, so too few remain to compare them. Give documents that neither model has seen."
        )
    baseline_classes = list(map(matcher.match_label, baseline.predictor.model.classes))
    notes = _list_class_notes(list(counts.stats.classes), baseline_classes, candidate.predictor.model.classes)
    matcher.validate_spellings(counts.stats)
    values = estimate_comparison(counts.label_triples)
    titles = get_main_metrics(is_multi_label(counts.label_triples))
    facts = {"result": _describe_result(values), "compared on": f"{tested_count:,} documents; {INTERVAL_LEGEND}"}
    rows = [
        [
            title,
            format_estimate(values, f"baseline_{name}"),
            format_estimate(values, name),
            format_difference(values, name),
            format_p_value(values[f"{name}_p_value"]),
        ]
        for name, title in titles.items()
    ]
    headings = ["metric", "baseline", "candidate", "difference in points", "p-value"]
    findings = {"facts": facts, "measures": values, "tested_documents": tested_count, "metric_titles": titles}
    findings["grids"] = [{"heading": headings, "rows": rows, "numbers": list(range(1, len(headings)))}]
    seen_texts = baseline.seen_texts + candidate.seen_texts
    return JobResult(counts.stats, describe_overlap(findings, tested_count, counts.seen_count, seen_texts), notes)


def build_comparison_table(values: Mapping[str, Any]) -> pa.Table:
    columns = {column: [values[key.format(name)] for name in METRICS] for column, key in _KEY_BY_COLUMN.items()}
    return pa.table({"metric": list(METRICS), **columns})


def _describe_result(values: Mapping[str, float]) -> str:
    verdict = "the models do not differ significantly"
    if values["macro_f1_p_value"] < SIGNIFICANCE_LEVEL:
        verdict = f"the candidate is significantly {'better' if values['macro_f1_difference'] > 0 else 'worse'}"
    return f"{verdict} in macro-F1: {format_difference(values, 'macro_f1')} points"


def _list_class_notes(labels: Sequence[str], baseline: Sequence[str], candidate: Sequence[str]) -> list[str]:
    """Return a note for each model that lacks some of the input's `labels`. Raise if one lacks them all."""
    notes = []
    for flag, classes in (("--baseline", baseline), ("--model", candidate)):
        unknown_labels = sorted(set(labels) - set(classes))
        names = format_list(unknown_labels, 5)
        if len(unknown_labels) == len(labels):
            raise UserError(
                f"{flag} knows none of the input's labels ({names}); expected some of {format_list(classes, 5)}. "
                "Choose the column with --label-col."
            )
        if unknown_labels:
            notes.append(f"{flag} was not trained on these labels, so they count as its errors: {names}.")
    return notes
