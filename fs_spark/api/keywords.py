"""The keywords job."""

from fs_spark.api.job_runner import Job, JobBody, declare_job
from fs_spark.counting.passes import validate_document_count
from fs_spark.readers.options import ColumnRequirements, KeepOptions
from fs_spark.runs.selection_findings import JobResult
from fs_spark.runs.writer import RunWriter
from fs_spark.text.settings import TermOptions
from fs_spark.text_mining.keywords import KeywordOptions, extract_keywords


@declare_job(TermOptions, KeywordOptions, KeepOptions, common="id_col k phrases stopwords user_dict keep")
def keywords(job: Job) -> JobBody:
    """Write each document's top terms as `keywords`, by default ranked by count x ln(N / df). No labels are needed."""
    texts = job.inputs.open_corpus(ColumnRequirements(labels=False, ids=True, keep=job.get_options(KeepOptions).keep))

    def run_job(writer: RunWriter) -> JobResult:
        document_count, tables = extract_keywords(texts, job.get_options(KeywordOptions), job.context)
        with job.context.stage("Ranking"):
            stats = writer.write_parts("keywords", tables)
        validate_document_count(document_count, stats.documents)
        return JobResult(stats)

    return run_job
