"""Builds the manifest findings of a selection, so that the summary does not need to read a table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.documents.stats import CorpusStats
from fs_spark.feature_selection.by_group import GroupResult
from fs_spark.feature_selection.features_table import count_by_method, filter_positive_terms, group_rows
from fs_spark.feature_selection.filtering import Selection
from fs_spark.feature_selection.options import ALL_TERMS, SelectionOptions
from fs_spark.feature_selection.secondary_terms import SECONDARY_COLUMNS, find_secondary_terms
from fs_spark.utils.arrays import take_rows
from fs_spark.utils.errors import UserError, format_list

_MAX_TOP_TERMS = 10
_MAX_GROUPS_WITH_TERMS = 100  # The summary needs the top terms of only the largest groups.


class JobResult(NamedTuple):
    stats: CorpusStats
    findings: Mapping[str, Any] = {}  # JSON-serializable
    notes: Sequence[str] = ()
    settings: Mapping[str, Any] = {}  # the options whose values the data determined


def describe_discovery(words: pa.Table, min_count: int, stats: CorpusStats, file_name: str) -> JobResult:
    description = f"{len(words):,} strings that occur {min_count} times or more, in {file_name}"
    return JobResult(stats, {"facts": {"found": description, "first": "  ".join(words["term"][:12].to_pylist())}})


def describe_selection(selection: Selection, options: SelectionOptions) -> JobResult:
    sizes = selection.feature_counts or count_by_method(selection.features)
    search_methods = [method for method in selection.search_histories if method not in options.method]
    findings: dict[str, Any] = {"vocabulary": selection.top_k.vocabulary_size} if selection.has_all_terms else {}
    findings["features"] = {method: sizes.get(method, 0) for method in search_methods or selection.top_k.candidates}
    findings["top_terms"] = find_top_terms(selection.features)
    if len(secondary_terms := find_secondary_terms(selection)):
        findings["secondary_terms"] = secondary_terms.select(SECONDARY_COLUMNS).to_pydict()
    if selection.search_histories:
        findings["search"] = dict(selection.search_histories)
    return JobResult(selection.top_k.stats, findings, list(_iter_notes(selection, options)))


def add_drift(result: JobResult, drift: float | None) -> JobResult:
    if drift is None:
        description = "not measured, as there are too few documents that share terms"
    else:
        description = f"{drift:.3f}, from 0 for samples of one corpus to 1 for no shared term"
    return result._replace(findings={**result.findings, "measures": {"drift": drift}, "facts": {"drift": description}})


def find_top_terms(features: pa.Table) -> dict[str, list[str]]:
    """Return the first method's top terms for each class, or under the key "" if there are no classes."""
    if not len(features):
        return {}
    features = features.filter(pc.equal(features["method"], features["method"][0]))
    if not features["label"].null_count:  # A per-class ranking also contains negatively associated terms.
        features = filter_positive_terms(features)
    indices = {label: rows[: 2 * _MAX_TOP_TERMS] for label, rows in group_rows(features, "label", "top_label")}
    candidates = {label: take_rows(features["term"], indices[label]).to_pylist() for label in sorted(indices)}
    # Deduplicate, because a word and a character n-gram can have the same text.
    return {label: list(dict.fromkeys(terms))[:_MAX_TOP_TERMS] for label, terms in candidates.items()}


def _iter_notes(selection: Selection, options: SelectionOptions) -> Iterator[str]:
    stats = selection.top_k.stats
    singletons = sorted(label for label, size in stats.classes.items() if size == 1)
    if singletons and options.needs_labels and stats.documents > 20 and not stats.multi_labelled:
        yield f"These labels are on one document only, which biases the scores: {format_list(singletons, 5)}."
    exhausted_methods: dict[tuple[int, float], list[str]] = {}  # keyed by (eligible term count, min_df)
    nonempty_methods = pc.unique(selection.features["method"]).to_pylist()
    is_limited_by_k = options.threshold is None and not options.error_rate and options.k != ALL_TERMS
    for method in options.method:
        if method not in nonempty_methods and not selection.search_histories:
            yield f"No term passes the cut-off by {method}."
        elif is_limited_by_k:
            term_count = selection.top_k.eligible_counts[method]
            if (options.get_max_terms(term_count) or 0) > term_count:
                min_df, _ = options.get_df_range(method, stats.documents)
                exhausted_methods.setdefault((term_count, min_df), []).append(method)
    for (term_count, min_df), methods in exhausted_methods.items():
        terms = f"the {term_count:,} terms that are in {min_df} or more documents"
        yield f"{', '.join(methods)}: k is above {terms}, so all are kept."


def describe_groups(stats: CorpusStats, results: Sequence[GroupResult], options: SelectionOptions) -> JobResult:
    skipped = [result for result in results if result.error]
    if len(skipped) == len(results):
        raise UserError(f'No group gives a selection. For "{skipped[0].group}": {skipped[0].error}.')
    largest_first = sorted(results, key=lambda result: -result.stats.documents)
    largest_groups = {result.group for result in largest_first[:_MAX_GROUPS_WITH_TERMS]}
    groups: dict[str, dict[str, Any]] = {}
    for group, group_stats, top_features, _, skip_reason in results:
        groups[group] = {"documents": group_stats.documents, "classes": dict(sorted(group_stats.classes.items()))}
        if skip_reason:
            groups[group]["skipped"] = skip_reason
        if top_features is not None and group in largest_groups:
            groups[group]["top_terms"] = find_top_terms(top_features)
    sizes = {method: sum(result.feature_counts.get(method, 0) for result in results) for method in options.method}
    names = format_list((result.group for result in skipped), 5)
    notes = [f"These groups have no features: {names}. For the first: {skipped[0].error}."] if skipped else []
    return JobResult(stats, {"features": sizes, "groups": groups}, notes)
