"""Caches arrays that are slow to build (machine code, compiled dictionaries), keyed by a hash of their inputs."""

import contextlib
import hashlib
import io
import logging
import mmap
import os
import re
import stat
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import xxhash
from numpy.lib import format as npy
from numpy.typing import NDArray

log = logging.getLogger("fs_spark")

Arrays = Sequence[NDArray[Any]]
_PACKED_DIRECTORY = Path(sys.prefix, "share", "fs-spark")  # A packed environment includes a warm cache here.
_ALIGNMENT = 64
_CHECKSUM_BYTES = 16
MAX_CACHE_BYTES = 500 << 20
_MAX_IDLE_SECONDS = 60 * 86_400
_ENTRY_PATTERN = r"(fs_spark\..+|characters|dictionary|tags)-[0-9a-f]{32}(\.[0-9a-f]{8})?"
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH
# Dictionaries are about 15 MB each, and users supply any number of them. The other entries are fixed by the code.
_EVICTABLE_PREFIXES = ("dictionary-", "tags-")
MAX_LOADED_DICTIONARIES = 6

_entries: dict[str, Arrays] = {}  # from the least to the most recently used
# Kernels load under this lock too. Building a dictionary calls kernels, so two locks could deadlock.
lock = threading.RLock()
if sys.platform != "win32":
    # fork() waits for a build in another thread. The child would otherwise inherit a lock that nothing releases.
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def compute_digest(*sources: str | bytes) -> str:
    digests = (hashlib.sha256(source.encode() if isinstance(source, str) else source).digest() for source in sources)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:32]


def read_source(module_name: str) -> bytes:
    module: Any = sys.modules[module_name]
    return bytes(module.__loader__.get_data(module.__file__))


def get_or_build(name: str, build: Callable[[], Arrays]) -> Arrays:
    """Return the entry `name` from memory or from disk, or else call `build` and cache the result."""

    def load_entry() -> Arrays:
        path = get_directory() / name
        return _read_entry(path) or _read_entry(_PACKED_DIRECTORY / name) or _write_entry(path, build())

    return get_or_load(name, load_entry)


def get_or_load(name: str, load: Callable[[], Arrays]) -> Arrays:
    """Return the entry `name` from memory, or else from `load`. Release the least recently used dictionaries."""
    with lock:
        if name in _entries:
            arrays = _entries[name] = _entries.pop(name)
            return arrays
        arrays = _entries[name] = load()
        for evicted_name in list(filter(is_evictable, _entries))[:-MAX_LOADED_DICTIONARIES]:
            del _entries[evicted_name]
        return arrays


def is_evictable(name: str) -> bool:
    return name.startswith(_EVICTABLE_PREFIXES)


def get_entry_path(name: str) -> Path | None:
    """Return the path of an entry that another program writes and verifies, or None if other users could modify it."""
    path = get_directory() / name
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(path.parent.stat()) and os.access(path.parent, os.W_OK):
            if path.exists():
                os.utime(path)
            return path if not path.exists() or _is_private(path.stat()) else None
    return None


def get_directory() -> Path:
    return Path(os.environ.get("FS_SPARK_CACHE") or platformdirs.user_cache_dir("fs-spark"))


def get_entries() -> dict[str, Arrays]:
    """Return the entries loaded in this process, for a driver to broadcast to its executors."""
    with lock:
        return dict(_entries)


def export_entries(directory: Path) -> None:
    """Write the entries loaded in this process to `directory`, which can then serve as a cache."""
    for name, arrays in get_entries().items():
        _write_entry(directory / name, arrays)
        if not (directory / name).exists():
            raise OSError(f"Cannot write the cache entry {directory / name}.")


def _read_entry(path: Path) -> Arrays | None:
    """Read .npy arrays: their count, the arrays, and then a checksum. A corrupt file is a cache miss."""
    try:
        with path.open("rb") as file:
            if not all(map(_is_private, (os.fstat(file.fileno()), path.parent.stat()))):
                log.warning("Ignoring %s, since another user could have written it.", path)
                return None
            mapped_file: Any = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError):
        return None
    if xxhash.xxh3_64_hexdigest(memoryview(mapped_file)[:-_CHECKSUM_BYTES]).encode() != mapped_file[-_CHECKSUM_BYTES:]:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # Eviction uses the modification time as the time of last use.
    return [_read_array(mapped_file) for _ in range(_read_array(mapped_file)[0])]


def _is_private(status: os.stat_result) -> bool:
    """Return whether only this user, or root, can write to the file. Windows has no such owners and modes."""
    return not hasattr(os, "geteuid") or (status.st_uid in (0, os.geteuid()) and not status.st_mode & _OTHERS_WRITE)


def _read_array(mapped_file: Any) -> NDArray[Any]:
    npy.read_magic(mapped_file)
    shape, _, dtype = npy.read_array_header_1_0(mapped_file)
    array: NDArray[Any] = np.frombuffer(mapped_file, dtype, int(np.prod(shape)), mapped_file.tell()).reshape(shape)
    mapped_file.seek(array.nbytes + -array.nbytes % _ALIGNMENT, os.SEEK_CUR)
    return array.copy()  # numpy allocates huge pages, which make dictionary lookups faster.


def _write_entry(path: Path, arrays: Arrays) -> Arrays:
    content = io.BytesIO()
    for array in [np.array([len(arrays)]), *arrays]:
        npy.write_array(content, array, version=(1, 0), allow_pickle=False)
        content.write(bytes(-array.nbytes % _ALIGNMENT))
    content.write(xxhash.xxh3_64_hexdigest(content.getvalue()).encode())
    temp_path = path.with_name(f"{path.name}.{os.urandom(4).hex()}")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(path.parent.stat()):
            temp_path.touch(mode=0o644, exist_ok=False)
            temp_path.write_bytes(content.getbuffer())
            temp_path.replace(path)
            _evict_entries(path.parent)
    except OSError as error:  # With no writable cache the job still runs; the next one builds again.
        log.debug("Cannot cache %s: %s", path, error)
        with contextlib.suppress(OSError):
            temp_path.unlink()
    return arrays


def _evict_entries(directory: Path) -> None:
    """Remove the least recently used entries above the size or idle limit. Ignore other files in `directory`."""
    entries = [(path.stat(), path) for path in directory.iterdir() if re.fullmatch(_ENTRY_PATTERN, path.name)]
    total_bytes = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total_bytes += status.st_size
        if total_bytes > MAX_CACHE_BYTES or time.time() - status.st_mtime > _MAX_IDLE_SECONDS:
            with contextlib.suppress(OSError):  # Windows cannot delete a file that a process has mapped.
                path.unlink()
