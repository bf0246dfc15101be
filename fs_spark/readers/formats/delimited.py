"""CSV, TSV and Hive text files, read in the dialect that the driver inferred."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.documents.cells import get_byte_sizes, to_raw_cells
from fs_spark.readers.formats.base import DeferredInference, InferredFormat, Reader, RowBatch, register_format
from fs_spark.readers.formats.dialect import Dialect, Records
from fs_spark.readers.formats.grid import GridReader
from fs_spark.readers.formats.text_file import HEAD_BYTES, MAX_LINE_BYTES, TAIL_BYTES, LineChunks, LineReader, TextFile
from fs_spark.readers.inference.column_source import SAMPLE_ROWS, Sample
from fs_spark.readers.inference.csv_dialect import MAX_SCANNED_FILES, choose_quote, find_delimiter, iter_valid_styles
from fs_spark.readers.inference.header import HEADER_ROWS, Header, find_header, is_header_like
from fs_spark.readers.listing.input_file import InputFile
from fs_spark.readers.options import InputOptions
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import to_numpy, to_strings
from fs_spark.utils.errors import UserError, truncate_text

_NULL = "\\N"  # as Hive, MySQL and PostgreSQL write it


@register_format("csv", ".csv", ".tsv", ".tab")
def infer_delimited(file: InputFile, options: InputOptions) -> DeferredInference:
    text = TextFile.from_file(file, options)
    return functools.partial(_infer_from_head, text, _read_head(text), options)


def _infer_from_head(text: TextFile, head: bytes, options: InputOptions, previous: Reader | None) -> InferredFormat:
    """Reuse the dialect of the `previous` file if the header is the same, which avoids a full inference."""
    file = text.file
    if isinstance(previous, DelimitedReader) and previous.has_same_header(head):
        delimiter, header, preamble = previous.dialect.delimiter, previous.header, previous.preamble
    else:
        delimiter = options.delimiter or find_delimiter(head, file)
        dialect = Dialect(delimiter, next(iter_valid_styles(head, delimiter, options)))
        rows, lines_before = dialect.parse_first_rows(dialect.mask_delimiter(head), HEADER_ROWS)
        header = find_header(rows, options, file.name)
        preamble = b"".join(line + b"\n" for line in head.split(b"\n", lines_before[header.first_data_row])[:-1])
    data = head.removeprefix(preamble)
    styles = previous.recent_styles if isinstance(previous, DelimitedReader) else ()
    dialect = Dialect(delimiter, choose_quote(text, data, delimiter, header.width, options, styles))
    styles = (*styles[-MAX_SCANNED_FILES:], dialect.quote)
    reader = DelimitedReader(
        header.names, text.coding, options.skip_bad_rows, header, dialect, preamble, options.quote is not None, styles
    )
    return InferredFormat(reader, lambda: reader.parse_sample(data, file.name))


def _read_head(text: TextFile) -> bytes:
    """Return the file's head, extended if it has fewer than 3 lines in all, or before an unclosed quote."""
    head = text.head
    for block_bytes in () if text.fits_in_head else (16 * HEAD_BYTES, MAX_LINE_BYTES):
        is_short = len(head.split(b"\n", 3)) <= 3
        if is_short or (head.count(b'"') % 2 and len(head[: head.rfind(b'"')].split(b"\n", 3)) <= 3):
            head = b"".join(itertools.islice(text.iter_chunks(0, text.file.size, block_bytes), 2))
    return head


