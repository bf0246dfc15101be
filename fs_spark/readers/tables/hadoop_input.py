"""Reads files on a Hadoop file system through Spark, which passes their bytes to the format readers."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.documents.batch import DocumentBatch
from fs_spark.documents.cells import to_raw_cells
from fs_spark.engine import Dataset, Engine
from fs_spark.engine.dataframes import Batches, FrameReader
from fs_spark.readers.formats.base import FileRange, Reader, RowBatch
from fs_spark.readers.formats.columnar import to_batches
from fs_spark.readers.formats.text_file import LineChunks, LineReader, TextFile
from fs_spark.readers.input_splits import (
    FILE_COST_BYTES,
    InMemorySplit,
    InputSplit,
    convert_file_rows,
    estimate_cost,
    list_read_columns,
)
from fs_spark.readers.listing.input_file import InputFile
from fs_spark.readers.row_converter import RowConverter
from fs_spark.storage import MemoryFile, map_concurrently, translate_read_errors
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import Utf8Buffers, to_scalar
from fs_spark.utils.errors import UserError

_MAX_FILE_BYTES = (1 << 31) - 1024  # Java's largest array


@dataclasses.dataclass(frozen=True)
class HadoopInput:
    engine: Engine
    converter: RowConverter
    make_split: Callable[[Iterable[FileRange]], InputSplit]
    split_cost: float  # the target size of a split, in the units of `estimate_cost`
    is_count_explicit: bool  # whether --partitions determines `split_cost`

    def iter_datasets(self, files: Sequence[tuple[InputFile, Reader]]) -> Iterator[Dataset[InputSplit]]:
        frame_reader = self._create_frame_reader(math.ceil(self.split_cost))
        driver_ranges, whole_ranges, shuffled_ranges = [], [], []
        for file, reader in files:
            file_range = FileRange(file, reader, 0, file.size)
            is_large = file.size > thresholds.MAX_WHOLE_HADOOP_FILE_BYTES
            if (
                not file.size or file.location.name.startswith(("_", ".")) or ":" in file.location.name
            ):  # Spark skips it.
                driver_ranges.append(file_range)
            elif is_large and (splits := self._split_file(file_range, frame_reader)):
                yield splits
            elif file.size > _MAX_FILE_BYTES:
                hint = "Split it, or name an --id-col."
                raise UserError(f"{file.name} must be read whole, which Spark limits to 2 GiB. {hint}")
            elif self.is_count_explicit and self._count_splits([file_range]) > 1:
                shuffled_ranges.append(file_range)
            else:
                whole_ranges.append(file_range)
        if whole_ranges:
            yield self._read_whole_files(whole_ranges, self._count_splits(whole_ranges)).map(self.make_split)
        if shuffled_ranges:
            yield self._shuffle_files(shuffled_ranges)
        if driver_ranges:
            contents = map_concurrently(lambda file_range: file_range.file.location.read(), driver_ranges)
            yield self.engine.parallelize([self.make_split(list(map(_attach_content, driver_ranges, contents)))])

    def _count_splits(self, ranges: Sequence[FileRange]) -> int:
        return max(1, round(sum(estimate_cost(file_range.file) for file_range in ranges) / self.split_cost))

    def _create_frame_reader(self, partition_bytes: int) -> FrameReader:
        """Use a new session, since the partition size is not a read option. Its default depends on the cores."""
        session = self.engine.frame_reader.session.newSession()
        settings = {"maxPartitionBytes": partition_bytes, "openCostInBytes": FILE_COST_BYTES, "minPartitionNum": 1}
        for name, value in settings.items():
            session.conf.set(f"spark.sql.files.{name}", str(value))
        frame_reader: FrameReader = dataclasses.replace(self.engine.frame_reader, session=session)
        return frame_reader

    def _read_whole_files(self, ranges: Sequence[FileRange], split_count: int) -> Dataset[Iterable[FileRange]]:
        """Read the files of `ranges` in at most `split_count` tasks."""
        sizes = [file_range.file.size for file_range in ranges]
        # Spark closes a partition before the file that would exceed the limit, so each has at least the mean size.
        mean_bytes = math.ceil((sum(sizes) + len(sizes) * FILE_COST_BYTES) / split_count)
        frame_reader = self._create_frame_reader(mean_bytes + max(sizes) - 1)
        by_path = {file_range.file.location.path: _attach_content(file_range, b"") for file_range in ranges}
        contents = frame_reader.read_binary_files(list(by_path))
        return contents.map(lambda pairs: (_attach_content(by_path[path], content) for path, content in pairs))

    def _shuffle_files(self, ranges: Sequence[FileRange]) -> Dataset[InputSplit]:
        """Read each file whole, and shuffle consecutive runs of its documents to several splits."""
        split_count = self._count_splits(ranges)
        costs = [estimate_cost(file_range.file) for file_range in ranges]
        bounds = [round(offset * split_count / sum(costs)) for offset in [0, *itertools.accumulate(costs)]]
        paths = (file_range.file.location.path for file_range in ranges)
        keys_by_path = dict(zip(paths, itertools.starmap(range, itertools.pairwise(bounds)), strict=True))
        make_split = self.make_split

        def partition_files(file_ranges: Iterable[FileRange]) -> Iterator[tuple[int, InputSplit]]:
            for file_range in file_ranges:
                batches = list(make_split([file_range]).read())
                keys = keys_by_path[file_range.file.location.path]
                file = _attach_content(file_range, b"").file
                yield from zip(keys, _divide_documents(batches, len(keys), file), strict=True)

        keyed_splits = self._read_whole_files(ranges, len(ranges)).flat_map(partition_files)
        return keyed_splits.reduce_by_key(lambda split, _: split, split_count)  # Each key has one split.

    def _split_file(self, full_range: FileRange, frame_reader: FrameReader) -> Dataset[InputSplit] | None:
        """Read a large file through Spark's own splitting. Return None if it must be read whole."""
        file, reader = full_range.file, full_range.reader
        converter = self.converter  # A task's closure must not capture the engine.
        # Spark decompresses a gzip file's lines as a stream, so no task holds the entire file.
        is_streamed = file.location.name.endswith(".gz") and isinstance(reader, LineReader)
        spark_file = file._replace(compression=None) if is_streamed else file
        needs_row_numbers = converter.requirements.ids and converter.columns.id is None
        if needs_row_numbers or not reader.is_splittable(spark_file):
            return None
        file_range = _attach_content(full_range, b"")._replace(start=1)
        columns = list_read_columns(reader, converter)

        def make_split(rows: Iterable[RowBatch]) -> InputSplit:
            return InMemorySplit(convert_file_rows(rows, file_range, converter), file_range.file)

        if not isinstance(reader, LineReader):
            file_columns = [name for name in columns if name in reader.names]
            tables = frame_reader.read_file(file.location.path, reader.format, file_columns)
            return tables.map(
                lambda partition: make_split(rows for table in partition[1] for rows in to_batches(table))
            )
        with translate_read_errors(file.name):
            if not reader.has_single_line_records(file):
                return None
        text = TextFile(file_range.file, reader.coding)

        def parse_blocks(batches: Batches) -> Iterator[RowBatch]:
            for (start, length), runs in itertools.groupby(_iter_block_lines(batches), lambda run: run[0]):
                chunks = text.iter_lines((lines for _, lines in runs), start == 0)
                is_last = start + length >= text.file.size
                yield from reader.parse(LineChunks(text.file.name, chunks, start == 0, is_last), columns)

        return frame_reader.read_file_lines(file.location.path).map(parse_blocks).map(make_split)


