"""The discover job."""

import dataclasses

from fs_spark.api.job_runner import Job, JobBody, declare_job
from fs_spark.readers.options import ColumnRequirements
from fs_spark.runs.selection_findings import JobResult, describe_discovery
from fs_spark.runs.writer import RunWriter
from fs_spark.text.settings import TermOptions
from fs_spark.text_mining.new_words import discover_words
from fs_spark.utils.options import Options, int_parser, option, reuse_option

USER_DICTIONARY = "user_dict.txt"


@dataclasses.dataclass(frozen=True)
class DiscoveryOptions(Options):
    title = "discovery"

    min_count: int | None = option(
        None, "minimum count of a character trigram or word (default: 5, more in a large corpus)", int_parser(2), "N"
    )
    k: int = option(1_000, "maximum number of words", int_parser(1), "N")
    user_dict: tuple[str, ...] = reuse_option(TermOptions, "user_dict")
    dictionary: str | None = reuse_option(TermOptions, "dictionary")
    simplify: bool = reuse_option(TermOptions, "simplify")
    strip_markup: bool = reuse_option(TermOptions, "strip_markup")


@declare_job(DiscoveryOptions, common="min_count k user_dict simplify strip_markup")
def discover(job: Job) -> JobBody:
    """Find frequent strings of 3 to 10 ideographs that are not in the dictionary.

    Write them as `words`, and as user_dict.txt, which can be reviewed and then passed to --user-dict.
    """
    options = job.get_options(DiscoveryOptions)
    texts = job.inputs.open_corpus(ColumnRequirements(labels=False))

    def run_job(writer: RunWriter) -> JobResult:
        result = discover_words(texts, options.k, options.min_count, job.context)
        writer.write_table("words", result.words)
        writer.write_file(USER_DICTIONARY, "".join(f"{term}\n" for term in result.words["term"].to_pylist()).encode())
        return describe_discovery(result.words, result.min_count, result.stats, USER_DICTIONARY)

    return run_job
