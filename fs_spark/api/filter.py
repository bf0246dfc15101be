"""The filter job."""

import dataclasses
import functools

from fs_spark.api.document_output import DocumentOutputOptions, RowCorpus, open_row_corpus, write_documents
from fs_spark.api.job_runner import Job, JobBody, declare_job
from fs_spark.counting.passes import validate_document_count
from fs_spark.curation.model_filter import Cutoff, ModelFilter, find_cutoff
from fs_spark.documents.cells import format_cell
from fs_spark.documents.stats import find_class_index
from fs_spark.feature_selection.comparison import INPUT
from fs_spark.models.model import Model
from fs_spark.models.predictor import Predictor
from fs_spark.readers.shards import Shard
from fs_spark.runs.directory import RunDirectory
from fs_spark.runs.filter_findings import FILTER_METRICS, describe_filter
from fs_spark.runs.fitted import load_model
from fs_spark.runs.selection_findings import JobResult
from fs_spark.runs.writer import RunWriter
from fs_spark.utils.errors import UserError, format_list
from fs_spark.utils.options import Options, float_parser, option, parse_name, parse_proportion


def _parse_class(value: str | float) -> str:
    """In Python, a class may have the type of the training labels."""
    return format_cell(value) if isinstance(value, bool | float) else parse_name(value)


@dataclasses.dataclass(frozen=True)
class FilterOptions(Options):
    title = "filtering"

    model: str | None = option(None, "the run directory that train wrote", parse_name, "RUN", is_path=True)
    target_class: str | None = option(
        None,
        "the class whose probability ranks the rows (default: input, after train --against)",
        _parse_class,
        "CLASS",
    )
    threshold: float | None = option(None, "keep the rows with at least this probability", parse_proportion, "X")
    share: float | None = option(
        None, "keep this fraction of the rows, those with the highest probability", float_parser(0, 1), "X"
    )


@declare_job(
    FilterOptions,
    DocumentOutputOptions,
    common="model target_class threshold share output_format",
    page=True,
    metrics=FILTER_METRICS,
)
def filter(job: Job) -> JobBody:
    """Write the rows that a model rates highest for one class as `documents`, whole and with their `probability`."""
    options = job.get_options(FilterOptions)
    if options.model is None:
        raise UserError("Name the run directory that train wrote, with --model.")
    if (options.threshold is None) == (options.share is None):
        raise UserError(
            "Give either --threshold (a probability) or --share (a fraction of the rows), and not both. "
            "Keys in the file of --config count too."
        )
    run = job.inputs.open_earlier_run(options.model, ["train"])
    model = load_model(run)
    model.get_calibration()
    class_index = _find_target_class(options.target_class, model, run)
    corpus = open_row_corpus(job, model_run=run)

    def run_job(writer: RunWriter) -> JobResult:
        predictor = corpus.shards.engine.broadcast(Predictor(corpus.texts.settings, model))
        model_filter = ModelFilter(predictor, class_index)
        resume_key: str | None
        if options.share is None:
            rows, cutoff = corpus, Cutoff(options.threshold or 0.0)
            resume_key = job.inputs.compute_settings_fingerprint()
        else:
            # The cutoff depends on every row, and names a shard.
            resume_key = job.inputs.compute_layout_fingerprint()
            rows, cutoff = _rank_rows(job, writer, corpus, model_filter, options.share, resume_key)
        with job.context.stage("Filtering"):
            select_rows = functools.partial(model_filter.select_rows, cutoff=cutoff)
            totals = write_documents(writer, rows, select_rows, resume_key)
        totals.stats.validate_documents()
        validate_document_count(cutoff.document_count or totals.stats.documents, totals.stats.documents)
        return describe_filter(totals, cutoff.probability, model, class_index, run.read_table("features"))

    return run_job


def _find_target_class(name: str | None, model: Model, run: RunDirectory) -> int:
    if name is None and not run.manifest["settings"].get("against"):
        raise UserError(f"Name the class to keep with --target-class. The model has {format_list(model.classes)}.")
    return find_class_index(name or INPUT, model.classes, "--target-class")


def _rank_rows(
    job: Job, writer: RunWriter, corpus: RowCorpus, model_filter: ModelFilter, share: float, resume_key: str | None
) -> tuple[RowCorpus, Cutoff]:
    """Find the cutoff for `share`, unless a killed job has. The returned shards carry any scores that that took."""
    shards = corpus.shards.flat_map(Shard.iter_materialized)
    if resume_key and (stored_cutoff := writer.checkpoint.read_value(resume_key)):
        return corpus._replace(shards=shards), Cutoff(*stored_cutoff)
    with job.context.stage("Scoring"):
        shards = shards.map(model_filter.score_shard).persist()
        cutoff = find_cutoff(shards, share)
    if resume_key:
        writer.checkpoint.write_value(resume_key, cutoff)
    return corpus._replace(shards=shards), cutoff
