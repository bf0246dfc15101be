"""Stages a run and commits it, so that a complete run, the previous or the new one, is readable at every step.

An existing output directory is never renamed or removed: only its contents are replaced. It therefore keeps every
attribute that the user gave it, such as an ACL, a quota, an encryption zone or a mount.
"""

import contextlib
import errno
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from fs_spark.readers.listing.document_runs import DOCUMENTS_TABLE
from fs_spark.runs.directory import MANIFEST_FILE, RunDirectory, find_backup, list_files, read_manifest
from fs_spark.runs.workspace import PROBE, SUCCESS, Workspace
from fs_spark.storage import StoragePath
from fs_spark.storage.errors import is_outage
from fs_spark.storage.local import LocalPath
from fs_spark.utils.errors import UserError, format_list
from fs_spark.utils.strings import compile_lazily

_RUN_FILE = compile_lazily(
    r"(\w+\.(parquet|libsvm)|documents)/part-.*|terms\.json|(model|seen_texts)\.npz|user_dict\.txt"
)


@contextlib.contextmanager
def create_staging(target: StoragePath) -> Iterator[StoragePath]:
    """Yield a staging directory for `target`, and remove it afterwards."""
    parents = Path(target.path).parents if isinstance(target, LocalPath) else ()
    new_parents = [parent for parent in parents if not os.path.lexists(parent)]
    staging = None
    try:
        staging = _make_staging(target)
        yield staging
    finally:
        with contextlib.suppress(Exception):  # The first failure is the one to report.
            if staging:
                staging.remove()
            for parent in new_parents:
                parent.rmdir()


def _make_staging(target: StoragePath) -> StoragePath:
    """Stage inside an existing `target`, or else in its parent. On an object store, try the parent first."""
    outer, inner = Workspace.list_for(target)
    outer.remove_abandoned()
    workspaces = [outer]
    if target.get_status():
        inner.remove_abandoned()
        workspaces = [outer, inner] if target.is_object_store else [inner]
    for workspace in workspaces:
        staging = workspace.make_unique_path("staging")
        try:
            staging.make_directory()
            (staging / PROBE).write(b"")
            return staging
        except OSError as error:
            with contextlib.suppress(OSError):
                staging.remove()
            if is_outage(error):
                raise
            reason = error.strerror or error
    raise UserError(f"Cannot write to {target.path}: {reason}. Choose another --out.")


def validate_target(target: StoragePath, overwrite: bool, inputs: Sequence[StoragePath] = ()) -> None:
    is_in_table = target.parent.name.endswith(".parquet") or target.parent.name == DOCUMENTS_TABLE
    if is_in_table and read_manifest(target.parent.parent):
        raise UserError(f"{target.path} is inside a table of another run. Choose another --out.")
    status = target.get_status()
    if status is None or (status.is_directory and _is_empty(target)):
        return
    backup = find_backup(target) if status.is_directory else None
    markers = [workspace.unfinished for workspace in Workspace.list_for(target)]
    has_marker = status.is_directory and any(marker.get_status() for marker in markers)
    is_interrupted = (backup or has_marker) and not (target / SUCCESS).get_status()
    manifest = (backup and read_manifest(backup)) if is_interrupted else read_manifest(target)
    if not (manifest or is_interrupted):
        raise UserError(f"{target.path} exists and is not a run, so it is never replaced. Choose another --out.")
    if manifest and not overwrite:
        raise UserError(f"{target.path} already contains a run. Choose another --out, or replace it with --overwrite.")
    if input_paths := [location.path for location in inputs if target.contains(location)]:
        raise UserError(f"{target.path} contains this job's input {input_paths[0]}. Choose another --out.")
    run_files = manifest["files"] if manifest else {}
    extra_files = [name for name in sorted(list_files(target)) if name not in run_files]
    if is_interrupted:
        extra_files = [name for name in extra_files if not _RUN_FILE.fullmatch(name)]
    if extra_files:
        file_list = format_list(extra_files, 3)
        raise UserError(f"{target.path} contains files that its run did not write ({file_list}). Move them first.")


def verify_staged_run(staging: StoragePath) -> None:
    """Raise OSError unless `staging` is the directory that the job created, and matches its manifest."""
    try:
        if not (staging / PROBE).get_status():
            raise UserError(f"{staging.path} was removed while the job ran.")
        RunDirectory.open(staging).verify()
    except UserError as error:
        raise OSError(f"The staged run failed verification, so it was not published: {error}") from None


def commit_run(staging: StoragePath, target: StoragePath, overwrite: bool) -> None:
    outer, inner = Workspace.list_for(target)
    if staging.parent == target:
        _replace_contents(staging, inner, overwrite)
    elif not _rename_directory(staging, outer, overwrite):  # The target was created while this job ran.
        validate_target(target, overwrite)
        moved_staging = inner.make_unique_path("staging")
        staging.move_to(moved_staging)
        try:
            _replace_contents(moved_staging, inner, overwrite)
        finally:
            moved_staging.remove()
    with contextlib.suppress(OSError):  # A killed job may have left these, in a parent that this one cannot write.
        if outer.previous.get_status() and not target.is_object_store:
            outer.previous.remove()
        outer.remove_abandoned()


