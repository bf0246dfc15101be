"""A text file in any encoding and compression, as chunks of complete UTF-8 lines."""

import codecs
import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.readers.formats.base import FileRange, Reader, RowBatch
from fs_spark.readers.listing.input_file import MAX_DOCUMENT_BYTES, InputFile, make_size_error
from fs_spark.readers.options import InputOptions
from fs_spark.storage.decoding import detect_encoding, open_decompressed
from fs_spark.utils import thresholds
from fs_spark.utils.errors import UserError, truncate_text

HEAD_BYTES = 1 << 17
TAIL_BYTES = 1 << 13  # The last rows of a file are read together, however the file is split.
_ENCODING_SAMPLE_BYTES = 1 << 20
_ARCHIVE_MAGIC = (b"PK\3\4", b"Rar!", b"7z\xbc\xaf", b"\xfd7zXZ", b"\x1f\x8b", b"%PDF", b"\xd0\xcf\x11\xe0", b"Obj\1")
MAX_LINE_BYTES = 2 * MAX_DOCUMENT_BYTES  # allows for quoting and escapes
# Undecodable bytes become invalid UTF-8, so that one later step detects and counts them for every format.
_ERROR_HANDLER = "fs_spark.keep_invalid"
_INVALID_BYTE = "\udcff"
codecs.register_error(_ERROR_HANDLER, lambda error: (_INVALID_BYTE, error.end))
_PLACEHOLDER = "\ufdd0"  # a noncharacter


def mask_invalid_bytes(content: bytes) -> str:
    """Replace invalid bytes with a placeholder, for a library that accepts only valid text."""
    return content.decode(errors=_ERROR_HANDLER).replace(_INVALID_BYTE, _PLACEHOLDER)


def unmask_invalid_bytes(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring(cells, _PLACEHOLDER.encode(), b"\xff")


class TextCoding(NamedTuple):
    encoding: str
    line_end: str = "\n"

    def to_utf8(self, content: bytes) -> bytes:
        if self.encoding != "utf-8":
            content = content.decode(self.encoding, _ERROR_HANDLER).encode(errors="surrogateescape")
        return content.removeprefix(codecs.BOM_UTF8)


class TextFile:
    def __init__(self, file: InputFile, coding: TextCoding) -> None:
        self.file = file
        self.coding = coding
        self.fits_in_head = False

    @classmethod
    def from_file(cls, file: InputFile, options: InputOptions) -> "TextFile":
        prefix = cls(file, TextCoding("utf-8")).read_bytes(0, _ENCODING_SAMPLE_BYTES)
        if prefix.startswith(_ARCHIVE_MAGIC) or prefix[257:262] == b"ustar":
            hint = "Unpack it, save it as text, or give it its own suffix."
            raise UserError(f"{file.name} is an archive or an office document, not text. {hint}")
        encoding = options.encoding or detect_encoding([prefix], file.name)
        text = cls(file, TextCoding(encoding, "\r" if b"\n" not in prefix and b"\r" in prefix else "\n"))
        if len(prefix) < HEAD_BYTES:
            text.fits_in_head = True
            text.head = b"".join(text.iter_lines([prefix], starts_file=True))
        return text

    @functools.cached_property
    def head(self) -> bytes:
        return next(self.iter_chunks(0, self.file.size, HEAD_BYTES), b"")

    def iter_chunks(self, start: int, end: int, block_bytes: int | None = None) -> Iterator[bytes]:
        """Yield chunks of complete lines. `start` and `end` are offsets of line starts, or the file's bounds."""
        return self.iter_lines(self._iter_blocks(start, end, block_bytes or thresholds.BATCH_BYTES), start == 0)

    def iter_lines(self, blocks: Iterable[bytes], starts_file: bool) -> Iterator[bytes]:
        if self.coding.encoding != "utf-8":
            texts = codecs.iterdecode(blocks, self.coding.encoding, _ERROR_HANDLER)
            blocks = (text.encode(errors="surrogateescape") for text in texts)
        partial_line: list[bytes | memoryview] = []
        for block in blocks:
            block = block.removeprefix(codecs.BOM_UTF8) if starts_file else block
            block = block.replace(b"\r", b"\n") if self.coding.line_end == "\r" else block
            starts_file = False
            if lines_end := block.rfind(b"\n") + 1:
                yield b"".join([*partial_line, memoryview(block)[:lines_end]])
                partial_line = []
            partial_line.append(block[lines_end:])
            if sum(map(len, partial_line)) > MAX_LINE_BYTES:
                raise make_size_error(f"A line of {self.file.name}")
        if last_line := b"".join(partial_line).removesuffix(b"\x1a"):  # DOS's end-of-file mark
            yield last_line + b"\n"

    def find_line_start(self, offset: int) -> int:
        """Return the offset of the first line that starts at or after `offset`."""
        block_start = offset - 1
        for block in self._iter_blocks(block_start, self.file.size, HEAD_BYTES):
            if (index := block.find(b"\n")) >= 0:
                return block_start + index + 1
            block_start += len(block)
        return self.file.size

    def read_bytes(self, start: int, max_bytes: int) -> bytes:
        return next(self._iter_blocks(start, self.file.size, max_bytes), b"")

    def _iter_blocks(self, start: int, end: int, block_bytes: int) -> Iterator[bytes]:
        with open_decompressed(self.file.location.open(), self.file.compression) as stream:
            if self.file.compression:
                yield from iter(lambda: stream.read(block_bytes), b"")
            else:
                stream.seek(start)
                yield from (stream.read(min(block_bytes, end - offset)) for offset in range(start, end, block_bytes))


class LineChunks(NamedTuple):
    """Consecutive records of a file, as chunks of complete UTF-8 lines."""

    file_name: str
    chunks: Iterable[bytes]
    starts_file: bool = True
    ends_file: bool = False


@dataclasses.dataclass(frozen=True)
class TextReader(Reader):
    coding: TextCoding

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"text": {"encoding": self.coding.encoding, "line_end": self.coding.line_end}}