@dataclasses.dataclass(frozen=True)
class DelimitedReader(GridReader, LineReader):
    format = "csv"
    header: Header
    dialect: Dialect
    preamble: bytes = dataclasses.field(repr=False)  # the lines above the data, including the header
    is_quote_explicit: bool
    recent_styles: tuple[str, ...] = dataclasses.field(compare=False)  # the quote styles of the last few files

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"dialect": {"delimiter": self.dialect.delimiter, "quote": self.dialect.quote}}

    def has_same_header(self, head: bytes) -> bool:
        """Return whether another file's `head` has this preamble, which may be empty, and then clearly a data row."""
        if not (self.names and head.startswith(self.preamble)):
            return False
        first_line = head[len(self.preamble) : head.find(b"\n", len(self.preamble)) + 1]
        rows, _ = self.dialect.parse_first_rows(self.dialect.mask_delimiter(first_line), 1)
        return bool(rows) and len(rows[0]) == len(self.names) and not is_header_like(rows[0])

    def parse_sample(self, data: bytes, file_name: str) -> Sample:
        records = self._parse_records(self.dialect.mask_delimiter(data), False, file_name)
        batch = self.filter_data_rows(RowBatch(records.table[: 2 * SAMPLE_ROWS].rename_columns(self.names)), file_name)
        return Sample.from_table(_replace_nulls(batch.table, self.names[:SAMPLE_ROWS]))

    def is_splittable(self, file: InputFile) -> bool:
        return super().is_splittable(file) and (self.dialect.has_byte_delimiter or self.dialect.quote == "none")

    def parse(self, segment: LineChunks, columns: Sequence[str]) -> Iterator[RowBatch]:
        remainder = b""
        skip_count = self.preamble.count(b"\n") if segment.starts_file else 0
        for chunk, is_last in _merge_short_chunks(segment.chunks):
            *skipped_lines, chunk = chunk.split(b"\n", skip_count)
            skip_count -= len(skipped_lines)
            lines = remainder + self.dialect.mask_delimiter(chunk)
            records = self._parse_records(lines, is_last or len(remainder) > MAX_LINE_BYTES, segment.file_name)
            invalid_rows = {"empty row": records.blank_rows, "bad row": records.bad_rows}
            dropped = {reason: [row.number - 1 for row in rows] for reason, rows in invalid_rows.items()}
            batch = RowBatch.from_dropped(records.table.rename_columns(self.names), dropped)
            batch = self.filter_data_rows(batch, segment.file_name)
            yield batch._replace(table=_replace_nulls(batch.table, columns), ends_file=is_last and segment.ends_file)
            remainder = lines[records.consumed_bytes :]

    def has_single_line_records(self, file: InputFile) -> bool:
        """Check only the head. A later multi-line record is either read completely or rejected."""
        lines = self.dialect.mask_delimiter(TextFile(file, self.coding).head.removeprefix(self.preamble))
        records = self._parse_records(lines, False, file.name)
        return len(records.table) + len(records.blank_rows) + len(records.bad_rows) == lines.count(b"\n")

    def find_record_start(self, text: TextFile, offset: int) -> int:
        """Find the next record. The bytes after a line start nearly always show whether it is in a quoted field.

        After a wrong result, the previous range would end in an unclosed quote, and be rejected.
        """
        start = text.find_line_start(max(offset, 2 * len(self.preamble) + 4))  # The first range has all the header.
        if self.dialect.quote == "none":
            return start
        window = text.read_bytes(start, HEAD_BYTES)
        is_last = len(window) < HEAD_BYTES
        window = window + b"\n" if is_last else window[: window.rfind(b"\n") + 1]
        scan = self.dialect.scan_quotes(window, in_quotes=True)
        shifts = [0, scan.first_end] if scan.first_end and scan.error_offset < 0 else [0]
        suffixes = {shift: self.coding.to_utf8(window[shift:]) for shift in shifts}
        valid_shifts = [shift for shift in shifts if self.dialect.can_parse(suffixes[shift], len(self.names), is_last)]
        if window and len(valid_shifts) == 1:
            return min(start + valid_shifts[0], text.file.size)
        return self._scan_from_file_start(text, start)

    def _scan_from_file_start(self, text: TextFile, line_start: int) -> int:
        offset = 0
        in_quotes = False
        for end in (line_start, text.file.size):
            while offset < end and (in_quotes or offset < line_start):
                chunk_end = min(text.find_line_start(min(offset + thresholds.BATCH_BYTES, end)), end)
                scan = self.dialect.scan_quotes(text.read_bytes(offset, chunk_end - offset), in_quotes)
                if scan.error_offset >= 0:  # The task that reads this chunk reports the error.
                    return line_start
                if offset >= line_start and scan.first_end:
                    return offset + scan.first_end
                in_quotes = scan.last_end < chunk_end - offset
                offset = chunk_end
        return offset

    def _parse_records(self, lines: bytes, is_last: bool, file_name: str) -> Records:
        records = self.dialect.parse(lines, len(self.names), is_last, self.skips_bad_rows)
        if records is None:
            scan = self.dialect.scan_quotes(lines)
            start = max(scan.error_offset - 30, 0) if scan.error_offset >= 0 else scan.last_end
            excerpt = truncate_text(lines[start : start + 120].decode(errors="ignore"))
            hint = "If quotes are just text, use --quote none. If backslashes escape them, use --quote backslash."
            raise UserError(f'{file_name} has a quote out of place near "{excerpt}". {hint}')
        if records.bad_rows and not self.skips_bad_rows:
            row = records.bad_rows[0]
            problem = f'the row "{truncate_text(row.text)}" has {row.actual_columns}'
            hint = "Fix it, check --delimiter and --quote, or describe the lines with --pattern."
            raise UserError(f"{file_name} has {row.expected_columns} columns, but {problem}. {hint}")
        if self.dialect.delimiter == "\t" and self.dialect.quote != "none" and not self.is_quote_explicit:
            _validate_no_quoted_rows(records.table, file_name)
        return records


def _validate_no_quoted_rows(table: pa.Table, file_name: str) -> None:
    """Reject rows between two stray quotes: a field with as many tabs per line as a row. Text seldom has tabs."""
    for column in table.itercolumns():
        newline_counts = to_numpy(pc.count_substring(column, "\n"))
        tab_counts = to_numpy(pc.count_substring(column, "\t")) if newline_counts.any() else newline_counts
        if ((newline_counts > 0) & (tab_counts == newline_counts * (table.num_columns - 1))).any():
            hint = "If its quotes are just text, use --quote none. If not, use --quote double."
            raise UserError(f"{file_name} has a quoted field that holds what look like whole rows. {hint}")


def _merge_short_chunks(chunks: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Yield `(chunk, is_last)`. A chunk under `TAIL_BYTES` is appended to the previous one."""
    pending = b""
    for chunk in chunks:
        if pending and len(chunk) >= TAIL_BYTES:
            yield pending, False
            pending = b""
        pending += chunk
    yield pending, True


def _replace_nulls(table: pa.Table, columns: Sequence[str]) -> pa.Table:
    for name in set(columns).intersection(table.column_names):
        if (get_byte_sizes(to_raw_cells(table[name])) == len(_NULL)).any():
            null, empty = to_strings([_NULL, ""]).view(pa.large_binary())
            column = pc.if_else(pc.equal(table[name], null), empty, table[name])
            table = table.set_column(table.schema.get_field_index(name), name, column)
    return table