def _rename_directory(staging: StoragePath, workspace: Workspace, overwrite: bool) -> bool:
    """Rename `staging` to the target. Return False if the target is an existing directory, which must be preserved."""
    target = workspace.target
    if isinstance(target, LocalPath):
        return _rename_local_directory(staging, target)
    with workspace.lock() as verify_lease:
        if target.get_status() and not target.is_object_store:
            return False
        validate_target(target, overwrite)
        verify_staged_run(staging)
        verify_lease()
        (staging / PROBE).remove()
        workspace.unfinished.write(b"")
        if _has_complete_run(target):
            workspace.previous.remove()
            target.move_to(workspace.previous)
        verify_lease()
        target.remove()
        staging.move_to(target)
        _finish_commit(workspace, verify_lease)
    return True


def _rename_local_directory(staging: StoragePath, target: StoragePath) -> bool:
    """Rename without a lock: the rename is atomic, and fails if another job has just committed."""
    verify_staged_run(staging)
    if target.get_status():
        return False
    (staging / SUCCESS).write(b"")
    try:
        staging.move_to(target)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    (target / PROBE).remove()
    return True


def _replace_contents(staging: StoragePath, workspace: Workspace, overwrite: bool) -> None:
    target = workspace.target
    with workspace.lock() as verify_lease, _roll_back_on_permission_error(workspace):
        validate_target(target, overwrite)
        verify_staged_run(staging)
        verify_lease()
        (staging / PROBE).remove()
        (staging / SUCCESS).remove()
        workspace.unfinished.write(b"")
        if _has_complete_run(target):
            staging = _back_up_run(staging, workspace, verify_lease)
        elif find_backup(target) == workspace.pending:  # A killed job left the only complete run there.
            workspace.previous.remove()
            workspace.pending.move_to(workspace.previous)
        verify_lease()
        (target / SUCCESS).remove()
        (target / MANIFEST_FILE).remove()
        new_names = {child.name for child in _list_children(staging)}
        for child in _list_children(target):
            if child.name not in new_names:
                child.remove()
        _move_contents(staging, target, verify_lease)
        _finish_commit(workspace, verify_lease)


def _has_complete_run(target: StoragePath) -> bool:
    return bool((target / SUCCESS).get_status() or (read_manifest(target) and not find_backup(target)))


def _back_up_run(staging: StoragePath, workspace: Workspace, verify_lease: Callable[[], None]) -> StoragePath:
    """Back up the target's run to `workspace.previous`, and return the staged run's location afterwards."""
    target = workspace.target
    previous = workspace.previous
    workspace.pending.remove()
    previous.remove()
    previous.make_directory()
    # With hard links, each table also stays in the target until it is exchanged.
    if all(child.link_to(previous / child.name) for child in _list_manifest_last(target)):
        return staging
    previous.remove()
    staging.move_to(workspace.pending)
    (target / SUCCESS).remove()
    _move_contents(target, previous, verify_lease)
    return workspace.pending


def _finish_commit(workspace: Workspace, verify_lease: Callable[[], None]) -> None:
    verify_lease()
    (workspace.target / SUCCESS).write(b"")
    for path in (workspace.previous, workspace.pending, workspace.unfinished):
        path.remove()


@contextlib.contextmanager
def _roll_back_on_permission_error(workspace: Workspace) -> Iterator[None]:
    """Restore the previous run on PermissionError: Windows cannot move a file that a program has open."""
    target = workspace.target
    try:
        yield
    except PermissionError as error:
        with contextlib.suppress(OSError, UserError):  # The previous run is then still readable in `previous`.
            if not _list_children(target) and read_manifest(workspace.previous):
                _move_contents(workspace.previous, target, verify_lease=lambda: None)
            if RunDirectory.open(target).location == target:
                _finish_commit(workspace, verify_lease=lambda: None)
        raise PermissionError(
            f"Cannot replace {target.path}: {error.strerror or error}. If a program has it or one of its files open, "
            "close that and run the job again. Otherwise choose another --out."
        ) from None


def _move_contents(source: StoragePath, destination: StoragePath, verify_lease: Callable[[], None]) -> None:
    """Move each child of `source` to `destination`, replacing any of that name. A PermissionError reverts the moves."""
    destination.make_directory()
    children = _list_manifest_last(source)
    try:
        for child in children:
            verify_lease()
            if not child.exchange(destination / child.name):
                (destination / child.name).remove()
                child.move_to(destination / child.name)
    except PermissionError:
        for child in children:
            if not child.get_status():
                (destination / child.name).move_to(child)
        raise


def _list_manifest_last(directory: StoragePath) -> list[StoragePath]:
    """List the children with the manifest last, so that a copy that has a manifest is complete."""
    return sorted(_list_children(directory), key=lambda child: child.name == MANIFEST_FILE)


def _list_children(directory: StoragePath) -> list[StoragePath]:
    workspace = Workspace(directory, is_inside=True)
    return [directory / status.name for status in directory.list_directory() if not workspace.is_reserved(status.name)]


def _is_empty(directory: StoragePath) -> bool:
    """On an object store, count only files: some S3 stores still list the directories of deleted files."""
    if not directory.is_object_store:
        return not _list_children(directory)
    statuses = ((child, child.get_status()) for child in _list_children(directory))
    return all(not status or (status.is_directory and _is_empty(child)) for child, status in statuses)
