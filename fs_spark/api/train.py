"""The train job."""

import dataclasses
from typing import Any

import pyarrow as pa

from fs_spark.api import translate_errors
from fs_spark.api.job_runner import Job, JobBody, declare_job
from fs_spark.api.request import ReferenceOptions, Request
from fs_spark.api.vectorize import FEATURE_GROUPS, open_feature_source
from fs_spark.counting.corpus import TextCorpus
from fs_spark.models.classifiers import ClassifierOptions, TrainingOptions
from fs_spark.models.model import build_coefficients_table
from fs_spark.models.predictor import Predictor
from fs_spark.readers.loader import InputSource
from fs_spark.readers.options import ColumnRequirements, InputOptions, SliceOptions, SplitOptions
from fs_spark.runs.count_overlap import CountedInput, validate_comparable
from fs_spark.runs.directory import RunDirectory
from fs_spark.runs.metrics import CLASSIFICATION_METRICS
from fs_spark.runs.model_findings import describe_training
from fs_spark.runs.seen_texts import has_same_text_layout, write_seen_texts
from fs_spark.runs.selection_findings import JobResult
from fs_spark.runs.slice_findings import write_slices
from fs_spark.runs.writer import RunWriter
from fs_spark.training.defaults import get_training_defaults, has_scaled_k
from fs_spark.training.reference import label_by_corpus
from fs_spark.training.trainer import TrainPlan
from fs_spark.utils.errors import UserError
from fs_spark.utils.options import option
from fs_spark.vectorization.options import ProjectionOptions, VectorOptions


@dataclasses.dataclass(frozen=True)
class _ReferenceClassOptions(ReferenceOptions):
    against: InputSource | None = option(
        None, "learn to tell the input from this corpus, without labels", InputSource.from_argument, "INPUT..."
    )


_GROUPS = (*FEATURE_GROUPS, ClassifierOptions, TrainingOptions, SplitOptions, SliceOptions, _ReferenceClassOptions)
_COMMON_OPTIONS = "label_col against split_col slice_by method k classifier class_weight precision user_dict"


@declare_job(*_GROUPS, common=_COMMON_OPTIONS, defaults=get_training_defaults, metrics=CLASSIFICATION_METRICS)
def train(job: Job) -> JobBody:
    """Select features and fit a classifier on them. The run directory is the model that predict takes.

    The default is a linear SVM on word 1-2-grams and character 1-3-grams, selected round-robin per class by CC.
    The default -k is a maximum: it is lowered to 50,000 or 100,000 for a small or a very large corpus.
    Setting either kind of n-gram replaces both, and drops punctuation. Setting --aggregate, --per-class or a rate
    makes the default method chi. knn, tree, mlp, rbf, textcnn and most projections default to 5,000 words.
    """
    if not job.get_options(SplitOptions).split_col:
        job.request.reject_metrics(["calibration_error"], "that needs the test rows of --split-col")
    plan, texts = _prepare_training(job)

    def run_job(writer: RunWriter) -> JobResult:
        result = plan.fit(texts, job.context)
        writer.write_table("features", result.features.table)
        if (coefficients := build_coefficients_table(result.model)) is not None:
            writer.write_table("coefficients", coefficients)
        writer.write_arrays(result.model.to_arrays())
        write_seen_texts(writer, result.seen_texts)
        description = describe_training(result, plan.source.selector.options, "k" in job.request.explicit_options)
        if plan.source.scales_k:
            description = description._replace(settings={"k": result.features.k})
        if not job.get_options(SliceOptions).slice_by:
            return description
        counts = next(iter(result.counts_by_split.values()), result.estimate.evaluation_counts)
        return write_slices(writer, description, counts.slice_counts if counts else None)

    return run_job


@translate_errors
def fit_classifier(inputs: Any, **options: Any) -> tuple[Predictor, pa.Table]:
    """Return the model and features that train would write, for the adapters."""
    request = Request.parse("train", train.groups, inputs, options, get_training_defaults)
    request.reject_options(["slice_by"], "an estimator reports no metrics")
    with request.start_adapter_engine() as engine:
        job = Job(request, engine)
        plan, texts = _prepare_training(job)
        result = plan.fit(texts, job.context)
    return Predictor(texts.settings, result.model), result.features.table


def _prepare_training(job: Job) -> tuple[TrainPlan, TextCorpus]:
    source, features_run = open_feature_source(job)
    weighting = job.get_options(VectorOptions).weighting
    projection = job.get_options(ProjectionOptions)
    source = dataclasses.replace(source, scales_k=has_scaled_k(job.request.explicit_options))
    training = job.get_options(TrainingOptions)
    split_col = job.get_options(SplitOptions).split_col
    text_col = job.get_options(InputOptions).text_col
    stored = source.stored_features
    if features_run and stored and not (stored.seen_texts.is_empty or has_same_text_layout(features_run, text_col)):
        raise UserError(
            f"{stored.name} was fitted with labels on other text columns, so the texts that it saw cannot be kept out "
            "of the metrics. Give both jobs the same --text-col."
        )
    plan = TrainPlan(source, weighting, projection, job.get_options(ClassifierOptions), training, split_col)
    slice_by = job.get_options(SliceOptions).slice_by
    columns = ColumnRequirements(labels=True, split_col=split_col, weight_col=training.weight_col, slice_col=slice_by)
    if reference_source := job.get_options(ReferenceOptions).against:
        return plan, _open_against(job, reference_source, columns, features_run)
    return plan, job.inputs.open_corpus(columns, features_run, for_classifier=True)


def _open_against(
    job: Job, reference_source: InputSource, columns: ColumnRequirements, settings_run: RunDirectory | None
) -> TextCorpus:
    job.request.reject_options(["label_col", "label_separator"], "with --against, the classes are the two corpora")
    columns = dataclasses.replace(columns, labels=False)
    options = dataclasses.replace(job.get_options(InputOptions), labels=False)
    texts = job.inputs.open_corpus(columns, settings_run, options)
    reference = job.inputs.open_corpus(columns, settings_run, options, reference_source)
    validate_comparable([CountedInput.from_plan(plan, options) for plan in job.inputs.plans], [])
    return label_by_corpus(texts, reference)
