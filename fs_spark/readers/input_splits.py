"""An input split is one task's part of the input. It applies the read plan, and infers nothing."""

import dataclasses
import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.documents.batch import DocumentBatch
from fs_spark.documents.cells import normalize_name, to_cells
from fs_spark.documents.whole_rows import RECORD_COLUMN, append_columns
from fs_spark.engine import Engine, make_local_dataset
from fs_spark.readers.formats.base import FileRange, Reader, RowBatch
from fs_spark.readers.formats.columnar import to_batches
from fs_spark.readers.formats.text_file import TextReader
from fs_spark.readers.formats.whole_file import DocumentReader
from fs_spark.readers.inference.columns import Columns
from fs_spark.readers.listing.input_file import PATH_COLUMNS, InputFile
from fs_spark.readers.passthrough_columns import cast_column
from fs_spark.readers.row_converter import RowConverter
from fs_spark.storage import translate_read_errors
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import I64, TEXT, pack_bytes, take_rows, to_arrow, to_scalar, to_strings
from fs_spark.utils.errors import UserError

T = TypeVar("T")
FILE_COST_BYTES = 2_000  # opening a file takes as long as tokenizing this many bytes
_COMPRESSION_RATIO = 3
_MAX_SLICES, _FINE_SLICES = 8, 32


class InputSplit(ABC):
    @abstractmethod
    def read(self) -> Iterator[DocumentBatch]: ...


@dataclasses.dataclass(frozen=True)
class InMemorySplit(InputSplit):
    batches: Iterable[DocumentBatch]
    file: InputFile | None = None  # the file that the documents are a part of, if Spark has divided one

    def read(self) -> Iterator[DocumentBatch]:
        return iter(self.batches)


@dataclasses.dataclass(frozen=True)
class TableSplit(InputSplit):
    """Rows that are already in Arrow: a slice of the caller's table, or a partition of a DataFrame."""

    tables: Iterable[pa.Table]
    converter: RowConverter
    prefix: str = ""
    row_offset: int = 0

    def read(self) -> Iterator[DocumentBatch]:
        rows = (batch for table in self.tables for batch in to_batches(table))
        return _convert_batches(rows, self.converter, self.prefix, self.row_offset)


