"""The hidden staging, lock and marker files of the commit protocol, inside the target or in its parent."""

import contextlib
import dataclasses
import os
import random
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from fs_spark.storage import FileStatus, StoragePath
from fs_spark.utils.strings import compute_checksum

PROBE = ".probe"
SUCCESS = "_SUCCESS"
LEASE_SECONDS = 20.0  # A lock that has not been renewed for this long has expired.
LOCK_TIMEOUT_SECONDS = 600.0
_MAX_JOB_SECONDS = 7 * 86_400  # No job runs this long, so another machine's staging directory is then removed.


def _compute_host_id() -> str:
    """Identify the scope in which a PID is valid. Containers and cloned machines may share a host name."""
    scope = [socket.gethostname()]
    with contextlib.suppress(OSError):  # Only Linux has these.
        scope.append(str(Path("/proc/self/ns/pid").readlink()))
        scope.append(Path("/proc/sys/kernel/random/boot_id").read_text())
    return compute_checksum("\n".join(scope).encode())


_HOST_ID = _compute_host_id()
_NO_HOST = "released"


def is_owner_alive(name: str) -> bool | None:
    """Return whether the job that named a unique path still runs, or None if it ran in another PID namespace."""
    _, host, pid, _ = name.rsplit("-", 3)
    if host == _NO_HOST:
        return False
    if host != _HOST_ID:
        return None
    try:  # A killed process keeps its PID until its parent reaps it.
        return bool(psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE)
    except (psutil.NoSuchProcess, psutil.AccessDenied) as error:
        return isinstance(error, psutil.AccessDenied)


@dataclasses.dataclass(frozen=True)
class Workspace:
    target: StoragePath
    is_inside: bool = False

    @classmethod
    def list_for(cls, target: StoragePath) -> list["Workspace"]:
        return [cls(target), cls(target, is_inside=True)]

    @property
    def directory(self) -> StoragePath:
        return self.target if self.is_inside else self.target.parent

    @property
    def previous(self) -> StoragePath:
        """The backup of the previous run while it is being replaced."""
        return self.directory / f".{self._prefix}.previous"

    @property
    def pending(self) -> StoragePath:
        """The new run, while the previous one is split between the target and `previous`."""
        return self.directory / f".{self._prefix}.pending"

    @property
    def unfinished(self) -> StoragePath:
        """The marker file. While it exists, the target may contain a partial run."""
        return self.directory / f".{self._prefix}.unfinished"

    @property
    def _prefix(self) -> str:
        """Names inside the target omit its name, which differs between the mounts of one volume."""
        return "fs-spark" if self.is_inside else self.target.name

    def make_unique_path(self, purpose: str, has_owner: bool = True) -> StoragePath:
        owner = f"{_HOST_ID}-{os.getpid()}" if has_owner else f"{_NO_HOST}-0"
        return self.directory / f".{self._prefix[:40]}.{purpose}-{owner}-{os.urandom(4).hex()}"

    def is_reserved(self, name: str) -> bool:
        """Return whether a child of `directory` belongs to the commit protocol or the file system, not to a run."""
        fixed_names = (self.previous.name, self.pending.name, self.unfinished.name, "lost+found")
        is_temporary = name.startswith(".") and name.endswith(".draft")  # a lock or marker that is being written
        return name in fixed_names or is_temporary or self._has_purpose(name, "staging|lock|checkpoint")

    def remove_abandoned(self) -> None:
        """Remove the files of killed jobs: immediately if they ran in this PID namespace, otherwise after a week."""
        with contextlib.suppress(OSError):
            if self.unfinished.get_status() and (self.target / SUCCESS).get_status():
                self.unfinished.remove()
            for entry in self.list_entries("staging|lock"):
                start_status = (self.directory / entry.name / PROBE).get_status() or entry
                is_abandoned = 0 < start_status.modified_time < time.time() - _MAX_JOB_SECONDS
                if is_abandoned or is_owner_alive(entry.name) is False:
                    (self.directory / entry.name).remove()

    @contextlib.contextmanager
    def lock(self) -> Iterator[Callable[[], None]]:
        """Acquire the lock and renew its lease until the context exits. Yield a function that verifies the lease."""
        lock_file = self._acquire()
        finished = threading.Event()
        mutex = threading.Lock()

        def renew_lease() -> None:
            nonlocal lock_file
            while not finished.wait(LEASE_SECONDS / 5):
                with mutex, contextlib.suppress(OSError):
                    new_file = self.make_unique_path("lock")
                    new_file.write(b"")
                    if not lock_file.get_status():  # Another job has taken the expired lease.
                        new_file.remove()
                        return
                    old_file, lock_file = lock_file, new_file
                    old_file.remove()

        def verify_lease() -> None:
            with mutex:
                if not lock_file.get_status():
                    problem = f"The lease on {self.target.path} was not renewed within {LEASE_SECONDS:g} s"
                    raise TimeoutError(f"{problem}, and another job acquired it. Run the job again.")

        renewer = threading.Thread(target=renew_lease, daemon=True)
        renewer.start()
        try:
            yield verify_lease
        finally:
            finished.set()
            renewer.join()
            lock_file.remove()

    def _acquire(self) -> StoragePath:
        """Write a lock file, then list the others. Of two concurrent jobs, at least one sees the other's file."""
        deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
        while True:
            lock_file = self.make_unique_path("lock")
            lock_file.write(b"")
            # Ages use the file system's clock, since the machines' clocks may differ.
            lock_times = {entry.name: entry.modified_time for entry in self.list_entries("lock")}
            now = lock_times.pop(lock_file.name)
            if all(now - lock_time > LEASE_SECONDS for lock_time in lock_times.values()):
                for name in lock_times:
                    (self.directory / name).remove()
                return lock_file
            lock_file.remove()
            if time.monotonic() > deadline:
                raise TimeoutError(f"Another job is still writing to {self.target.path}. Try again later.")
            time.sleep(random.uniform(0.02, 0.1) * LEASE_SECONDS)

    def list_entries(self, purposes: str) -> list[FileStatus]:
        return [entry for entry in self.directory.list_directory() if self._has_purpose(entry.name, purposes)]

    def _has_purpose(self, name: str, purposes: str) -> bool:
        return re.fullmatch(rf"\.{re.escape(self._prefix[:40])}\.({purposes})-\w+-\d+-\w+", name) is not None
