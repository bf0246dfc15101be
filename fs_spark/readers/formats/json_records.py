"""JSON Lines, and JSON files that contain one array or one object of columns."""

import codecs
import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from fs_spark.documents.cells import format_cells
from fs_spark.documents.whole_rows import RECORD_COLUMN, format_json, parse_json
from fs_spark.readers.formats.base import FileRange, InferredFormat, RowBatch, register_format
from fs_spark.readers.formats.columnar import to_batches
from fs_spark.readers.formats.lines import SingleLineReader
from fs_spark.readers.formats.text_file import HEAD_BYTES, LineChunks, TextCoding, TextFile, TextReader
from fs_spark.readers.inference.column_source import SAMPLE_ROWS, Sample
from fs_spark.readers.listing.input_file import PATH_COLUMNS, InputFile
from fs_spark.readers.options import InputOptions
from fs_spark.utils.arrays import TEXT, Utf8Buffers, pack_bytes, take_rows
from fs_spark.utils.errors import UserError

MAX_JSON_BYTES = 1 << 30
_ARROW_TYPES = {"str": TEXT, "int": pa.int64(), "float": pa.float64(), "bool": pa.bool_()}
_MAX_EXACT_FLOAT = 2**53
Record = dict[str, Any]


@register_format("json", ".json", ".jsonl", ".ndjson")
def infer_json(file: InputFile, options: InputOptions) -> InferredFormat:
    text = TextFile.from_file(file, options)
    if _is_single_value(text):
        sample = Sample.from_records(_read_all_records(file, text.coding))
        return InferredFormat(JsonReader(tuple(sample.names), text.coding), lambda: sample)
    reader = JsonLinesReader((), text.coding, options.skip_bad_rows, {})
    records, _ = reader.parse_lines(text.head.split(b"\n", SAMPLE_ROWS)[:-1], file.name)
    records = reader.find_labeled_record(records, text, options.label_col) + records
    sample = Sample.from_records(records)
    type_sets = {name: {type(record.get(name)).__name__ for record in records} - {"NoneType"} for name in sample.names}
    types = {name: type_set.pop() for name, type_set in type_sets.items() if len(type_set) == 1}
    return InferredFormat(dataclasses.replace(reader, names=tuple(sample.names), types=types), lambda: sample)


def _is_single_value(text: TextFile) -> bool:
    if text.coding.to_utf8(text.read_bytes(0, HEAD_BYTES)).lstrip().startswith(b"["):
        return True
    if text.file.suffix in (".jsonl", ".ndjson"):
        return False
    first_line, _, remainder = text.head.lstrip().partition(b"\n")
    if (record := _parse_record(first_line)) is None:  # An object may span several lines.
        return first_line.startswith(b"{") and not first_line.rstrip().endswith(b"}")
    is_only_line = not remainder.strip() and not b"".join(list(text.iter_chunks(0, text.file.size))[1:]).strip()
    return is_only_line and _unwrap_records(record) is not None


@dataclasses.dataclass(frozen=True)
class JsonLinesReader(SingleLineReader):
    format = "json lines"
    # The columns whose sampled values have one type. Arrow parses those much faster than Python does.
    types: dict[str, str] = dataclasses.field(compare=False)

    @property
    def whole_row_names(self) -> Sequence[str]:
        return [RECORD_COLUMN]

    def parse(self, segment: LineChunks, columns: Sequence[str]) -> Iterator[RowBatch]:
        members = [name for name in columns if name != RECORD_COLUMN]
        for chunk in segment.chunks:
            lines = _split_lines(chunk) if RECORD_COLUMN in columns else None
            # Arrow accepts two objects on a line and one on two lines, and its rows would then not be the lines.
            is_aligned = lines is None or _are_objects(lines)
            if is_aligned and (table := self._parse_with_arrow(chunk, members)) is not None:
                rows = RowBatch(table)
            else:
                records, dropped = self.parse_lines(chunk.split(b"\n")[:-1], segment.file_name)
                rows = RowBatch.from_dropped(_to_table(records, members), dropped)
            if lines is not None:
                lines = lines if rows.positions is None else take_rows(lines, rows.positions)
                rows = rows._replace(table=rows.table.append_column(RECORD_COLUMN, lines))
            yield rows

    def parse_line(self, line: bytes, file_name: str) -> Record | None:
        if (record := _parse_record(line)) is None:
            self.handle_bad_line(file_name, line, "is not a JSON object")
        return record

    def find_labeled_record(self, sample: Sequence[Record], text: TextFile, label_col: str | None) -> list[Record]:
        """Return the first record with the member `label_col`, as a list of one, if no record in `sample` has it."""
        key = (label_col or "").split(",")[0].split(".")[0]
        if key in ("", *PATH_COLUMNS) or key.isdecimal() or any(key in row or label_col in row for row in sample):
            return []
        chunks = (chunk for chunk in text.iter_chunks(0, text.file.size) if f'"{key}"'.encode() in chunk)
        records = (row for chunk in chunks for row in self.parse_lines(chunk.split(b"\n")[:-1], text.file.name)[0])
        return list(itertools.islice((record for record in records if key in record), 1))

    def _parse_with_arrow(self, chunk: bytes, columns: Sequence[str]) -> pa.Table | None:
        """Return None where Arrow's result would differ from Python's: a new type, empty line or large integer."""
        types = [_ARROW_TYPES.get(self.types.get(name, "") if name in self.names else "str") for name in columns]
        if None in types:
            return None
        schema = pa.schema(zip(columns, types, strict=True))
        with contextlib.suppress(pa.ArrowInvalid):
            read_options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(chunk) + 16)
            parse_options = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
            table = pyarrow.json.read_json(pa.BufferReader(chunk), read_options, parse_options)
            float_columns = (column for column in table.columns if pa.types.is_floating(column.type))
            is_exact = all((pc.max(pc.abs(column)).as_py() or 0) < _MAX_EXACT_FLOAT for column in float_columns)
            return table if is_exact and len(table) == chunk.count(b"\n") else None
        return None


