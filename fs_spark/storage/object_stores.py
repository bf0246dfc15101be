"""Object stores that Arrow opens itself, so that both the in-process engine and Python executors can read them."""

import contextlib
import dataclasses
import functools
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

import pyarrow as pa
import pyarrow.fs

from fs_spark.storage.errors import is_outage
from fs_spark.storage.paths import FileStatus, StoragePath, redact_uri
from fs_spark.utils.errors import UserError


@dataclasses.dataclass(frozen=True)
class ObjectStorePath(StoragePath):
    _bucket: "_Bucket" = dataclasses.field(repr=False, compare=False)

    @classmethod
    def from_string(cls, location: str) -> Self:
        scheme, _, bucket_and_key = redact_uri(location).partition("://")
        key = bucket_and_key.partition("/")[2]
        base, separator, query = location.partition("?")
        # Omit the key, since Arrow would parse a space or "%" in it as URI syntax.
        bucket_uri = base.removesuffix(key) + separator + query if base.endswith(key) else location.removesuffix(key)
        return cls(f"{scheme}://{bucket_and_key.rstrip('/')}", _Bucket(bucket_uri))

    @property
    def store(self) -> pyarrow.fs.FileSystem:
        return self._bucket.store

    @property
    def _key(self) -> str:
        return self.path.partition("://")[2]

    def open(self) -> pa.NativeFile:
        return self.store.open_input_file(self._key)

    def get_status(self) -> FileStatus | None:
        info = self.store.get_file_info(self._key)
        return None if info.type == pyarrow.fs.FileType.NotFound else _to_status(info)

    def list_directory(self) -> list[FileStatus]:
        return list(map(_to_status, self.store.get_file_info(pyarrow.fs.FileSelector(self._key, allow_not_found=True))))

    def write(self, content: bytes | pa.Buffer) -> None:
        with self.store.open_output_stream(self._key, compression=None) as file:
            file.write(content)

    def remove(self) -> None:
        if status := self.get_status():
            with contextlib.suppress(FileNotFoundError):  # Some stores still list a directory that has no files left.
                (self.store.delete_dir if status.is_directory else self.store.delete_file)(self._key)

    def move_to(self, target: Self) -> None:
        """Copy everything before deleting anything, and delete the top-level metadata files first."""
        if (status := self.get_status()) and not status.is_directory:
            self._copy_file(target)
            self._delete_file()
            return
        self._copy_tree(target)
        for child in sorted(self.list_directory()):
            if not child.is_directory:
                (self / child.name)._delete_file()
        self.remove()

    def _copy_tree(self, target: Self) -> None:
        children = self.list_directory()
        for child in sorted(children, key=lambda child: (not child.is_directory, child.name.startswith("_"))):
            if child.is_directory:
                (self / child.name)._copy_tree(target / child.name)
            else:
                (self / child.name)._copy_file(target / child.name)

    def _copy_file(self, target: Self) -> None:
        self.store.copy_file(self._key, target._key)

    def _delete_file(self) -> None:
        self.store.delete_file(self._key)


@dataclasses.dataclass(frozen=True)
class _Bucket:
    """Connects lazily, since a path may be used only for comparison."""

    uri: str

    @functools.cached_property
    def store(self) -> pyarrow.fs.FileSystem:
        uri_parts = urlsplit(self.uri)
        settings: dict[str, Any] = dict(parse_qsl(uri_parts.query))
        try:
            if settings.pop("force_virtual_addressing", None) != "true":  # Arrow's own parser lacks this setting.
                return pyarrow.fs.FileSystem.from_uri(self.uri)[0]
            credentials = {"access_key": uri_parts.username, "secret_key": uri_parts.password}
            credentials = {name: unquote(key) for name, key in credentials.items() if key}
            return pyarrow.fs.S3FileSystem(force_virtual_addressing=True, **credentials, **settings)
        except (pa.ArrowException, OSError, TypeError) as error:
            problem = f"Cannot reach {redact_uri(self.uri)}: {str(error).replace(self.uri, '')}"
            raise (OSError if is_outage(error) else UserError)(problem) from None


def _to_status(info: pyarrow.fs.FileInfo) -> FileStatus:
    return FileStatus(info.base_name, not info.is_file, info.size or 0, (info.mtime_ns or 0) / 1e9)
