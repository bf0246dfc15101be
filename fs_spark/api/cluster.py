"""The cluster job."""

from fs_spark.api.job_runner import Job, JobBody, declare_job
from fs_spark.api.request import ExampleOptions
from fs_spark.clustering.algorithms import ALGORITHMS, ClusterOptions
from fs_spark.clustering.clusters import fit_clusters
from fs_spark.counting.passes import validate_document_count
from fs_spark.readers.options import ColumnRequirements, KeepOptions
from fs_spark.runs.model_findings import describe_clusters
from fs_spark.runs.selection_findings import JobResult
from fs_spark.runs.writer import RunWriter
from fs_spark.text.settings import TermOptions

_GROUPS = (TermOptions, ClusterOptions, KeepOptions, ExampleOptions)
_COMMON_OPTIONS = "id_col clusters algorithm stopwords user_dict examples keep"
_METRICS = ("cohesiveness", "davies_bouldin", "purity", "f_measure", "nmi")


@declare_job(*_GROUPS, common=_COMMON_OPTIONS, defaults=lambda _: {"stopwords": "zh,en"}, page=True, metrics=_METRICS)
def cluster(job: Job) -> JobBody:
    """Cluster the documents, and write `assignments`, each cluster's `terms`, the selected `features` and a page.

    The run is also a model, with which predict assigns new documents.
    """
    options = job.get_options(ClusterOptions)
    texts = job.inputs.open_corpus(ColumnRequirements(labels=False, ids=True, keep=job.get_options(KeepOptions).keep))

    def run_job(writer: RunWriter) -> JobResult:
        result = fit_clusters(texts, options, job.get_options(ExampleOptions).examples, job.context)
        with job.context.stage("Assigning"):
            totals = writer.write_parts("assignments", result.assignments)
        validate_document_count(result.tables["vocabulary"]["documents"][0].as_py(), totals.stats.documents)
        for name, table in result.tables.items():
            writer.write_table(name, table)
        writer.write_arrays(result.model.to_arrays())
        uses_features = options.preselects_terms or ALGORITHMS[options.algorithm].selects_terms
        if not uses_features and job.request.explicit_options.keys() & {"method", "k"}:
            job.add_note("The features only describe these clusters. To cluster on them, use --algorithm tcfs.")
        return describe_clusters(result, totals)

    return run_job