@dataclasses.dataclass(frozen=True)
class FileSplit(InputSplit):
    """Byte ranges of files that contain rows."""

    ranges: Iterable[FileRange]
    converter: RowConverter

    def read(self) -> Iterator[DocumentBatch]:
        return _coalesce_batches(self._iter_batches(), thresholds.BATCH_BYTES // 4)

    def _iter_batches(self) -> Iterator[DocumentBatch]:
        for file_range in self.ranges:
            with translate_read_errors(file_range.file.name):
                columns = list_read_columns(file_range.reader, self.converter)
                yield from convert_file_rows(file_range.reader.read(file_range, columns), file_range, self.converter)


@dataclasses.dataclass(frozen=True)
class DocumentSplit(InputSplit):
    """Files that are one document each, many to a batch."""

    ranges: Iterable[FileRange]
    converter: RowConverter
    reader: DocumentReader

    def read(self) -> Iterator[DocumentBatch]:
        files = (file_range.file for file_range in self.ranges)
        return map(self._read_files, group_by_size(files, lambda file: file.size, thresholds.BATCH_BYTES))

    def _read_files(self, files: Sequence[InputFile]) -> DocumentBatch:
        path_columns = {name: _make_path_column(files, name) for name in self.converter.columns.roots if name != "text"}
        rows = RowBatch(pa.table({"text": self.reader.read_texts(files), **path_columns}))
        if self.converter.requirements.whole_rows:  # The id is the only record of a document's file.
            ids = to_strings(file.name for file in files)
            columns = {"id": ids, "text": to_cells(rows.table["text"]), **path_columns}
            rows = rows._replace(whole_rows=pa.table(columns))
        return self.converter.convert_rows(rows, lambda positions: to_strings(files[index].name for index in positions))


def materialize_split(split: InputSplit) -> Iterator[InputSplit]:
    """Read `split` into in-memory splits of bounded size, which can be persisted."""
    batches = _coalesce_batches(split.read(), thresholds.PERSISTED_BATCH_BYTES)
    return (InMemorySplit([batch]) for batch in batches)


def get_stored_names(reader: Reader, roots: Sequence[str]) -> dict[str, str]:
    """Map each of `roots` to its name in the reader's files, which may differ in case or spacing."""
    return dict(_match_names(reader.names, tuple(roots)))


def list_read_columns(reader: Reader, converter: RowConverter) -> list[str]:
    names = list(get_stored_names(reader, converter.columns.roots).values())
    return list(dict.fromkeys([*reader.whole_row_names, *names])) if converter.requirements.whole_rows else names


@functools.lru_cache(maxsize=64)
def _match_names(names: tuple[str, ...], roots: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    by_normalized = {normalize_name(name): name for name in reversed(names)}
    return tuple((root, root if root in names else by_normalized.get(normalize_name(root), root)) for root in roots)


def convert_file_rows(batches: Iterable[RowBatch], part: FileRange, converter: RowConverter) -> Iterator[DocumentBatch]:
    file, reader = part.file, part.reader
    stored_names = get_stored_names(reader, converter.columns.roots)
    path_names = {name for name in stored_names.values() if name not in reader.names} & {*file.fields, *PATH_COLUMNS}

    def add_path_columns(rows: RowBatch) -> RowBatch:
        columns = {}
        if converter.requirements.whole_rows:
            rows = rows._replace(whole_rows=_build_whole_rows(rows.table, part, path_names, converter.columns))
        for root, name in stored_names.items():
            if name in rows.table.column_names and name not in path_names:
                columns[root] = rows.table[name]
            else:
                columns[root] = _repeat_path_value(file, root, len(rows.table))
        return rows._replace(table=pa.table(columns))

    row_offset = part.records_before if part.start else 0
    return _convert_batches(map(add_path_columns, batches), converter, f"{file.name}:", row_offset)


def _build_whole_rows(table: pa.Table, part: FileRange, path_names: Collection[str], columns: Columns) -> pa.Table:
    """Return the stored columns, then the partition columns and `path_names`, which the output's paths do not have."""
    file, reader = part.file, part.reader
    stored_names = set(reader.whole_row_names)
    rows = table.select([index for index, name in enumerate(table.column_names) if name in stored_names])
    if isinstance(reader, TextReader) and RECORD_COLUMN not in stored_names:  # Its cells are unvalidated bytes.
        rows = pa.table(list(map(to_cells, rows.columns)), rows.column_names)
    stored_keys = set(map(normalize_name, reader.names))
    added_names = [name for name in [*file.fields, *sorted(path_names)] if normalize_name(name) not in stored_keys]
    added_columns = {name: _repeat_path_value(file, name, len(table)) for name in added_names}
    for name, data_type in columns.partition_types:
        if name in added_columns:
            added_columns[name] = cast_column(added_columns[name], data_type, name)
    return append_columns(rows, added_columns)


def _repeat_path_value(file: InputFile, name: str, row_count: int) -> pa.Array:
    return take_rows(_make_path_column([file], name), np.zeros(row_count, np.int8))


def _convert_batches(
    batches: Iterable[RowBatch], converter: RowConverter, prefix: str, row_offset: int | None
) -> Iterator[DocumentBatch]:
    for rows in batches:
        yield converter.convert_rows(rows, functools.partial(_make_row_names, prefix, row_offset))
        row_offset = None if row_offset is None else row_offset + rows.record_count


def _make_row_names(prefix: str, row_offset: int | None, positions: I64) -> pa.Array:
    if row_offset is None:
        return to_strings([f"A document of {prefix.rstrip(':')}"] * len(positions))
    row_numbers = to_arrow(positions + row_offset + 1).cast(TEXT)
    return pc.binary_join_element_wise(to_scalar(prefix), row_numbers, to_scalar(""))


def _make_path_column(files: Sequence[InputFile], name: str) -> pa.Array:
    """Return each file's value of the path column `name`, which is empty if its path has none."""
    values = (file.fields.get(name, file.path_columns[name] if name in PATH_COLUMNS else "") for file in files)
    try:
        return pack_bytes(value.encode() for value in values).to_arrow()
    except UnicodeEncodeError as error:
        hint = "Rename it, or unpack its archive with `unzip -O gbk`."
        raise UserError(f"The name {error.object!a} is not UTF-8. {hint}") from None


def _coalesce_batches(batches: Iterable[DocumentBatch], min_bytes: int) -> Iterator[DocumentBatch]:
    """Concatenate batches up to `min_bytes`, since each batch has a fixed cost in later stages."""
    for group in group_by_size(batches, measure_batch, min_bytes):
        yield group[0] if measure_batch(group[0]) >= min_bytes else DocumentBatch.concatenate(group)


def measure_batch(batch: DocumentBatch) -> int:
    """Include the other columns, which in whole rows can be much larger than the text."""
    return int(batch.texts.nbytes + (0 if batch.passthrough is None else batch.passthrough.nbytes))


def group_by_size(items: Iterable[T], get_size: Callable[[T], int], min_bytes: int) -> Iterator[list[T]]:
    """Yield runs of consecutive items. All but the last have at least `min_bytes`."""
    group, size_bytes = [], 0
    for item in items:
        group.append(item)
        size_bytes += get_size(item)
        if size_bytes >= min_bytes:
            yield group
            group, size_bytes = [], 0
    if group:
        yield group


def estimate_cost(file: InputFile) -> int:
    return FILE_COST_BYTES + file.size * (_COMPRESSION_RATIO if file.compression else 1)


def choose_split_count(size_bytes: int, core_count: int) -> int:
    """Return a multiple of `core_count` if the input is large enough, so that no core is idle in the last wave."""
    wave_count = math.ceil(size_bytes / (core_count * thresholds.MAX_SPLIT_BYTES))
    return max(1, min(core_count * wave_count, size_bytes // thresholds.MIN_SPLIT_BYTES))


def plan_splits(
    files: Sequence[tuple[InputFile, Reader]], count: int, core_count: int, max_whole_bytes: int = 0
) -> list[list[FileRange]]:
    """Partition the concatenation of `files` into at most `count` splits of equal cost.

    A file of at most `max_whole_bytes` is not divided.
    """
    total_cost = sum(estimate_cost(file) for file, _ in files)
    splits: list[list[FileRange]] = [[] for _ in range(count)]
    offset = 0
    for file, reader in files:
        cost = estimate_cost(file)
        first, last = offset * count // total_cost, (offset + cost - 1) * count // total_cost
        if 4 * cost * count < total_cost or file.size <= max_whole_bytes or not reader.is_splittable(file):
            splits[(offset + cost // 2) * count // total_cost].append(FileRange(file, reader, 0, file.size))
        else:
            split_starts = (index * total_cost // count for index in range(first + 1, last + 1))
            boundaries = [max((start - offset) * file.size // cost, 0) for start in split_starts]
            # Fine slices balance the load, and cost nothing if few ranges share a row group.
            max_slices = min(core_count, _MAX_SLICES)
            slice_count = _FINE_SLICES if len(boundaries) < max_slices else max_slices
            for index, (start, end) in enumerate(itertools.pairwise([0, *boundaries, file.size]), first):
                if start < end:
                    splits[index].append(FileRange(file, reader, start, end, slice_count))
        offset += cost
    return [ranges for ranges in splits if ranges]


def assign_row_numbers(splits: list[list[FileRange]], columns: Sequence[str], engine: Engine) -> None:
    """Set `records_before` of each range in `splits`, since a default id is the record's number in its file."""
    non_final = [file_range for ranges in splits for file_range in ranges if file_range.end < file_range.file.size]
    if not non_final:
        return

    def count_rows(file_range: FileRange) -> tuple[tuple[str, int], int]:
        file, reader = file_range.file, file_range.reader
        with translate_read_errors(file.name):
            row_count = reader.count_records(file_range, list(get_stored_names(reader, columns).values()))
        return (file.name, file_range.start), row_count

    # A small input is counted in less time than Spark takes to schedule it.
    is_small = sum(file_range.end - file_range.start for file_range in non_final) <= thresholds.MAX_SPLIT_BYTES
    dataset = make_local_dataset(*non_final, thread_count=None) if is_small else engine.parallelize(non_final)
    with dataset.engine.track_stage("Numbering rows"):
        row_counts = dict(dataset.map(count_rows).collect())
    row_offsets = Counter[str]()
    for ranges in splits:
        for index, file_range in enumerate(ranges):
            name = file_range.file.name
            ranges[index] = file_range._replace(records_before=row_offsets[name])
            row_offsets[name] += row_counts.get((name, file_range.start), 0)