@dataclasses.dataclass(frozen=True)
class LineReader(TextReader):
    """A format whose records end at line ends, so that a large file can be split into ranges."""

    skips_bad_rows: bool

    @abstractmethod
    def parse(self, segment: LineChunks, columns: Sequence[str]) -> Iterator[RowBatch]: ...

    def is_splittable(self, file: InputFile) -> bool:
        # To find a line from any offset, the byte of a line feed must have no other meaning.
        is_stateful = self.coding.encoding.startswith(("iso2022", "hz", "utf-7"))
        return not is_stateful and self.coding.line_end.encode(self.coding.encoding) == b"\n" and not file.compression

    def has_single_line_records(self, file: InputFile) -> bool:
        return True

    def find_record_start(self, text: TextFile, offset: int) -> int:
        return text.find_line_start(offset)

    def read(self, file_range: FileRange, columns: Sequence[str]) -> Iterator[RowBatch]:
        text = TextFile(file_range.file, self.coding)
        start, end = (self._align_offset(text, offset) for offset in (file_range.start, file_range.end))
        if start < end:
            segment = LineChunks(text.file.name, text.iter_chunks(start, end), start == 0, end == text.file.size)
            yield from self.parse(segment, columns)

    def handle_bad_line(self, file_name: str, line: bytes, problem: str) -> None:
        if not self.skips_bad_rows:
            excerpt = truncate_text(line.decode(errors="replace").strip())
            hint = "Fix it, or drop such lines with --skip-bad-rows."
            raise UserError(f'{file_name} has a line that {problem}: "{excerpt}". {hint}')

    def _align_offset(self, text: TextFile, offset: int) -> int:
        tail_start = text.file.size - TAIL_BYTES
        start = self.find_record_start(text, offset) if 0 < offset < tail_start else offset
        return start if start == 0 or start < tail_start else text.file.size
