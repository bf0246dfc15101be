"""A dialect of delimited text: where its records end, and how Arrow parses them.

Arrow's parser is lenient, and silently merges rows at a stray quote. So a strict scan of the quotes runs first.
"""

import contextlib
import csv
import io
import itertools
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from fs_spark.native import kernel
from fs_spark.readers.formats.text_file import MAX_LINE_BYTES, mask_invalid_bytes, unmask_invalid_bytes
from fs_spark.utils.arrays import I64, U8
from fs_spark.utils.strings import compile_lazily

QUOTE, BACKSLASH, CR, LF = b'"\\\r\n'
_PLACEHOLDER = "\x1e"  # replaces a multi-byte delimiter, which Arrow does not support
_BACKSLASH_PATTERN = compile_lazily(rb'\\(["\\])|(\\)')


class QuoteScan(NamedTuple):
    first_end: int  # the offset after the first complete record; 0 if there is none
    last_end: int
    error_offset: int  # of the first invalid quote; -1 if there is none


@kernel
def _scan_quotes(data: U8, delimiter: int, escape: int, in_quotes: int, ends: I64) -> int:
    offset = 0
    while True:
        while offset < len(data) and (data[offset] != QUOTE) & (data[offset] != LF) & (data[offset] != escape):
            offset += 1
        if offset >= len(data):
            return -1
        byte = data[offset]
        next_byte = data[offset + 1] if offset + 1 < len(data) else LF
        if byte == LF:
            if not in_quotes:
                ends[0], ends[1] = ends[0] or offset + 1, offset + 1
        elif byte == BACKSLASH:  # It is literal unless a quote or another backslash follows.
            offset += next_byte in (QUOTE, BACKSLASH)
        elif not in_quotes:
            in_quotes = int(offset == 0 or data[offset - 1] == delimiter or data[offset - 1] == LF)
        elif next_byte == QUOTE:
            offset += 1
        elif next_byte in (delimiter, LF, CR):
            in_quotes = 0
        else:
            return offset
        offset += 1


class Records(NamedTuple):
    table: pa.Table  # binary columns, named by their indices
    consumed_bytes: int
    blank_rows: list[Any]  # Arrow's `InvalidRow`s, which have the wrong number of fields: those without text
    bad_rows: list[Any]  # and those with text


class Dialect(NamedTuple):
    delimiter: str
    quote: str

    @property
    def has_byte_delimiter(self) -> bool:
        return len(self.delimiter.encode()) == 1

    @property
    def _byte_delimiter(self) -> str:
        return self.delimiter if self.has_byte_delimiter else _PLACEHOLDER

    def mask_delimiter(self, lines: bytes) -> bytes:
        """Replace a multi-byte delimiter with a placeholder. The other methods expect `lines` in this form."""
        return lines if self.has_byte_delimiter else lines.replace(self.delimiter.encode(), _PLACEHOLDER.encode())

    def scan_quotes(self, lines: bytes, in_quotes: bool = False) -> QuoteScan:
        if self.quote == "none" or (not in_quotes and b'"' not in lines):
            return QuoteScan(lines.find(b"\n") + 1, lines.rfind(b"\n") + 1, -1)
        ends = np.zeros(2, np.int64)
        escape = BACKSLASH if self.quote == "backslash" else QUOTE
        error_offset = _scan_quotes(np.frombuffer(lines, np.uint8), ord(self._byte_delimiter), escape, in_quotes, ends)
        return QuoteScan(int(ends[0]), int(ends[1]), error_offset)

    def parse_first_rows(self, lines: bytes, max_rows: int) -> tuple[list[list[str]], list[int]]:
        """Return up to `max_rows` rows, which may be ragged, and the number of lines before each."""
        csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_LINE_BYTES))
        reader = csv.reader(
            io.StringIO(self._escape_backslashes(lines).decode(errors="replace").replace("\r", ""), newline="\n"),
            delimiter=self._byte_delimiter,
            quoting=csv.QUOTE_NONE if self.quote == "none" else csv.QUOTE_MINIMAL,
            escapechar="\\" if self.quote == "backslash" else None,
        )
        numbered_rows = [(row, reader.line_num) for row in itertools.islice(reader, max_rows)]
        return [row for row, _ in numbered_rows], [0, *(line_count for _, line_count in numbered_rows)]

    def parse(self, lines: bytes, width: int, is_last: bool = False, skips_bad_rows: bool = False) -> Records | None:
        """Return the complete records, or None for invalid quotes. Stop at a bad row unless `skips_bad_rows`."""
        scan = self.scan_quotes(lines)
        if scan.error_offset >= 0 or (is_last and scan.last_end < len(lines)):
            return None
        schema = pa.schema([(str(index), pa.large_binary()) for index in range(width)])
        records = Records(pa.Table.from_batches([], schema), scan.last_end, [], [])
        if not scan.last_end:
            return records
        content = self._escape_backslashes(lines[: scan.last_end])
        try:
            table = self._read_table(content, schema, None)
        except pa.ArrowInvalid:
            table = self._read_ragged_table(content, records, skips_bad_rows)
        if not self.has_byte_delimiter:
            columns = [pc.replace_substring(column, _PLACEHOLDER, self.delimiter) for column in table.columns]
            table = pa.table(columns, schema)
        return records._replace(table=table)

    def can_parse(self, lines: bytes, width: int, is_last: bool = False) -> bool:
        records = self.parse(lines, width, is_last)
        return records is not None and not records.bad_rows and (records.consumed_bytes > 0 or not lines)

    def _escape_backslashes(self, lines: bytes) -> bytes:
        """Double each backslash that escapes nothing, because Arrow and `csv` would delete it."""
        return _BACKSLASH_PATTERN.sub(rb"\\\1\2", lines) if self.quote == "backslash" else lines

    def _read_ragged_table(self, content: bytes, records: Records, skips_bad_rows: bool) -> pa.Table:
        def handle_row(row: Any) -> str:
            has_text = row.text.replace(self._byte_delimiter, "").strip()
            (records.bad_rows if has_text else records.blank_rows).append(row)
            return "error" if records.bad_rows and not skips_bad_rows else "skip"

        table = records.table
        with contextlib.suppress(pa.ArrowInvalid):  # Arrow passes a row to the handler only if it is valid UTF-8.
            table = self._read_table(mask_invalid_bytes(content).encode(), table.schema, handle_row)
            return pa.table(list(map(unmask_invalid_bytes, table.columns)), table.schema)
        if not records.bad_rows:
            raise pa.ArrowInvalid("its rows cannot be parsed")
        return table

    def _read_table(self, content: bytes, schema: pa.Schema, invalid_row_handler: Any) -> pa.Table:
        parse_options = arrow_csv.ParseOptions(ignore_empty_lines=False, invalid_row_handler=invalid_row_handler)
        parse_options.delimiter = self._byte_delimiter
        parse_options.quote_char = self.quote != "none" and '"'
        parse_options.escape_char = self.quote == "backslash" and "\\"
        read_options = arrow_csv.ReadOptions(use_threads=False, block_size=len(content) + 16, column_names=schema.names)
        convert_options = arrow_csv.ConvertOptions(column_types=schema)
        return arrow_csv.read_csv(pa.BufferReader(content), read_options, parse_options, convert_options)
