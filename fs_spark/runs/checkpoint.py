"""The hidden directory in which a job's finished shards survive a kill, until the next job claims it."""

import contextlib
import functools
import json
import threading
import time
from typing import Any, Self

from fs_spark.runs import workspace as workspaces
from fs_spark.runs.workspace import PROBE, Workspace
from fs_spark.storage import StoragePath
from fs_spark.storage.errors import is_full_disk
from fs_spark.utils.errors import RequirementError, UserError

_PURPOSE = "checkpoint"
_LEASE_FILE = ".lease"


class Checkpoint:
    """A context that owns a checkpoint directory beside `staging`. The directory is created on first use."""

    def __init__(self, target: StoragePath, staging: StoragePath) -> None:
        self._workspace = Workspace(target, is_inside=staging.parent == target)
        self._path = self._workspace.make_unique_path(_PURPOSE)
        self._finished = threading.Event()
        self._renewer = threading.Thread(target=self._renew_lease, daemon=True)

    @functools.cached_property
    def directory(self) -> StoragePath:
        """The directory of a killed job with the same target, if there is one, or else a new directory."""
        for abandoned in self._list_abandoned(waits=True):
            with contextlib.suppress(OSError):  # Another job has claimed it first.
                _remove_staging(abandoned)
                abandoned.add_file(_LEASE_FILE, b"")  # The lease must be valid as soon as the directory has its name.
                abandoned.move_to(self._path)
                break
        (self._path / PROBE).write(b"")
        self._path.add_file(_LEASE_FILE, b"")
        self._renewer.start()
        return self._path

    def write_value(self, key: str, value: Any) -> None:
        """Store the JSON `value` for a job that resumes this one."""
        self.directory.add_file(f".{key}.json", json.dumps(value).encode())

    def read_value(self, key: str) -> Any:
        file = self.directory / f".{key}.json"
        return json.loads(file.read()) if file.get_status() else None

    def validate_owned(self) -> None:
        if not (self._path / PROBE).get_status():
            problem = f"The staging directory {self._path.path} was removed while the job ran"
            raise OSError(f"{problem}, so nothing was published. Run the job again.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self._finished.set()
        with contextlib.suppress(Exception):  # The job's own result or failure is the one to report.
            if self._renewer.ident:
                self._renewer.join()
                # After a signal or an outage, the same command can finish. A full disk needs the space.
                is_resumable = error and not (isinstance(error, UserError | RequirementError) or is_full_disk(error))
                if is_resumable and any(not entry.name.startswith(".") for entry in self._path.list_directory()):
                    self._path.move_to(self._workspace.make_unique_path(_PURPOSE, has_owner=False))
                self._path.remove()
            for abandoned in [] if error else self._list_abandoned(waits=False):
                _remove_staging(abandoned)
                abandoned.remove()

    def _renew_lease(self) -> None:
        while not self._finished.wait(workspaces.LEASE_SECONDS / 5):
            with contextlib.suppress(Exception):  # The job's own file operations report an outage.
                self._path.add_file(_LEASE_FILE, b"")

    def _list_abandoned(self, waits: bool) -> list[StoragePath]:
        """List the checkpoints whose jobs have ended. With `waits`, wait until each lease expires or is renewed."""
        abandoned = []
        for workspace in Workspace.list_for(self._workspace.target):
            with contextlib.suppress(OSError):  # A job may lack access to the target's parent.
                for entry in workspace.list_entries(_PURPOSE):
                    path = workspace.directory / entry.name
                    is_alive = workspaces.is_owner_alive(entry.name)
                    if is_alive is False or (is_alive is None and self._has_expired_lease(path, waits)):
                        abandoned.append(path)
        return abandoned

    def _has_expired_lease(self, path: StoragePath, waits: bool) -> bool:
        renewal_time = _get_renewal_time(path)
        deadline = time.monotonic() + workspaces.LEASE_SECONDS - (self._read_clock() - renewal_time)
        while time.monotonic() < deadline:
            if not waits or _get_renewal_time(path) != renewal_time:
                return False
            time.sleep(workspaces.LEASE_SECONDS / 40)
        return _get_renewal_time(path) == renewal_time

    def _read_clock(self) -> float:
        """Return the file system's time, since the machines' clocks may differ."""
        clock_file = self._workspace.make_unique_path("staging")
        clock_file.write(b"")
        status = clock_file.get_status()
        clock_file.remove()
        return status.modified_time if status else time.time()


def _remove_staging(checkpoint: StoragePath) -> None:
    """Remove the staging directory of a checkpoint's job. It has no lease that would show that the job has ended."""
    prefix, _, owner = checkpoint.name.rpartition("-")[0].rpartition(_PURPOSE)
    for entry in checkpoint.parent.list_directory():
        if entry.name.startswith(f"{prefix}staging{owner}-"):
            (checkpoint.parent / entry.name).remove()


def _get_renewal_time(path: StoragePath) -> float:
    """The directory's own time applies while the lease file is being created or replaced."""
    status = (path / _LEASE_FILE).get_status() or path.get_status()
    return status.modified_time if status else 0.0
