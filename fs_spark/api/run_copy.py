"""Copies a run to another directory, with the commit protocol of a job."""

from fs_spark.runs import commit
from fs_spark.runs.directory import MANIFEST_FILE, REPORT_FILE, RunDirectory
from fs_spark.storage import StoragePath, translate_read_errors
from fs_spark.utils.errors import UserError


def copy_run(source: RunDirectory, target: StoragePath, overwrite: bool) -> RunDirectory:
    """Copy `source` to `target`, and return the copy. Each file's checksum is verified as it is read."""
    source = RunDirectory(source.location, source.manifest)  # A subclass may read a table from the catalog.
    for table in source.manifest["tables"]:
        source.list_parts(table)  # Raises if the table is only in the catalog.
    with translate_read_errors(target.path):
        target = target.resolve()
        if source.location.contains(target) or target.contains(source.location):
            raise UserError(f"{target.path} overlaps the run's own directory. Choose another --out.")
        commit.validate_target(target, overwrite)
    # Some older manifests list Spark's marker files, which a run may lack.
    names = [name for name in source.manifest["files"] if "/_" not in name]
    with commit.create_staging(target) as staging:
        for name in [*names, MANIFEST_FILE]:
            (staging / name).write(source.get_file(name).read())
        if (source.location / REPORT_FILE).get_status():  # The page shows the run's path, so it is not copied.
            from fs_spark.report.page import render_page

            page = render_page(source.manifest, target.path, source.read_table, source.iter_batches)
            (staging / REPORT_FILE).write(page)
        commit.commit_run(staging, target, overwrite)
    return RunDirectory(target, source.manifest)
