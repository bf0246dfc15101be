"""Resolves a location, which is a path or a URI, to a `StoragePath` on its file system."""

import dataclasses
from typing import Any

from fs_spark.storage.local import LocalPath
from fs_spark.storage.paths import StoragePath, get_scheme, redact_uri
from fs_spark.utils.errors import UserError

_ARROW_SCHEMES = ("s3", "gs")


def needs_hadoop(location: str) -> bool:
    return get_scheme(location) not in ("", "file", *_ARROW_SCHEMES)


@dataclasses.dataclass(frozen=True)
class Storage:
    """The file systems that a job can access. Hadoop's are available only while Spark's JVM is running."""

    jvm: Any = None
    hadoop_conf: Any = None

    def can_reach(self, location: str) -> bool:
        return self.jvm is not None or not needs_hadoop(location)

    def locate(self, location: str) -> StoragePath:
        """Resolve `location`. On Spark, one without a scheme is on `fs.defaultFS`, as it is for Spark itself."""
        if get_scheme(location) in _ARROW_SCHEMES:
            from fs_spark.storage.object_stores import ObjectStorePath

            return ObjectStorePath.from_string(location)
        if not self.can_reach(location):
            raise UserError(
                f"{redact_uri(location)} is on a Hadoop file system, which Spark Connect cannot list or write. Read "
                "it with --format or --table, and write with --out-table, or to a local or s3:// directory."
            )
        if self.jvm is None or (get_scheme(location) or get_scheme(self.hadoop_conf.get("fs.defaultFS"))) == "file":
            return LocalPath.from_string(location)
        from fs_spark.storage.hadoop import HadoopPath

        return HadoopPath.from_string(location, self.jvm, self.hadoop_conf)
