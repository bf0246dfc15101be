"""Opens the user's input as a dataset of input splits."""

import dataclasses
import logging
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from fs_spark.engine import Dataset, Engine
from fs_spark.readers import input_splits
from fs_spark.readers.dedupe import drop_duplicates
from fs_spark.readers.formats import FORMATS
from fs_spark.readers.formats.base import FileRange
from fs_spark.readers.formats.whole_file import DocumentReader
from fs_spark.readers.in_memory import to_table
from fs_spark.readers.inference.column_source import SAMPLE_ROWS, ColumnSource, Sample
from fs_spark.readers.inference.columns import Columns, choose_columns
from fs_spark.readers.input_splits import DocumentSplit, FileSplit, InputSplit, TableSplit
from fs_spark.readers.options import ColumnRequirements, InputOptions
from fs_spark.readers.read_plan import ReadPlan, plan_files
from fs_spark.readers.row_converter import RowConverter
from fs_spark.readers.tables.table_logs import has_library
from fs_spark.storage import StoragePath, get_scheme, needs_hadoop
from fs_spark.utils import thresholds
from fs_spark.utils.errors import UserError

log = logging.getLogger("fs_spark")

_Paths = tuple[str, ...]
_SLOW_FILE_BYTES = 200 << 20
_MIN_RESUMABLE_WAVES = 8  # A kill loses one wave of tasks.
_MAX_NAME_LENGTH = 255  # bytes on every common file system, and characters on Windows
_TEXTS_ADVICE = 'To give texts, pass a table such as {"text": texts, "label": labels}.'


@dataclasses.dataclass(frozen=True)
class InputSource:
    """Paths, a Spark DataFrame, or a table in memory."""

    paths: _Paths = ()
    frame: Any = None
    table: Any = None

    @classmethod
    def from_argument(cls, inputs: Any) -> Self:
        if inputs is None:
            return cls()
        items = inputs if isinstance(inputs, list | tuple) else [inputs]
        if all(isinstance(item, str | os.PathLike) for item in items):
            paths = tuple(map(os.fspath, items))
            local_names = (name for path in paths if not get_scheme(path) for name in Path(path).parts)
            if any(len(name if os.name == "nt" else os.fsencode(name)) > _MAX_NAME_LENGTH for name in local_names):
                raise UserError(f"The input is not a path. {_TEXTS_ADVICE}")
            return cls(paths=paths)
        return cls(frame=inputs) if hasattr(type(inputs), "mapInArrow") else cls(table=inputs)

    def needs_spark_source(self, options: InputOptions) -> bool:
        """Return whether `options` name a table or format that only Spark reads."""
        if has_library(options.format) and self.paths and not (options.table or options.sql or options.source_option):
            return any(needs_hadoop(path) if get_scheme(path) else not Path(path).exists() for path in self.paths)
        return bool(options.table or options.sql) or options.format not in (None, "documents", *FORMATS)


@dataclasses.dataclass(frozen=True)
class OpenedInput:
    plan: ReadPlan
    splits: Dataset[InputSplit]
    size_bytes: int  # estimated
    locations: Sequence[StoragePath] = ()  # what the job reads, so that no output replaces it
    fingerprint: Sequence[Any] | None = None  # It changes whenever the input does. None if a change is undetectable.
    split_count: int | None = None  # for files: with `fingerprint`, it determines the rows of each split

    @property
    def columns(self) -> Columns:
        return self.plan.columns


def open_input(
    source: InputSource, options: InputOptions, requirements: ColumnRequirements, engine: Engine, partitions: int | None
) -> OpenedInput:
    _validate_options(source, options, requirements)
    if source.frame is not None or source.needs_spark_source(options):
        from fs_spark.readers.tables.spark_input import open_frame

        opened = OpenedInput(*open_frame(source.frame, source.paths, options, requirements, engine, partitions))
    elif source.table is not None:
        opened = _open_table(to_table(source.table), options, requirements, engine, partitions)
    elif source.paths:
        opened = _open_files(source.paths, options, requirements, engine, partitions)
    else:
        raise UserError("No input was given. Name files or directories, or a table with --table.")
    if options.dedupe:
        bucket_count = partitions or input_splits.choose_split_count(opened.size_bytes, engine.core_count)
        opened = dataclasses.replace(opened, splits=drop_duplicates(opened.splits, bucket_count))
    return opened


def _validate_options(source: InputSource, options: InputOptions, requirements: ColumnRequirements) -> None:
    if not options.labels and (requirements.labels or options.label_col):
        conflict = "--label-col" if options.label_col else "a job or method that needs labels"
        raise UserError(f"--no-labels cannot go with {conflict}.")
    has_input = bool(source.paths) or source.frame is not None or source.table is not None
    sources = {"an input": has_input, "--table": options.table, "--sql": options.sql}
    names = [name for name, value in sources.items() if value]
    if len(names) > 1:
        raise UserError(f"Give either {names[0]} or {names[1]}, not both.")
    format_options = {"--pattern": options.pattern, "--record": options.record, "--delimiter": options.delimiter}
    format_options["--format"] = None if options.format == "csv" and options.delimiter else options.format
    flags = [flag for flag, value in format_options.items() if value]
    if (options.pattern or options.record) and len(flags) > 1:
        raise UserError(f"{flags[0]} and {flags[1]} each say how to read the input. Give one of them.")


