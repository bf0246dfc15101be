"""The local file system."""

import contextlib
import ctypes
import dataclasses
import errno
import os
import shutil
import stat
import sys
from pathlib import Path
from typing import Self

import pyarrow as pa

from fs_spark.storage import windows
from fs_spark.storage.concurrency import map_concurrently
from fs_spark.storage.paths import FileStatus, StoragePath, decode_uri_path, get_scheme
from fs_spark.storage.windows import IS_WINDOWS, retry_while_in_use

_RENAME_EXCHANGE = 2  # also RENAME_SWAP on macOS
_AT_FDCWD = -100


@dataclasses.dataclass(frozen=True)
class LocalPath(StoragePath):
    """`path` has forward slashes on Windows too, as in C:/data or //server/share/data."""

    ignores_case = IS_WINDOWS

    @classmethod
    def from_string(cls, location: str) -> Self:
        if get_scheme(location) == "file":
            location = windows.uri_to_path(location) if IS_WINDOWS else _uri_to_path(location)
        # Unlike pathlib, abspath uses each drive's working directory, and drops trailing dots, as Windows does.
        return cls(_to_forward_slashes(os.path.abspath(Path(location).expanduser())))  # noqa: PTH100

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.path.rstrip('/')}/{name}")  # a third of the cost of dataclasses.replace

    @property
    def parent(self) -> Self:
        return type(self)(os.path.dirname(self.path))  # noqa: PTH120 (it stops at a drive or share, and keeps slashes)

    @property
    def uri(self) -> str:
        if IS_WINDOWS:
            return f"file:{self.path}" if self.path.startswith("//") else f"file:///{self.path}"
        return f"file://{self.path}"

    @property
    def _native_path(self) -> str:
        return windows.add_long_prefix(self.path) if IS_WINDOWS else self.path

    def resolve(self) -> Self:
        return type(self)(_to_forward_slashes(os.path.realpath(self._native_path)))

    def open(self) -> pa.NativeFile:
        return pa.OSFile(os.fsencode(self._native_path))

    def read(self) -> bytes:
        with open(self._native_path, "rb", buffering=0) as file:  # noqa: PTH123 (pathlib doubles the cost of a small file)
            return file.read()

    def get_status(self) -> FileStatus | None:
        try:
            return _to_status(self.name, Path(self._native_path).stat())
        except OSError as error:
            if _is_missing(error):
                return None
            raise

    def list_directory(self) -> list[FileStatus]:
        try:
            children = list(os.scandir(self._native_path))
        except OSError as error:
            if _is_missing(error):
                return []
            raise
        return list(filter(None, map_concurrently(self._get_child_status, children)))

    def _get_child_status(self, child: os.DirEntry[str]) -> FileStatus | None:
        try:  # On Windows, the size and time in a directory listing can be stale, so stat the file.
            return _to_status(child.name, os.stat((self / child.name)._native_path))  # noqa: PTH116
        except FileNotFoundError:  # removed since the listing, or a broken link, which a read will report
            return FileStatus(child.name, False, 1, 0) if child.is_symlink() else None

    def write(self, content: bytes | pa.Buffer) -> None:
        self.parent.make_directory()
        self.parent.add_file(self.name, content)

    def make_directory(self) -> None:
        Path(self._native_path).mkdir(parents=True, exist_ok=True)

    def add_file(self, name: str, content: bytes | pa.Buffer) -> None:
        temp_file = Path((self / f".{os.urandom(8).hex()}.draft")._native_path)
        try:
            with temp_file.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            retry_while_in_use(lambda: temp_file.replace((self / name)._native_path))
        finally:
            temp_file.unlink(missing_ok=True)

    def remove(self) -> None:
        path = Path(self._native_path)
        if not path.is_dir():
            retry_while_in_use(lambda: path.unlink(missing_ok=True))
            return
        shutil.rmtree(path, ignore_errors=True)
        if IS_WINDOWS and path.exists():
            with contextlib.suppress(OSError):
                windows.make_writable(path)
                retry_while_in_use(lambda: shutil.rmtree(path))

    def move_to(self, target: Self) -> None:
        if IS_WINDOWS and target.get_status():  # Windows may raise the same error as for a file in use.
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), target.path)
        retry_while_in_use(lambda: Path(self._native_path).rename(target._native_path))

    def exchange(self, other_path: Self) -> bool:
        if IS_WINDOWS:
            return False
        source, target = os.fsencode(self.path), os.fsencode(other_path.path)
        libc = ctypes.CDLL(None)
        if hasattr(libc, "renamex_np"):
            return bool(libc.renamex_np(source, target, _RENAME_EXCHANGE) == 0)
        is_supported = sys.platform == "linux" and hasattr(libc, "renameat2")
        return is_supported and libc.renameat2(_AT_FDCWD, source, _AT_FDCWD, target, _RENAME_EXCHANGE) == 0

    def link_to(self, target: Self) -> bool:
        if IS_WINDOWS:  # An open file cannot be unlinked there, so a commit must rename it, which it can roll back.
            return False
        try:
            if Path(self.path).is_dir():
                shutil.copytree(self.path, target.path, copy_function=os.link)
            else:
                os.link(self.path, target.path)
        except OSError:
            return False
        return True


def _uri_to_path(uri: str) -> str:
    return decode_uri_path("/" + uri.partition(":")[2].removeprefix("//localhost").lstrip("/"))


def _to_forward_slashes(path: str) -> str:
    return windows.remove_long_prefix(Path(path).as_posix()) if IS_WINDOWS else path


def _is_missing(error: OSError) -> bool:
    return isinstance(error, FileNotFoundError | NotADirectoryError) or windows.is_invalid_name(error)


def _to_status(name: str, status: os.stat_result) -> FileStatus:
    return FileStatus(name, stat.S_ISDIR(status.st_mode), status.st_size, status.st_mtime)
