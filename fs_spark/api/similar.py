"""The similar job."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from fs_spark.api.job_runner import Job, JobBody, declare_job
from fs_spark.engine import Dataset, Engine
from fs_spark.readers.options import ColumnRequirements
from fs_spark.runs.directory import RunDirectory, RunFile
from fs_spark.runs.fitted import load_vectorizer
from fs_spark.runs.selection_findings import JobResult
from fs_spark.runs.vectors import to_scipy
from fs_spark.runs.writer import RunWriter
from fs_spark.storage import MemoryFile
from fs_spark.text_mining.similar import (
    StoredPart,
    encode_queries,
    find_neighbors,
    join_stored_columns,
    list_matched_parts,
)
from fs_spark.utils.errors import UserError
from fs_spark.utils.options import Options, float_parser, int_parser, option, parse_name
from fs_spark.vectorization.neighbors import COSINE

_POWERS = {"cosine": COSINE, "manhattan": 1.0, "euclidean": 2.0}


def _parse_distance(value: str | float) -> str | float:
    name = str(value).strip().lower()
    try:
        return name if name in _POWERS else float_parser(0.99, 10)(value)
    except ValueError:
        raise ValueError("cosine, euclidean, manhattan, or Minkowski's power from 1 to 10") from None


@dataclasses.dataclass(frozen=True)
class SimilarityOptions(Options):
    title = "similarity"

    vectors: str | None = option(None, "the run of vectorize to search", parse_name, "RUN", is_path=True)
    k: int = option(10, "number of neighbors for each text", int_parser(1, 10_000), "N")
    distance: Any = option("cosine", "cosine, euclidean, manhattan, or a Minkowski power", _parse_distance, "HOW")


@declare_job(SimilarityOptions, common="vectors id_col k distance")
def similar(job: Job) -> JobBody:
    """Find each input text's nearest documents in a run of vectorize, and write them as `neighbours`."""
    options = job.get_options(SimilarityOptions)
    if options.vectors is None:
        raise UserError("Name the run of vectorize to search, with --vectors.")
    run = job.inputs.open_earlier_run(options.vectors, ["vectorize"])
    texts = job.inputs.open_corpus(ColumnRequirements(labels=False, ids=True), run)

    def run_job(writer: RunWriter) -> JobResult:
        vectorizer = load_vectorizer(run)
        blank = vectorizer.transform([None])
        power = _POWERS.get(options.distance, options.distance)
        with job.context.stage("Weighting"):
            ids, queries, stats = encode_queries(texts, vectorizer.encoder, options.k)
        with job.context.stage("Searching"):
            engine = texts.splits.engine
            width = blank.shape[1]
            parts = _read_vector_parts(run, engine, range(len(run.list_parts("vectors"))))
            vectors = parts.map(lambda part: (part, to_scipy(part[1], width)))
            matches = find_neighbors(vectors, queries, blank, power, options.k)
            tables = join_stored_columns(matches, ids, _read_vector_parts(run, engine, list_matched_parts(matches)))
            writer.write_parts("neighbours", tables.map(lambda table: (table, 0)))
        description = f"{run.stats.documents:,} documents, by {options.distance} distance"
        return JobResult(stats, {"facts": {"searched": description}})

    return run_job


def _read_vector_parts(run: RunDirectory, engine: Engine, part_indices: Iterable[int]) -> Dataset[StoredPart]:
    all_names = run.list_parts("vectors")
    names = {index: all_names[index] for index in part_indices}
    parts_by_path = {(run.location / name).path: (index, run.get_file(name).checksum) for index, name in names.items()}

    def parse_part(file: tuple[str, bytes | pa.Buffer]) -> StoredPart:
        index, checksum = parts_by_path[file[0]]
        return index, RunFile(MemoryFile(*file), checksum).read_table()

    return engine.read_files([run.location / name for name in names.values()]).map(parse_part)