def _divide_documents(batches: Sequence[DocumentBatch], split_count: int, file: InputFile) -> Iterator[InputSplit]:
    """Yield `split_count` splits with equal numbers of consecutive documents."""
    row_offsets = [0, *itertools.accumulate(map(len, batches))]
    bounds = [row_offsets[-1] * index // split_count for index in range(split_count + 1)]
    for index, (start, end) in enumerate(itertools.pairwise(bounds)):
        parts = []
        for batch, offset in zip(batches, row_offsets, strict=False):
            rows = np.arange(max(start - offset, 0), min(end - offset, len(batch)))
            if index == 0:  # The first split has the counts of all dropped rows.
                parts.append(dataclasses.replace(batch.take(rows), input_stats=batch.input_stats))
            elif len(rows):
                parts.append(batch.take(rows))
        yield InMemorySplit(parts, file)


def _iter_block_lines(batches: Batches) -> Iterator[tuple[tuple[int, int], bytes]]:
    for batch in batches:
        blocks = pc.run_end_encode(batch[0])
        start = 0
        for block, end in zip(blocks.values.to_pylist(), blocks.run_ends.to_pylist(), strict=True):
            lines = to_raw_cells(batch[2][start:end])
            data, offsets = Utf8Buffers.from_arrow(pc.binary_join_element_wise(lines, to_scalar(""), to_scalar("\n")))
            yield (block, batch[1][start].as_py()), data[offsets[0] : offsets[-1]].tobytes()
            start = end


def _attach_content(file_range: FileRange, content: bytes | pa.Buffer) -> FileRange:
    """Replace the file with `content` in memory. It then has no JVM handle, so it can be sent to executors."""
    file = file_range.file
    return file_range._replace(file=file._replace(location=MemoryFile(file.location.path, content)))
