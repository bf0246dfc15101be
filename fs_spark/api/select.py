"""The select job."""

import dataclasses
import functools
from collections.abc import Sequence

import pyarrow as pa

from fs_spark.api.job_runner import Job, JobBody, declare_job
from fs_spark.api.request import ExampleOptions, ReferenceOptions, get_comparison_defaults
from fs_spark.counting.corpus import CorpusValidator, TextCorpus
from fs_spark.counting.count_block import CountBlock
from fs_spark.counting.seen_texts import SeenTexts
from fs_spark.documents.stats import CorpusStats
from fs_spark.engine import Dataset
from fs_spark.feature_selection.by_group import select_by_group
from fs_spark.feature_selection.comparison import INPUT, REFERENCE, combine_with_reference, validate_both_corpora
from fs_spark.feature_selection.drift import compute_drift
from fs_spark.feature_selection.features_table import take_top_per_class
from fs_spark.feature_selection.filtering import Selection
from fs_spark.feature_selection.options import SelectionOptions
from fs_spark.feature_selection.search.options import SearchOptions
from fs_spark.feature_selection.secondary_terms import find_secondary_terms
from fs_spark.feature_selection.selector import FeatureSelector
from fs_spark.feature_selection.term_lists import TermListOptions, get_term_list_defaults
from fs_spark.readers.options import ColumnRequirements, GroupOptions, InputOptions
from fs_spark.runs.count_overlap import CountedInput, validate_comparable
from fs_spark.runs.directory import RunDirectory
from fs_spark.runs.seen_texts import write_seen_texts
from fs_spark.runs.selection_findings import JobResult, add_drift, describe_groups, describe_selection
from fs_spark.runs.writer import RunWriter
from fs_spark.text.settings import TermOptions
from fs_spark.utils.errors import UserError

_EXAMPLE_TERMS_PER_CLASS = 50

SelectionInput = TextCorpus | list[RunDirectory]  # a corpus, or runs of count


@declare_job(
    *(TermOptions, SelectionOptions, TermListOptions, SearchOptions, GroupOptions, ReferenceOptions, ExampleOptions),
    common="label_col method k per_class phrases group_by against examples",
    defaults=lambda options: get_comparison_defaults(options) | get_term_list_defaults(options),
    metrics=["drift"],
)
def select(job: Job) -> JobBody:
    """Find the terms that best distinguish the classes, and write them as `features`.

    The inputs are a corpus, or runs of `count`, which are merged without reading the text again.
    """
    lists = job.inputs.read_term_lists()
    selector = FeatureSelector(job.get_options(SelectionOptions), job.get_options(SearchOptions), lists)
    return functools.partial(_run_selection, job, selector, _open_inputs(job, selector))


def _open_inputs(job: Job, selector: FeatureSelector) -> list[SelectionInput]:
    """Open the input and any --against. Runs of count are opened first, since their term settings apply to both."""
    against_source = job.get_options(ReferenceOptions).against
    sources = [job.request.source, against_source] if against_source else [job.request.source]
    if not against_source:
        job.request.reject_metrics(["drift"], "there is no --against")
    needs_labels = selector.needs_labels and not against_source
    has_examples = bool(job.get_options(ExampleOptions).examples)
    columns = ColumnRequirements(needs_labels, ids=has_examples, group_col=job.get_options(GroupOptions).group_by)
    if selector.needs_documents:
        reason = "ts, cwfs and --search rank one corpus's plain terms"
        job.request.reject_options(["group_by", "against", "phrases"], reason)
    runs_by_source = [job.inputs.open_count_runs(source) for source in sources]
    if all(runs_by_source):
        if selector.needs_documents or has_examples:
            raise UserError("ts, cwfs, --search and --examples need the documents, and the inputs are counts.")
        job.inputs.reject_reader_options()
    all_runs = [run for runs in runs_by_source for run in runs]
    settings_run = job.inputs.adopt_settings(all_runs, needs_labels) if all_runs else None
    inputs = [
        runs or job.inputs.open_corpus(columns, settings_run, source=source)
        for runs, source in zip(runs_by_source, sources, strict=True)
    ]
    if against_source and job.inputs.plans:
        corpora = [CountedInput.from_plan(plan, job.get_options(InputOptions)) for plan in job.inputs.plans]
        validate_comparable(corpora, all_runs)
    return inputs


