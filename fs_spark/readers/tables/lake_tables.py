"""Detects lake tables. Their directories also hold obsolete and uncommitted rows, so only the log can list them."""

import contextlib
import dataclasses
from collections.abc import Collection, Mapping

from fs_spark.storage import StoragePath
from fs_spark.utils.strings import compile_lazily

_KIND_BY_LOG = {"_delta_log": "delta", ".hoodie": "hudi", "_spark_metadata": "stream", "metadata": "iceberg"}
_HIVE_TRANSACTION = compile_lazily(r"base_\d{5,}(_v\d+)?|(delete_)?delta_\d{5,}_\d{5,}.*")
# A name that starts with a UUID has no version: it is the temporary file of an unfinished commit.
ICEBERG_METADATA = compile_lazily(r"(?![0-9a-f]{8}-[0-9a-f]{4}-)v?(\d+).*\.metadata\.json(\.gz)?")


@dataclasses.dataclass(frozen=True)
class LakeTable:
    kind: str  # delta, iceberg, hudi, hive or stream
    root: StoragePath
    part: StoragePath  # what the input named: the root, or something under it
    name: str  # of that part, for messages and document ids
    fields: Mapping[str, str] = dataclasses.field(default_factory=dict)  # from the directories above the root
    address: str = dataclasses.field(default="", repr=False)  # the input, with any credentials and query


def detect_table(name: str, directory: StoragePath, subdirectories: Collection[str]) -> LakeTable | None:
    for log, kind in _KIND_BY_LOG.items():
        if log in subdirectories and (kind != "iceberg" or list_iceberg_versions(directory)):
            return LakeTable(kind, directory, directory, name)
    is_hive = any(map(_HIVE_TRANSACTION.fullmatch, subdirectories))
    return LakeTable("hive", directory, directory, name) if is_hive else None


def probe_for_table(directory: StoragePath) -> LakeTable | None:
    """Check for each log directory by name, since an ancestor of the input may be too large to list."""
    if _HIVE_TRANSACTION.fullmatch(directory.name):
        return detect_table(directory.parent.path, directory.parent, [directory.name])
    with contextlib.suppress(OSError):  # Users often lack permission on ancestor directories.
        return detect_table(directory.path, directory, [log for log in _KIND_BY_LOG if (directory / log).get_status()])
    return None


def list_iceberg_versions(root: StoragePath) -> list[tuple[int, str]]:
    """List the version numbers and names of an Iceberg table's metadata files, oldest first."""
    matches = (ICEBERG_METADATA.fullmatch(entry.name) for entry in (root / "metadata").list_directory())
    return sorted((int(match[1]), match[0]) for match in matches if match)
