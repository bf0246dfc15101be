"""Hadoop file systems, through the driver's JVM. Executors read these files through Spark instead."""

import contextlib
import dataclasses
import io
from collections.abc import Iterator
from typing import Any, Self

import pyarrow as pa
from py4j.protocol import Py4JJavaError

from fs_spark.storage.concurrency import map_concurrently
from fs_spark.storage.paths import FileStatus, StoragePath
from fs_spark.utils.errors import get_first_line

_MAX_TRANSFER_BYTES = 8 << 20


@dataclasses.dataclass(frozen=True)
class HadoopPath(StoragePath):
    opens_on_executors = False

    fs: Any = dataclasses.field(repr=False, compare=False)
    # Cached, since a class lookup costs one JVM call for each component of its name.
    path_class: Any = dataclasses.field(repr=False, compare=False)

    @classmethod
    def from_string(cls, location: str, jvm: Any, hadoop_conf: Any) -> Self:
        with _translate_errors():
            path_class = jvm.org.apache.hadoop.fs.Path
            path = path_class(location)
            fs = path.getFileSystem(hadoop_conf)
            return cls(fs.makeQualified(path).toString(), fs, path_class)

    @property
    def _path(self) -> Any:
        return self.path_class(f"{self.path.rstrip('/')}/")  # Hadoop rejects a root with no slash: hdfs://HOST.

    def open(self) -> pa.NativeFile:
        with _translate_errors():
            stream = _InputStream(self.fs.open(self._path), self.fs.getFileStatus(self._path).getLen())
        return pa.PythonFile(io.BufferedReader(stream), "r")

    def get_status(self) -> FileStatus | None:
        with _translate_errors():
            return _to_status(self.fs.getFileStatus(self._path)) if self.fs.exists(self._path) else None

    def list_directory(self) -> list[FileStatus]:
        status = self.get_status()
        if not (status and status.is_directory):
            return []
        with _translate_errors():
            statuses = self.fs.listStatus(self._path)
            return map_concurrently(lambda index: _to_status(statuses[index]), range(len(statuses)))

    def write(self, content: bytes | pa.Buffer) -> None:
        temp_file = self.parent / f".{self.name}.draft"
        view = memoryview(content)
        with _translate_errors(), contextlib.closing(self.fs.create(temp_file._path, True)) as stream:
            for start in range(0, len(view), _MAX_TRANSFER_BYTES):
                stream.write(bytes(view[start : start + _MAX_TRANSFER_BYTES]))
        self.remove()
        temp_file._rename(self)

    def make_directory(self) -> None:
        with _translate_errors():
            self.fs.mkdirs(self._path)

    def remove(self) -> None:
        with _translate_errors():
            self.fs.delete(self._path, True)

    def move_to(self, target: Self) -> None:
        # Some S3 stores still list a removed directory for minutes, and Hadoop then cannot rename onto it.
        if (status := target.get_status()) and status.is_directory:
            target._remove_empty_tree()
        self._rename(target)

    def _remove_empty_tree(self) -> None:
        """Remove this directory tree. Raise OSError if it contains a file."""
        for status in self.list_directory():
            if status.is_directory:
                (self / status.name)._remove_empty_tree()
        with _translate_errors():
            self.fs.mkdirs(self._path)  # Hadoop deletes only a directory that it can find.
            self.fs.delete(self._path, False)

    def _rename(self, target: Self) -> None:
        with _translate_errors():
            if not self.fs.rename(self._path, target._path):
                raise OSError(f"cannot rename {self.path} to {target.path}")


class _InputStream(io.RawIOBase):
    def __init__(self, stream: Any, size_bytes: int) -> None:
        self._stream = stream
        self._size_bytes = size_bytes
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size_bytes)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size_bytes:
            return 0
        with _translate_errors():
            self._stream.seek(self._position)
            data = self._stream.readNBytes(min(len(buffer), _MAX_TRANSFER_BYTES))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        if not self.closed:
            self._stream.close()
        super().close()


def _to_status(status: Any) -> FileStatus:
    modified_time = status.getModificationTime() / 1000
    return FileStatus(status.getPath().getName(), status.isDirectory(), status.getLen(), modified_time)


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except Py4JJavaError as error:
        raise OSError(error.java_exception.toString()) from None
    except Exception as error:
        if not hasattr(error, "getErrorClass"):  # Spark SQL wraps some Java errors in its own, which have this.
            raise
        raise OSError(get_first_line(error)) from None
