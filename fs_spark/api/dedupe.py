"""The dedupe job."""

import dataclasses
from collections.abc import Iterator

from fs_spark.api.document_output import DocumentOutputOptions, open_row_corpus, write_documents
from fs_spark.api.job_runner import Job, JobBody, declare_job
from fs_spark.curation.duplicate_table import build_duplicate_tables
from fs_spark.curation.kept_rows import RowSelection
from fs_spark.curation.near_duplicates import NearDuplicateFinder
from fs_spark.curation.row_numbers import MarkedShard
from fs_spark.readers.options import InputOptions
from fs_spark.readers.shards import Shard
from fs_spark.runs.duplicate_findings import DUPLICATE_METRICS, describe_duplicates
from fs_spark.runs.selection_findings import JobResult
from fs_spark.runs.writer import RunWriter
from fs_spark.utils.options import Options, float_parser, option


@dataclasses.dataclass(frozen=True)
class DuplicateOptions(Options):
    title = "near-duplicates"

    threshold: float = option(
        0.8, "minimum Jaccard similarity of a duplicate's character 5-grams to a kept text's", float_parser(0, 1), "X"
    )


@declare_job(
    DuplicateOptions,
    DocumentOutputOptions,
    common="id_col label_col threshold output_format",
    page=True,
    metrics=DUPLICATE_METRICS,
)
def dedupe(job: Job) -> JobBody:
    """Remove each text that nearly repeats a kept text with the same labels.

    Write the kept rows as `documents`, and the removed ids as `duplicates`.
    """
    threshold = job.get_options(DuplicateOptions).threshold
    corpus = open_row_corpus(job, ids=True)

    input_options = job.get_options(InputOptions)
    if corpus.has_records and corpus.texts.has_label_lists is None and input_options.labels:
        job.add_note("The first records have no label, so labels were ignored. If later ones do, give --label-col.")

    def run_job(writer: RunWriter) -> JobResult:
        finder = NearDuplicateFinder(threshold, corpus.texts.partitions, job.context.stage)
        result = finder.find_duplicates(corpus.shards, corpus.texts.can_reread, corpus.texts.size_bytes)
        with job.context.stage("Writing"):
            marked_corpus = corpus._replace(shards=result.mark_duplicates())
            kept_classes = write_documents(writer, marked_corpus, _select_unmarked_rows)
            duplicate_stats = writer.write_parts("duplicates", build_duplicate_tables(result))
        return describe_duplicates(result.stats, kept_classes, duplicate_stats, threshold)

    return run_job


def _select_unmarked_rows(shard: Shard) -> Iterator[RowSelection]:
    assert isinstance(shard, MarkedShard)
    for documents, _, is_marked in shard.read_marked():
        yield RowSelection(documents, ~is_marked, {}, documents.labels.take(~is_marked).count_classes())
