"""One record per line: plain text, text with fastText labels, or the fields of --pattern."""

import dataclasses
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from fs_spark.documents.cells import LIST_SEPARATOR
from fs_spark.readers.formats.base import InferredFormat, RowBatch, register_format
from fs_spark.readers.formats.text_file import LineChunks, LineReader, TextFile
from fs_spark.readers.inference.column_source import SAMPLE_ROWS, Sample
from fs_spark.readers.listing.input_file import InputFile
from fs_spark.readers.options import InputOptions
from fs_spark.utils.arrays import pack_bytes
from fs_spark.utils.errors import UserError
from fs_spark.utils.strings import compile_lazily

LABEL_PREFIX = b"__label__"
_UNICODE_SPACES = [space for space in map(chr, (0xA0, *range(0x2000, 0x2060), 0x3000)) if space.isspace()]
_AFTER_LABEL = compile_lazily(f",?(?:\\s|{'|'.join(_UNICODE_SPACES)}|$)+".encode())
_LABEL_AND_COMMA = compile_lazily(rb"^(__label__[^\s,]+),")


class SingleLineReader(LineReader):
    @abstractmethod
    def parse_line(self, line: bytes, file_name: str) -> Any:
        """Return the row of `line`, or None for a bad line that may be skipped."""

    def parse_lines(self, lines: Sequence[bytes], file_name: str) -> tuple[list[Any], dict[str, list[int]]]:
        rows = []
        dropped: dict[str, list[int]] = {"empty row": [], "bad row": []}
        for index, line in enumerate(lines):
            if not line or line.isspace():
                dropped["empty row"].append(index)
            elif (row := self.parse_line(line.removesuffix(b"\r"), file_name)) is None:
                dropped["bad row"].append(index)
            else:
                rows.append(row)
        return rows, dropped

    def parse(self, segment: LineChunks, columns: Sequence[str]) -> Iterator[RowBatch]:
        for chunk in segment.chunks:
            rows, dropped = self.parse_lines(chunk.split(b"\n")[:-1], segment.file_name)
            arrays = (pack_bytes(row[column] for row in rows).to_arrow() for column in range(len(self.names)))
            table = pa.table([array.view(pa.large_binary()) for array in arrays], self.names)
            yield RowBatch.from_dropped(table, dropped)

    def to_format(self, text: TextFile) -> InferredFormat:
        segment = LineChunks(text.file.name, [b"".join(text.head.splitlines(keepends=True)[: 2 * SAMPLE_ROWS])])
        return InferredFormat(self, lambda: Sample.from_table(next(self.parse(segment, self.names)).table))


@register_format("lines")
def infer_lines(file: InputFile, options: InputOptions) -> InferredFormat:
    text = TextFile.from_file(file, options)
    return LinesReader(("text",), text.coding, options.skip_bad_rows).to_format(text)


class LinesReader(SingleLineReader):
    format = "lines"

    def parse_line(self, line: bytes, file_name: str) -> Sequence[bytes]:
        return (line,)


@register_format("fasttext")
def infer_fasttext(file: InputFile, options: InputOptions) -> InferredFormat:
    text = TextFile.from_file(file, options)
    # A label may contain a comma, so a comma ends the label only if every line has one there.
    commas_end_labels = all(map(_LABEL_AND_COMMA.match, filter(bytes.strip, text.head.split(b"\n"))))
    return FastTextReader(("label", "text"), text.coding, options.skip_bad_rows, commas_end_labels).to_format(text)


@dataclasses.dataclass(frozen=True)
class FastTextReader(SingleLineReader):
    format = "fasttext"
    commas_end_labels: bool

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"commas_end_labels": self.commas_end_labels}

    def parse_line(self, line: bytes, file_name: str) -> Sequence[bytes]:
        """Return the labels and the text of `line`. Labels may precede or follow the text."""
        line = (_LABEL_AND_COMMA.sub(rb"\1 ", line) if self.commas_end_labels else line).strip()
        labels = []
        while line.startswith(LABEL_PREFIX):
            label, line, *_ = [*_AFTER_LABEL.split(line, 1), b""]
            labels.append(label)
        while LABEL_PREFIX in line and (parts := line.rsplit(None, 1))[-1].startswith(LABEL_PREFIX):
            line, label = parts
            labels.append(label)
        return LIST_SEPARATOR.encode().join(label.removeprefix(LABEL_PREFIX) for label in labels), line


@register_format("pattern")
def infer_pattern(file: InputFile, options: InputOptions) -> InferredFormat:
    if options.pattern is None:
        raise UserError("--format pattern needs a --pattern.")
    text = TextFile.from_file(file, options)
    names = tuple(re.compile(options.pattern).groupindex)
    first_line = text.head.partition(b"\n")[0].removesuffix(b"\r")
    match = re.fullmatch(options.pattern, first_line.decode(errors="replace"))
    has_group_names = match is not None and all(str(match[name]).strip().lower() == name.lower() for name in names)
    header = first_line if (has_group_names if options.header is None else options.header) else None
    return PatternReader(names, text.coding, options.skip_bad_rows, options.pattern, header).to_format(text)


@dataclasses.dataclass(frozen=True)
class PatternReader(SingleLineReader):
    format = "pattern"
    pattern: str
    header: bytes | None

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"pattern": self.pattern}

    def parse(self, segment: LineChunks, columns: Sequence[str]) -> Iterator[RowBatch]:
        if segment.starts_file and self.header is not None:
            chunks = (chunk if index else chunk.partition(b"\n")[2] for index, chunk in enumerate(segment.chunks))
            segment = segment._replace(chunks=chunks)
        return super().parse(segment, columns)

    def parse_line(self, line: bytes, file_name: str) -> Sequence[bytes] | None:
        match = re.fullmatch(self.pattern, line.decode(errors="surrogateescape"))
        if match is None or line == self.header:
            self.handle_bad_line(file_name, line, "repeats the header" if match else "--pattern does not match whole")
            return None
        return [(match[name] or "").encode(errors="surrogateescape") for name in self.names]
