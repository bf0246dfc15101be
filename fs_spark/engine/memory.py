"""Bounds an in-process job's memory: spills values to memory-mapped files, and fails before the system kills it."""

import mmap
import pickle
import struct
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

import psutil
import pyarrow as pa

_MAX_MEMORY_FRACTION = 0.9  # The remainder is reserved for running tasks.
_MIN_CHECKED_BYTES = 100 << 20
_CGROUP_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
T = TypeVar("T")
_ALIGNMENT = 64


class MemoryGuard:
    def __init__(self) -> None:
        self._initial_bytes = _get_private_bytes()

    def check_usage(self) -> None:
        used_bytes = _get_private_bytes() - self._initial_bytes
        if used_bytes <= _MIN_CHECKED_BYTES:
            return
        max_bytes = used_bytes + get_free_bytes()
        if used_bytes > _MAX_MEMORY_FRACTION * max_bytes:
            raise MemoryError(f"This job uses {used_bytes / 1e9:.1f} of the {max_bytes / 1e9:.1f} GB that were free.")


def get_free_bytes() -> int:
    limits = (path.read_text("ascii").strip() for path in map(Path, _CGROUP_LIMIT_FILES) if path.exists())
    cgroup_free_bytes = [int(limit) - _get_private_bytes() for limit in limits if limit.isdecimal()]
    return min([psutil.virtual_memory().available, *cgroup_free_bytes])


def _get_private_bytes() -> int:
    """Return this process's private memory. Pages of mapped files are excluded, since the system can evict them."""
    usage = psutil.Process().memory_info()
    # Linux reports shared memory. Windows reports private memory, including pages that were never accessed.
    return min(usage.rss - getattr(usage, "shared", 0), getattr(usage, "private", 0) or usage.rss)


def measure_bytes(value: Any) -> int:
    """Return the pickled size of `value`, without copying its arrays."""
    header, buffers = _pickle_out_of_band(value)
    return len(header) + sum(buffer.nbytes for buffer in buffers)


def spill_to_disk(value: T) -> T:
    """Return a copy of `value` whose arrays are read-only views of a temporary file, which is deleted with them."""
    if sys.platform == "win32":  # Windows cannot delete a mapped file, but deletes this one with its last handle.
        with tempfile.TemporaryFile(prefix="fs-spark-") as file:
            write_value(file, value)
            content = pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    else:
        with tempfile.NamedTemporaryFile(prefix="fs-spark-") as file:
            write_value(file, value)
            content = map_file(Path(file.name))
    return next(read_values(content))  # type: ignore[no-any-return]


def map_file(path: Path) -> pa.Buffer:
    # Python's mmap would keep a file descriptor open, and a process has a limited number.
    with pa.memory_map(str(path)) as mapped_file:
        return mapped_file.read_buffer()


def write_value(file: IO[bytes], value: Any) -> None:
    """Append `value` as aligned sections: the section count, their sizes, the pickle, and each array's buffer."""
    header, buffers = _pickle_out_of_band(value)
    sizes = [len(header), *(buffer.nbytes for buffer in buffers)]
    sections: list[bytes | memoryview] = [struct.pack("q", len(sizes)), struct.pack(f"{len(sizes)}q", *sizes), header]
    sections += buffers
    for section in sections:
        file.write(section)
        file.write(bytes(-len(section) % _ALIGNMENT))
    file.flush()


def read_values(content: pa.Buffer) -> Iterator[Any]:
    """Yield the values that `write_value` wrote. Their arrays are views of `content`."""
    offset = 0

    def read_section(size_bytes: int) -> pa.Buffer:
        nonlocal offset
        section = content.slice(offset, size_bytes)
        offset += size_bytes + -size_bytes % _ALIGNMENT
        return section

    while offset < content.size:
        [section_count] = struct.unpack("q", read_section(8))
        header, *buffers = map(read_section, struct.unpack(f"{section_count}q", read_section(8 * section_count)))
        yield pickle.loads(header, buffers=buffers)


def _pickle_out_of_band(value: Any) -> tuple[bytes, list[memoryview]]:
    buffers: list[pickle.PickleBuffer] = []
    return pickle.dumps(value, 5, buffer_callback=buffers.append), [buffer.raw() for buffer in buffers]
