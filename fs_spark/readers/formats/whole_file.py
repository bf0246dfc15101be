"""Files that are one document each."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Self

import pyarrow as pa

from fs_spark.readers.formats.base import FileRange, Reader, RowBatch
from fs_spark.readers.formats.text_file import MAX_LINE_BYTES, TextCoding
from fs_spark.readers.listing.input_file import InputFile, make_size_error
from fs_spark.readers.options import InputOptions
from fs_spark.storage import map_concurrently, translate_read_errors
from fs_spark.storage.decoding import detect_encoding
from fs_spark.utils.arrays import pack_bytes
from fs_spark.utils.errors import UserError

_ENCODING_SAMPLE_FILES = 64
_ENCODING_SAMPLE_BYTES = 2_000


@dataclasses.dataclass(frozen=True)
class DocumentReader(Reader):
    format = "documents"
    encoding: str
    is_encoding_explicit: bool

    @classmethod
    def from_files(cls, files: Sequence[InputFile], options: InputOptions) -> Self:
        """Detect one encoding for all `files`, because a single file is often too short for detection."""
        if options.encoding:
            return cls(("text",), options.encoding, True)

        def read_head(file: InputFile) -> bytes:
            with translate_read_errors(file.name):
                return file.read_head(_ENCODING_SAMPLE_BYTES)

        heads = map_concurrently(read_head, files[:: max(1, len(files) // _ENCODING_SAMPLE_FILES)])
        return cls(("text",), detect_encoding(heads, f"{files[0].name} and the files like it"), False)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"encoding": self.encoding}

    def read(self, file_range: FileRange, columns: Sequence[str]) -> Iterator[RowBatch]:
        yield RowBatch(pa.table({"text": self.read_texts([file_range.file])}))

    def read_texts(self, files: Sequence[InputFile]) -> pa.Array:
        return pack_bytes(map(self._read_text, files)).to_arrow()

    def _read_text(self, file: InputFile) -> bytes:
        if file.size > MAX_LINE_BYTES:
            raise make_size_error(file.name)
        with translate_read_errors(file.name):
            content = file.read_head(MAX_LINE_BYTES) if file.compression else file.location.read()
            text = TextCoding(self.encoding).to_utf8(content)
        if self.encoding != "utf-8" and not self.is_encoding_explicit and _is_clearly_utf8(content):
            hint = "Save them all in one encoding."
            raise UserError(f"{file.name} is in UTF-8, and other files are in {self.encoding}. {hint}")
        return text


def _is_clearly_utf8(content: bytes) -> bool:
    """UTF-8 is often valid GB18030, but GB18030 is valid UTF-8 only for a character or two."""
    try:
        return len(content) - len(content.decode()) >= 8
    except UnicodeDecodeError:
        return False
