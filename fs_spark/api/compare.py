"""The compare job."""

import dataclasses

from fs_spark.api.job_runner import Job, JobBody, declare_job
from fs_spark.api.predict import get_training_columns, make_label_matcher, open_with_training_options
from fs_spark.models.comparison import ComparedModel, compare_models
from fs_spark.models.intervals import COMPARISON_METRICS
from fs_spark.models.predictor import Predictor
from fs_spark.readers.options import ColumnRequirements, InputOptions, SliceOptions
from fs_spark.runs.comparison_findings import build_comparison_table, describe_comparison
from fs_spark.runs.directory import RunDirectory
from fs_spark.runs.fitted import load_model
from fs_spark.runs.seen_texts import has_same_text_layout, read_seen_texts
from fs_spark.runs.selection_findings import JobResult
from fs_spark.runs.slice_findings import write_slices
from fs_spark.runs.writer import RunWriter
from fs_spark.utils.errors import UserError
from fs_spark.utils.options import Options, option, parse_name


@dataclasses.dataclass(frozen=True)
class ModelPairOptions(Options):
    title = "models"

    baseline: str | None = option(None, "the run of train to compare against", parse_name, "RUN", is_path=True)
    model: str | None = option(None, "the run of train that is the candidate", parse_name, "RUN", is_path=True)


@declare_job(
    ModelPairOptions,
    SliceOptions,
    common="baseline model label_col slice_by require",
    page=True,
    metrics=(*COMPARISON_METRICS, "tested_documents"),
)
def compare(job: Job) -> JobBody:
    """Test two models on the labelled texts that neither has seen, and write their paired differences as `comparison`.

    A difference is the candidate's metric minus the baseline's, with a 95% interval and a two-sided p-value.
    """
    options = job.get_options(ModelPairOptions)
    if options.baseline is None or options.model is None:
        raise UserError("Name two run directories that train wrote, with --baseline and --model.")
    baseline_run = job.inputs.open_earlier_run(options.baseline, ["train"])
    candidate_run = job.inputs.open_earlier_run(options.model, ["train"])
    _validate_text_columns(job, baseline_run, candidate_run)
    slice_by = job.get_options(SliceOptions).slice_by
    texts = open_with_training_options(job, candidate_run, ColumnRequirements(labels=True, slice_col=slice_by))
    baseline_settings = job.inputs.adapt_settings(baseline_run.settings)

    def run_job(writer: RunWriter) -> JobResult:
        baseline = ComparedModel(Predictor(baseline_settings, load_model(baseline_run)), read_seen_texts(baseline_run))
        candidate = ComparedModel(Predictor(texts.settings, load_model(candidate_run)), read_seen_texts(candidate_run))
        matcher = make_label_matcher(job, candidate_run, candidate.predictor.model.classes)
        matcher = matcher.add_classes(baseline.predictor.model.classes)
        with job.context.stage("Comparing"):
            counts = compare_models([baseline, candidate], texts, matcher)
        counts.stats.validate_documents()
        result = describe_comparison(counts, baseline, candidate, matcher)
        writer.write_table("comparison", build_comparison_table(result.findings["measures"]))
        return write_slices(writer, result, counts.slice_counts, is_paired=True) if slice_by else result

    return run_job


def _validate_text_columns(job: Job, baseline_run: RunDirectory, candidate_run: RunDirectory) -> None:
    """Both models get the same text, which must be composed as in their training for seen texts to be recognized."""
    explicit_text_col = job.get_options(InputOptions).text_col
    text_col = explicit_text_col or candidate_run.manifest["settings"]["text_col"]
    runs = (baseline_run, candidate_run)
    baseline_specs, candidate_specs = (
        ",".join(run.manifest["settings"]["text_col"] or get_training_columns(run)["text"]) for run in runs
    )
    problem = f"--baseline was trained on the text columns {baseline_specs}, and --model on {candidate_specs}."
    if not all(has_same_text_layout(run, text_col) for run in runs):
        raise UserError(f"{problem} Both, and --text-col, need the same number, order and weights of columns.")
    baseline_names, candidate_names = (get_training_columns(run)["text"] for run in runs)
    if baseline_names != candidate_names and not explicit_text_col:
        raise UserError(f"{problem} If those hold the same kind of text, name the input's column with --text-col.")