def _open_table(
    table: pa.Table, options: InputOptions, requirements: ColumnRequirements, engine: Engine, partitions: int | None
) -> OpenedInput:
    sample = Sample.from_schema(table.schema, table[:SAMPLE_ROWS].column)
    columns = choose_columns(ColumnSource("The table", sample), options, requirements)
    converter = RowConverter(options, requirements, columns)
    table = table.select(converter.choose_table_columns(table.column_names))
    split_count = partitions or input_splits.choose_split_count(table.nbytes, engine.core_count)
    step = max(1, math.ceil(len(table) / split_count))
    starts = range(0, len(table), step)
    splits: list[InputSplit] = [TableSplit(_TableSlice(table[row : row + step]), converter, "", row) for row in starts]
    plan = ReadPlan({"table in memory": {"rows": len(table)}}, columns)
    return OpenedInput(plan, engine.parallelize(splits), table.nbytes)


@dataclasses.dataclass(frozen=True)
class _TableSlice:
    table: pa.Table

    def __iter__(self) -> Any:
        yield self.table

    def __reduce__(self) -> Any:
        """Pickle a copy of the rows, since a pickled slice includes the buffers of the entire table."""
        copies = [pa.concat_batches([batch]) for batch in self.table.to_batches()]
        return _TableSlice, (pa.Table.from_batches(copies, self.table.schema),)


def _open_files(
    paths: _Paths, options: InputOptions, requirements: ColumnRequirements, engine: Engine, partitions: int | None
) -> OpenedInput:
    plan = plan_files(paths, options, requirements, engine.storage)
    converter = RowConverter(dataclasses.replace(options, **plan.inherited_options), requirements, plan.columns)
    first_reader = plan.files[0][1]

    def make_split(ranges: Iterable[FileRange]) -> InputSplit:
        if isinstance(first_reader, DocumentReader):
            return DocumentSplit(ranges, converter, first_reader)
        return FileSplit(ranges, converter)

    hadoop_files = [(file, reader) for file, reader in plan.files if not file.location.opens_on_executors]
    direct_files = [(file, reader) for file, reader in plan.files if file.location.opens_on_executors]
    total_cost = sum(input_splits.estimate_cost(file) for file, _ in plan.files)
    split_count = partitions or input_splits.choose_split_count(total_cost, engine.core_count)
    if requirements.is_resumable and not partitions:
        short_count = min(_MIN_RESUMABLE_WAVES * engine.core_count, total_cost // thresholds.MIN_RESUMABLE_SPLIT_BYTES)
        split_count = max(split_count, short_count - short_count % engine.core_count)
    direct_cost = sum(input_splits.estimate_cost(file) for file, _ in direct_files)
    direct_count = math.ceil(split_count * direct_cost / total_cost)
    # Whole rows are written shard for shard.
    keeps_shards = requirements.whole_rows and len(plan.files) > 1 and partitions is None
    max_whole_bytes = thresholds.MAX_SPLIT_BYTES if keeps_shards else 0
    split_ranges = input_splits.plan_splits(direct_files, direct_count, engine.core_count, max_whole_bytes)
    if requirements.ids and plan.columns.id is None:
        input_splits.assign_row_numbers(split_ranges, plan.columns.roots, engine)
    splits: Dataset[InputSplit] = engine.parallelize(list(map(make_split, split_ranges)))
    if hadoop_files:
        from fs_spark.readers.tables.hadoop_input import HadoopInput

        hadoop_input = HadoopInput(engine, converter, make_split, total_cost / split_count, partitions is not None)
        datasets = list(hadoop_input.iter_datasets(hadoop_files))
        if split_ranges:
            datasets.append(splits)
        splits = _union_all(datasets)
    location_by_directory = {file.directory: file.location for file, _ in plan.files}
    locations = list(map(engine.storage.locate, paths))
    locations += [location for location in location_by_directory.values() if isinstance(location, StoragePath)]
    max_cost = max(_SLOW_FILE_BYTES, total_cost // engine.core_count)
    for file, reader in plan.files:
        if engine.core_count > 1 and input_splits.estimate_cost(file) > max_cost and not reader.is_splittable(file):
            log.warning("%s is not splittable, so one core reads it. Several smaller files would be faster.", file.name)
    fingerprint = [plan.source, *((file.location.path, file.size, file.modified) for file, _ in plan.files)]
    return OpenedInput(plan, splits, total_cost, locations, fingerprint, split_count)


def _union_all(datasets: Sequence[Dataset[InputSplit]]) -> Dataset[InputSplit]:
    """Use a balanced tree, since a chain of thousands of unions would exceed the recursion limit."""
    middle = len(datasets) // 2
    return _union_all(datasets[:middle]).union(_union_all(datasets[middle:])) if middle else datasets[0]
