"""A shard of the input is the unit of shard-for-shard output, and of resuming a killed job."""

import dataclasses
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from fs_spark.documents.batch import DocumentBatch
from fs_spark.engine import Dataset
from fs_spark.readers.formats.base import FileRange
from fs_spark.readers.input_splits import (
    DocumentSplit,
    FileSplit,
    InMemorySplit,
    InputSplit,
    group_by_size,
    measure_batch,
)
from fs_spark.readers.listing.input_file import InputFile
from fs_spark.readers.loader import OpenedInput
from fs_spark.utils import thresholds
from fs_spark.utils.strings import compute_checksum


@dataclasses.dataclass(frozen=True)
class Shard:
    position: str  # unique, the same in every pass, and sorted in input order
    file_name: str  # without its directory and suffixes; empty unless all the rows are from one file
    fingerprint: str | None  # It changes whenever the rows do. None if a change is undetectable.
    split: InputSplit

    def read(self) -> Iterator[DocumentBatch]:
        return self.split.read()

    def materialize(self) -> Self:
        """Return a shard that can be persisted and read again. It holds its rows only if they are from a stream."""
        if isinstance(self.split, FileSplit | DocumentSplit):
            return self
        return dataclasses.replace(self, split=InMemorySplit(list(map(_copy_rows, self.read()))))

    def iter_materialized(self) -> Iterator["Shard"]:
        """Yield the result of `materialize`, but divide a stream into shards of bounded size."""
        if isinstance(self.split, FileSplit | DocumentSplit):
            yield self
        else:
            yield from self.iter_loaded()

    def iter_loaded(self) -> Iterator["Shard"]:
        """Read the rows into shards of bounded size."""
        groups = group_by_size(map(_copy_rows, self.read()), measure_batch, thresholds.PERSISTED_BATCH_BYTES)
        for index, batches in enumerate(groups):
            fingerprint = self.fingerprint and _compute_fingerprint(self.fingerprint, index)
            yield Shard(f"{self.position}-{index:06}", self.file_name, fingerprint, InMemorySplit(batches))


def list_shards(corpus: OpenedInput, separates_files: bool) -> Dataset[Shard]:
    """Return a shard for each input split or, with `separates_files`, for each file range of a split."""
    roles = dataclasses.asdict(corpus.columns)
    roles["frequent_labels"] = sorted(roles["frequent_labels"])
    # A table's log can delete rows of a file that has not changed.
    plan_fingerprint = _compute_fingerprint(
        roles, corpus.plan.source.get("table_versions"), corpus.plan.inherited_options
    )
    # The rows of a split that Spark or a shuffle has filled depend on every file, and on the number of splits.
    layout_fingerprint = corpus.split_count and _compute_fingerprint(corpus.fingerprint, corpus.split_count)

    def make_shard(split: InputSplit, name: str) -> Shard:
        fingerprint = _compute_fingerprint(plan_fingerprint, layout_fingerprint, name) if layout_fingerprint else None
        files: Sequence[InputFile] = []
        start = 0
        if isinstance(split, FileSplit | DocumentSplit):
            ranges = list(split.ranges)
            fingerprint = _compute_fingerprint(plan_fingerprint, *map(_describe_range, ranges))
            files = [file_range.file for file_range in ranges]
            start = ranges[0].start
        elif isinstance(split, InMemorySplit) and split.file:
            files = [split.file]
        position = f"{files[0].plan_index if files else 0:09}-{start:015}-{name}"
        return Shard(position, files[0].path_columns["file"] if len(files) == 1 else "", fingerprint, split)

    def iter_shards(partition: tuple[str, Iterable[InputSplit]]) -> Iterator[Shard]:
        name, splits = partition
        for index, split in enumerate(splits):
            for part in _divide_split(split, separates_files):
                yield make_shard(part, f"{name}-{index:06}")

    return corpus.splits.name_partitions().flat_map(iter_shards)


def _copy_rows(documents: DocumentBatch) -> DocumentBatch:
    """A batch is often a slice of a table, and would be pickled with all of that table's buffers."""
    return dataclasses.replace(documents.take(np.arange(len(documents))), input_stats=documents.input_stats)


def _divide_split(split: InputSplit, separates_files: bool) -> Iterator[InputSplit]:
    """Yield splits whose `ranges`, if they have any, are lists that are not empty."""
    if isinstance(split, FileSplit) and separates_files:
        yield from (dataclasses.replace(split, ranges=[file_range]) for file_range in split.ranges)
    elif not isinstance(split, FileSplit | DocumentSplit):
        yield split
    elif ranges := list(split.ranges):
        yield dataclasses.replace(split, ranges=ranges)


def _describe_range(file_range: FileRange) -> list[Any]:
    file, reader, start, end, max_slices, records_before = file_range
    version = [file.location.path, file.name, file.size, file.modified, dict(file.fields)]
    bounds = [] if (start, end) == (0, file.size) else [start, end, max_slices, records_before]
    return [version, reader.to_json(), bounds]


def _compute_fingerprint(*values: Any) -> str:
    return compute_checksum(json.dumps(values, default=str).encode())
