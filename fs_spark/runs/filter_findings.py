"""Builds the manifest findings of the filter job."""

import itertools

import numpy as np
import pyarrow as pa

from fs_spark.curation.model_filter import BIN_COUNT, FilterTotals
from fs_spark.models.model import Model
from fs_spark.runs.selection_findings import JobResult, find_top_terms
from fs_spark.utils.arrays import FloatArray, take_rows, to_numpy

FILTER_METRICS = ("kept_documents", "kept_share", "threshold")
_SUMMARY_BIN_COUNT = 10
_MAX_TERMS = 30
_MAX_SUMMARY_TERMS = 10


def describe_filter(
    totals: FilterTotals, threshold: float, model: Model, class_index: int, features: pa.Table
) -> JobResult:
    """`features` is the table of the run that trained `model`."""
    target_class = model.classes[class_index]
    kept_count = totals.kept_stats.documents
    kept_share = kept_count / totals.stats.documents
    terms = _find_driving_terms(model, class_index, features)
    facts = {
        "kept": f"{kept_count:,} ({kept_share:.1%}), with a probability of {target_class} of {threshold:.6g} or more"
    }
    titles = {"for": "raised by", "against": "lowered by"}
    facts |= {titles[side]: "  ".join(words[:_MAX_SUMMARY_TERMS]) for side, words in terms.items() if words}
    findings = {
        "target_class": target_class,
        "measures": dict(zip(FILTER_METRICS, (kept_count, kept_share, threshold), strict=True)),
        "kept_classes": dict(sorted(totals.kept_stats.classes.items())),
        "histogram": {"documents": totals.histogram.tolist(), "kept": totals.kept_histogram.tolist()},
        "driving_terms": terms,
        "facts": facts,
        "grids": [_build_distribution_grid(totals)],
    }
    notes = [] if kept_count else [f"No document has a probability of {threshold:g} or more, so none was kept."]
    return JobResult(totals.stats, findings, notes)


def _build_distribution_grid(totals: FilterTotals) -> dict[str, object]:
    histograms = np.array([totals.histogram, totals.kept_histogram])
    counts = histograms.reshape(2, _SUMMARY_BIN_COUNT, BIN_COUNT // _SUMMARY_BIN_COUNT).sum(axis=2).T.tolist()
    rows = [
        [f"{index / _SUMMARY_BIN_COUNT:.1f} to {(index + 1) / _SUMMARY_BIN_COUNT:.1f}", f"{count:,}", f"{kept_count:,}"]
        for index, (count, kept_count) in enumerate(counts)
    ]
    return {"heading": ["probability", "documents", "kept"], "rows": rows[::-1], "numbers": [1, 2]}


def _find_driving_terms(model: Model, class_index: int, features: pa.Table) -> dict[str, list[str]]:
    """Return the terms that most raise the class's probability, and those that most lower it.

    A linear model's terms are ranked by their weighted coefficient, minus its mean over the classes, times the square
    root of their training document frequency. Without that factor, terms that few texts contain would lead.
    """
    scorer = model.linear_scorer
    if scorer is None:
        top_terms = find_top_terms(features)
        raising_terms = top_terms.pop(model.classes[class_index], [])
        lowering_terms = (term for terms in itertools.zip_longest(*top_terms.values()) for term in terms if term)
        return {"for": raising_terms, "against": list(dict.fromkeys(lowering_terms))[:_MAX_TERMS]}
    term_indices, classes = scorer.get_coordinates()
    coefficients = scorer.coefficients * scorer.get_scales(term_indices, classes)
    centered = coefficients * ((classes == class_index) - 1 / len(model.classes))
    effects = np.bincount(term_indices, centered, len(features)) * np.sqrt(to_numpy(features["df"]))

    def list_top_terms(signed_effects: FloatArray) -> list[str]:
        order = np.argsort(-signed_effects, kind="stable")[: 2 * _MAX_TERMS]
        terms = take_rows(features["term"], order[signed_effects[order] > 0]).to_pylist()
        return list(dict.fromkeys(terms))[:_MAX_TERMS]  # A word and a character n-gram can have the same text.

    return {"for": list_top_terms(effects), "against": list_top_terms(-effects)}