class JsonReader(TextReader):
    format = "json"

    @property
    def whole_row_names(self) -> Sequence[str]:
        return [RECORD_COLUMN]

    def read(self, file_range: FileRange, columns: Sequence[str]) -> Iterator[RowBatch]:
        return to_batches(_to_table(_read_all_records(file_range.file, self.coding), columns))


def _read_all_records(file: InputFile, coding: TextCoding) -> list[Record]:
    content = file.read_head(MAX_JSON_BYTES + 1) if file.size <= MAX_JSON_BYTES else None
    if content is None or len(content) > MAX_JSON_BYTES:
        raise UserError(f"{file.name} is one JSON value of over 1 GiB, which cannot be split. Save it as JSON Lines.")
    try:
        value = parse_json(coding.to_utf8(content))
        rows = _unwrap_records(value) if isinstance(value, dict) else value
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file.name} is not valid JSON: {error}") from None
    rows = rows if isinstance(rows, list) else [value]
    if not all(isinstance(row, dict | list) for row in rows):
        raise UserError(f'{file.name} needs an object for each document, such as {{"label": ..., "text": ...}}.')
    # The items of an array are named by their 1-based positions.
    return [row if isinstance(row, dict) else {str(key): cell for key, cell in enumerate(row, 1)} for row in rows]


def _split_lines(chunk: bytes) -> pa.Array:
    """Return the lines without surrounding whitespace, and without the BOMs of concatenated files."""
    data = np.frombuffer(chunk, np.uint8)
    offsets = np.concatenate([np.zeros(1, np.int64), np.flatnonzero(data == ord("\n")) + 1])
    lines = Utf8Buffers(data, offsets).to_arrow()
    if pc.any(pc.starts_with(lines, codecs.BOM_UTF8)).as_py():
        lines = pack_bytes(line.removeprefix(codecs.BOM_UTF8) for line in chunk.split(b"\n")[:-1]).to_arrow()
    return pc.ascii_trim_whitespace(lines)


def _are_objects(lines: pa.Array) -> bool:
    return bool(pc.all(pc.and_(pc.starts_with(lines, "{"), pc.ends_with(lines, "}"))).as_py())


def _parse_record(line: bytes) -> Record | None:
    try:
        value = parse_json(line)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _unwrap_records(value: Record) -> list[Any] | None:
    """Return the records in {"data": [records]} at any depth, or in an object of columns; None for a plain record."""
    members = list(value.values())
    arrays = [member for member in members if isinstance(member, list) and member and isinstance(member[0], dict)]
    if len(arrays) == 1:
        return arrays[0]
    wrappers = [member for member in members if isinstance(member, dict)]
    if len(wrappers) == 1 and not arrays and any(isinstance(inner, list) for inner in wrappers[0].values()):
        return _unwrap_records(wrappers[0])
    names, rows = value.get("columns"), value.get("data")
    if isinstance(names, list) and isinstance(rows, list) and all(isinstance(row, list) for row in rows):
        return [dict(zip(map(str, names), row, strict=False)) for row in rows]
    if members and all(isinstance(member, dict) for member in members):
        if len(members[0]) < len(members):  # records keyed by id
            return members
        row_ids = dict.fromkeys(row_id for column in members for row_id in column)
        return [{name: column.get(row_id) for name, column in value.items()} for row_id in row_ids]
    if members and all(isinstance(member, list) and len(member) == len(members[0]) for member in members):
        return [dict(zip(value, row, strict=True)) for row in zip(*members, strict=True)]
    return None


def _to_table(records: Sequence[Record], columns: Sequence[str]) -> pa.Table:
    def build_column(name: str) -> pa.Array:
        if name == RECORD_COLUMN:
            return pack_bytes(map(format_json, records)).to_arrow()
        return format_cells([record.get(name) for record in records])

    return pa.table({name: build_column(name) for name in columns})
