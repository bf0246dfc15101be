"""The evaluate job."""

from fs_spark.api.job_runner import Job, JobBody, declare_job
from fs_spark.feature_selection.search.options import SearchOptions
from fs_spark.models.classifiers import CommonTrainingOptions
from fs_spark.readers.options import ColumnRequirements, InputOptions, KeepOptions, SplitOptions
from fs_spark.runs.evaluation_findings import describe_clusterings, describe_evaluation
from fs_spark.runs.metrics import CLASSIFICATION_METRICS
from fs_spark.runs.selection_findings import JobResult
from fs_spark.runs.writer import RunWriter
from fs_spark.text.settings import TermOptions
from fs_spark.training.evaluation import evaluate_settings
from fs_spark.training.grid_search import ComparisonOptions, GridSearch
from fs_spark.utils.options import Options
from fs_spark.vectorization.options import ProjectionOptions

_TRAINING_GROUPS: list[type[Options]] = [SplitOptions, SearchOptions, ProjectionOptions, CommonTrainingOptions]


@declare_job(
    *(TermOptions, ComparisonOptions, *_TRAINING_GROUPS, KeepOptions),
    common="label_col split_col folds method k weighting classifier keep",
    defaults=lambda options: {"method": "df,tc,ts,chir", "stopwords": "zh,en"} if options.get("clusters") else {},
    page=True,
    metrics=CLASSIFICATION_METRICS,
)
def evaluate(job: Job) -> JobBody:
    """Test every combination of method, k, weighting and classifier, and train's default pipeline.

    Write each fold's `results`, a `summary` of each setting with its interval, its p-value against the best and the
    stability of its terms, the recommended setting's `mistakes`, and a page.
    Selection and weights are fitted on the training folds only.
    With --clusters, measure clusterings against the fraction of terms selected. That needs no labels.
    """
    options = job.get_options(ComparisonOptions)
    if options.clusters:
        return _prepare_clustering_evaluation(job, options)
    if split_col := job.get_options(SplitOptions).split_col:
        job.request.reject_options(["folds"], "--split-col determines the split")
    training = job.get_options(CommonTrainingOptions)
    grid = GridSearch(options, job.get_options(SearchOptions), job.get_options(ProjectionOptions), training)
    keep = job.get_options(KeepOptions).keep
    columns = ColumnRequirements(labels=True, ids=True, split_col=split_col, weight_col=training.weight_col, keep=keep)
    texts = job.inputs.open_corpus(columns, for_classifier=True)

    def run_job(writer: RunWriter) -> JobResult:
        evaluation, mistakes = evaluate_settings(grid, texts, split_col, job.context)
        writer.write_table("results", evaluation.to_table())
        writer.write_table("summary", evaluation.to_summary_table())
        writer.write_table("mistakes", mistakes.table)
        groups: list[type[Options]] = [ComparisonOptions, TermOptions, InputOptions, *_TRAINING_GROUPS]
        return describe_evaluation(evaluation, mistakes, [job.get_options(group) for group in groups])

    return run_job


def _prepare_clustering_evaluation(job: Job, options: ComparisonOptions) -> JobBody:
    from fs_spark.training.clustering_evaluation import compare_clusterings

    names = ["weighting", "classifier", "cost", "folds", "recipe", "aggregate"]
    names += [name for group in _TRAINING_GROUPS for name in group.list_names()] + KeepOptions.list_names()
    job.request.reject_options(names, "--clusters is given")
    job.request.reject_metrics(CLASSIFICATION_METRICS, "--clusters is given")
    texts = job.inputs.open_corpus(ColumnRequirements(labels=False, ids=True))

    def run_job(writer: RunWriter) -> JobResult:
        results, stats = compare_clusterings(texts, options, job.context)
        writer.write_table("results", results)
        return describe_clusterings(results, stats)

    return run_job
