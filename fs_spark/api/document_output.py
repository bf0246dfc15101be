"""What filter and dedupe share: they read whole rows, and write the rows that they keep as `documents`."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from fs_spark.api.job_runner import Job
from fs_spark.api.predict import open_with_training_options
from fs_spark.api.request import RunOptions
from fs_spark.counting.corpus import TextCorpus
from fs_spark.curation.kept_rows import RowSelection
from fs_spark.documents.cells import to_cells
from fs_spark.documents.json_schema import JsonType, expand_records, infer_record_type, merge_types
from fs_spark.engine import Dataset
from fs_spark.readers.formats.json_records import JsonLinesReader, JsonReader
from fs_spark.readers.listing.document_runs import DOCUMENTS_TABLE
from fs_spark.readers.options import ColumnRequirements, InputOptions
from fs_spark.readers.shards import Shard
from fs_spark.runs.directory import RunDirectory
from fs_spark.runs.part_formats import JSON_LINES, PARQUET, PART_FORMATS, PartFormat
from fs_spark.runs.writer import RunWriter
from fs_spark.utils.errors import UserError
from fs_spark.utils.options import Options, choice_parser, option


@dataclasses.dataclass(frozen=True)
class DocumentOutputOptions(Options):
    title = "output"

    output_format: str | None = option(
        None,
        "parquet or jsonl.gz (default: jsonl.gz for JSON Lines input, else parquet)",
        choice_parser(list(PART_FORMATS)),
        "NAME",
    )


class RowCorpus(NamedTuple):
    texts: TextCorpus
    shards: Dataset[Shard]  # Their documents have the whole rows as `passthrough`.
    part_format: PartFormat
    has_records: bool  # whether any row is a JSON record
    role_names: Sequence[str]  # the columns that are read as the text, the label or the id


def open_row_corpus(job: Job, ids: bool = False, model_run: RunDirectory | None = None) -> RowCorpus:
    """Open the job's input, with the columns and term settings of `model_run` if there is one."""
    ids = ids or job.get_options(InputOptions).dedupe  # --dedupe keeps the copy with the lowest id.
    columns = ColumnRequirements(labels=False, ids=ids, whole_rows=True, is_resumable=model_run is not None)
    texts = open_with_training_options(job, model_run, columns) if model_run else job.inputs.open_corpus(columns)
    readers = job.inputs.plans[-1].files_by_reader
    has_out_table = bool(job.get_options(RunOptions).out_table)
    is_json_lines = bool(readers) and all(isinstance(reader, JsonLinesReader) for reader in readers)
    default_format = JSON_LINES if is_json_lines and not has_out_table else PARQUET
    part_format = PART_FORMATS[job.get_options(DocumentOutputOptions).output_format or default_format.suffix]
    if has_out_table and part_format is not PARQUET:
        raise UserError(f"--output-format {part_format.suffix} has no schema for --out-table; expected parquet.")
    has_records = any(isinstance(reader, JsonLinesReader | JsonReader) for reader in readers)
    return RowCorpus(
        texts,
        job.inputs.list_shards(separates_files=True),
        part_format,
        has_records,
        job.inputs.plans[-1].columns.roots,
    )


def write_documents(
    writer: RunWriter,
    corpus: RowCorpus,
    select_rows: Callable[[Shard], Iterable[RowSelection]],
    resume_key: str | None = None,
) -> Any:
    """Write the rows that `select_rows` keeps, and return the sum of its summaries.

    Finished shards survive a kill if there is a `resume_key`. It must identify all that determines a shard's rows,
    besides the shard itself.
    """
    is_parquet = corpus.part_format is PARQUET
    record_type = _infer_record_type(corpus.shards) if is_parquet and corpus.has_records else None

    role_names = corpus.role_names

    def build_tables(shard: Shard) -> Iterator[tuple[pa.Table, Any]]:
        for selection in select_rows(shard):
            table = selection.to_table()
            yield (
                expand_records(table, record_type) if is_parquet else _decode_roles(table, role_names),
                selection.summary,
            )

    fingerprint = resume_key and f"{resume_key} {record_type!a}"
    return writer.write_shards(DOCUMENTS_TABLE, corpus.shards, build_tables, fingerprint, corpus.part_format)


def _decode_roles(table: pa.Table, role_names: Sequence[str]) -> pa.Table:
    """Convert the binary columns that are read as text to strings, since JSON would have them in Base64."""
    for index, field in enumerate(table.schema):
        if field.name in role_names and field.type in (pa.binary(), pa.large_binary()):
            table = table.set_column(index, field.name, to_cells(table[index]))
    return table


def _infer_record_type(shards: Dataset[Shard]) -> JsonType:
    """Read every record, since all the Parquet parts need one schema, and any shard may add a field."""

    def infer_shard_type(shard: Shard) -> tuple[str, JsonType]:
        batch_types = (infer_record_type(documents.passthrough) for documents in shard.read())
        return shard.position, functools.reduce(merge_types, batch_types, None)

    with shards.engine.track_stage("Inferring the schema"):
        types_by_position = dict(shards.map(infer_shard_type).collect())
    # The columns are in the order of their first occurrence.
    return functools.reduce(merge_types, map(types_by_position.get, sorted(types_by_position)), None)
