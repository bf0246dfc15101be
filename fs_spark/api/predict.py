"""The predict job."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from fs_spark.api.job_runner import Job, JobBody, declare_job
from fs_spark.counting.corpus import TextCorpus
from fs_spark.counting.passes import validate_document_count
from fs_spark.counting.seen_texts import SeenTexts
from fs_spark.documents.label_matching import LabelMatcher
from fs_spark.models.corpus_prediction import make_shard_predictor
from fs_spark.models.metrics import MAX_HISTOGRAM_CLASSES
from fs_spark.models.predictor import Predictor
from fs_spark.readers.options import ColumnRequirements, InputOptions, KeepOptions, SliceOptions
from fs_spark.runs.directory import RunDirectory
from fs_spark.runs.fitted import load_model
from fs_spark.runs.metrics import CLASSIFICATION_METRICS
from fs_spark.runs.model_findings import describe_predictions
from fs_spark.runs.seen_texts import has_same_text_layout, read_seen_texts
from fs_spark.runs.selection_findings import JobResult
from fs_spark.runs.slice_findings import write_slices
from fs_spark.runs.writer import RunWriter
from fs_spark.utils.errors import UserError
from fs_spark.utils.options import Options, int_parser, option, parse_bool, parse_name


@dataclasses.dataclass(frozen=True)
class PredictionOptions(Options):
    title = "prediction"

    model: str | None = option(None, "the run directory that train or cluster wrote", parse_name, "RUN", is_path=True)
    explain: int | None = option(
        None, "also write up to this many decisive terms of each prediction, with weights", int_parser(1, 1_000), "N"
    )
    probabilities: bool = option(False, "also write every class's probability, as probability_CLASS", parse_bool)


@declare_job(
    PredictionOptions,
    KeepOptions,
    SliceOptions,
    common="model id_col label_col explain probabilities keep slice_by out_table",
    metrics=CLASSIFICATION_METRICS,
)
def predict(job: Job) -> JobBody:
    """Write each document's predicted class as `predictions`, and compute metrics if the input has labels."""
    options = job.get_options(PredictionOptions)
    if options.model is None:
        raise UserError("Name the run directory that train or cluster wrote, with --model.")
    run = job.inputs.open_earlier_run(options.model, ["train", "cluster"])
    model = load_model(run)
    Predictor(run.settings, model).validate_options(options.probabilities, options.explain)
    if run.job == "train" and not model.calibration:
        job.add_note("This model has no probabilities. Train it again to get them.")
        job.request.reject_metrics(["auc", "calibration_error"], "the model has no probabilities")
    if len(model.classes) > MAX_HISTOGRAM_CLASSES:
        job.request.reject_metrics(["auc"], f"the model has over {MAX_HISTOGRAM_CLASSES} classes")
    slice_by = job.get_options(SliceOptions).slice_by
    keep = job.get_options(KeepOptions).keep
    columns = ColumnRequirements(labels=False, ids=True, keep=keep, is_resumable=True, slice_col=slice_by)
    texts = open_with_training_options(job, run, columns)
    text_col = job.get_options(InputOptions).text_col or run.manifest["settings"]["text_col"]

    is_measurable = run.job == "train"  # Clusters cannot be right or wrong.
    if is_measurable and texts.has_label_lists is not None and not has_same_text_layout(run, text_col):
        is_measurable = False
        job.add_note("Nothing was measured: --text-col differs from training's, so seen texts cannot be recognized.")
    if not is_measurable or texts.has_label_lists is None:
        reason = "that needs a model of train, the --text-col of its training, and an input with labels"
        job.request.reject_metrics(CLASSIFICATION_METRICS, reason)
        job.request.reject_options(["slice_by"], reason)

    def run_job(writer: RunWriter) -> JobResult:
        seen_texts = SeenTexts() if texts.has_label_lists is None else read_seen_texts(run)
        matcher = make_label_matcher(job, run, model.classes if run.job == "train" else [])
        predict_shard = make_shard_predictor(model, seen_texts, texts, matcher, options.probabilities, options.explain)
        fingerprint = job.inputs.compute_settings_fingerprint()
        with job.context.stage("Predicting"):
            totals = writer.write_shards("predictions", job.inputs.list_shards(), predict_shard, fingerprint)
        totals.stats.validate_documents()
        validate_document_count(totals.stats.documents, totals.predicted_stats.documents)
        result = describe_predictions(totals, model if is_measurable else None, seen_texts, run.manifest["findings"])
        if "measures" in result.findings:
            matcher.validate_spellings(totals.stats)
        return write_slices(writer, result, totals.evaluation_counts.slice_counts) if slice_by else result

    return run_job


def get_training_columns(run: RunDirectory) -> Any:
    """Return the names of the columns that `run` read, by role."""
    return next(record["columns"] for record in run.manifest["inputs"] if "columns" in record)


def make_label_matcher(job: Job, run: RunDirectory, classes: Sequence[str]) -> LabelMatcher:
    """Match the labels of `open_with_training_options` to `classes`."""
    return LabelMatcher(classes, job.get_options(InputOptions).label_case or run.manifest["settings"].get("label_case"))


def open_with_training_options(job: Job, run: RunDirectory, columns: ColumnRequirements) -> TextCorpus:
    """Open the input, using `run`'s column names, column weights and label options as the defaults."""
    settings = run.manifest["settings"]
    stored = InputOptions.parse(settings | {"source_option": None, "where": None})
    options = job.get_options(InputOptions)
    inherited = {name: getattr(options, name) or getattr(stored, name) for name in ("label_case", "label_separator")}
    # Before `label_checks` was an option, --label-case keep turned the checks off.
    inherited["label_checks"] = options.label_checks and settings.get("label_checks", not stored.is_case_sensitive)
    if len(stored.text_col) > 1:
        inherited["text_col"] = options.text_col or stored.text_col
    training_columns = get_training_columns(run)
    text_name = training_columns["text"][0] if len(stored.text_col) == 1 else None
    label_name = stored.label_col and training_columns["label"]
    columns = dataclasses.replace(columns, default_text_col=text_name, default_label_col=label_name)
    return job.inputs.open_corpus(columns, run, dataclasses.replace(options, **inherited))
