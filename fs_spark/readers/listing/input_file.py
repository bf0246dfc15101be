"""One input file, as the read plan records it, and the size limits of its contents."""

from collections.abc import Mapping
from typing import NamedTuple

from fs_spark.storage import FileStatus, ReadableFile
from fs_spark.storage.decoding import open_decompressed
from fs_spark.utils.errors import UserError

COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd"}
PATH_COLUMNS = ("file", "folder", "suffix")
MAX_DOCUMENT_BYTES = 64 << 20
MAX_COLUMNS = 16_384


class InputFile(NamedTuple):
    location: ReadableFile
    name: str  # for messages and document ids
    size: int
    modified: float | None  # None for a file that a table's log lists, which is immutable
    suffix: str  # in lower case, and before that of any compression
    compression: str | None
    fields: Mapping[str, str]  # column values from its directory names
    plan_index: int = 0  # its index in the read plan

    @classmethod
    def from_status(
        cls, name: str, location: ReadableFile, status: FileStatus, fields: Mapping[str, str]
    ) -> "InputFile":
        suffix = _get_suffix(status.name)
        if compression := COMPRESSIONS.get(suffix):
            suffix = _get_suffix(status.name[: -len(suffix)])
        return cls(location, name, status.size_bytes, status.modified_time, suffix, compression, fields)

    @property
    def directory(self) -> str:
        return self.location.path.rpartition("/")[0]

    @property
    def path_columns(self) -> dict[str, str]:
        *_, directory, name = ["", *self.location.path.split("/")]
        name = name.rpartition(".")[0] if self.compression else name
        stem = name[: len(name) - len(self.suffix)]
        return dict(zip(PATH_COLUMNS, (stem, directory, name[len(stem) + 1 :]), strict=True))

    def read_head(self, max_bytes: int) -> bytes:
        with open_decompressed(self.location.open(), self.compression) as stream:
            return bytes(stream.read(max_bytes if self.compression else min(max_bytes, self.size)))


def _get_suffix(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return (dot + suffix).lower() if stem and suffix.isalnum() and not suffix.isdigit() and len(suffix) <= 12 else ""


def make_size_error(document: str) -> UserError:
    return UserError(f"{document} is over {MAX_DOCUMENT_BYTES >> 20} MiB, the limit for one document. Split it.")
