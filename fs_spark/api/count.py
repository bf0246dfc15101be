"""The count job."""

from fs_spark.api.job_runner import Job, JobBody, declare_job
from fs_spark.counting.count_block import ALL_SUMS, UNITS
from fs_spark.documents.groups import remove_groups
from fs_spark.readers.options import ColumnRequirements, GroupOptions, InputOptions
from fs_spark.runs.count_overlap import CountedInput, read_counted_inputs
from fs_spark.runs.counts import get_group_sizes, get_unlabelled_count, write_counts
from fs_spark.runs.selection_findings import JobResult
from fs_spark.runs.writer import RunWriter
from fs_spark.text.settings import TermOptions


@declare_job(TermOptions, GroupOptions, common="label_col tokenizer ngrams phrases stopwords user_dict group_by")
def count(job: Job) -> JobBody:
    """Save the sums for every term and class as `counts`. If the inputs are runs of count, merge them."""
    options = job.get_options(InputOptions)
    group_by = job.get_options(GroupOptions).group_by
    if runs := job.inputs.open_count_runs(job.request.source):
        job.inputs.reject_reader_options()
        job.inputs.adopt_settings(runs, needs_labels=False)
    else:
        texts = job.inputs.open_corpus(ColumnRequirements(labels=None, group_col=group_by))

    def run_job(writer: RunWriter) -> JobResult:
        with job.context.stage("Counting"):
            if runs:
                counts = job.inputs.load_counts(runs, ALL_SUMS)
            else:
                counts = texts.count_terms(ALL_SUMS, bool(group_by), record_texts=True)
            totals = write_counts(counts.shuffle(), writer, bool(group_by))
        stats = remove_groups(totals.stats) if group_by else totals.stats
        stats.validate_documents()
        stats.validate_labels(options.is_case_sensitive, options.label_checks)
        if runs:
            sources = read_counted_inputs(runs)
            unlabeled_count = sum(map(get_unlabelled_count, runs))
        else:
            sources = [CountedInput.from_plan(job.inputs.plans[0], options).with_counts(stats, totals.checksum)]
            unlabeled_count = 0 if stats.classes else stats.documents
        findings = {"vocabulary": totals.vocabulary_size, "unlabelled": unlabeled_count, "units": UNITS}
        if group_by:
            findings["groups"] = get_group_sizes(totals.stats)
        return JobResult(stats, findings | {"counted": [source.to_json() for source in sources]})

    return run_job
