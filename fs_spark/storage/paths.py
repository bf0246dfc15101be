"""The file system interface, and URI helpers."""

import dataclasses
import os
import re
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self
from urllib.parse import unquote

import pyarrow as pa


class FileStatus(NamedTuple):
    name: str
    is_directory: bool
    size_bytes: int
    modified_time: float


@dataclasses.dataclass(frozen=True)
class ReadableFile(ABC):
    opens_on_executors: ClassVar[bool] = True  # False if only Spark's driver can open it

    path: str

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @abstractmethod
    def open(self) -> pa.NativeFile:
        """Open the file for random-access reading."""

    def read(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())


@dataclasses.dataclass(frozen=True)
class MemoryFile(ReadableFile):
    """A file whose content Spark has already read into this task's memory."""

    content: bytes | pa.Buffer

    def open(self) -> pa.NativeFile:
        return pa.BufferReader(self.content)


@dataclasses.dataclass(frozen=True)
class StoragePath(ReadableFile):
    """A file or directory, which need not exist. `path` is absolute, and a URI unless it is local."""

    ignores_case: ClassVar[bool] = False

    def __truediv__(self, name: str) -> Self:
        return dataclasses.replace(self, path=f"{self.path.rstrip('/')}/{name}")

    @property
    def parent(self) -> Self:
        return dataclasses.replace(self, path=self.path.rpartition("/")[0] or "/")

    def contains(self, other_path: "StoragePath") -> bool:
        return (other_path.resolve().path + "/").startswith(self.resolve().path.rstrip("/") + "/")

    def resolve(self) -> Self:
        return self

    @property
    def is_object_store(self) -> bool:
        """Whether directories are only key prefixes, which have no attributes of their own."""
        return get_scheme(self.path) in ("s3", "s3a", "gs")

    @property
    def uri(self) -> str:
        """The location in the form that Spark's readers and writers accept."""
        return self.path

    @abstractmethod
    def get_status(self) -> FileStatus | None: ...

    @abstractmethod
    def list_directory(self) -> list[FileStatus]:
        """List the direct children, or nothing if the directory does not exist."""

    @abstractmethod
    def write(self, content: bytes | pa.Buffer) -> None:
        """Write the file atomically, creating its parent directories."""

    def make_directory(self) -> None:
        """Create the directory and its parents. An object store has no directories to create."""

    def add_file(self, name: str, content: bytes | pa.Buffer) -> None:
        """Write a file in this directory, without recreating the directory if it has been removed."""
        (self / name).write(content)

    @abstractmethod
    def remove(self) -> None:
        """Remove the file or directory tree, if it exists."""

    @abstractmethod
    def move_to(self, target: Self) -> None:
        """Move a file or directory to `target`, which must not exist."""

    def exchange(self, other_path: Self) -> bool:
        """Atomically swap this path with `other_path`. Return False if that is unsupported, or either is missing."""
        return False

    def link_to(self, target: Self) -> bool:
        """Hard-link this file or directory tree at `target`. Return False if the file system cannot."""
        return False


def get_scheme(location: str) -> str:
    match = re.match(r"([A-Za-z][\w+.-]+):/", location)
    return match[1].lower() if match else ""


def decode_uri_path(path: str) -> str:
    """Percent-decode the path of a file URI, unless it exists literally: Hadoop's URIs are not encoded."""
    encoded_prefix = re.match(r"[^%]*%[^/\\]*", path)
    if encoded_prefix and os.path.lexists(encoded_prefix[0]):
        return path
    return unquote(path, errors="surrogateescape")


def redact_uri(location: str) -> str:
    """Remove the credentials and query from a URI. Text after a port is a path, even if it contains "@"."""
    return re.sub(r"(?<=://)[^/@]*:(?!\d+/)[^@]*@|\?\w+=.*", "", location) if get_scheme(location) else location


def redact_uris(value: Any) -> Any:
    """Apply `redact_uri` to an option value, which is one location, a sequence of them, or None."""
    return redact_uri(value) if isinstance(value, str) else value and tuple(map(redact_uri, value))
