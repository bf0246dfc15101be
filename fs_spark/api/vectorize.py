"""The vectorize job, and the feature options that train shares with it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from fs_spark.api import translate_errors
from fs_spark.api.job_runner import Job, JobBody, declare_job
from fs_spark.api.request import Request, RunOptions
from fs_spark.documents.stats import validate_spellings
from fs_spark.feature_selection.feature_source import FeatureSource
from fs_spark.feature_selection.options import SelectionOptions
from fs_spark.feature_selection.search.options import SearchOptions
from fs_spark.feature_selection.selector import FeatureSelector
from fs_spark.feature_selection.term_lists import TermListOptions, get_term_list_defaults, keeps_all_listed_terms
from fs_spark.readers.options import ColumnRequirements, InputOptions, KeepOptions
from fs_spark.runs.directory import RunDirectory
from fs_spark.runs.fitted import load_features
from fs_spark.runs.model_findings import describe_vectorizer
from fs_spark.runs.seen_texts import write_seen_texts
from fs_spark.runs.selection_findings import JobResult
from fs_spark.runs.vectors import format_libsvm, get_class_order
from fs_spark.runs.writer import RunWriter
from fs_spark.text.settings import TermOptions
from fs_spark.training.vectorizer_trainer import VectorizerPlan, VectorizerResult, get_projection_defaults
from fs_spark.utils.options import option, parse_bool
from fs_spark.vectorization.options import ProjectionOptions, VectorOptions

FEATURE_GROUPS = (TermOptions, SelectionOptions, TermListOptions, SearchOptions, VectorOptions, ProjectionOptions)
_COMMON_OPTIONS = "label_col method k features weighting project libsvm keep"


def _get_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    method = "df" if keeps_all_listed_terms(options) else "chi"  # Using every listed term needs no labels.
    return {"method": method} | get_projection_defaults(options) | get_term_list_defaults(options)


@dataclasses.dataclass(frozen=True)
class ExportOptions(KeepOptions):
    libsvm: bool = option(False, "also write LIBSVM text, with classes numbered from 0 as in --features", parse_bool)


@declare_job(*FEATURE_GROUPS, ExportOptions, common=_COMMON_OPTIONS, defaults=_get_defaults)
def vectorize(job: Job) -> JobBody:
    """Write each document as a sparse vector in `vectors`. Column j is the term of rank j + 1 in `features`.

    If `--features` names a run of vectorize or train, its weights and projection are applied unchanged.
    """
    export = job.get_options(ExportOptions)
    plan, features_run = _make_plan(job)
    texts = job.inputs.open_corpus(ColumnRequirements(plan.needs_labels, ids=True, keep=export.keep), features_run)

    def run_job(writer: RunWriter) -> JobResult:
        result = plan.fit(texts, job.context, for_vectors=True)
        width = result.vectorizer.encoder.width
        with job.context.stage("Weighting"):
            stats = writer.write_parts("vectors", result.build_tables(bool(texts.has_label_lists)))
            stats.validate_documents()
            result.features.validate_document_count(stats)
            classes = get_class_order(stats, features_run)
            if export.libsvm:
                _validate_class_spellings(job, classes, features_run)
                tables = result.build_tables(bool(texts.has_label_lists), with_passthrough=False)
                writer.write_lines("vectors.libsvm", tables.map(lambda part: format_libsvm(part[0], classes, width)))
        writer.write_table("features", result.features.table)
        writer.write_arrays(result.vectorizer.encoder.to_arrays())
        write_seen_texts(writer, result.seen_texts)
        is_k_explicit = "k" in job.request.explicit_options
        return describe_vectorizer(result, stats, classes, plan.source.selector.options, is_k_explicit)

    return run_job


@translate_errors
def fit_vectorizer(inputs: Any, keep_unlabeled: bool = False, **options: Any) -> VectorizerResult:
    """Fit the vectorizer that vectorize would write, for the adapters."""
    request = Request.parse("vectorize", (InputOptions, *FEATURE_GROUPS, RunOptions), inputs, options, _get_defaults)
    with request.start_adapter_engine() as engine:
        job = Job(request, engine)
        plan, features_run = _make_plan(job)
        texts = job.inputs.open_corpus(ColumnRequirements(plan.needs_labels and not keep_unlabeled), features_run)
        return plan.fit(texts, job.context)


def open_feature_source(job: Job) -> tuple[FeatureSource, RunDirectory | None]:
    """Also return the run that --features names, if any, since its term settings apply too."""
    options = job.get_options(SelectionOptions)
    if lists := job.inputs.read_term_lists():
        lists = lists.normalize(job.inputs.resolve_settings())
    selector = FeatureSelector(options, job.get_options(SearchOptions), lists)
    if (address := job.get_options(VectorOptions).features) is None:
        return FeatureSource(selector), None
    run = job.inputs.open_earlier_run(address, ["select", "vectorize", "train", "cluster"])
    names = [name for name in SelectionOptions.list_names() if name not in ("method", "k")]
    names += ["search", "pool", *TermListOptions.list_names()]
    job.request.reject_options(names, "--features determines the terms")
    k = options.k if "k" in job.request.explicit_options else None
    features = load_features(run, options.method[0] if "method" in job.request.explicit_options else None, k)
    if k and k > len(features.table):
        job.add_note(f"k is above the {len(features.table):,} terms of --features, so all are kept.")
    return FeatureSource(selector, features), run


def _validate_class_spellings(job: Job, classes: Sequence[str], features_run: RunDirectory | None) -> None:
    """Another spelling of a class of `features_run` would get a class index of its own."""
    stored_label_case = features_run and features_run.manifest["settings"].get("label_case")
    if features_run and (job.get_options(InputOptions).label_case or stored_label_case) != "keep":
        validate_spellings(classes)


def _make_plan(job: Job) -> tuple[VectorizerPlan, RunDirectory | None]:
    source, features_run = open_feature_source(job)
    weighting = job.get_options(VectorOptions).weighting
    return VectorizerPlan(source, weighting, job.get_options(ProjectionOptions)), features_run