def _run_selection(job: Job, selector: FeatureSelector, inputs: list[SelectionInput], writer: RunWriter) -> JobResult:
    if example_count := job.get_options(ExampleOptions).examples:  # Examples need a second pass over the texts.
        inputs = [item if isinstance(item, list) or item.can_reread else item.persist_texts() for item in inputs]
    assert job.inputs.settings
    selector = dataclasses.replace(selector, term_lists=selector.term_lists.normalize(job.inputs.settings))
    with job.context.stage("Counting and scoring" if job.inputs.plans else "Merging and scoring"):
        if isinstance(inputs[0], TextCorpus) and selector.needs_documents:
            selection = selector.select(inputs[0].tokenize_corpus(persist=True, with_hashes=True), job.context)
            result, top_features = _write_selection(selection, selector, writer)
        else:
            result, top_features = _select_from_counts(job, selector, inputs, writer)
    if example_count:
        from fs_spark.text_mining.examples import find_examples

        with job.context.stage("Finding examples"):
            names = [INPUT, REFERENCE] if len(inputs) > 1 else [None]
            tables = [
                find_examples(top_features, item, example_count, name)
                for item, name in zip(inputs, names, strict=True)
                if isinstance(item, TextCorpus)
            ]
        writer.write_table("examples", pa.concat_tables(tables))
    return result


def _select_from_counts(
    job: Job, selector: FeatureSelector, inputs: Sequence[SelectionInput], writer: RunWriter
) -> tuple[JobResult, pa.Table]:
    """Write the features. Also return the top ones, for which examples are found."""
    options = selector.options
    has_groups = bool(job.get_options(GroupOptions).group_by)
    is_comparison = len(inputs) > 1
    record_texts = selector.needs_labels and not has_groups  # No other job accepts per-group features.
    counts = [
        item.count_terms(options.sums, has_groups, record_texts)
        if isinstance(item, TextCorpus)
        else job.inputs.load_counts(item, options.sums)
        for item in inputs
    ]
    shards = (combine_with_reference(counts[0], counts[1], has_groups) if is_comparison else counts[0]).shuffle()
    if is_comparison:  # Drift takes another pass over the shards.
        shards = shards.persist()
    shards = selector.term_lists.validate_terms(shards, job.add_note)
    validator = job.inputs.make_class_validator() if selector.needs_labels else CorpusStats.validate_documents
    validator = validate_both_corpora if is_comparison else validator
    assert job.inputs.settings
    has_phrases = job.inputs.settings.options.phrases
    selector = dataclasses.replace(selector, drops_near_duplicates=has_phrases, adds_changes=is_comparison)
    if has_groups:
        result, top_features = _write_group_selections(shards, selector, validator, writer)
    else:
        selection = selector.select_from_counts(shards, validator, may_distribute=True)
        result, top_features = _write_selection(selection, selector, writer)
    if is_comparison:
        sizes = result.stats.classes
        result = add_drift(result, compute_drift(shards, sizes[INPUT], sizes[REFERENCE]))
    return result, top_features


def _write_group_selections(
    shards: Dataset[CountBlock], selector: FeatureSelector, validator: CorpusValidator, writer: RunWriter
) -> tuple[JobResult, pa.Table]:
    stats, parts = select_by_group(shards, lambda counts: selector.select_from_counts(counts, validator), validator)
    groups = sorted(writer.write_parts("features", parts), key=lambda result: result.group)
    result = describe_groups(stats, groups, selector.options)
    return result, pa.concat_tables(group.top_features for group in groups if group.top_features is not None)


def _write_selection(selection: Selection, selector: FeatureSelector, writer: RunWriter) -> tuple[JobResult, pa.Table]:
    if selection.parts:
        writer.write_parts("features", selection.parts.map(lambda part: (part, 0)))
    else:
        writer.write_table("features", selection.features)
    write_seen_texts(writer, selection.top_k.seen_texts if selector.needs_labels else SeenTexts())
    top_features = take_top_per_class(selection.features, _EXAMPLE_TERMS_PER_CLASS)
    top_features = pa.concat_tables([top_features, find_secondary_terms(selection)])
    return describe_selection(selection, selector.options), top_features
