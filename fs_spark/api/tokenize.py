"""The tokenize job."""

import dataclasses

from fs_spark.api.job_runner import Job, JobBody, declare_job
from fs_spark.readers.options import ColumnRequirements, KeepOptions
from fs_spark.runs.selection_findings import JobResult
from fs_spark.runs.writer import RunWriter
from fs_spark.text.settings import TermOptions
from fs_spark.text_mining.tokens import build_token_tables
from fs_spark.utils.options import Options, option, parse_bool


@dataclasses.dataclass(frozen=True)
class TokenOptions(Options):
    title = "tokens"

    raw: bool = option(False, "no normalization or filtering: exactly jieba.lcut(text)", parse_bool)


@declare_job(TermOptions, TokenOptions, KeepOptions, common="id_col tokenizer ngrams stopwords user_dict raw keep")
def tokenize(job: Job) -> JobBody:
    """Tokenize each document, and write its terms in order as `tokens`."""
    columns = ColumnRequirements(labels=False, ids=True, keep=job.get_options(KeepOptions).keep)
    texts = job.inputs.open_corpus(columns, raw=job.get_options(TokenOptions).raw)

    def run_job(writer: RunWriter) -> JobResult:
        with job.context.stage("Tokenizing"):
            stats = writer.write_parts("tokens", build_token_tables(texts))
        stats.validate_documents()
        return JobResult(stats)

    return run_job
